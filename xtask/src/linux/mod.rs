//! Builds Linux for driver containers: Debian's source, our architecture and the user's drivers.
//! `docs/adding-a-driver.md` describes it from the user's side.

mod command;
mod configure;
mod files;
mod history;
mod kconfig;
mod offer;
mod output;
mod pristine;
mod source;
#[cfg(test)]
mod tests;
mod workshop;

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub use self::command::{Arguments, command};
pub use self::configure::Setting;
use self::files::Inputs;
pub use self::files::check_driver;
pub use self::offer::write_source;
use self::workshop::Workshop;
use crate::board::Arch;
use crate::debian::Package;
use crate::system::At;
use crate::{cache, host, tools};

/// Changes whenever the same inputs would give another kernel.
const METHOD: &str = "2";
/// The room in the cache for finished kernels.
const KEPT_BYTES: u64 = 512 << 20;

/// A service's `linux` table.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub config: Vec<At<Setting>>,
    /// Folders of out-of-tree source.
    pub sources: Vec<At<PathBuf>>,
    /// Linux's command line.
    pub parameters: String,
}

/// Linux, built.
pub struct Kernel {
    pub elf: Vec<u8>,
    /// Its whole `.config`.
    pub config: Vec<u8>,
    /// Debian's source.
    pub package: Package,
    arch: Arch,
    /// The first line of its `--version`.
    compiler: String,
    inputs: Inputs,
}

impl Kernel {
    /// From the cache, if these inputs have been built before.
    pub fn build(arch: Arch, recipe: &Recipe) -> Result<Self> {
        let (package, inputs) = (source::package()?, Inputs::read(recipe)?);
        let compiler = host::output(tools::cc::command(arch)?.arg("--version"))?;
        let settings = configure::text(arch, &recipe.config);
        let key = cache::key([METHOD, &package.sha256, &compiler, &settings, &inputs.key()]);
        let name = format!("{arch}-{key}.tar");
        let entry = cache::bounded_entry("linux-kernels", &name, KEPT_BYTES, |path| {
            let workshop = Workshop::open(arch, &package, &inputs)?;
            workshop.configure(&recipe.config)?;
            workshop.compile()?;
            let mut archive = tar::Builder::new(File::create(path)?);
            for name in ["vmlinux", ".config"] {
                archive.append_path_with_name(workshop.output().join(name), name)?;
            }
            Ok(archive.finish()?)
        })?;

        let mut archive = tar::Archive::new(entry);
        let mut members = archive.entries()?;
        let mut next = || -> Result<Vec<u8>> {
            let mut bytes = Vec::new();
            members.next().context("a cached kernel is cut short")??.read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        let compiler = compiler.lines().next().unwrap_or_default().to_owned();
        Ok(Self { elf: next()?, config: next()?, package, arch, compiler, inputs })
    }
}
