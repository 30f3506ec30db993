//! `cargo xtask linux`: builds Linux alone, for work on the architecture or on a driver.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::{Inputs, Kernel, Recipe, Workshop, source};
use crate::options::SystemOptions;
use crate::system::{At, Layout};
use crate::{cargo, host};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    system: SystemOptions,
    /// Kconfig symbols to turn on, if the system has no container
    #[arg(long, value_name = "SYMBOLS", value_delimiter = ',')]
    config: Vec<String>,
    /// Folders of out-of-tree source, if the system has no container
    #[arg(long, value_name = "FOLDERS", value_delimiter = ',')]
    sources: Vec<PathBuf>,
    /// Configure, and then run make with these in place of `vmlinux`
    #[arg(last = true)]
    make: Vec<OsString>,
}

/// Builds each container's kernel and prints its path. Returns the exit status.
pub fn command(arguments: &Arguments) -> Result<u8> {
    let arch = arguments.system.board.arch();
    let domains = Layout::resolve(&arguments.system)?.domains.into_iter();
    let mut recipes: Vec<_> = domains.filter_map(|it| Some((it.name, it.linux?))).collect();
    if recipes.is_empty() {
        let mut recipe = Recipe::default();
        for setting in &arguments.config {
            let value = setting.parse().map_err(|why| anyhow!("--config: {why}"))?;
            recipe.config.push(At { value, origin: "--config".into() });
        }
        let folder = |path: &PathBuf| At { value: path.clone(), origin: "--sources".into() };
        recipe.sources.extend(arguments.sources.iter().map(folder));
        recipes.push(("linux".into(), recipe));
    }
    for (name, recipe) in recipes {
        if arguments.make.is_empty() {
            let kernel = Kernel::build(arch, &recipe)?;
            let path = cargo::output_folder()?.join(format!("{name}-{arch}.elf"));
            fs::write(&path, kernel.elf)?;
            fs::write(path.with_extension("config"), kernel.config)?;
            println!("{}", path.display());
            continue;
        }
        let inputs = Inputs::read(&recipe)?;
        let workshop = Workshop::open(arch, &source::package()?, &inputs)?;
        workshop.configure(&recipe.config)?;
        let status = host::status(workshop.make()?.args(&arguments.make))?;
        workshop.check_afterwards()?;
        if status != 0 {
            return Ok(status);
        }
    }
    Ok(0)
}
