//! CPython's own tests, judged case by case against what Linux passes in the same guest.

mod guest;
mod transcript;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Instant;

use anyhow::{Context, Result};

use self::transcript::{Status, Transcript};
use super::job::{Job, Verdict};
use super::matrix::{Matrix, Target};
use super::roster::{self, Entry, Roster};

/// Of the cases that Linux passes, in all the modules that run.
const PERCENT_NEEDED: usize = 98;
/// More losses than this in one module are only named.
const MOST_EXPLAINED: usize = 12;

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    Ok(Roster::read("python/modules.txt")?.plan(matrix, "python", judge))
}

/// The reason for each case that is left out.
fn exclusions() -> Result<BTreeMap<String, String>> {
    let parse = |line: &String| {
        let (name, reason) = line.split_once(' ').with_context(|| format!("{line}: why?"))?;
        Ok((name.to_owned(), reason.trim().to_owned()))
    };
    roster::lines("python/exclusions.txt")?.iter().map(parse).collect()
}

#[derive(Clone, Copy, Default)]
struct Score {
    passed: usize,
    on_linux: usize,
}

impl Score {
    fn is_enough(self) -> bool {
        self.passed * 100 >= self.on_linux * PERCENT_NEEDED
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} of the {} cases that Linux passes", self.passed, self.on_linux)
    }
}

/// Losses are printed as they come, since they do not fail a suite that passes enough.
fn judge(target: &Target, modules: &[&Entry]) -> Result<Vec<Verdict>> {
    let (exclusions, mut scores) = (exclusions()?, Vec::new());
    for Entry { name, .. } in modules {
        let started = Instant::now();
        let scored = score(target, name, &exclusions);
        if let Ok((score, losses)) = &scored {
            let (time, losses) = (started.elapsed(), losses.replace('\n', "\n         "));
            println!("     python/{name}/ {target}: {score}, in {time:.0?}{losses}");
        }
        scores.push(scored.map(|(score, _)| score));
    }
    let total = scores.iter().flatten().fold(Score::default(), |sum, score| Score {
        passed: sum.passed + score.passed,
        on_linux: sum.on_linux + score.on_linux,
    });
    println!("     python/ {target}: {total}");
    let verdict = |score: Result<Score>| match score {
        Ok(score) if total.is_enough() || score.passed == score.on_linux => Ok(()),
        Ok(score) => Err(format!("{score}, and under {PERCENT_NEEDED}% in all; see above")),
        Err(error) => Err(format!("{error:#}")),
    };
    Ok(scores.into_iter().map(verdict).collect())
}

/// Also gives an account of each case that was lost.
fn score(
    target: &Target,
    module: &str,
    exclusions: &BTreeMap<String, String>,
) -> Result<(Score, String)> {
    let (linux, mut account) = (guest::on_linux(target, module)?, String::new());
    let on_linux = linux.passed().count();
    if *target == target.oracle() {
        for (name, _) in linux.cases.iter().filter(|(_, case)| case.status >= Status::Failed) {
            write!(account, "\nLinux fails {name}")?;
        }
        return Ok((Score { passed: on_linux, on_linux }, account));
    }

    let run = guest::run(target, module, &exclusions.keys().cloned().collect::<Vec<_>>())?;
    let ours = Transcript::parse(&run.output);
    let lost = losses(&linux, &ours);
    for accident in &run.accidents {
        write!(account, "\nthe run stopped: {accident}")?;
    }
    for (index, &name) in lost.iter().enumerate() {
        match (ours.cases.get(name), exclusions.get(name)) {
            (_, Some(reason)) => write!(account, "\nExcluded {name}: {reason}")?,
            (None, _) if index < MOST_EXPLAINED => write!(account, "\nNot run {name}")?,
            (None, _) => {}
            (Some(case), _) => {
                write!(account, "\n{:?} {name}", case.status)?;
                let lines: Vec<_> = case.text.lines().collect();
                let shown = if index < MOST_EXPLAINED { 8 } else { 1 };
                for line in &lines[lines.len().saturating_sub(shown)..] {
                    write!(account, "\n    {line:.200}")?;
                }
            }
        }
    }
    if let Some(first) = lost.first() {
        if lost.iter().any(|&name| !ours.cases.contains_key(name)) {
            write!(account, "\n{}", super::report::tail(ours.fixtures.as_bytes()))?;
        }
        let (packages, command) = (guest::PACKAGES.join(","), guest::COMMAND.join(" "));
        write!(
            account,
            "\nrepeat one: cargo xtask run {target} --packages {packages} -- \
             {command} test_{module} -m {first}"
        )?;
    }
    Ok((Score { passed: on_linux - lost.len(), on_linux }, account))
}

/// The cases that Linux passes, and that failed, were skipped or never ran.
fn losses<'a>(linux: &'a Transcript, ours: &Transcript) -> Vec<&'a String> {
    let passed = |name| ours.cases.get(name).is_some_and(|case| case.status == Status::Passed);
    linux.passed().filter(|&name| !passed(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_linux_passes_counts_and_a_skip_is_a_loss() {
        let linux = "a (t.a) ... ok\nb (t.b) ... ok\nc (t.c) ... ok\nd (t.d) ... FAIL\n";
        let ours = "a (t.a) ... ok\nb (t.b) ... skipped 'no'\nd (t.d) ... FAIL\n";
        assert_eq!(losses(&Transcript::parse(linux), &Transcript::parse(ours)), ["t.b", "t.c"]);
    }

    #[test]
    fn the_threshold_is_not_rounded() {
        assert!(Score { passed: 980, on_linux: 1000 }.is_enough());
        assert!(!Score { passed: 979, on_linux: 1000 }.is_enough());
    }
}
