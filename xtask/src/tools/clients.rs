//! Network clients that run on the host.

use std::process::Command;

use anyhow::{Context, Result};

use crate::board::Arch;
use crate::debian::{Selection, Tree};
use crate::host;

/// Each program, and the Debian package that has it.
const PACKAGES: [(&str, &str); 6] = [
    ("curl", "curl"),
    ("redis-benchmark", "redis-tools"),
    ("redis-cli", "redis-tools"),
    ("scp", "openssh-client"),
    ("ssh", "openssh-client"),
    ("ssh-keygen", "openssh-client"),
];

/// The program `name`: the one from PATH, or else Debian's.
pub fn command(name: &str) -> Result<Command> {
    if let Some(program) = host::which(name) {
        return Ok(Command::new(program));
    }
    let (_, package) =
        PACKAGES.iter().find(|(own, _)| *own == name).with_context(|| format!("no {name}"))?;
    let tree = Tree::unpack(&Selection::new(Arch::host()?, [*package]).fetch()?)?;
    tree.command(&format!("usr/bin/{name}"))
}
