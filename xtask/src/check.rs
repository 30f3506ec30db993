//! `cargo xtask check`: formatting and lints, for every crate on every target that it builds for.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::board::Arch;
use crate::cargo::{Package, Workspace};
use crate::{host, tools};

/// Runs every step, even after one fails. Returns the exit status.
pub fn command() -> Result<u8> {
    let project = Workspace::around(Path::new("."))?;
    let workspace = project.map_or_else(Workspace::own, Ok)?;
    let mut format = workspace.host("fmt");
    format.args(selection(workspace, |_| true)).arg("--check");
    let mut steps = vec![("rustfmt".to_owned(), format)];
    if project.is_none() {
        steps.push(("shellcheck".to_owned(), shellcheck()?));
    }
    for (features, flag) in [("default", None), ("all", Some("--all-features"))] {
        let mut lint = |side: String, mut clippy: Command, packages: Vec<&str>| {
            clippy.args(flag).args(&packages).args([
                "--quiet",
                "--keep-going",
                "--",
                "-D",
                "warnings",
            ]);
            steps.extend(
                (!packages.is_empty())
                    .then(|| (format!("clippy, {side}, {features} features"), clippy)),
            );
        };
        let mut on_host = workspace.host("clippy");
        on_host.arg("--all-targets");
        lint("host".into(), on_host, selection(workspace, Package::is_host));
        for arch in Arch::ALL {
            lint(
                arch.to_string(),
                workspace.guest(arch, "clippy")?,
                selection(workspace, Package::is_guest),
            );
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

fn selection(workspace: &Workspace, chosen: fn(&Package) -> bool) -> Vec<&str> {
    workspace
        .packages
        .iter()
        .filter(|it| chosen(it))
        .flat_map(|it| ["--package", &it.name])
        .collect()
}

fn shellcheck() -> Result<Command> {
    let mut command = tools::program("shellcheck", "shellcheck")?;
    command.current_dir(host::workspace()).arg(".ci/run").args(crate::test::all_scripts()?);
    Ok(command)
}
