//! The native drivers: the C cases in `tests/devices`, on each way of attaching a device.

pub mod conversation;
mod disks;
mod link;
mod pattern;
mod screen;

use std::path::PathBuf;

use anyhow::Result;

pub use self::pattern::Pattern;
use super::abi;
use super::job::Job;
use super::matrix::{Matrix, Target};
use super::roster::Tier;
use crate::board::Board;
use crate::host;
use crate::options::{Addition, Options};

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let is_quick = matrix.tiers("devices").iter().all(|(_, tier)| *tier == Tier::Quick);
    let targets = match is_quick {
        true => matrix.on_boards(&[Board::Virt, Board::Pi4]),
        false => [matrix.adjust(Board::ALL.map(Target::linux)), matrix.machines()].concat(),
    };
    let mut jobs = Vec::new();
    for target in &targets {
        let setups = disks::SETUPS.iter().filter(|setup| setup.suits(target));
        for setup in setups.take(if is_quick { 1 } else { usize::MAX }) {
            let mut names = abi::names_in(&sources()?)?;
            names.retain(|name| setup.subjects.iter().any(|subject| name.starts_with(subject)));
            let (group, own) = (format!("devices/{}", setup.name), target.clone());
            jobs.push(Job::new(group, Some(target), names, move |cases| setup.run(&own, cases)));
        }
        if target.board == Board::Pi4 && !target.is_linux() {
            jobs.push(Job::from_table("devices/screen", target, screen::CASES));
        }
        if !is_quick && target.board != Board::Pi4 {
            jobs.push(Job::from_table("devices/link", target, link::CASES));
        }
        if !is_quick && disks::can_break(target)? {
            jobs.push(Job::from_table("devices/restart", target, disks::RESTART));
        }
    }
    Ok(jobs)
}

fn sources() -> Result<Vec<PathBuf>> {
    super::files_in(&host::workspace().join("tests/devices"), "c")
}

fn program(target: &Target) -> Result<PathBuf> {
    abi::with_harness(target.board.arch(), sources()?)
}

/// Makes `options` run one `PROGRAM` of `tests/devices`.
fn run_program(target: &Target, options: &mut Options, name: &str) -> Result<()> {
    options.contents.add.push(Addition { host: program(target)?, guest: "/devices".into() });
    options.command = ["/devices", "--step", name].map(Into::into).into();
    Ok(())
}
