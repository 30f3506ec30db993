//! A running machine with several disks, on which cases take turns to run steps of the guest's program.

use std::fmt::Display;
use std::io::{PipeWriter, Write};
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;

use super::drive::{Attached, Drive};
use super::guest;
use crate::image::{Image, Streams};
use crate::options::{Addition, Options};
use crate::run::Monitor;
use crate::test::job::{Job, Verdict, verdict};
use crate::test::lines;
use crate::test::matrix::{TIME_LIMIT, Target};
use crate::test::report::tail;

const PROGRAM: &str = "/storage";
/// What the shell prints after each command, before its status.
const ENDED: &str = "=== ";
const RUN_TIME_LIMIT: Duration = Duration::from_secs(1800);

pub type Case = (String, Box<dyn Fn(&mut Rig) -> Result<()> + Sync>);
pub type Table = &'static [(&'static str, fn(&mut Rig) -> Result<()>)];

pub fn from_table(table: Table) -> impl Iterator<Item = Case> {
    table.iter().map(|&(name, case)| (name.to_owned(), Box::new(case) as _))
}

/// Cases that share a boot. A failure may leave anything behind, so those after it get another.
pub fn job(
    group: &str,
    target: &Target,
    cases: impl Iterator<Item = Case>,
    boot: fn(&Target) -> Result<Rig>,
) -> Job {
    let (cases, own): (Vec<_>, _) = (cases.collect(), target.clone());
    let names = cases.iter().map(|case| case.0.clone()).collect();
    Job::new(group, Some(target), names, move |chosen| {
        let (mut verdicts, mut running): (Vec<Verdict>, _) = (Vec::new(), None);
        for (_, case) in cases.iter().filter(|case| chosen.contains(&case.0)) {
            let mut rig = running.take().map_or_else(|| boot(&own), Ok)?;
            let is_last = verdicts.len() + 1 == chosen.len();
            let outcome = case(&mut rig).and_then(|()| rig.end_case(is_last));
            let outcome = outcome.map_err(|error| rig.explain(&error));
            running = outcome.is_ok().then_some(rig);
            verdicts.push(verdict(outcome));
        }
        Ok(verdicts)
    })
}

pub struct Rig {
    pub monitor: Monitor,
    drives: Vec<Attached>,
    input: Option<PipeWriter>,
    output: Receiver<String>,
    session: Option<JoinHandle<Result<u8>>>,
    /// What has been said during this case, the kernel's messages too.
    transcript: String,
    /// The kernel's reports of services that have ended, which no case has claimed.
    endings: Vec<String>,
}

impl Rig {
    pub fn boot(target: &Target, mut options: Options, drives: &[Drive]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let socket = folder.path().join("monitor");
        let drives = drives.iter().map(|it| it.attach(&mut options)).collect::<Result<_>>()?;
        options
            .contents
            .add
            .push(Addition { host: guest::program(target)?, guest: PROGRAM.into() });
        options.command = vec!["sh".into()];
        options.machine.monitor = Some(socket.clone());
        options.machine.timeout = Some(RUN_TIME_LIMIT);
        let (mut input, output, session) = lines::start(Image::build(&options, Streams::Pipes)?)?;
        writeln!(input, "echo {ENDED}")?;
        let mut transcript = String::new();
        loop {
            match output.recv_timeout(TIME_LIMIT) {
                Ok(line) if line == ENDED.trim() => break,
                Ok(line) => transcript += &format!("{line}\n"),
                Err(_) => {
                    let _ =
                        Monitor::connect(&socket).and_then(|mut it| it.execute("quit", json!({})));
                    let status = session.join().expect("the session does not panic")?;
                    bail!("the boot ended with status {status}\n{}", tail(transcript.as_bytes()));
                }
            }
        }
        let (monitor, input, session) = (Monitor::connect(&socket)?, Some(input), Some(session));
        let endings = transcript.lines().filter(|it| is_ending(it)).map(Into::into).collect();
        Ok(Self { monitor, drives, input, output, session, transcript, endings })
    }

    pub fn drive(&self, id: &str) -> Result<&Attached> {
        let found = self.drives.iter().find(|it| it.drive.id == id);
        found.with_context(|| format!("there is no drive {id}"))
    }

    /// Runs a `PROGRAM` with its arguments, which must succeed, and returns what it printed.
    pub fn step(&mut self, words: impl Display) -> Result<String> {
        self.step_with("", words)
    }

    /// Likewise, with variables.
    pub fn step_with(&mut self, variables: &str, words: impl Display) -> Result<String> {
        self.shell(&format!("{variables} {PROGRAM} --step {words}"))
    }

    /// Likewise for any command of the shell's.
    pub fn shell(&mut self, command: &str) -> Result<String> {
        self.transcript += &format!(">{command}\n");
        let input = self.input.as_mut().context("the run is over")?;
        // If the machine has gone, its last words say more than this error would.
        let _ = writeln!(
            input,
            "{{ {command}; }} >/tmp/out 2>&1; s=$?; awk '{{print \"| \" $0}}' /tmp/out; echo {ENDED}$s"
        );
        let mut printed = String::new();
        loop {
            let line = self.output.recv_timeout(TIME_LIMIT).context("the guest does not answer")?;
            if let Some(status) = line.strip_prefix(ENDED) {
                ensure!(status == "0", "`{command}` ended with status {status}");
                return Ok(printed.trim().to_owned());
            }
            self.transcript += &format!("{line}\n");
            printed.extend(line.strip_prefix("| ").map(|line| format!("{line}\n")));
            self.endings.extend(is_ending(&line).then_some(line));
        }
    }

    /// Exactly so many of the kernel's reports of a service's end must have had `words`.
    pub fn claim_endings(&mut self, words: &str, count: usize) -> Result<()> {
        let found = self.endings.extract_if(.., |line| line.contains(words)).count();
        ensure!(found == count, "{found} reports say `{words}`, not {count}");
        Ok(())
    }

    /// Exactly so many lines of this case must have had `words`.
    pub fn has_said(&self, words: &str, count: usize) -> Result<()> {
        let found = self.transcript.lines().filter(|line| line.contains(words)).count();
        ensure!(found == count, "{found} lines say `{words}`, not {count}");
        Ok(())
    }

    fn end_case(&mut self, is_last: bool) -> Result<()> {
        ensure!(self.endings.is_empty(), "nothing called for {:?}", self.endings);
        if let Some(session) = self.session.take_if(|_| is_last) {
            self.input = None;
            let status = session.join().expect("the session does not panic")?;
            ensure!(status == 0, "the run ended with status {status}");
        }
        self.transcript.clear();
        Ok(())
    }

    fn explain(&self, error: &anyhow::Error) -> anyhow::Error {
        anyhow!("{error:#}\n{}", tail(self.transcript.as_bytes()))
    }
}

fn is_ending(line: &str) -> bool {
    line.starts_with("tessera: service ")
}

impl Drop for Rig {
    fn drop(&mut self) {
        if let Some(session) = self.session.take() {
            // Failing that, the run's time limit ends it.
            let _ = self.monitor.execute("quit", json!({}));
            let _ = session.join();
        }
    }
}
