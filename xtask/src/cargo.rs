//! Running Cargo, for the host and for the guest.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::board::Arch;
use crate::{cache, host, tools};

/// Cargo, in the workspace.
pub fn command() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(host::workspace());
    cargo
}

/// `cargo SUBCOMMAND` for the guest's target and profile.
pub fn guest(arch: Arch, subcommand: impl AsRef<OsStr>) -> Result<Command> {
    let target = arch.rust_target();
    let mut cargo = command();
    cargo.arg(subcommand).args(["--target", target, "--profile", "guest"]);
    // These would replace the flags in .cargo/config.toml, and are meant for the host.
    cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    // Stable Rust takes -Zbranch-protection only with this variable. The language and the symbols stay
    // as they are without it.
    cargo.env("RUSTC_BOOTSTRAP", "1");
    let mut flags = Vec::from(
        ["-Zallow-features=", "-Zunstable-options", "-Csymbol-mangling-version=legacy"]
            .map(PathBuf::from),
    );
    if arch == Arch::Aarch64 {
        flags.push("-Zbranch-protection=pac-ret,b-key".into());
    }
    if let Some(sysroot) = tools::rust::provide_target(arch)? {
        flags.extend(["--sysroot".into(), sysroot]);
    }
    cargo.arg("--config").arg(format!("target.{target}.rustflags={}", serde_json::json!(flags)));
    Ok(cargo)
}

/// A member of the workspace.
#[derive(Debug, Deserialize)]
pub struct Package {
    pub name: String,
    pub features: BTreeMap<String, Vec<String>>,
    pub targets: Vec<Target>,
    metadata: serde_json::Value,
}

#[derive(Debug, Deserialize)]
pub struct Target {
    pub name: String,
    pub kind: Vec<String>,
}

impl Package {
    fn builds_for(&self, side: &str) -> bool {
        self.metadata["tessera"][side].as_bool().unwrap_or(true)
    }

    /// True unless `[package.metadata.tessera]` says `host = false`.
    pub fn is_host(&self) -> bool {
        self.builds_for("host")
    }

    /// True unless it is a macro, or `[package.metadata.tessera]` says `guest = false`.
    pub fn is_guest(&self) -> bool {
        self.builds_for("guest") && self.targets_of("proc-macro").next().is_none()
    }

    pub fn binaries(&self) -> impl Iterator<Item = &str> {
        self.targets_of("bin")
    }

    fn targets_of(&self, kind: &'static str) -> impl Iterator<Item = &str> {
        self.targets.iter().filter(move |t| t.kind.iter().any(|k| k == kind)).map(|t| &*t.name)
    }
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    target_directory: PathBuf,
}

fn metadata() -> Result<&'static Metadata> {
    static METADATA: OnceLock<Metadata> = OnceLock::new();
    if let Some(metadata) = METADATA.get() {
        return Ok(metadata);
    }
    let json = host::output(command().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let metadata = serde_json::from_str(&json)?;
    Ok(METADATA.get_or_init(|| metadata))
}

/// The members of the workspace.
pub fn packages() -> Result<&'static [Package]> {
    Ok(&metadata()?.packages)
}

/// Where xtask leaves what it builds from this work tree.
pub fn output_folder() -> Result<PathBuf> {
    let folder = metadata()?.target_directory.join("tessera");
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// Builds `(package, binary)` pairs for the guest in one go, and returns each binary's contents by
/// name. A package gets those of `features` that it declares, and not its default ones.
pub fn build(
    arch: Arch,
    binaries: &BTreeSet<(&str, &str)>,
    features: &BTreeSet<String>,
) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut cargo = guest(arch, "build")?;
    cargo.args(["--no-default-features", "--message-format=json-render-diagnostics"]);
    let mut owners = BTreeMap::new();
    for &(name, binary) in binaries {
        let package = packages()?.iter().find(|package| package.name == name);
        let package = package.with_context(|| format!("the workspace has no package {name}"))?;
        if let Some(other) = owners.insert(binary, name) {
            bail!("both {other} and {name} have an image named `{binary}`; rename one");
        }
        cargo.args(["--package", name, "--bin", binary]);
        for feature in features.iter().filter(|&feature| package.features.contains_key(feature)) {
            cargo.arg(format!("--features={name}/{feature}"));
        }
    }
    if !std::io::stderr().is_terminal() {
        cargo.arg("--quiet");
    }

    // Builds with other features put their results at the same paths.
    let _lock = cache::lock(&output_folder()?.join(".build.lock"))?;
    let done =
        cargo.stdin(Stdio::null()).stderr(Stdio::inherit()).output().context("cannot run cargo")?;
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
