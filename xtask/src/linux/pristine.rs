//! Holds Linux to Debian's archive: nothing outside our architecture may differ from it.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::files::{ARCHITECTURE, EXTERNAL, Files};
use crate::cache;

/// The most differences that an error lists.
const SHOWN: usize = 10;

/// All that is under a folder, by relative path.
pub struct Survey {
    top: PathBuf,
    found: Vec<(PathBuf, Metadata)>,
}

impl Survey {
    pub fn of(top: &Path) -> Result<Self> {
        let (mut found, mut folders) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(top.join(&folder))? {
                let entry = entry?;
                let (path, about) = (folder.join(entry.file_name()), entry.metadata()?);
                folders.extend(about.is_dir().then(|| path.clone()));
                found.push((path, about));
            }
        }
        Ok(Self { top: top.to_owned(), found })
    }

    /// Text that stays the same only while no file is touched, added or removed. It rests on
    /// times of change, which no program can set back.
    pub fn stamp(&self) -> String {
        let version = |about: &Metadata| (!about.is_dir()).then(|| cache::version(about));
        let lines = self.found.iter();
        cache::key(lines.map(|(path, about)| format!("{}\0{:?}", path.display(), version(about))))
    }

    /// Compares every byte with `archive`, a tar of the folder under the name `name`.
    pub fn compare(&self, archive: impl Read, name: &str) -> Result<()> {
        let mut left: BTreeMap<_, _> = self.found.iter().map(|(a, b)| (a.as_os_str(), b)).collect();
        let mut differences = Vec::new();
        for member in tar::Archive::new(archive).entries()? {
            let mut member = member?;
            let path: PathBuf = member.path()?.strip_prefix(name)?.components().collect();
            let file = self.top.join(&path);
            let Some(about) = left.remove(path.as_os_str()) else {
                differences.extend(path.file_name().map(|_| (file, "is missing")));
                continue;
            };
            let header = member.header();
            let same = if header.entry_type().is_dir() {
                about.is_dir()
            } else if header.entry_type().is_symlink() {
                fs::read_link(&file).ok().as_deref() == member.link_name()?.as_deref()
            } else {
                let runs_alike = (about.permissions().mode() ^ header.mode()?) & 0o100 == 0;
                let mut bytes = Vec::new();
                member.read_to_end(&mut bytes)?;
                about.is_file() && runs_alike && fs::read(&file)? == bytes
            };
            differences.extend((!same).then_some((file, "differs")));
        }
        differences.extend(left.into_keys().map(|path| (self.top.join(path), "has been added")));
        report(differences)
    }
}

/// Checks that `view` has only links to the entries of `debian`, and our own folders.
pub fn check_view(view: &Path, debian: &Path) -> Result<()> {
    let mut differences = Vec::new();
    for folder in ["", "arch"] {
        let names = |top: &Path| -> Result<Vec<_>> {
            let paths = fs::read_dir(top.join(folder))?
                .map(|it| Ok(Path::new(folder).join(it?.file_name())));
            paths.collect()
        };
        let (theirs, seen) = (names(debian)?, names(view)?);
        let ours = |path: &PathBuf| {
            ["arch", ARCHITECTURE, EXTERNAL].iter().any(|it| path == Path::new(it))
        };
        for path in theirs.iter().filter(|path| !ours(path)) {
            if !seen.contains(path) {
                differences.push((view.join(path), "is missing"));
            } else if fs::read_link(view.join(path)).ok() != Some(debian.join(path)) {
                differences.push((view.join(path), "has been replaced"));
            }
        }
        let added = seen.iter().filter(|path| !ours(path) && !theirs.contains(path));
        differences.extend(added.map(|path| (view.join(path), "has been added")));
    }
    report(differences)
}

/// An architecture's headers are searched first, so one of ours could stand in for one of Linux's.
pub fn check_headers(architecture: &Files, debian: &Path) -> Result<()> {
    for path in architecture.keys().filter(|path| path.starts_with("include")) {
        let header = path.strip_prefix("include/uapi").or(path.strip_prefix("include"))?;
        for theirs in ["include", "include/uapi"].map(|folder| Path::new(folder).join(header)) {
            ensure!(
                header.ends_with("Kbuild") || !debian.join(&theirs).exists(),
                "{ARCHITECTURE}/{} would hide Linux's {}",
                path.display(),
                theirs.display()
            );
        }
    }
    Ok(())
}

fn report(differences: Vec<(PathBuf, &str)>) -> Result<()> {
    if differences.is_empty() {
        return Ok(());
    }
    let lines = differences.iter().map(|(path, how)| format!("\n  {} {how}", path.display()));
    let mut lines: String = lines.take(SHOWN).collect();
    if differences.len() > SHOWN {
        lines += &format!("\n  and {} more", differences.len() - SHOWN);
    }
    bail!("outside {ARCHITECTURE}, Linux must be as in Debian's archive, but{lines}")
}
