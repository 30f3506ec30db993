//! Whole stacks on mock links.

pub mod card;
mod configuration;
mod frames;
mod fuzz;
mod malformed;
mod neighbours;
mod packets;
mod rig;
mod routing;
mod translation;
