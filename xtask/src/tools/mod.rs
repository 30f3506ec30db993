//! The tools that xtask provides for itself: from PATH where one suits, otherwise in the cache.

pub mod cc;
pub mod clients;
pub mod e2fs;
pub mod firmware;
pub mod kbuild;
pub mod musl;
pub mod probe;
pub mod qemu;
pub mod rust;
pub mod teec;

use std::process::Command;

use anyhow::Result;

use crate::board::Arch;
use crate::debian::{Selection, Tree};
use crate::host;

/// The program `name` from PATH, or else from `/usr/bin` of Debian's `package`.
pub fn program(name: &str, package: &str) -> Result<Command> {
    if let Some(program) = host::which(name) {
        return Ok(Command::new(program));
    }
    Tree::unpack(&Selection::new(Arch::host()?, [package]).fetch()?)?
        .command(&format!("usr/bin/{name}"))
}
