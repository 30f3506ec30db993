//! Cargo workspaces: Tessera's own, and those of projects that depend on its crates.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{Package, Target};
use crate::board::Arch;
use crate::{cache, host};

/// Every image depends on it.
const RUNTIME: &str = "tessera-runtime";

#[derive(Debug, Deserialize)]
pub struct Workspace {
    pub packages: Vec<Package>,
    pub target_directory: PathBuf,
    #[serde(rename = "workspace_root")]
    pub root: PathBuf,
}

fn describe(folder: &Path, options: &[&str]) -> Result<Workspace> {
    let mut cargo = super::command();
    cargo.args(["metadata", "--format-version=1"]).args(options);
    let json = host::output(locate(&mut cargo, folder))?;
    Ok(serde_json::from_str(&json)?)
}

/// Cargo still runs in Tessera's tree, whose toolchain, flags and profile therefore hold.
fn locate<'a>(cargo: &'a mut Command, folder: &Path) -> &'a mut Command {
    let settings = folder.join(".cargo/config.toml");
    if folder != host::workspace() && settings.is_file() {
        cargo.arg("--config").arg(settings);
    }
    cargo.arg("--manifest-path").arg(folder.join("Cargo.toml"))
}

impl Workspace {
    pub fn own() -> Result<&'static Self> {
        static OWN: OnceLock<Workspace> = OnceLock::new();
        if let Some(own) = OWN.get() {
            return Ok(own);
        }
        let own = describe(host::workspace(), &["--no-deps"])?;
        Ok(OWN.get_or_init(|| own))
    }

    /// The one that `folder` lies in, unless that is Tessera's own or has nothing to do with it.
    pub fn around(folder: &Path) -> Result<Option<&'static Self>> {
        static KNOWN: Mutex<BTreeMap<PathBuf, Option<&Workspace>>> = Mutex::new(BTreeMap::new());
        let folder = Path::new(".").join(folder).canonicalize()?;
        let Some(top) = folder.ancestors().find(|it| it.join("Cargo.toml").is_file()) else {
            return Ok(None);
        };
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.contains_key(top) {
            let found = describe(top, &["--no-deps"])?;
            let is_project = found.root != host::workspace().canonicalize()?
                && found.packages.iter().any(|it| it.depends_on_tessera());
            known.insert(top.to_owned(), is_project.then(|| &*Box::leak(Box::new(found))));
        }
        Ok(known[top])
    }

    /// The top of the source tree that its runtime comes from, and whether Cargo has fetched that.
    pub fn tessera(&self) -> Result<(PathBuf, bool)> {
        let all = describe(&self.root, &[])?.packages;
        let mut runtimes = all.iter().filter(|it| it.name == RUNTIME);
        let (Some(runtime), None) = (runtimes.next(), runtimes.next()) else {
            bail!("{} must depend on one version of {RUNTIME}", self.root.display());
        };
        let top =
            runtime.manifest_path.ancestors().nth(3).context("the runtime is not in its tree")?;
        Ok((top.to_owned(), runtime.source.is_some()))
    }

    fn is_own(&self) -> bool {
        Self::own().is_ok_and(|own| own.root == self.root)
    }

    /// `cargo SUBCOMMAND`, for the host.
    pub fn host(&self, subcommand: &str) -> Command {
        let mut cargo = super::command();
        match subcommand {
            // It takes no `--config`.
            "fmt" => cargo.args([subcommand, "--manifest-path"]).arg(self.root.join("Cargo.toml")),
            _ => locate(cargo.arg(subcommand), &self.root),
        };
        cargo
    }

    /// `cargo SUBCOMMAND`, for the guest. Every binary of a project is an image, so it needs no build script.
    pub fn guest(&self, arch: Arch, subcommand: impl AsRef<OsStr>) -> Result<Command> {
        let linking = include_str!("../../../services/images/link-arguments").lines();
        let flags = linking.filter(|_| !self.is_own()).map(|it| format!("-Clink-arg={it}").into());
        let mut cargo = super::guest(arch, subcommand, flags.collect())?;
        locate(&mut cargo, &self.root);
        Ok(cargo)
    }

    pub fn package(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == name)
    }

    /// Where xtask leaves what it builds from it.
    pub fn output_folder(&self) -> Result<PathBuf> {
        let folder = self.target_directory.join("tessera");
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// Builds `(package, binary)` pairs for the guest in one go, and returns each binary's contents by
    /// name. A package gets those of `features` that it declares, and not its default ones.
    pub fn build(
        &self,
        arch: Arch,
        binaries: &BTreeSet<(&str, &str)>,
        features: &BTreeSet<String>,
    ) -> Result<BTreeMap<String, Vec<u8>>> {
        let mut cargo = self.guest(arch, "build")?;
        cargo.args(["--no-default-features", "--message-format=json-render-diagnostics"]);
        for &(name, binary) in binaries {
            let package = self
                .package(name)
                .with_context(|| format!("the workspace has no package {name}"))?;
            cargo.args(["--package", name, "--bin", binary]);
            for feature in features.iter().filter(|&feature| package.features.contains_key(feature))
            {
                cargo.arg(format!("--features={name}/{feature}"));
            }
        }
        if !std::io::stderr().is_terminal() {
            cargo.arg("--quiet");
        }

        // Builds with other features put their results at the same paths.
        let _lock = cache::lock(&self.output_folder()?.join(".build.lock"))?;
        let done = cargo
            .stdin(Stdio::null())
            .stderr(Stdio::inherit())
            .output()
            .context("cannot run cargo")?;
        ensure!(done.status.success(), "the build failed");
        #[derive(Deserialize)]
        struct Message {
            target: Option<Target>,
            executable: Option<PathBuf>,
        }
        let mut built = BTreeMap::new();
        for message in serde_json::Deserializer::from_slice(&done.stdout).into_iter() {
            if let Message { target: Some(target), executable: Some(path) } = message? {
                built.insert(target.name, fs::read(path)?);
            }
        }
        Ok(built)
    }
}
