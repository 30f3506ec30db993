//! Debian's packages, checked against its signatures and kept in the cache. Nothing here needs root
//! or runs a package's scripts.

mod apt;
pub mod source;
mod tree;

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::apt::mirror;
pub use self::tree::Tree;
use crate::board::Arch;
use crate::cache;

const RELEASE: &str = "bookworm";

/// One version of a package.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub architecture: String,
    /// Of the `.deb`, as the signed index gives it.
    pub sha256: String,
}

impl Package {
    /// Its files, as an uncompressed tar.
    pub fn files(&self) -> Result<PathBuf> {
        Ok(cache::folder("packages")?.join(format!("{}-{}.tar", self.name, self.sha256)))
    }
}

/// Packages asked for by name.
#[derive(Clone, Debug)]
pub struct Selection {
    arch: Arch,
    names: Vec<String>,
    backports: bool,
    dependencies: bool,
}

impl Selection {
    /// The named packages of the release, with their dependencies.
    pub fn new(arch: Arch, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut names: Vec<String> = names.into_iter().map(Into::into).collect();
        names.sort();
        names.dedup();
        Self { arch, names, backports: false, dependencies: true }
    }

    /// Prefers the release's backports.
    pub fn backports(self) -> Self {
        Self { backports: true, ..self }
    }

    /// Leaves out the dependencies.
    pub fn alone(self) -> Self {
        Self { dependencies: false, ..self }
    }

    /// Brings the packages into the cache. A selection keeps the versions that it first got, so
    /// builds repeat and need no network.
    pub fn fetch(&self) -> Result<Vec<Package>> {
        if self.names.is_empty() {
            return Ok(Vec::new());
        }
        for name in &self.names {
            ensure!(is_package_name(name), "`{name}` is not the name of a Debian package");
        }
        let key = cache::key([RELEASE, &format!("{self:?}")]);
        let list = cache::entry("selections", &format!("{key}.json"), |list| {
            let packages = apt::Apt::open(self.arch)?.fetch(self)?;
            Ok(fs::write(list, serde_json::to_vec(&packages)?)?)
        })?;
        Ok(serde_json::from_slice(&fs::read(list)?)?)
    }
}

/// The name of the package that `name`, a metapackage in backports, stands for.
pub fn backported_dependency(arch: Arch, name: &str) -> Result<String> {
    let answer = cache::entry("selections", &format!("{RELEASE}-{arch}-{name}"), |answer| {
        Ok(fs::write(answer, apt::Apt::open(arch)?.backported_dependency(name)?)?)
    })?;
    Ok(fs::read_to_string(answer)?)
}

/// Debian Policy 5.6.1. It also keeps options and patterns away from apt, which would read a final
/// `-` as "remove".
fn is_package_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.starts_with(plain)
        && !name.ends_with('-')
        && name.chars().all(|c| plain(c) || "+-.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_and_patterns_are_not_package_names() {
        for name in ["g++", "libpython3.11-stdlib", "7zip"] {
            assert!(is_package_name(name), "{name}");
        }
        for name in ["", "-oDir=/", "bash-", "?essential", "lib*", "Bash", "a b", "a/b"] {
            assert!(!is_package_name(name), "{name}");
        }
    }
}
