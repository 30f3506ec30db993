//! Files on disks: the C cases in `tests/disk`, the ABI cases with their directory on ext4, and
//! cases for which the host makes an image and judges it afterwards.

pub mod crash;
mod exchange;
mod failures;
pub(super) mod image;
mod pages;
pub(super) mod partitions;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

pub use self::failures::{fault_rule, fault_rules};
use self::image::{EXT4, Image, MIB};
use super::abi;
use super::job::{Job, Verdict};
use super::matrix::{Matrix, Target};
use super::report::tail;
use super::roster::{self, Tier};
use crate::board::Board;
use crate::host;
use crate::options::{Addition, Options};
use crate::run::{self, Outcome};
use crate::tools::cc::Linking;

const TIME_LIMIT: Duration = Duration::from_secs(600);
/// The cases of `tests/disk` that the bare command runs.
const QUICK: [&str; 2] = ["mounting/", "inodes/attributes"];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut all = Vec::new();
    for (target, tier) in matrix.tiers("disk") {
        all.extend(jobs(&target, tier)?);
    }
    Ok(all)
}

pub fn jobs(target: &Target, tier: Tier) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    let mut names = abi::names_in(&sources()?)?;
    names.retain(|name| tier > Tier::Quick || QUICK.iter().any(|it| name.starts_with(it)));
    jobs.push(on_ext4("disk/files", target, names, program));
    if tier >= Tier::Usual {
        let program = |target: &Target| abi::program(target.board.arch(), Linking::Static);
        jobs.push(on_ext4("disk/abi", target, abi_cases()?, program));
        jobs.push(Job::from_table("disk/failures", target, failures::CASES));
    }
    // strict keeps fs and mem apart.
    if tier >= Tier::Usual || tier == Tier::Sample && target.board == Board::Virt {
        jobs.push(Job::from_table("disk/pages", target, pages::CASES));
    }
    if tier >= Tier::Usual || tier == Tier::Sample && target.board == Board::Pi4 {
        jobs.push(Job::from_table("disk/exchange", target, exchange::CASES));
    }
    Ok(jobs)
}

fn sources() -> Result<Vec<PathBuf>> {
    super::files_in(&host::workspace().join("tests/disk"), "c")
}

/// Every case and step of `tests/disk`, with the ABI cases' harness.
fn program(target: &Target) -> Result<PathBuf> {
    abi::with_harness(target.board.arch(), sources()?)
}

/// The ABI cases that `tests/disk/abi.txt` chooses.
fn abi_cases() -> Result<Vec<String>> {
    let (lines, mut names) = (roster::lines("disk/abi.txt")?, abi::names_in(&abi::sources()?)?);
    names.retain(|name| {
        lines.iter().any(|subject| name.starts_with(subject))
            && !lines.contains(&format!("-{name}"))
    });
    Ok(names)
}

/// Runs a program's cases in one boot, on a new volume that must be sound afterwards.
fn on_ext4(
    group: &str,
    target: &Target,
    names: Vec<String>,
    program: fn(&Target) -> Result<PathBuf>,
) -> Job {
    let own = target.clone();
    Job::new(group, Some(target), names, move |cases| -> Result<Vec<Verdict>> {
        let image = Image::whole(EXT4, 1024 * MIB)?;
        let mut options = own.options()?;
        options.machine.timeout = Some(TIME_LIMIT);
        options.machine.devices.disk = Some(image.path().into());
        options.machine.env.push("TMPDIR=/data".into());
        let verdicts = abi::run_cases(options, program(&own)?, cases)?;
        if verdicts.iter().all(Result::is_ok) {
            image.check()?;
        }
        Ok(verdicts)
    })
}

/// The options that run a `PROGRAM` of `tests/disk`, given its name and arguments. The `image` is
/// attached, and not mounted.
fn step_options(target: &Target, image: Option<&Image>, words: &[&str]) -> Result<Options> {
    let mut options = target.options()?;
    options.machine.timeout = Some(TIME_LIMIT);
    options.machine.devices.disk = image.map(|image| image.path().into());
    options.machine.devices.no_mount = image.is_some();
    options.contents.add.push(Addition { host: program(target)?, guest: "/disk".into() });
    options.command = ["/disk", "--step"].iter().chain(words).map(Into::into).collect();
    Ok(options)
}

fn succeed(options: &Options) -> Result<Outcome> {
    let outcome = run::capture(options, b"")?;
    let (command, status) = (&options.command, outcome.status);
    ensure!(status == 0, "{command:?} ended with status {status}\n{}", tail(&outcome.stderr));
    Ok(outcome)
}

/// Boots `target` to run one step, which must succeed.
fn step(target: &Target, image: &Image, words: &[&str]) -> Result<Outcome> {
    succeed(&step_options(target, Some(image), words)?)
}
