//! Finding and running the host's programs.

use std::fmt::Display;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

static WORKSPACE: OnceLock<PathBuf> = OnceLock::new();

/// The top of Tessera's source tree.
pub fn workspace() -> &'static Path {
    let built_in = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
    WORKSPACE.get_or_init(|| built_in.expect("xtask lies inside the workspace").into())
}

/// For a program that may outlive the tree that it was built in. It comes before any other call.
pub fn use_workspace(top: PathBuf) {
    WORKSPACE.set(top).expect("no tree is in use yet");
}

/// Tells the user what is going on. Standard output is kept for results.
pub fn note(message: impl Display) {
    eprintln!("xtask: {message}");
}

/// Searches PATH.
pub fn which(name: &str) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| {
        path.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(name)).find(runnable)
}

/// Runs `command` and returns its standard output. If it fails, the error holds its messages.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let done =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    let messages = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{name} failed ({})\n{}", done.status, messages.trim_end());
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}

/// Runs `command` on xtask's own streams, and returns its status as a shell would give it.
pub fn status(command: &mut Command) -> Result<u8> {
    let name = command.get_program().display().to_string();
    Ok(shell_status(command.status().with_context(|| format!("cannot run {name}"))?))
}

/// The exit code, or 128+N for a signal.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}

/// An empty file that has no name and lives in memory.
pub fn memory_file() -> Result<std::fs::File> {
    Ok(rustix::fs::memfd_create("xtask", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

/// The files of `folder` that have this extension, sorted.
pub fn files_in(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}"))? {
        files.push(entry?.path());
    }
    files.retain(|file| file.extension().is_some_and(|own| own == extension));
    files.sort();
    Ok(files)
}
