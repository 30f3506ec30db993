//! Services that misbehave, at IC1 and at IC2, and what the hardware and the core do about it.
//!
//! `tests/services` has the probe, and `tests/isolation` the program that drives it. The cases of a
//! class share a boot.

mod calls;
mod devices;
mod guest;
mod leases;
mod memory;
mod monitor;
mod panics;

use std::time::Instant;

use anyhow::Result;

use self::guest::Guest;
use super::job::{Job, Verdict, verdict};
use super::matrix::{Matrix, TIME_LIMIT, Target};
use crate::board::Board;
use crate::system::Class;

type Case = (&'static str, fn(&mut Guest) -> Result<()>);

const CLASSES: [Class; 2] = [Class::Ic1, Class::Ic2];
/// The file in `tests/systems`.
const SYSTEM: &str = "isolation";

/// QEMU's Pi has no PCI.
fn has_pci(target: &Target) -> bool {
    target.board != Board::Pi4
}

fn cases(target: &Target) -> impl Iterator<Item = &'static Case> + use<> {
    let devices = if has_pci(target) { devices::CASES } else { &[] };
    [memory::CASES, leases::CASES, calls::CASES, devices].into_iter().flatten()
}

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for target in matrix.systems().iter().filter(|target| !target.is_linux()) {
        for class in CLASSES {
            let (names, own) =
                (cases(target).map(|case| case.0.to_owned()).collect(), target.clone());
            let runner = move |chosen: &[String]| run(&own, class, chosen);
            jobs.push(Job::new(format!("isolation/{class}"), Some(target), names, runner));
        }
        jobs.push(Job::from_table("isolation/panic", target, panics::CASES));
    }
    Ok(jobs)
}

fn run(target: &Target, class: Class, chosen: &[String]) -> Result<Vec<Verdict>> {
    let mut left = cases(target).filter(|(name, _)| chosen.iter().any(|it| it == name)).peekable();
    let (mut verdicts, started) = (Vec::new(), Instant::now());
    // A failure may leave anything behind, so the cases after it get a new machine.
    while left.peek().is_some() && started.elapsed() < TIME_LIMIT {
        let mut guest = Guest::boot(target, class)?;
        while let Some((_, case)) = left.next() {
            let outcome = case(&mut guest).and_then(|()| guest.finish_case(left.peek().is_none()));
            verdicts.push(verdict(outcome.map_err(|error| guest.explain(error))));
            if verdicts.last().is_some_and(Result::is_err) {
                break;
            }
        }
    }
    Ok(verdicts)
}
