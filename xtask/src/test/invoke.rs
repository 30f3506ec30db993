//! Runs xtask as a user's script would, and checks what comes back.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::matrix::{TIME_LIMIT, Target};
use super::report::tail;
use crate::host;
use crate::run::Outcome;

/// This very program, even if Cargo has replaced its file since it started.
pub fn xtask() -> Command {
    let mut command = Command::new(format!("/proc/{}/exe", std::process::id()));
    command.stdin(Stdio::null());
    command
}

/// `xtask run` on `target`, with a time limit unless `options` has its own.
pub fn run_command(target: &Target, options: &[&str]) -> Command {
    let mut command = xtask();
    command.arg("run").args(target.arguments());
    if !options.contains(&"--timeout") {
        command.arg(format!("--timeout={}", TIME_LIMIT.as_secs()));
    }
    command.args(options);
    command
}

/// `xtask run OPTIONS -- COMMAND`, with no input.
pub fn run(target: &Target, options: &[&str], command: &[impl AsRef<OsStr>]) -> Result<Outcome> {
    finish(run_command(target, options).arg("--").args(command))
}

pub fn run_with_input(target: &Target, command: &[&str], input: &[u8]) -> Result<Outcome> {
    let mut file = host::memory_file()?;
    file.write_all(input)?;
    file.rewind()?;
    finish(run_command(target, &[]).arg("--").args(command).stdin(file))
}

pub fn finish(command: &mut Command) -> Result<Outcome> {
    let done = command.output()?;
    Ok(Outcome {
        status: host::shell_status(done.status),
        stdout: done.stdout,
        stderr: done.stderr,
    })
}

impl Outcome {
    /// Checks the exit status and the whole of standard output.
    pub(super) fn gives(&self, status: u8, stdout: impl AsRef<[u8]>) -> Result<&Self> {
        let (expected, actual, stderr) = (stdout.as_ref(), &self.stdout, tail(&self.stderr));
        ensure!(self.status == status, "status {}, not {status}\n{stderr}", self.status);
        let at = actual.iter().zip(expected).take_while(|(a, b)| a == b).count();
        let show = |bytes: &[u8]| bytes[at..bytes.len().min(at + 200)].escape_ascii().to_string();
        let (shown, wanted) = (show(actual), show(expected));
        ensure!(
            actual == expected,
            "from byte {at}, output is `{shown}`, not `{wanted}`\n{stderr}"
        );
        Ok(self)
    }

    /// Checks that standard error has each of `parts`.
    pub(super) fn says(&self, parts: &[&str]) -> Result<()> {
        let stderr = String::from_utf8_lossy(&self.stderr);
        for part in parts {
            ensure!(stderr.contains(part), "standard error lacks `{part}`\n{}", tail(&self.stderr));
        }
        Ok(())
    }
}
