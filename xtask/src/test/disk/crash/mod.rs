//! Power cuts. One boot records a guest's writes and flushes; the host works out what a cut at each
//! of many points could leave; and Tessera and Linux each replay and check those volumes.

mod recording;

use anyhow::{Result, bail, ensure};
use tessera_journal::host::{Event, after_power_cut};

use self::recording::Recording;
use super::image::{EXT3, EXT4, EXT4_1K, Image, MIB};
use super::partitions::Table;
use super::{step_options, succeed};
use crate::board::Board;
use crate::options::Options;
use crate::test::job::{Case, Job, cases};
use crate::test::matrix::{Matrix, Target};
use crate::test::report::tail;
use crate::test::roster::Tier;
use crate::{cargo, host};

const VOLUME: u64 = 12 * MIB;
/// Enough for the journal to fill and wrap several times.
const ROUNDS: u32 = 60;

const QUICK: &[Case] = cases![a_few_cuts];
const SAMPLE: &[Case] = cases![ext4_at_80_cuts];
const USUAL: &[Case] = cases![
    ext4_at_80_cuts,
    ext4_with_1k_blocks_at_80_cuts,
    ext3_at_40_cuts,
    a_disk_that_ignores_flushes_is_noticed,
];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let (mut jobs, tiers) = (Vec::new(), matrix.tiers("crash"));
    // An SD card has no cache to lose.
    for (target, tier) in tiers.iter().filter(|(target, _)| target.board != Board::Pi4) {
        jobs.push(job(target, *tier));
        if *tier == Tier::Unmet {
            jobs.push(Job::from_table("crash/quick", target, QUICK));
        }
    }
    if matrix.includes_host() && tiers.iter().any(|&(_, tier)| tier > Tier::Quick) {
        jobs.push(Job::new("crash/library", None, vec!["many_seeds".into()], |_| {
            let mut test = cargo::command();
            test.args(["test", "--quiet", "--package", "tessera-ext4", "--test", "images"]);
            host::output(test.args(["--", "--ignored", "many_seeds"])).map(|_| vec![Ok(())])
        }));
    }
    Ok(jobs)
}

pub fn job(target: &Target, tier: Tier) -> Job {
    let table = match tier {
        Tier::Quick => QUICK,
        Tier::Sample => SAMPLE,
        _ => USUAL,
    };
    Job::from_table("crash", target, table)
}

fn a_few_cuts(target: &Target) -> Result<()> {
    survives(target, EXT4, 6, 4)
}

fn ext4_at_80_cuts(target: &Target) -> Result<()> {
    survives(target, EXT4, ROUNDS, 80)
}

fn ext4_with_1k_blocks_at_80_cuts(target: &Target) -> Result<()> {
    survives(target, EXT4_1K, ROUNDS, 80)
}

fn ext3_at_40_cuts(target: &Target) -> Result<()> {
    survives(target, EXT3, ROUNDS, 40)
}

/// Shows that the checks can fail.
fn a_disk_that_ignores_flushes_is_noticed(target: &Target) -> Result<()> {
    let mut recording = Recording::make(target, EXT4, 10, 0)?;
    for event in &mut recording.events {
        if matches!(event, Event::Flush) {
            *event = Event::Write { offset: 0, bytes: Vec::new() };
        }
    }
    let faults = judge(target, &recording, &cuts(&recording, 8, 0))?;
    ensure!(faults.iter().any(|fault| fault.contains("confirmed")), "no loss among {faults:?}");
    Ok(())
}

fn survives(target: &Target, format: &str, rounds: u32, count: usize) -> Result<()> {
    let seed = std::env::var("CRASH_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let recording = Recording::make(target, format, rounds, seed)?;
    let mut replayers = vec![target.clone(), target.oracle()];
    replayers.dedup();
    // So many partitions make one disk, and share a boot.
    for batch in cuts(&recording, count, seed).chunks(40) {
        for replayer in &replayers {
            let faults = judge(replayer, &recording, batch)?;
            if let [first, ..] = &faults[..] {
                bail!(
                    "{} of {} fail when replayed with {replayer}; {first}",
                    faults.len(),
                    batch.len()
                );
            }
        }
    }
    Ok(())
}

#[derive(Debug)]
struct Cut {
    /// How many came before it.
    events: usize,
    /// Chooses what becomes of those that were not flushed.
    seed: u64,
}

/// One in each equal stretch of the recording.
fn cuts(recording: &Recording, count: usize, seed: u64) -> Vec<Cut> {
    let (mut random, len) = (fastrand::Rng::with_seed(seed), recording.events.len());
    let cut = |nth| Cut {
        events: random.usize(nth * len / count..=(nth + 1) * len / count),
        seed: random.u64(..),
    };
    (0..count).map(cut).collect()
}

/// Has `replayer` mount and check what each cut leaves, and then e2fsck. Gives what is wrong.
fn judge(replayer: &Target, recording: &Recording, cuts: &[Cut]) -> Result<Vec<String>> {
    let wreck =
        |cut: &Cut| after_power_cut(&recording.image, &recording.events[..cut.events], cut.seed);
    let disk = Image::holding(Table::Gpt, cuts.iter().map(wreck), VOLUME)?;
    let counts =
        |cut: &Cut| recording.confirmed(cut.events).map(|count| count.to_string()).join(",");
    let words: Vec<_> =
        ["check_after_cuts".into()].into_iter().chain(cuts.iter().map(counts)).collect();
    let said = succeed(&with_sqlite(replayer, &disk, &words)?)?.stderr;
    let text = String::from_utf8_lossy(&said);
    let verdicts: Vec<_> = text.split("\npartition ").skip(1).collect();
    ensure!(verdicts.len() == cuts.len(), "not every volume was checked:\n{}", tail(&said));
    let fault = |(index, (cut, verdict)): (usize, (&Cut, &str))| {
        let fault = match verdict.contains(" sound") {
            true => format!("{:#}", disk.check_volume(index).err()?),
            false => verdict.trim().to_owned(),
        };
        Some(format!("{cut:?}: {fault}"))
    };
    Ok(cuts.iter().zip(verdicts).enumerate().filter_map(fault).collect())
}

fn with_sqlite(target: &Target, disk: &Image, words: &[String]) -> Result<Options> {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let mut options = step_options(target, Some(disk), &words)?;
    options.contents.packages.push("sqlite3".into());
    Ok(options)
}
