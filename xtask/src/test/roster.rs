//! The lists in `tests` that name a suite's cases, and say how often each is worth running.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::job::{Job, Verdict, verdict};
use super::matrix::{Matrix, Target};
use crate::host;

/// A run of one tier includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// In the bare `cargo xtask test`.
    Quick,
    /// Also under `strict` and on `pi4`.
    Sample,
    /// Under `phone` on `virt` and `pc`.
    Usual,
    /// In `--suite full`.
    Slow,
    /// It needs something that Tessera lacks, so it runs only on Linux or when a filter picks it.
    Unmet,
}

/// A line that reads `NAME TIER WORD...`.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub tier: Tier,
    pub words: Vec<String>,
}

impl Entry {
    /// The final slash lets a filter tell `select/` from `selectors/`.
    pub fn case(&self) -> String {
        format!("{}/", self.name)
    }
}

/// Gives a verdict for each entry, in order.
type Runner = fn(&Target, &[&Entry]) -> Result<Vec<Verdict>>;

pub struct Roster(pub Vec<Entry>);

impl Roster {
    pub fn read(path: &str) -> Result<Self> {
        let parse = |line: &String| {
            let mut words = line.split_whitespace().map(str::to_owned);
            let name = words.next().unwrap_or_default();
            let tier = match words.next().as_deref() {
                Some("quick") => Tier::Quick,
                Some("sample") => Tier::Sample,
                Some("usual") => Tier::Usual,
                Some("slow") => Tier::Slow,
                Some("unmet") => Tier::Unmet,
                _ => bail!("tests/{path}: {name} needs quick, sample, usual, slow or unmet"),
            };
            Ok(Entry { name, tier, words: words.collect() })
        };
        lines(path)?.iter().map(parse).collect::<Result<_>>().map(Self)
    }

    /// A job for each target of `suite`.
    pub fn plan(&self, matrix: &Matrix, suite: &str, runner: Runner) -> Vec<Job> {
        let job = |(target, tier): (Target, Tier)| {
            let also_unmet = target.is_linux() && tier >= Tier::Usual;
            let mut entries = self.0.clone();
            entries.retain(|entry| entry.tier <= tier || also_unmet && entry.tier == Tier::Unmet);
            let (cases, own) = (entries.iter().map(Entry::case).collect(), target.clone());
            Job::new(suite, Some(&target), cases, move |cases| {
                let chosen = entries.iter().filter(|entry| cases.contains(&entry.case()));
                runner(&own, &chosen.collect::<Vec<_>>())
            })
        };
        matrix.tiers(suite).into_iter().map(job).collect()
    }
}

/// Runs each of `entries` in turn, and says how long it took.
pub fn one_by_one(
    suite: &str,
    target: &Target,
    entries: &[&Entry],
    run: impl Fn(&Target, &Entry) -> Result<()>,
) -> Vec<Verdict> {
    let timed = |entry: &&Entry| {
        let (started, verdict) = (Instant::now(), verdict(run(target, entry)));
        let word = if verdict.is_ok() { "passed" } else { "failed" };
        println!("     {suite}/{}/ {target}: {word} in {:.0?}", entry.name, started.elapsed());
        verdict
    };
    entries.iter().map(timed).collect()
}

/// The lines of a file in `tests`, without blank ones and comments.
pub fn lines(path: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(host::workspace().join("tests").join(path))
        .with_context(|| format!("cannot read tests/{path}"))?;
    let lines = text.lines().filter_map(|line| line.split('#').next()).map(str::trim);
    Ok(lines.filter(|line| !line.is_empty()).map(str::to_owned).collect())
}
