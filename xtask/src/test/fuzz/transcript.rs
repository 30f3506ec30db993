//! What the guest has printed: its counts of calls, and its two readings of what is in use.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use anyhow::{Result, bail, ensure};

use crate::run::Outcome;
use crate::test::report::tail;

/// How far each kind of gauge may rise, in KiB or as a count. Memory is taken in steps, and tables
/// keep the size of their busiest moment.
const SLACK: [(&str, i64); 5] =
    [("count", 0), ("pages", 64), ("heap", 256), ("pool", 2048), ("ram", 6144)];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub made: u64,
    pub succeeded: u64,
}

impl AddAssign for Count {
    fn add_assign(&mut self, more: Self) {
        self.made += more.made;
        self.succeeded += more.succeeded;
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} calls, of which {} succeeded", self.made, self.succeeded)
    }
}

/// By kind and name.
type Reading = BTreeMap<(String, String), i64>;

#[derive(Default)]
pub struct Transcript {
    pub calls: BTreeMap<String, Count>,
    before: Reading,
    after: Reading,
}

impl Transcript {
    /// It fails unless the run ended well, and no service did.
    pub fn read(Outcome { status, stdout, stderr }: &Outcome) -> Result<Self> {
        let (output, messages) = (String::from_utf8_lossy(stdout), String::from_utf8_lossy(stderr));
        let complaint = output.find("failure: ").map_or("", |at| &output[at..]);
        ensure!(*status == 0, "the run ended with status {status}\n{complaint}{}", tail(stderr));
        if let Some(at) = messages.find("tessera: service ") {
            bail!("a service has ended\n{}", tail(messages[..at].as_bytes()) + &messages[at..]);
        }
        let mut transcript = Self::default();
        let logged = messages.lines().filter_map(|line| Some(line.split_once(": ")?.1));
        for line in output.lines().chain(logged) {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["call", name, made, succeeded, ..] => {
                    let count = Count { made: made.parse()?, succeeded: succeeded.parse()? };
                    *transcript.calls.entry(name.into()).or_default() += count;
                }
                [when @ ("before" | "after"), kind, name, amount] => {
                    let reading = if when == "before" {
                        &mut transcript.before
                    } else {
                        &mut transcript.after
                    };
                    reading.insert((kind.into(), name.into()), amount.parse()?);
                }
                _ => {}
            }
        }
        Ok(transcript)
    }

    pub fn total(&self) -> Count {
        let mut total = Count::default();
        self.calls.values().for_each(|&count| total += count);
        total
    }

    pub fn check_for_leaks(&self) -> Result<()> {
        let same = self.before.keys().eq(self.after.keys());
        ensure!(same && !self.before.is_empty(), "the two readings have different gauges");
        let mut leaks = Vec::new();
        for (((kind, name), before), after) in self.before.iter().zip(self.after.values()) {
            let slack = SLACK.iter().find(|it| it.0 == kind).map_or(0, |it| it.1);
            if after - before > slack {
                leaks.push(format!("{kind} {name} rose from {before} to {after}"));
            }
        }
        ensure!(leaks.is_empty(), "a leak: {}", leaks.join("; "));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(stdout: &str, stderr: &str) -> Result<Transcript> {
        Transcript::read(&Outcome { status: 0, stdout: stdout.into(), stderr: stderr.into() })
    }

    #[test]
    fn the_rows_of_one_call_add_up_from_both_streams() {
        let transcript =
            read("call read 5 2 0\ncall read 1 1 0\n", "fuzzer: call Copy 4 0\n").unwrap();
        assert_eq!(transcript.calls["read"], Count { made: 6, succeeded: 3 });
        assert_eq!(transcript.total(), Count { made: 10, succeeded: 3 });
    }

    #[test]
    fn a_gauge_may_rise_only_by_its_slack() {
        let leaks = |kind: &str, after: i64| {
            let lines = format!("before {kind} it 10\nafter {kind} it {after}\n");
            read(&lines, "").unwrap().check_for_leaks().is_err()
        };
        assert!(!leaks("count", 10) && leaks("count", 11));
        assert!(!leaks("heap", 266) && leaks("heap", 267));
        assert!(read("before count it 1\n", "").unwrap().check_for_leaks().is_err());
    }

    #[test]
    fn a_fault_in_a_service_fails_a_run_that_ends_well() {
        assert!(read("", "tessera: service net faulted: abort at 0x1, in f\n").is_err());
    }
}
