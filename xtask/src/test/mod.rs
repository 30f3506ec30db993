//! `cargo xtask test`: chooses tests, runs them two at a time and counts the results.
//! `docs/testing.md` describes the suites, and how to add one.

mod abi;
mod apps;
mod channels;
mod contract;
mod devices;
mod disk;
mod drivers;
mod exhaustion;
mod faults;
mod fuzz;
mod host_tests;
mod images;
mod invoke;
mod isolation;
mod job;
mod lines;
mod machines;
mod matrix;
mod network;
mod page;
mod posix;
mod projects;
mod python;
mod report;
mod roster;
mod scheduling;
mod shell;
mod speed;
mod stress;
mod tee;
mod terminal;

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use self::job::Job;
use self::matrix::{Choice, Matrix};
use self::report::Report;
use crate::host::files_in;

type Plan = fn(&Matrix) -> Result<Vec<Job>>;

/// Every suite, in the order in which they start.
const SUITES: &[(&str, Plan)] = &[
    ("host", host_tests::plan),
    ("abi", abi::plan),
    ("isolation", isolation::plan),
    ("shell", shell::plan),
    ("terminal", terminal::plan),
    ("cli", contract::plan),
    ("placement", placement),
    ("exhaustion", exhaustion::plan),
    ("scheduling", scheduling::plan),
    ("channels", channels::plan),
    ("posix", posix::plan),
    ("router", network::translation::plan),
    ("tee", tee::plan),
    ("machines", machines::plan),
    ("projects", projects::plan),
    ("images", images::plan),
    ("speed", speed::plan),
    ("python", python::plan),
    ("stress", stress::plan),
    ("apps", apps::plan),
    ("devices", devices::plan),
    ("disk", disk::plan),
    ("crash", disk::crash::plan),
    ("network", network::plan),
    ("drivers", drivers::plan),
    ("faults", faults::plan),
    ("fuzz", fuzz::plan),
];
/// Every suite, on a larger matrix.
const FULL: &str = "full";
const WORKERS: usize = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Run only this suite; `full` is all of them, on more machines
    #[arg(long, value_name = "NAME", value_parser = suite_names())]
    suite: Option<String>,
    /// Print the tests instead of running them
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    choice: Choice,
}

fn suite_names() -> PossibleValuesParser {
    PossibleValuesParser::new(SUITES.iter().map(|&(name, _)| name).chain([FULL]))
}

/// The same programs, with services in other classes and other company.
fn placement(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for (turn, target) in matrix.placements().into_iter().enumerate() {
        jobs.push(abi::job(
            crate::tools::cc::Linking::Static,
            &target,
            matrix.is_bare().then_some(turn),
        )?);
        jobs.push(shell::job(&shell::ASH, &target)?);
    }
    Ok(jobs)
}

fn choose(Arguments { filter, suite, choice, .. }: &Arguments) -> Result<Vec<Job>> {
    let (filter, suite) = (filter.as_deref().unwrap_or_default(), suite.as_deref());
    let matrix = Matrix::new(choice.clone(), suite, filter)?;
    // Host tests have to be built before they can be listed, so spare a filter that cannot match.
    let for_guests = SUITES[1..].iter().any(|(name, _)| filter.starts_with(&format!("{name}/")));
    let mut jobs = Vec::new();
    for &(name, plan) in SUITES {
        if suite.is_none_or(|suite| suite == name || suite == FULL)
            && !(name == "host" && for_guests)
        {
            jobs.extend(plan(&matrix)?);
        }
    }
    let mut seen = HashSet::new();
    jobs.retain_mut(|job| job.keep_matching(filter) && seen.insert(job.to_string()));
    ensure!(!jobs.is_empty(), "no test matches; `cargo xtask test --list` shows them all");
    Ok(jobs)
}

/// Returns the exit status.
pub fn command(arguments: &Arguments) -> Result<u8> {
    let jobs = choose(arguments)?;
    if arguments.list {
        let lines: String = jobs.iter().flat_map(Job::listing).collect();
        // The reader may be `head`.
        let _ = io::stdout().write_all(lines.as_bytes());
        return Ok(0);
    }

    let (queue, report) = (Mutex::new(jobs.iter()), Mutex::new(Report::default()));
    let next = || queue.lock().expect("no worker panics with the lock").next();
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| {
                while let Some(job) = next() {
                    let started = Instant::now();
                    let verdicts = job.run();
                    let mut report = report.lock().expect("no worker panics with the lock");
                    report.add(job, &verdicts, started.elapsed());
                }
            });
        }
    });
    Ok(report.into_inner().expect("the workers have ended").finish())
}

/// Every shell script that runs in a guest.
pub fn all_scripts() -> Result<Vec<PathBuf>> {
    let (apps, network) = (files_in(&apps::folder(), "sh")?, files_in(&network::folder(), "sh")?);
    Ok([
        shell::all_scripts()?,
        apps,
        network,
        vec![
            stress::driver(),
            machines::folder().join("cases.sh"),
            crate::host::workspace().join("tests/bench/guest.sh"),
        ],
    ]
    .concat())
}
