//! A QEMU that is recent enough to have `raspi4b` and PKS.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::board::Arch;
use crate::debian::{self, Selection};
use crate::host;

/// The first release with `raspi4b`.
const OLDEST_MAJOR: u32 = 9;

/// QEMU for `arch`, ready for a machine's arguments.
pub fn command(arch: Arch) -> Result<Command> {
    let name = format!("qemu-system-{arch}");
    if let Some(choice) = std::env::var_os("TESSERA_QEMU").filter(|v| !v.is_empty()) {
        let choice = PathBuf::from(choice);
        let program = if choice.is_dir() { choice.join(&name) } else { choice };
        ensure!(program.is_file(), "TESSERA_QEMU: there is no {}", program.display());
        return Ok(Command::new(program));
    }
    let recent = |program: &PathBuf| {
        let major = |v: String| v.split('.').next()?.parse::<u32>().ok();
        version(&mut Command::new(program)).ok().and_then(major) >= Some(OLDEST_MAJOR)
    };
    if let Some(program) = host::which(&name).filter(recent) {
        return Ok(Command::new(program));
    }

    let packages = Selection::new(Arch::host()?, ["qemu-system-arm", "qemu-system-x86"]);
    let tree = debian::Tree::unpack(&packages.backports().fetch()?)?;
    let mut qemu = tree.command(&format!("usr/bin/{name}"))?;
    qemu.env("QEMU_MODULE_DIR", tree.libraries()?.join("qemu"));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(tree.path().join(firmware));
    }
    Ok(qemu)
}

/// The release number of `qemu`.
pub fn version(qemu: &mut Command) -> Result<String> {
    let banner = host::output(qemu.arg("--version"))?;
    let mut words = banner.split_whitespace().skip_while(|&word| word != "version");
    Ok(words.nth(1).context("QEMU gave no version")?.to_owned())
}
