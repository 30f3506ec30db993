//! `cargo xtask check`: formatting and lints, for every crate on every target that it builds for.

use std::process::Command;

use anyhow::Result;

use crate::board::Arch;
use crate::cargo::{self, Package};
use crate::{host, tools};

/// Runs every step, even after one fails. Returns the exit status.
pub fn command() -> Result<u8> {
    let mut format = cargo::command();
    format.args(["fmt", "--all", "--check"]);
    let mut steps = vec![("rustfmt".to_owned(), format), ("shellcheck".to_owned(), shellcheck()?)];
    for (features, flag) in [("default", None), ("all", Some("--all-features"))] {
        let mut on_host = cargo::command();
        on_host.args(["clippy", "--all-targets"]).args(flag);
        steps
            .push((format!("clippy, host, {features} features"), lint(on_host, Package::is_host)?));
        for arch in Arch::ALL {
            let mut in_guest = cargo::guest(arch, "clippy")?;
            in_guest.args(flag);
            steps.push((
                format!("clippy, {arch}, {features} features"),
                lint(in_guest, Package::is_guest)?,
            ));
        }
    }

    let mut failed = Vec::new();
    for (name, mut step) in steps {
        host::note(&name);
        if host::status(&mut step)? != 0 {
            failed.push(name);
        }
    }
    if failed.is_empty() {
        host::note("all checks passed");
        return Ok(0);
    }
    host::note(format_args!("failed: {}", failed.join("; ")));
    Ok(1)
}

fn lint(mut clippy: Command, chosen: fn(&Package) -> bool) -> Result<Command> {
    for package in cargo::packages()?.iter().filter(|package| chosen(package)) {
        clippy.args(["--package", &package.name]);
    }
    clippy.args(["--quiet", "--keep-going", "--", "-D", "warnings"]);
    Ok(clippy)
}

fn shellcheck() -> Result<Command> {
    let mut command = tools::program("shellcheck", "shellcheck")?;
    command.current_dir(host::workspace()).arg(".ci/run").args(crate::test::all_scripts()?);
    Ok(command)
}
