//! Builds, runs, tests and measures Tessera. `docs/commands.md` describes the commands.

pub mod bench;
pub mod board;
pub mod cache;
pub mod cargo;
pub mod check;
pub mod cli;
pub mod debian;
pub mod doctor;
pub mod host;
pub mod image;
pub mod linux;
pub mod linux_abi;
pub mod options;
mod profile;
pub mod project;
pub mod root;
pub mod run;
pub mod size;
pub mod system;
pub mod test;
pub mod tools;
