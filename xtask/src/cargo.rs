//! Running Cargo, for the host and for the guest.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::Result;

use crate::board::Arch;
use crate::{host, tools};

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
    if let Some(sysroot) = tools::rust::provide_target(arch)? {
        let flags = serde_json::json!(["--sysroot", sysroot]);
        cargo.arg("--config").arg(format!("target.{target}.rustflags={flags}"));
    }
    Ok(cargo)
}
