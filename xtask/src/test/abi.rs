//! The C cases in `tests/abi`, on Tessera and on Linux.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::job::{Job, Verdict, cases};
use super::matrix::{Matrix, Target};
use super::report::tail;
use crate::board::{Arch, Board};
use crate::host;
use crate::linux_abi::{self, Support};
use crate::options::{Addition, Options};
use crate::run::{self, Outcome, trace};
use crate::tools::cc::{self, Linking};

/// After a case takes the machine down the rest get a new one, but not for ever.
const MOST_BOOTS: usize = 3;
/// Where the bare command samples the cases, this many machines in a row cover them all.
const SHARES: usize = 8;
/// Those of `tests` that are included from other folders.
const SHARED_HEADERS: [&str; 5] =
    ["abi/harness.h", "abi/support.h", "devices/words.h", "disk/disk.h", "drivers/linux/testbed.h"];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for (turn, target) in [matrix.oracles(), matrix.machines()].concat().iter().enumerate() {
        jobs.push(job(Linking::Static, target, None)?);
        jobs.push(job(Linking::Dynamic, target, matrix.is_bare().then_some(turn))?);
    }
    for target in matrix.on_boards(&[Board::Virt, Board::Pc]) {
        if !target.is_linux() {
            jobs.push(Job::from_table("abi/coverage", &target, cases![every_call_is_exercised]));
        }
    }
    Ok(jobs)
}

/// With a `turn`, it takes only that share of the cases.
pub fn job(linking: Linking, target: &Target, turn: Option<usize>) -> Result<Job> {
    let (group, own) = (format!("abi/{linking:?}").to_lowercase(), target.clone());
    let (skip, step) = turn.map_or((0, 1), |turn| (turn % SHARES, SHARES));
    let names: Vec<_> = names_in(&sources()?)?.into_iter().skip(skip).step_by(step).collect();
    Ok(Job::new(group, Some(target), names, move |cases| run(linking, &own, cases)))
}

pub fn sources() -> Result<Vec<PathBuf>> {
    super::files_in(&host::workspace().join("tests/abi"), "c")
}

/// Read from the sources, so that listing needs no compiler. They are in the order that they run in.
pub fn names_in(sources: &[PathBuf]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for source in sources {
        let subject = source.file_stem().unwrap_or_default().display();
        for line in fs::read_to_string(source)?.lines() {
            let declared = line.strip_prefix("GUEST_").unwrap_or(line).strip_prefix("TEST(");
            names.extend(
                declared
                    .and_then(|rest| rest.split_once(')'))
                    .map(|(name, _)| format!("{subject}/{name}")),
            );
        }
    }
    names.sort();
    Ok(names)
}

/// The program that holds every case.
pub fn program(arch: Arch, linking: Linking) -> Result<PathBuf> {
    cc::compile(arch, &sources()?, linking, &["-Wall", "-Wextra", "-Werror", "-lm"])
}

/// A program of cases from another folder.
pub fn with_harness(arch: Arch, sources: Vec<PathBuf>) -> Result<PathBuf> {
    linked_with_harness(arch, sources, Linking::Static)
}

pub fn linked_with_harness(
    arch: Arch,
    mut sources: Vec<PathBuf>,
    linking: Linking,
) -> Result<PathBuf> {
    let shared = |name| host::workspace().join("tests/abi").join(name);
    sources.extend(["harness.c", "support.c"].map(shared));
    // Headers in another folder are not part of an object's key, but flags are.
    let headers = SHARED_HEADERS.map(|name| fs::read(host::workspace().join("tests").join(name)));
    let headers = headers.into_iter().collect::<Result<Vec<_>, _>>()?;
    let version = format!("-DHEADERS={}", crate::cache::key(headers));
    cc::compile(arch, &sources, linking, &["-Wall", "-Wextra", "-Werror", &version])
}

fn run(linking: Linking, target: &Target, cases: &[String]) -> Result<Vec<Verdict>> {
    let mut options = target.options()?;
    options.contents.packages.extend((linking == Linking::Dynamic).then(|| "libc6".to_owned()));
    run_cases(options, program(target.board.arch(), linking)?, cases)
}

/// `program` has the harness of `tests/abi`.
pub fn run_cases(mut options: Options, program: PathBuf, cases: &[String]) -> Result<Vec<Verdict>> {
    options.contents.add.push(Addition { host: program, guest: "/abi".into() });
    let mut verdicts = Vec::new();
    for boot in 1..=MOST_BOOTS {
        let left = &cases[verdicts.len()..];
        options.command = ["/abi", "--guest", "--exact"].map(Into::into).into();
        options.command.extend(left.iter().map(Into::into));
        let Outcome { status, stdout, stderr } = run::capture(&options, b"")?;
        let reported = read_verdicts(&String::from_utf8_lossy(&stdout), left);
        let ending = format!("the run ended with status {status}\n{}", tail(&stderr));
        if reported.len() == left.len() {
            ensure!(status == u8::from(reported.iter().any(Result::is_err)), "{ending}");
            verdicts.extend(reported);
            break;
        }
        let stalled = reported.is_empty();
        ensure!(!(stalled && boot == 1), "before the first result, {ending}");
        verdicts.extend(reported);
        verdicts.push(Err(format!("before this case reported, {ending}")));
        if stalled || status == run::TIMED_OUT || verdicts.len() == cases.len() {
            break;
        }
    }
    Ok(verdicts)
}

/// Each call in the dispatch tables must be made by the cases, and at least once without failing.
fn every_call_is_exercised(target: &Target) -> Result<()> {
    let (arch, mut options) = (target.board.arch(), target.options()?);
    let host = program(arch, Linking::Static)?;
    options.contents.add.push(Addition { host, guest: "/abi".into() });
    options.machine.census = true;
    options.command = ["/abi", "--guest"].map(Into::into).into();
    let Outcome { status, stderr, .. } = run::capture(&options, b"")?;
    ensure!(status <= 1, "the run ended with status {status}\n{}", tail(&stderr));

    let mut missed = linux_abi::calls(arch)?;
    missed.retain(|_, support| *support != Support::Absent);
    for call in String::from_utf8_lossy(&stderr).lines().filter_map(trace::Line::parse) {
        missed.remove(call.name);
    }
    let missed: Vec<_> = missed.into_keys().collect();
    ensure!(missed.is_empty(), "no case succeeds with: {}", missed.join(" "));
    Ok(())
}

/// The verdicts of `cases`, up to the first that has none.
pub fn read_verdicts(output: &str, cases: &[String]) -> Vec<Verdict> {
    let find = |case: &String| {
        let (pass, failure) = (format!("ok {case}"), format!("FAIL {case}: "));
        output.lines().find_map(|line| match line.strip_prefix(&failure) {
            Some(why) => Some(Err(why.to_owned())),
            None => (line == pass).then_some(Ok(())),
        })
    };
    cases.iter().map_while(find).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_stop_at_the_first_silent_case() {
        let cases = ["a/one", "a/two", "a/three", "a/four"].map(str::to_owned);
        let output = "ok a/one\nnoise\nFAIL a/two: a.c:1 wrong\nok a/three_more\nok a/four\n";
        assert_eq!(read_verdicts(output, &cases), [Ok(()), Err("a.c:1 wrong".to_owned())]);
    }
}
