//! The programs that the builds of Linux, musl and Trusted Firmware run, gathered in one folder for their PATH.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::cc;
use crate::board::Arch;
use crate::debian::{Selection, Tree};
use crate::{cache, host};

/// Each is in the Debian package of the same name.
const PROGRAMS: [&str; 5] = ["make", "flex", "bison", "m4", "bc"];
const BINUTILS: [&str; 7] = ["ld", "ar", "nm", "objcopy", "objdump", "readelf", "strip"];

/// A folder of scripts, each of which runs the program of its name: PATH's, or else Debian's.
pub fn folder(arch: Arch) -> Result<PathBuf> {
    let own = Arch::host()?;
    let mut scripts = Vec::new();
    let missing = PROGRAMS.into_iter().filter(|name| host::which(name).is_none());
    let packages = Selection::new(own, missing).fetch()?;
    for name in PROGRAMS {
        let command = match host::which(name) {
            Some(program) => Command::new(program),
            None => {
                let tree = Tree::unpack(&packages)?;
                let mut command = tree.command(&format!("usr/bin/{name}"))?;
                command.env("BISON_PKGDATADIR", tree.path().join("usr/share/bison"));
                command
            }
        };
        scripts.push((name.to_owned(), script(&command)));
    }

    let (gcc, prefix) = (cc::command(arch)?, arch.triple());
    scripts.push((format!("{}-gcc", own.triple()), script(&cc::command(own)?)));
    scripts.push((format!("{prefix}-gcc"), script(&gcc)));
    for tool in BINUTILS {
        let name = format!("{prefix}-{tool}");
        let beside =
            Some(Path::new(gcc.get_program()).with_file_name(&name)).filter(|it| it.exists());
        let program = beside
            .or_else(|| host::which(&name))
            .or_else(|| host::which(tool).filter(|_| arch == own));
        let mut command = Command::new(program.with_context(|| format!("{name} is not on PATH"))?);
        command.envs(gcc.get_envs().filter_map(|(name, value)| Some((name, value?))));
        scripts.push((name, script(&command)));
    }

    let key = cache::key(scripts.iter().flat_map(|(name, text)| [name, text]));
    cache::entry("kbuild-tools", &key, |folder| {
        fs::create_dir(folder)?;
        for (name, text) in &scripts {
            fs::write(folder.join(name), text)?;
            fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))?;
        }
        Ok(())
    })
}

/// A shell script that runs `command` with further arguments.
fn script(command: &Command) -> String {
    let quote = |word: &OsStr| format!("'{}' ", word.to_string_lossy().replace('\'', r"'\''"));
    // flex and bison would otherwise look for m4 in /usr/bin.
    let mut text = "#!/bin/sh\nM4=\"${0%/*}/m4\" ".to_owned();
    for (name, value) in command.get_envs() {
        text += &format!("{}={}", name.display(), quote(value.unwrap_or_default()));
    }
    let words = [command.get_program()].into_iter().chain(command.get_args());
    format!("{text}exec {}\"$@\"\n", words.map(quote).collect::<String>())
}

/// `program`, with the [`folder`] first on its PATH.
pub fn command(arch: Arch, program: impl AsRef<OsStr>) -> Result<Command> {
    let rest = std::env::var_os("PATH").unwrap_or_default();
    let path =
        std::env::join_paths([folder(arch)?].into_iter().chain(std::env::split_paths(&rest)))?;
    let mut command = Command::new(program);
    command.env("PATH", path);
    for variable in ["CC", "CFLAGS", "CPPFLAGS", "LDFLAGS", "MAKEFLAGS", "DEBUG", "ARCH"] {
        command.env_remove(variable);
    }
    Ok(command)
}

/// `make`, on every core, in `folder`.
pub fn make(arch: Arch, folder: &Path) -> Result<Command> {
    let mut make = command(arch, "make")?;
    make.current_dir(folder).arg(format!("-j{}", std::thread::available_parallelism()?));
    Ok(make)
}
