//! e2fsprogs: `mkfs.ext4`, `e2fsck`, `debugfs` and the rest.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::board::Arch;
use crate::debian::{Selection, Tree};
use crate::{cache, host};

const PROGRAMS: [&str; 9] = [
    "mke2fs",
    "mkfs.ext2",
    "mkfs.ext3",
    "mkfs.ext4",
    "e2fsck",
    "debugfs",
    "dumpe2fs",
    "tune2fs",
    "resize2fs",
];

/// One of the programs, such as `mkfs.ext4`.
pub fn command(name: &str) -> Result<Command> {
    Ok(Command::new(folder()?.join(name)))
}

/// Makes an ext4 file system in `image`, which must be all holes, and keeps it sparse.
pub fn format(image: &Path, options: &[&str]) -> Result<()> {
    let mut mkfs = command("mkfs.ext4")?;
    host::output(mkfs.args(["-q", "-E", "lazy_journal_init=1"]).args(options).arg(image)).map(drop)
}

/// A value for PATH that has them all.
pub fn search_path() -> Result<OsString> {
    let usual = std::env::var_os("PATH").unwrap_or_default();
    Ok(std::env::join_paths(std::env::split_paths(&usual).chain([folder()?]))?)
}

/// The host's own, which an ordinary user's PATH often leaves out, or else Debian's.
fn folder() -> Result<PathBuf> {
    let on_path = host::which("mkfs.ext4").map(|program| program.with_file_name(""));
    let mut folders = on_path.into_iter().chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    let complete = |folder: &PathBuf| PROGRAMS.iter().all(|name| folder.join(name).is_file());
    folders.find(complete).map_or_else(debians, Ok)
}

/// A folder of scripts that start Debian's programs with their own libraries and defaults.
fn debians() -> Result<PathBuf> {
    let tree = Tree::unpack(&Selection::new(Arch::host()?, ["e2fsprogs"]).fetch()?)?;
    let quote = |word: &OsStr| format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"));
    let key = cache::key(PROGRAMS.into_iter().chain([&*tree.path().to_string_lossy()]));
    cache::entry("e2fsprogs", &key, |folder: &Path| {
        fs::create_dir(folder)?;
        let defaults = quote(tree.path().join("etc/mke2fs.conf").as_os_str());
        for name in PROGRAMS {
            let command = tree.command(&format!("sbin/{name}"))?;
            let words = [command.get_program()].into_iter().chain(command.get_args());
            let line = words.map(quote).collect::<Vec<_>>().join(" ");
            let script = format!(
                "#!/bin/sh\n[ -n \"$MKE2FS_CONFIG\" ] || export MKE2FS_CONFIG={defaults}\n\
                 exec {line} \"$@\"\n"
            );
            fs::write(folder.join(name), script)?;
            fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))?;
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "fetches Debian's e2fsprogs"]
    fn debians_programs_make_and_check_an_image() {
        let (folder, image) = (debians().unwrap(), tempfile::NamedTempFile::new().unwrap());
        image.as_file().set_len(16 << 20).unwrap();
        let run = |name, flag| {
            host::output(Command::new(folder.join(name)).arg(flag).arg(image.path())).unwrap()
        };
        run("mkfs.ext4", "-q");
        run("e2fsck", "-fn");
        assert!(run("dumpe2fs", "-h").contains("metadata_csum"));
    }
}
