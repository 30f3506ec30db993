//! For programs and tests on a host.

mod disks;
mod power;

use std::process::Command;
use std::string::String;

pub use disks::{FileDisk, MemoryDisk};
pub use power::{Event, Recorder, after_power_cut};

/// Runs one of e2fsprogs' programs, which an ordinary user's PATH often leaves out. Gives whether
/// it succeeded, and all that it printed.
pub fn e2fsprogs(name: &str, arguments: &[&str]) -> std::io::Result<(bool, String)> {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    let done = Command::new(name).env("PATH", path).args(arguments).output()?;
    Ok((
        done.status.success(),
        String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into(),
    ))
}
