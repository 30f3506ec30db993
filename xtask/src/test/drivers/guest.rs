//! The program that is made of `tests/drivers/storage`.

use std::path::PathBuf;

use anyhow::Result;

use crate::host;
use crate::test::job::{Job, Verdict};
use crate::test::matrix::Target;
use crate::test::{abi, files_in};

fn folder() -> PathBuf {
    host::workspace().join("tests/drivers/storage")
}

/// The cases of one of its files, as the group `drivers/SUBJECT`. `run` gets their names in the program.
pub fn job(
    subject: &'static str,
    target: &Target,
    run: fn(&Target, &[String]) -> Result<Vec<Verdict>>,
) -> Result<Job> {
    let names = abi::names_in(&[folder().join(subject).with_extension("c")])?;
    let short = names.iter().map(|name| name[subject.len() + 1..].to_owned()).collect();
    let own = target.clone();
    Ok(Job::new(format!("drivers/{subject}"), Some(target), short, move |cases| {
        run(&own, &cases.iter().map(|case| format!("{subject}/{case}")).collect::<Vec<_>>())
    }))
}

pub fn program(target: &Target) -> Result<PathBuf> {
    let mut sources = files_in(&folder(), "c")?;
    sources.extend(
        ["tests/devices/disks.c", "tests/disk/disk.c"].map(|it| host::workspace().join(it)),
    );
    abi::with_harness(target.board.arch(), sources)
}
