//! Services that crash and hang, and what survives that. The guest's side is `tests/faults`.

mod campaign;
mod victims;

use std::path::PathBuf;

use anyhow::Result;

use self::campaign::Campaign;
use super::job::{Job, verdict};
use super::matrix::{Matrix, Target};
use super::{abi, files_in};
use crate::board::Board;
use crate::host;
use crate::options::Options;

const SAMPLE: Campaign = Campaign { name: "sample", faults: 14, is_timed: true, has_linux: false };
const TIMED: Campaign = Campaign { name: "timed", faults: 105, ..SAMPLE };
const PARALLEL: Campaign = Campaign { name: "parallel", faults: 150, is_timed: false, ..SAMPLE };
const THOUSAND: Campaign = Campaign { name: "thousand", faults: 1000, has_linux: true, ..SAMPLE };

/// `fragile` is there to be given up on.
const FRAGILE: &str = r#"
[services.fragile]
class = "ic2"
package = "tessera-test-services"
image = "saboteur"
serves = ["sabotage"]
restart = "restart"
give-up-after = 8
"#;

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let is_asked = matrix.asks_for("faults");
    let mut targets = matrix.on_boards(&[Board::Virt]);
    if is_asked {
        let both = |board| ["phone", "strict"].map(|system| Target::tessera(board, system));
        targets = matrix.adjust([Board::Virt, Board::Pc].into_iter().flat_map(both));
    }
    let mut jobs = Vec::new();
    for target in targets.iter().filter(|target| target.board != Board::Pi4) {
        jobs.push(cases("survivors", &["listeners", "terminals"], target, Target::options)?);
        if target.is_linux() {
            continue;
        }
        jobs.push(cases("watchdog", &["policy"], target, |target| {
            let mut options = victims::arm(&target.with_services(FRAGILE)?, true)?.0.options()?;
            (options.machine.icount, options.machine.smp) = (true, 1);
            Ok(options)
        })?);
        let is_first = target.board == Board::Virt && *target == targets[0];
        let campaigns: &[Campaign] = match (is_asked, is_first) {
            (false, _) => &[SAMPLE],
            (true, true) => &[SAMPLE, THOUSAND, PARALLEL],
            (true, false) => &[TIMED, PARALLEL],
        };
        jobs.extend(campaigns.iter().map(|&campaign| {
            let (own, names) = (target.clone(), vec!["all_recover".to_owned()]);
            let run = move |_: &[String]| Ok(vec![verdict(campaign.run(&own))]);
            Job::new(format!("faults/{}", campaign.name), Some(target), names, run)
        }));
    }
    Ok(jobs)
}

/// The cases in some files of `tests/faults`, which share a boot.
fn cases(
    group: &str,
    subjects: &[&str],
    target: &Target,
    options: fn(&Target) -> Result<Options>,
) -> Result<Job> {
    let files: Vec<_> = subjects.iter().map(|it| tests().join(format!("faults/{it}.c"))).collect();
    let own = target.clone();
    Ok(Job::new(format!("faults/{group}"), Some(target), abi::names_in(&files)?, move |cases| {
        abi::run_cases(options(&own)?, program(&own)?, cases)
    }))
}

fn tests() -> PathBuf {
    host::workspace().join("tests")
}

fn program(target: &Target) -> Result<PathBuf> {
    let mut sources = files_in(&tests().join("faults"), "c")?;
    let shared = ["abi/sockets_support.c", "disk/disk.c", "drivers/storage/fixtures.c"];
    sources.extend(shared.map(|it| tests().join(it)));
    abi::with_harness(target.board.arch(), sources)
}
