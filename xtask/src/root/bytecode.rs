//! Python's `.pyc` files, which Debian's install scripts would have compiled. Without them, every
//! boot spends most of its time compiling the modules that it imports.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Root, import};
use crate::board::Arch;
use crate::debian::{Package, Selection, Tree};
use crate::{cache, host};

const INTERPRETER: &str = "usr/bin/python3.11";
const LIBRARIES: [&str; 2] = ["./usr/lib/python3.11", "./usr/lib/python3"];

pub fn supply(root: &mut Root) -> Result<()> {
    if !root.packages.iter().any(|package| package.name == "python3.11-minimal") {
        return Ok(());
    }
    for package in root.packages.iter().filter(|package| package.name.contains("python3")) {
        let name = format!("{}-{}.tar", package.name, package.sha256);
        let compiled = cache::entry("bytecode", &name, |path| compile(package, path))?;
        import::tar(&mut root.tree, &compiled)?;
    }
    Ok(())
}

/// Writes a tar of the package's bytecode, which is the same on every architecture.
fn compile(package: &Package, output: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(cache::folder("bytecode")?)?;
    let mut sources = Vec::new();
    for entry in tar::Archive::new(File::open(package.files()?)?).entries_with_seek()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if entry.header().entry_type().is_file()
            && path.extension().is_some_and(|extension| extension == "py")
            && LIBRARIES.iter().any(|library| path.starts_with(library))
        {
            // This keeps the time of the file, by which Python judges its bytecode.
            entry.unpack_in(scratch.path())?;
            sources.push(path);
        }
    }

    let mut archive = tar::Builder::new(File::create(output)?);
    if !sources.is_empty() {
        host::note(format_args!("compiling {}", package.name));
        let tree = Tree::unpack(&Selection::new(Arch::host()?, ["python3.11"]).fetch()?)?;
        let mut python = tree.command(INTERPRETER)?;
        python.env_clear().env("PYTHONHOME", tree.path().join("usr")).current_dir(&scratch);
        // It fails on files that are wrong on purpose, as some in CPython's tests are.
        let done = python.args(["-BS", "-m", "compileall", "-qq", "-d", "/usr", "usr"]).output()?;
        let mut compiled = 0;
        for source in &sources {
            let stem = source.file_stem().unwrap_or_default().display();
            let path = source.with_file_name(format!("__pycache__/{stem}.cpython-311.pyc"));
            let Ok(bytes) = fs::read(scratch.path().join(&path)) else { continue };
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            archive.append_data(&mut header, path, &*bytes)?;
            compiled += 1;
        }
        let messages = String::from_utf8_lossy(&done.stderr);
        ensure!(compiled > 0, "cannot compile {} ({})\n{messages}", package.name, done.status);
    }
    Ok(archive.finish()?)
}
