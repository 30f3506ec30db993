//! System files: which services exist, where each runs and what each may reach.
//! `docs/system-files.md` describes the format.

mod abi;
mod container;
mod devices;
mod features;
mod file;
mod layout;
mod machine;
mod overlay;
mod place;
mod policy;
mod power;
mod region;
mod startup;
mod tables;
mod tee;
#[cfg(test)]
mod tests;
mod twin;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Deserialize;
use tessera_abi::bundle::{Cluster, DeviceRule, Grants, Policy};
use tessera_guards::Guard;

pub use self::abi::Abi;
pub use self::features::{MONITOR, MONITOR_TRAPS};
pub use self::file::At;
pub use self::machine::Machine;
pub use self::overlay::{extend, overlay};
pub use self::region::Region;
pub use self::startup::{Daemon, Startup};
pub use self::tee::Tee;
use crate::cargo::Workspace;
use crate::linux::Recipe;
use crate::options::{Addition, Contents, SystemOptions};
use crate::{cargo, host};

/// The package of the kernels.
pub const KERNEL: &str = "tessera-image";
/// The package that holds a service's image, unless its file names another.
pub const SERVICES: &str = "tessera-services";
const DEFAULT: &str = "phone";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    #[serde(skip)]
    Ic0,
    Ic1,
    Ic2,
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ic{}", *self as u8)
    }
}

/// What follows a fault in a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Restart {
    Panic,
    Stop,
    Restart,
}

impl fmt::Display for Restart {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Whether each thread keeps a stack in a service. One member of a domain that says so decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stacks {
    #[default]
    Pooled,
    Bound,
}

/// A system, resolved.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Those beside Tessera's own that its images come from.
    pub projects: Vec<&'static Workspace>,
    pub name: String,
    pub abi: Abi,
    /// If it is for the secure world.
    pub tee: Option<Tee>,
    pub features: BTreeSet<String>,
    /// The guards that a test has switched off.
    pub unguarded: Vec<Guard>,
    /// In the order in which they start: the core, init, and the rest.
    pub domains: Vec<Domain>,
    /// For the holder of the devices grant.
    pub devices: Vec<DeviceRule>,
    /// For the holder of the energy grant.
    pub clusters: Vec<Cluster>,
    /// The interfaces that some service serves.
    pub served: BTreeSet<String>,
    pub contents: Contents,
    /// The argument lists of the programs to start at boot.
    pub programs: Vec<Vec<String>>,
    pub startup: Startup,
    /// What `run` runs when it is given no command, if that is not a shell.
    pub command: Vec<String>,
    /// C sources, and where in the root their programs go.
    pub compiled: Vec<Addition>,
}

/// A service, or several that are coalesced.
#[derive(Clone, Debug)]
pub struct Domain {
    pub name: String,
    pub class: Class,
    /// From 1 at IC1, and otherwise 0.
    pub slot: u8,
    /// How much further into its area than usual its image lies.
    pub displacement: u64,
    pub restart: Restart,
    pub stacks: Stacks,
    pub policy: Policy,
    pub grants: Grants,
    pub package: String,
    pub image: String,
    pub routes: Vec<Route>,
    /// The Linux that is joined to its image, in a driver container.
    pub linux: Option<Recipe>,
    /// Its bytes, or 0 for a heap that grows.
    pub static_heap: u64,
    pub registers: Option<Region>,
    pub machine: Option<Machine>,
    /// For a part of a TEE, or the channels' hub.
    pub config: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub interface: String,
    pub server: String,
    /// An index into [`Layout::domains`].
    pub domain: usize,
    /// The index of its channel, if it has one.
    pub channel: Option<usize>,
}

impl Layout {
    /// Whether it starts anything of its own, beside a command.
    pub fn has_work(&self) -> bool {
        !self.programs.is_empty() || !self.startup.daemons.is_empty()
    }

    /// Applies the system file, then the features, then the placements.
    pub fn resolve(options: &SystemOptions) -> Result<Self> {
        let path = locate(options.system.as_deref().unwrap_or(DEFAULT), Path::new(""))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let (system, mut packages) = (file::load(&path)?, cargo::packages()?.to_vec());
        // A package that is not Tessera's is in the workspace around the file that names it.
        let mut projects = Vec::new();
        for (package, folder) in &system.packages {
            if !packages.iter().any(|known| known.name == *package)
                && let Some(project) = Workspace::around(folder)?
            {
                packages.extend_from_slice(&project.packages);
                projects.push(project);
            }
        }
        Ok(Self { projects, ..layout::resolve(name, system, options, &packages)? })
    }

