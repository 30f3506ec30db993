//! Running Cargo, for the host and for the guest.

mod workspace;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

pub use self::workspace::Workspace;
use crate::board::Arch;
use crate::{host, tools};

/// Cargo, in the workspace.
pub fn command() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(host::workspace());
    cargo
}

/// `cargo SUBCOMMAND` for the guest's target and profile.
fn guest(arch: Arch, subcommand: impl AsRef<OsStr>, mut flags: Vec<PathBuf>) -> Result<Command> {
    let target = arch.rust_target();
    let mut cargo = command();
    cargo.arg(subcommand).args(["--target", target, "--profile", "guest"]);
    // These would replace the flags in .cargo/config.toml, and are meant for the host.
    cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    // Stable Rust takes -Zbranch-protection only with this variable. The language and the symbols stay
    // as they are without it.
    cargo.env("RUSTC_BOOTSTRAP", "1");
    flags.extend(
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

/// A member of a workspace.
#[derive(Clone, Debug, Deserialize)]
pub struct Package {
    pub name: String,
    pub features: BTreeMap<String, Vec<String>>,
    pub targets: Vec<Target>,
    metadata: serde_json::Value,
    #[serde(default)]
    dependencies: Vec<serde_json::Value>,
    #[serde(default)]
    manifest_path: PathBuf,
    /// None for a folder.
    source: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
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

    fn depends_on_tessera(&self) -> bool {
        self.dependencies
            .iter()
            .any(|it| it["name"].as_str().is_some_and(|it| it.starts_with("tessera-")))
    }

    pub fn binaries(&self) -> impl Iterator<Item = &str> {
        self.targets_of("bin")
    }

    fn targets_of(&self, kind: &'static str) -> impl Iterator<Item = &str> {
        self.targets.iter().filter(move |t| t.kind.iter().any(|k| k == kind)).map(|t| &*t.name)
    }
}

/// The members of Tessera's workspace.
pub fn packages() -> Result<&'static [Package]> {
    Ok(&Workspace::own()?.packages)
}

/// Where xtask leaves what it builds from this work tree.
pub fn output_folder() -> Result<PathBuf> {
    Workspace::own()?.output_folder()
}

/// One binary of Tessera's own.
pub fn build(
    arch: Arch,
    package: &str,
    binary: &str,
    features: &BTreeSet<String>,
) -> Result<Vec<u8>> {
    let built =
        Workspace::own()?.build(arch, &[(package, binary)].into(), features)?.remove(binary);
    built.with_context(|| format!("{binary} was not built"))
}
