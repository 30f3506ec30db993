//! The folder in which one architecture's kernels are built, by one run at a time.
//!
//! Its `source` is a view of Linux's tree: links to Debian's files, and copies of ours beside them.
//! So nothing is ever written into Debian's tree, and the architectures do not disturb each other.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};

use super::files::{self, ARCHITECTURE, EXTERNAL, Inputs};
use super::kconfig::Kconfig;
use super::source::Source;
use super::{Setting, configure, history, output, pristine};
use crate::board::Arch;
use crate::debian::Package;
use crate::system::At;
use crate::{cache, host, tools};

/// What Linux would otherwise take from the host and the moment.
pub const FIXED: [(&str, &str); 5] = [
    ("KBUILD_BUILD_TIMESTAMP", "Wed Jan  1 00:00:00 UTC 2025"),
    ("KBUILD_BUILD_USER", "xtask"),
    ("KBUILD_BUILD_HOST", "tessera"),
    ("KBUILD_BUILD_VERSION", "1"),
    ("LC_ALL", "C"),
];

/// A configuration that is being tried.
const DRAFT: &str = "draft.config";

pub struct Workshop<'a> {
    pub arch: Arch,
    folder: PathBuf,
    debian: Source,
    inputs: &'a Inputs,
    /// The folder of programs that comes first on make's PATH.
    tools: PathBuf,
    lock: File,
}

impl<'a> Workshop<'a> {
    pub fn open(arch: Arch, package: &Package, inputs: &'a Inputs) -> Result<Self> {
        let (debian, tools) = (Source::unpack(package)?, tools::kbuild::folder(arch)?);
        let top = cache::folder("linux-build")?;
        let lock = File::create(top.join(format!(".{arch}.lock")))?;
        if lock.try_lock().is_err() {
            host::note(format_args!("waiting for another build of Linux for {arch}"));
            lock.lock()?;
        }
        let workshop =
            Self { arch, folder: top.join(arch.to_string()), debian, inputs, tools, lock };
        let (view, debian) = (workshop.source(), workshop.debian.top());
        // Another release's files may be older than what was built from this one's.
        if fs::read_link(view.join("Makefile")).is_ok_and(|old| !old.starts_with(&debian)) {
            fs::remove_dir_all(&workshop.folder)?;
        }
        fs::create_dir_all(workshop.output())?;
        link_tree(&debian, &view)?;
        workshop.check()?;
        pristine::check_headers(&inputs.architecture, &debian)?;
        files::sync(&view.join(ARCHITECTURE), &inputs.architecture)?;
        files::sync(&view.join(EXTERNAL), &inputs.external)?;
        // What was compiled from drivers that are gone will be compiled again anyway.
        for entry in fs::read_dir(workshop.output().join(EXTERNAL)).into_iter().flatten() {
            let entry = entry?;
            if entry.path().is_dir() && !view.join(EXTERNAL).join(entry.file_name()).exists() {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(workshop)
    }

    /// Fails unless all that make sees of Linux is as Debian has it.
    fn check(&self) -> Result<()> {
        pristine::check_view(&self.source(), &self.debian.top()).map_err(|error| {
            anyhow!("{error:#}\nRemove what was added or replaced; xtask makes the links again.")
        })?;
        self.debian.check()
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
        make.args(["--no-print-directory", "--output-sync=target"]).args(variables(self.arch));
        make.arg(format!("HOSTCC={}-gcc", Arch::host()?.triple()));
        // If xtask is killed, the folder stays locked until make has gone too.
        make.stdin(self.lock.try_clone()?);
        Ok(make)
    }

    /// Writes a `.config` that has the base configuration, `settings` and what they depend on.
    pub fn configure(&self, settings: &[At<Setting>]) -> Result<()> {
        let base = self.inputs.architecture.get(Path::new("configs/base.config"));
        let base = String::from_utf8_lossy(base.context("the base configuration is missing")?);
        let ours = self
            .inputs
            .architecture
            .iter()
            .filter(|(path, _)| path.to_string_lossy().contains("Kconfig"));
        let text = configure::text(self.arch, settings);
        let key = [super::METHOD, &base, &text].map(str::as_bytes).into_iter();
        let key = cache::key(key.chain(ours.map(|(_, text)| &text[..])));
        // The `.config` is part of the record, since anything may have written it since.
        let (record, config) = (self.folder.join("configured"), self.output().join(".config"));
        let (recorded, history) = (fs::read_to_string(&record), self.folder.join("history"));
        let present = fs::read_to_string(&config).unwrap_or_default();
        match recorded.as_ref().ok().and_then(|text| text.split_once('\n')) {
            Some((known, text)) if text == present && known == key => return Ok(()),
            Some((_, text)) if text == present => {}
            _ if history.exists() => fs::remove_dir_all(&history)?,
            _ => {}
        }

        let kconfig = Kconfig::read(&self.source())?;
        let added = configure::solve(&kconfig, self.arch, &base, settings, |it| self.conf(it))?;
        if !added.is_empty() {
            host::note(format_args!("Linux: also turning on {}", Vec::from_iter(added).join(", ")));
        }
        fs::copy(self.folder.join(DRAFT), &config)?;
        let mut make = self.make()?;
        make.arg("syncconfig");
        self.run(make).context("cannot configure Linux")?;
        let config = fs::read_to_string(&config)?;
        history::adopt(&history, &self.output(), &config)?;
        Ok(fs::write(record, format!("{key}\n{config}"))?)
    }

    /// Turns off all that `wanted` does not turn on, and returns the `.config` that results.
    fn conf(&self, wanted: &str) -> Result<String> {
        let path = self.folder.join("wanted.config");
        fs::write(&path, wanted)?;
        let mut make = self.make()?;
        make.env("KCONFIG_ALLCONFIG", path).env("KCONFIG_CONFIG", self.folder.join(DRAFT));
        make.arg("allnoconfig");
        self.run(make).context("cannot configure Linux")?;
        Ok(fs::read_to_string(self.folder.join(DRAFT))?)
    }

    pub fn compile(&self) -> Result<()> {
        let first = !self.output().join("vmlinux.a").exists();
        let wait = if first { "; the first time takes some minutes" } else { "" };
        host::note(format_args!("building Linux for {}{wait}", self.arch));
        let mut make = self.make()?;
        make.arg("vmlinux");
        let built = self.run(make);
        self.check_afterwards()?;
        built
    }

    /// If Linux has changed under make, no object can be trusted.
    pub fn check_afterwards(&self) -> Result<()> {
        let checked = self.check();
        if checked.is_err() {
            fs::remove_dir_all(self.output())?;
        }
        checked
    }

    fn run(&self, make: Command) -> Result<()> {
        output::follow(make, &self.folder.join("make.log"), &self.source(), &self.inputs.places)
    }
}

/// What make is told about the target.
pub fn variables(arch: Arch) -> [String; 3] {
    [
        "ARCH=tessera".into(),
        format!("CROSS_COMPILE={}-", arch.triple()),
        format!("TESSERA_EXTERNAL={EXTERNAL}/"),
    ]
}

/// Gives `view` the links into `debian` that it lacks.
pub fn link_tree(debian: &Path, view: &Path) -> Result<()> {
    fs::create_dir_all(view.join("arch"))?;
    for entry in fs::read_dir(debian)?.chain(fs::read_dir(debian.join("arch"))?) {
        let target = entry?.path();
        let link = view.join(target.strip_prefix(debian)?);
        if link.symlink_metadata().is_err() {
            symlink(target, link)?;
        }
    }
    Ok(())
}