    pub fn machines(&self) -> impl Iterator<Item = (&str, &Machine)> {
        self.domains.iter().filter_map(|it| Some((&*it.name, it.machine.as_ref()?)))
    }

    /// The machine that the user's command, root and devices are for.
    pub fn console_machine(&self) -> Option<&Machine> {
        self.machines().map(|it| it.1).find(|it| it.has_console)
    }

    /// Everything about the layout, routes included.
    pub fn details(&self) -> String {
        let mut text = format!("{self}\n");
        for domain in &self.domains {
            let Domain {
                name, class, slot, restart, grants, package, image, routes, linux, ..
            } = domain;
            let grants: Vec<_> = grants.iter_names().map(|(name, _)| grant_name(name)).collect();
            let spelling = |route: &Route| format!("{}.{}", route.server, route.interface);
            let channels = routes.iter().filter(|route| route.channel.is_some());
            let channels: Vec<_> = channels.map(spelling).collect();
            let routes: Vec<_> = routes.iter().map(spelling).collect();
            text +=
                &format!("{name}: {class}, slot {slot}, {package}/{image}, on a fault {restart}\n");
            text += &format!("  stacks: {:?}\n", domain.stacks).to_lowercase();
            text += &format!("  grants: {}\n  routes: {}\n", grants.join(" "), routes.join(" "));
            if !channels.is_empty() {
                text += &format!("  channels: {}\n", channels.join(" "));
            }
            text += &format!("  {}\n", policy::describe(&domain.policy));
            if let Some(Machine { memory, cores, priority, has_console, disks, link, .. }) =
                &domain.machine
            {
                let memory = memory >> 20;
                text += &format!(
                    "  machine: {memory}M, {cores} cores, priority {priority}, console {has_console}, disks {disks:?}, link {link:?}\n"
                );
            }
            if let Some(Recipe { config, sources, parameters }) = linux {
                let config = list(config.iter().map(|setting| setting.value.to_string()));
                let sources = list(sources.iter().map(|folder| folder.value.to_string_lossy()));
                text += &format!(
                    "  linux: config {config}; sources {sources}; parameters {parameters:?}\n"
                );
            }
        }
        self.clusters.iter().fold(text, |text, cluster| text + &power::describe(cluster) + "\n")
    }
}

/// One line: the domains of each class, and the features.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "IC0 {}", self.abi.server())?;
        for class in [Class::Ic1, Class::Ic2] {
            let members = self.domains.iter().filter(|domain| domain.class == class);
            write!(f, "; IC{} {}", class as u8, list(members.map(|domain| &domain.name)))?;
        }
        write!(f, "; features {}", list(&self.features))
    }
}

fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

/// How a system file spells one of [`Grants`].
fn grant_name(flag: &str) -> String {
    flag.to_lowercase().replace('_', "-")
}

/// The end of a message about the unknown name `wrong`: the nearest known one, or all of them.
fn suggest(wrong: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let known: BTreeSet<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let distance = |name: &str| strsim::damerau_levenshtein(&wrong.to_lowercase(), name);
    match known.iter().min_by_key(|name| distance(name)) {
        Some(name) if distance(name) <= wrong.len().div_ceil(4) => {
            format!("did you mean `{name}`?")
        }
        _ => format!("the choices are: {}", list(known)),
    }
}

/// The file of a standard system's name, or of a path relative to `base`.
fn locate(system: &str, base: &Path) -> Result<PathBuf> {
    let folder = host::workspace().join("xtask/systems");
    if system.contains(['/', '.']) {
        return Ok(base.join(system));
    }
    let candidates = [folder.join(system).with_extension("toml"), base.join(system)];
    if let Some(path) = candidates.into_iter().find(|path| path.is_file()) {
        return Ok(path);
    }
    let files = std::fs::read_dir(folder)?.flatten();
    let files = files.filter(|file| file.path().is_file());
    let names = files.filter_map(|file| Some(file.path().file_stem()?.to_str()?.to_owned()));
    bail!("unknown system `{system}`; {}", suggest(system, names))
}
