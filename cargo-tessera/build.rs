//! Packs Tessera's source, since neither Cargo's checkout nor an unpacked package need outlast the install.

#[path = "../xtask/src/project/sources.rs"]
mod sources;

use std::path::{Path, PathBuf};

fn main() -> std::io::Result<()> {
    for part in sources::PARTS {
        println!("cargo::rerun-if-changed=../{part}");
    }
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets it"));
    std::fs::write(
        folder.join("tessera.tar"),
        sources::archive(Path::new(".."), &sources::PARTS, "")?,
    )
}
