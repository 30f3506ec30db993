//! Projects outside this repository, and the tool that is installed for them.

pub mod installed;
pub mod skeleton;
mod sources;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::cargo::Workspace;
use crate::host;

/// `cargo xtask dist`. Returns the package's path.
pub fn package(out: Option<PathBuf>) -> Result<PathBuf> {
    let name = concat!("tessera-", env!("CARGO_PKG_VERSION"));
    let usual = || anyhow::Ok(Workspace::own()?.output_folder()?.join(format!("{name}.tar.gz")));
    let (path, tar) =
        (out.map_or_else(usual, Ok)?, sources::archive(host::workspace(), &sources::PARTS, name)?);
    let write = || {
        let mut file = GzEncoder::new(File::create(&path)?, Compression::default());
        file.write_all(&tar).and_then(|()| file.finish())?;
        path.canonicalize()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Images agree with the kernel on numbers and layouts only if they have the same crates in `ipc`.
pub fn check_version(project: &Workspace) -> Result<()> {
    let (theirs, crates) = (project.tessera()?.0, |top: &Path| sources::archive(top, &["ipc"], ""));
    ensure!(
        crates(&theirs)? == crates(host::workspace())?,
        "{} depends on the Tessera in {}, and this is another, in {}: run `cargo tessera` in the project's \
         folder, or change its dependencies",
        project.root.display(),
        theirs.display(),
        host::workspace().display()
    );
    Ok(())
}
