//! What dpkg needs before it can install a package: its database, and `ldconfig`.

use std::fmt::Write;
use std::fs::File;

use anyhow::Result;

use super::{Node, Root};
use crate::board::Arch;
use crate::debian::{Package, Selection};

/// Records each package of the root as installed, with its version and files.
pub fn prepare(root: &mut Root, arch: Arch) -> Result<()> {
    root.install(Selection::new(arch, ["libc-bin"]).alone())?;
    let mut status = String::new();
    for package in &root.packages {
        let Package { name, version, architecture, .. } = package;
        writeln!(
            status,
            "Package: {name}\nStatus: install ok installed\nMaintainer: Debian\n\
             Architecture: {architecture}\nVersion: {version}\nDescription: unpacked by xtask\n"
        )?;
        let mut list = String::new();
        for entry in tar::Archive::new(File::open(package.files()?)?).entries_with_seek()? {
            let path = entry?.path()?.display().to_string();
            let path = path.trim_start_matches("./").trim_end_matches('/');
            writeln!(list, "/{}", if path.is_empty() { "." } else { path })?;
        }
        root.tree.supply(format!("/var/lib/dpkg/info/{name}.list"), Node::file(list, 0o644))?;
    }
    root.tree.supply("/var/lib/dpkg/status", Node::file(status, 0o644))
}
