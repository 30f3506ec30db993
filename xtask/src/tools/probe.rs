//! Our QEMU plugin, `xtask/probe`, whose crate documents its arguments.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cargo::Workspace;
use crate::host;
use crate::options::Machine;
use crate::run::escape;

/// Builds it, and has `machine` load it.
pub fn attach(machine: &mut Machine, arguments: &[String]) -> Result<()> {
    let workspace = Workspace::own()?;
    host::output(workspace.host("build").args(["--quiet", "--package=tessera-probe"]))?;
    let library = workspace.target_directory.join("debug/libtessera_probe.so");
    let option = format!("{},{}", escape(&library), arguments.join(","));
    machine.devices.qemu_arg.extend(["-plugin".into(), option.into()]);
    Ok(())
}

/// The way to a probe that was given a `socket`.
pub struct Probe(UnixStream);

impl Probe {
    pub fn connect(socket: &Path) -> Result<Self> {
        UnixStream::connect(socket).map(Self).context("cannot reach the probe in QEMU")
    }

    /// The instructions so far in the kernel and in services.
    pub fn outside(&mut self) -> Result<f64> {
        let mut count = [0; 8];
        self.0.write_all(&[0])?;
        self.0.read_exact(&mut count)?;
        Ok(u64::from_le_bytes(count) as f64)
    }
}
