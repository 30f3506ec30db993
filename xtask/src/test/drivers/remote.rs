//! The program that is made of `tests/drivers/network`, whose cases work QEMU's monitor.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::host;
use crate::options::{Addition, Options};
use crate::run::{Monitor, Outcome};
use crate::test::devices::conversation;
use crate::test::job::Verdict;
use crate::test::report::tail;
use crate::test::{abi, files_in};

/// After each upset a transfer may wait some seconds for QEMU's TCP, and a restart is a boot of Linux.
const CASE_SECONDS: u64 = 150;

fn folder() -> PathBuf {
    host::workspace().join("tests/drivers/network")
}

/// The cases of one of its files.
pub fn cases(subject: &str) -> Result<Vec<String>> {
    let names = abi::names_in(&[folder().join(subject).with_extension("c")])?;
    Ok(names.iter().map(|name| name[subject.len() + 1..].to_owned()).collect())
}

/// Runs some of those in one boot. Returns their verdicts, and what the kernel said.
pub fn run(
    mut options: Options,
    subject: &str,
    cases: &[String],
) -> Result<(Vec<Verdict>, String)> {
    let mut sources = files_in(&folder(), "c")?;
    let shared = ["drivers/storage/fixtures.c", "disk/disk.c"];
    sources.extend(shared.map(|file| host::workspace().join("tests").join(file)));
    let host = abi::with_harness(options.system.board.arch(), sources)?;
    options.contents.add.push(Addition { host, guest: "/cases".into() });
    let names: Vec<_> = cases.iter().map(|case| format!("{subject}/{case}")).collect();
    options.command = ["/cases", "--guest", "--exact"].map(Into::into).into();
    options.command.extend(names.iter().map(Into::into));
    options.machine.env.push(format!("CASE_SECONDS={CASE_SECONDS}"));
    options.machine.silence = Some(Duration::from_secs(CASE_SECONDS + 30));
    options.machine.timeout = Some(Duration::from_secs(CASE_SECONDS * (cases.len() as u64 + 1)));

    let (_, Outcome { status, stdout, stderr }) = conversation::run(options, "qemu ", execute)?;
    let verdicts = abi::read_verdicts(&String::from_utf8_lossy(&stdout), &names);
    let ended =
        verdicts.len() == names.len() && status == u8::from(verdicts.iter().any(Result::is_err));
    ensure!(ended, "the run ended with status {status}\n{}\n{}", tail(&stdout), tail(&stderr));
    Ok((verdicts, String::from_utf8_lossy(&stderr).into_owned()))
}

fn execute(monitor: &mut Monitor, request: &str) -> Result<()> {
    let (command, arguments) = request.split_once(' ').context("a request has no arguments")?;
    monitor.execute(command, serde_json::from_str(&arguments.replace('\'', "\""))?).map(drop)
}
