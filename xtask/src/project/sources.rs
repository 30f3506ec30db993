//! Tessera's source tree as an archive. The build script of `cargo-tessera` includes this file too.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

/// Only these are taken, so that nothing that a user has left in a checkout is.
pub const PARTS: [&str; 20] = [
    ".cargo",
    ".ci",
    ".gitignore",
    "Cargo.lock",
    "Cargo.toml",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "README.md",
    "abi-shim",
    "cargo-tessera",
    "docs",
    "driver-container",
    "examples",
    "ipc",
    "kernel",
    "rust-toolchain.toml",
    "rustfmt.toml",
    "services",
    "tests",
    "xtask",
];
/// The start of 2025.
const TIME: u64 = 1_735_689_600;

fn add(tar: &mut tar::Builder<Vec<u8>>, path: &Path, name: &Path) -> io::Result<()> {
    let about = fs::metadata(path)?;
    if about.is_dir() {
        let mut names: Vec<_> =
            fs::read_dir(path)?.map(|it| Ok(it?.file_name())).collect::<io::Result<_>>()?;
        names.retain(|it| it != "target");
        names.sort();
        return names.iter().try_for_each(|it| add(tar, &path.join(it), &name.join(it)));
    }
    let mut header = tar::Header::new_gnu();
    header.set_mode(if about.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 });
    header.set_size(about.len());
    header.set_mtime(TIME);
    header.set_uid(0);
    header.set_gid(0);
    tar.append_data(&mut header, name, fs::File::open(path)?)
}

/// Those `parts` of the tree at `top`, in a folder named `prefix`. The same files give the same bytes.
pub fn archive(top: &Path, parts: &[&str], prefix: &str) -> io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    for part in parts.iter().filter(|it| top.join(it).exists()) {
        add(&mut tar, &top.join(part), &Path::new(prefix).join(part))?;
    }
    tar.into_inner()
}
