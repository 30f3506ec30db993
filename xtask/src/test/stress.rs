//! stress-ng's stressors, as `tests/stress/stressors.txt` lists them.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::job::{Job, Verdict, verdict};
use super::matrix::{Matrix, Target};
use super::report::tail;
use super::roster::{Entry, Roster};
use crate::host;
use crate::options::Addition;
use crate::run::{self, Outcome};

const LIST: &str = "stress/stressors.txt";
/// stress-ng calls a run a success even if its alarm had to end a wait that was stuck, so a stressor
/// must do its operations in less than this many seconds.
const SECONDS: u32 = 40;

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    Ok(Roster::read(LIST)?.plan(matrix, "stress", run))
}

pub fn driver() -> PathBuf {
    host::workspace().join("tests/stress/run.sh")
}

/// The words of an entry are the number of instances, that of operations, and further options.
fn arguments(Entry { name, words, .. }: &Entry) -> Result<String> {
    let [instances, operations, options @ ..] = &words[..] else {
        anyhow::bail!("tests/{LIST}: {name} needs numbers of instances and operations");
    };
    let common = format!("--verify --metrics-brief --timeout {SECONDS}");
    Ok(format!("--{name} {instances} --{name}-ops {operations} {common} {}", options.join(" ")))
}

/// They share a boot, until one hangs or takes the machine down.
fn run(target: &Target, entries: &[&Entry]) -> Result<Vec<Verdict>> {
    let list = tempfile::NamedTempFile::new()?;
    let mut options = target.options()?;
    let silence = Duration::from_secs((SECONDS + 20).into());
    options.machine.silence = Some(silence);
    options.machine.timeout = Some(silence * (entries.len() as u32 + 1));
    options.contents.packages.push("stress-ng".into());
    options.contents.add.push(Addition { host: driver(), guest: "/run.sh".into() });
    options.contents.add.push(Addition { host: list.path().into(), guest: "/list".into() });
    options.command = ["sh", "/run.sh", "/list"].map(Into::into).into();

    let mut verdicts = Vec::new();
    while let left @ [_, ..] = &entries[verdicts.len()..] {
        let lines = left.iter().map(|entry| Ok(format!("{} {}\n", entry.name, arguments(entry)?)));
        fs::write(&list, lines.collect::<Result<String>>()?)?;
        let Outcome { status, stdout, stderr } = run::capture(&options, b"")?;
        let ending = format!("the run ended with status {status}\n{}", tail(&stderr));
        let output = String::from_utf8_lossy(&stdout);
        let sections: Vec<_> = output.split("=== begin ").skip(1).collect();
        ensure!(!sections.is_empty(), "before the first stressor, {ending}");
        for (entry, section) in left.iter().zip(sections) {
            let judged = match section.contains("=== status ") {
                true => judge(&entry.name, section),
                false => Err(anyhow::anyhow!("{ending}")),
            };
            let (arguments, printed) = (arguments(entry)?, tail(section.as_bytes()));
            let failure = |why| anyhow::anyhow!("{why}\nstress-ng {arguments}\n{printed}");
            verdicts.push(verdict(judged.map_err(failure)));
        }
    }
    Ok(verdicts)
}

fn judge(name: &str, output: &str) -> Result<()> {
    ensure!(output.contains("=== status 0\n"), "it failed");
    ensure!(!output.contains("stress-ng: fail:"), "it reported a failure");
    ensure!(!output.contains("skipping stressor"), "it skipped itself");
    // `stress-ng: metrc: [PID] NAME OPERATIONS SECONDS ...`
    let metrics = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "metrc:", _, own, operations, seconds, ..] if own == name => {
            Some((operations.parse::<u64>().ok()?, seconds.parse::<f64>().ok()?))
        }
        _ => None,
    };
    let (operations, seconds) = output.lines().find_map(metrics).context("it did not run")?;
    ensure!(operations > 0, "it did no operations");
    ensure!(seconds < f64::from(SECONDS - 1), "it ran out of time");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test::roster::Tier;

    #[test]
    fn a_stressor_must_do_its_work_and_end_by_itself() {
        let passes = |metrics: &str, status: u8| {
            let output = format!("stress-ng: metrc: [7] {metrics} 0.00\n=== status {status}\n");
            judge("pipe", &output).is_ok()
        };
        assert!(passes("pipe 10 0.50", 0));
        assert!(!passes("pipe 10 0.50", 2));
        assert!(!passes("pipe 0 0.50", 0));
        assert!(!passes("pipe 10 40.01", 0));
        assert!(!passes("pipeherd 10 0.50", 0));
    }

    #[test]
    fn at_least_a_hundred_stressors_must_pass() {
        let Roster(entries) = Roster::read(LIST).unwrap();
        assert!(entries.iter().all(|entry| arguments(entry).is_ok()));
        assert!(entries.iter().filter(|entry| entry.tier <= Tier::Usual).count() >= 100);
    }
}
