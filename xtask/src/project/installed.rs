//! `cargo tessera`: xtask, carrying the source that it was built from.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use super::sources;
use crate::cargo::Workspace;
use crate::{cache, cli, host};

/// The tree in the cache, where it is also built.
fn unpack(archive: &[u8]) -> Result<PathBuf> {
    cache::entry("tessera", &cache::key([archive]), |top| {
        Ok(tar::Archive::new(archive).unpack(top)?)
    })
}

/// The tree that the project in this folder depends on, if that is not the same as the tool's own.
fn other_tree(own: &[u8]) -> Result<Option<PathBuf>> {
    // The folder may be anybody's. If it is a project that is broken, its build will say so.
    let Some(Ok((top, is_fetched))) =
        Workspace::around(Path::new(".")).ok().flatten().map(Workspace::tessera)
    else {
        return Ok(None);
    };
    let archive = sources::archive(&top, &sources::PARTS, "")?;
    match (archive == own, is_fetched) {
        (true, _) => Ok(None),
        // Nothing may be built in Cargo's own checkouts.
        (false, true) => unpack(&archive).map(Some),
        (false, false) => Ok(Some(top)),
    }
}

fn prepare(archive: &[u8], arguments: &[OsString]) -> Result<()> {
    host::use_workspace(unpack(archive)?);
    if arguments.first().is_some_and(|it| it != "new")
        && let Some(top) = other_tree(archive)?
    {
        let mut xtask = Command::new("cargo");
        xtask
            .args(["run", "--quiet", "--package", "xtask", "--manifest-path"])
            .arg(top.join("Cargo.toml"));
        return Err(xtask.arg("--").args(arguments).exec()).context("cannot run cargo");
    }
    Ok(())
}

/// `archive` is Tessera's source.
///
/// # Safety
/// The process must have no other thread.
pub unsafe fn main(archive: &[u8]) -> ExitCode {
    // Those are the toolchain of whichever folder this is, and the tree names its own.
    if std::env::var_os("RUSTUP_TOOLCHAIN").is_some() {
        for name in ["RUSTUP_TOOLCHAIN", "CARGO"] {
            // SAFETY: the caller's promise.
            unsafe { std::env::remove_var(name) };
        }
    }
    // Cargo passes the subcommand's name first.
    let mut arguments = std::env::args_os().skip(1).peekable();
    arguments.next_if(|it| it == "tessera");
    let arguments: Vec<_> = arguments.collect();
    cli::finish(
        prepare(archive, &arguments).and_then(|()| cli::execute("cargo tessera", arguments)),
    )
}

/// The git URL and the commit that this program was installed from, by Cargo's record of that.
pub fn origin() -> Option<(String, String)> {
    let program = std::env::current_exe().ok().filter(|it| it.ends_with("cargo-tessera"))?;
    let record = std::fs::read_to_string(program.parent()?.with_file_name(".crates.toml")).ok()?;
    let line = record.lines().find(|line| line.starts_with("\"cargo-tessera "))?;
    let (url, commit) = line.split_once("(git+")?.1.rsplit_once(")\"")?.0.rsplit_once('#')?;
    Some((url.split('?').next()?.to_owned(), commit.to_owned()))
}
