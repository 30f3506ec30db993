//! Packages unpacked in the cache, for programs that run on the host.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::Package;
use crate::board::Arch;
use crate::{cache, host};

pub struct Tree(PathBuf);

impl Tree {
    pub fn unpack(packages: &[Package]) -> Result<Self> {
        let key = cache::key(packages.iter().map(|package| &package.sha256));
        let make = |tree: &Path| {
            host::note(format_args!("unpacking {} package(s)", packages.len()));
            for package in packages {
                let mut archive = tar::Archive::new(File::open(package.files()?)?);
                archive.unpack(tree).with_context(|| format!("cannot unpack {}", package.name))?;
            }
            confine_links(tree, Path::new(""))
        };
        cache::entry("trees", &key, make).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The folder of the host architecture's libraries.
    pub fn libraries(&self) -> Result<PathBuf> {
        Ok(self.0.join("usr/lib").join(Arch::host()?.triple()))
    }

    /// Runs `program` with the tree's own loader and libraries, whatever the host's are.
    pub fn command(&self, program: &str) -> Result<Command> {
        let arch = Arch::host()?;
        let base = self.0.join("lib").join(arch.triple());
        let mut loader = Command::new(base.join(match arch {
            Arch::Aarch64 => "ld-linux-aarch64.so.1",
            Arch::X86_64 => "ld-linux-x86-64.so.2",
        }));
        loader.args(["--inhibit-cache", "--library-path"]);
        loader.arg(std::env::join_paths([base, self.libraries()?])?).arg(self.0.join(program));
        Ok(loader)
    }
}

/// Makes the absolute links under `folder` point into the tree. `up` leads from there to its top.
fn confine_links(folder: &Path, up: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()? {
        let (path, kind) = (entry.path(), entry.file_type()?);
        if kind.is_dir() {
            confine_links(&path, &up.join(".."))?;
        } else if kind.is_symlink()
            && let Ok(target) = fs::read_link(&path)?.strip_prefix("/")
        {
            fs::remove_file(&path)?;
            symlink(up.join(target), &path)?;
        }
    }
    Ok(())
}
