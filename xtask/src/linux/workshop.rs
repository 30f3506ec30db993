//! The folder in which one architecture's kernels are built, by one run at a time.
//!
//! Its `source` is a view of Linux's tree: links to Debian's files, and copies of ours beside them.
//! So nothing is ever written into Debian's tree, and the architectures do not disturb each other.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::files::{self, ARCHITECTURE, EXTERNAL, Inputs};
use super::{output, source};
use crate::board::Arch;
use crate::debian::Package;
use crate::{cache, host, tools};

/// What Linux would otherwise take from the host and the moment.
const FIXED: [(&str, &str); 5] = [
    ("KBUILD_BUILD_TIMESTAMP", "Wed Jan  1 00:00:00 UTC 2025"),
    ("KBUILD_BUILD_USER", "xtask"),
    ("KBUILD_BUILD_HOST", "tessera"),
    ("KBUILD_BUILD_VERSION", "1"),
    ("LC_ALL", "C"),
];

pub struct Workshop<'a> {
    pub arch: Arch,
    folder: PathBuf,
    inputs: &'a Inputs,
    /// The folder of programs that comes first on make's PATH.
    tools: PathBuf,
    lock: File,
}

impl<'a> Workshop<'a> {
    pub fn open(arch: Arch, package: &Package, inputs: &'a Inputs) -> Result<Self> {
        let (debian, tools) = (source::unpack(package)?, tools::kbuild::folder(arch)?);
        let top = cache::folder("linux-build")?;
        let lock = File::create(top.join(format!(".{arch}.lock")))?;
        if lock.try_lock().is_err() {
            host::note(format_args!("waiting for another build of Linux for {arch}"));
            lock.lock()?;
        }
        let workshop = Self { arch, folder: top.join(arch.to_string()), inputs, tools, lock };
        let view = workshop.source();
        // Another release's files may be older than what was built from this one's.
        if fs::read_link(view.join("Makefile")).is_ok_and(|old| !old.starts_with(&debian)) {
            fs::remove_dir_all(&workshop.folder)?;
        }
        fs::create_dir_all(workshop.output())?;
        fs::create_dir_all(view.join("arch"))?;
        link_all(&debian, &view)?;
        link_all(&debian.join("arch"), &view.join("arch"))?;
        files::sync(&view.join(ARCHITECTURE), &inputs.architecture)?;
        files::sync(&view.join(EXTERNAL), &inputs.external)?;
        Ok(workshop)
    }

    pub fn source(&self) -> PathBuf {
        self.folder.join("source")
    }

    pub fn output(&self) -> PathBuf {
        self.folder.join("build")
    }

    /// make, ready for its targets.
    pub fn make(&self) -> Result<Command> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = [self.tools.clone()].into_iter().chain(std::env::split_paths(&path));
        let mut make = Command::new(self.tools.join("make"));
        // Kbuild takes dozens of settings from the environment.
        make.env_clear().envs(FIXED).env("PATH", std::env::join_paths(path)?);
        make.env("TMPDIR", std::env::temp_dir()).env("MAKE", "make");
        make.current_dir(self.source()).arg(format!("O={}", self.output().display()));
        make.arg(format!("-j{}", std::thread::available_parallelism()?));
        make.args(["ARCH=tessera", "--no-print-directory", "--output-sync=target"]);
        make.arg(format!("CROSS_COMPILE={}-", self.arch.triple()));
        make.arg(format!("HOSTCC={}-gcc", Arch::host()?.triple()));
        // The top Makefile descends into these, and leaves the list to the architecture.
        make.arg(format!("drivers-m={EXTERNAL}/"));
        // If xtask is killed, the folder stays locked until make has gone too.
        make.stdin(self.lock.try_clone()?);
        Ok(make)
    }

    /// Turns off all that `wanted` does not turn on, and returns the `.config` that results.
    pub fn configure(&self, wanted: &str) -> Result<String> {
        let path = self.folder.join("wanted.config");
        fs::write(&path, wanted)?;
        let mut make = self.make()?;
        make.env("KCONFIG_ALLCONFIG", path).arg("allnoconfig");
        self.run(make).context("cannot configure Linux")?;
        Ok(fs::read_to_string(self.output().join(".config"))?)
    }

    pub fn compile(&self) -> Result<()> {
        let first = !self.output().join("vmlinux.a").exists();
        let wait = if first { "; the first time takes some minutes" } else { "" };
        host::note(format_args!("building Linux for {}{wait}", self.arch));
        let mut make = self.make()?;
        make.arg("vmlinux");
        self.run(make).context("cannot build Linux")
    }

    fn run(&self, make: Command) -> Result<()> {
        let places =
            self.inputs.origins.iter().map(|(ours, from)| (self.source().join(ours), from));
        let places: Vec<_> = places
            .map(|(a, b)| (format!("{}/", a.display()), format!("{}/", b.display())))
            .collect();
        output::follow(make, &self.folder.join("make.log"), &places)
    }
}

/// Gives `view` a link to each entry of `folder` that it lacks.
fn link_all(folder: &Path, view: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let link = view.join(entry.file_name());
        if link.symlink_metadata().is_err() {
            symlink(entry.path(), link)?;
        }
    }
    Ok(())
}
