//! The network: the scripts in `tests/network`, each in a boot of its own.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::apps;
use super::job::Job;
use super::matrix::{Matrix, Target};
use super::roster::{Entry, Roster, one_by_one};
use crate::host;
use crate::options::{Addition, Options};
use crate::run;
use crate::tools::cc::{self, Linking};

const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Runs a case, given the options that boot its script.
type Driver = fn(Options) -> Result<()>;

/// The cases in which the host takes part. The others only run their script.
const DRIVERS: &[(&str, Driver)] = &[];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let roster = Roster::read("network/network.txt")?;
    Ok(roster
        .plan(matrix, "network", |target, cases| Ok(one_by_one("network", target, cases, run))))
}

pub fn folder() -> PathBuf {
    host::workspace().join("tests/network")
}

fn run(target: &Target, entry: &Entry) -> Result<()> {
    let mut options = target.options()?;
    options.machine.timeout = Some(TIME_LIMIT);
    apps::prepare(&mut options, folder(), entry);
    let source = folder().join(format!("{}.c", entry.name));
    if source.exists() {
        let host = cc::compile(target.board.arch(), &[source], Linking::Static, &apps::WARNINGS)?;
        options.contents.add.push(Addition { host, guest: apps::SUBJECT.into() });
    }
    let driver = DRIVERS.iter().find(|(name, _)| *name == entry.name);
    driver.map_or(script as Driver, |&(_, driver)| driver)(options)
}

/// Boots the guest, and checks that its script passes.
fn script(options: Options) -> Result<()> {
    apps::check(&run::capture(&options, b"")?)
}
