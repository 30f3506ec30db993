//! Services that misbehave, at IC1 and at IC2, and what the hardware and the core do about it.
//!
//! `tests/services` has the probe, and `tests/isolation` the program that drives it. The cases of a
//! class share a boot.

mod calls;
mod containers;
mod devices;
mod guest;
mod leases;
mod memory;
mod monitor;
mod panics;
mod rogues;
mod scanner;
pub mod stray;

use std::time::Instant;

use anyhow::Result;
use tessera_guards::Guard;

use self::guest::Guest;
use super::job::{Job, Verdict, verdict};
use super::matrix::{Matrix, TIME_LIMIT, Target};
use crate::board::Board;
use crate::options::Options;
use crate::system::Class;

type Case = (&'static str, fn(&mut Guest) -> Result<()>);

const CLASSES: [Class; 2] = [Class::Ic1, Class::Ic2];
/// The file in `tests/systems`.
const SYSTEM: &str = "isolation";

/// QEMU's Pi has no PCI.
fn has_pci(target: &Target) -> bool {
    target.board != Board::Pi4
}

/// Those that share a boot.
fn cases(target: &Target, class: Class) -> Vec<&'static Case> {
    let devices = if has_pci(target) { [devices::CASES, containers::CASES] } else { [&[][..]; 2] };
    let gates = if class == Class::Ic1 { rogues::IC1_CASES } else { &[] };
    let rogues = rogues::all(target).filter(|it| it.classes.contains(&class) && it.equip.is_none());
    let others = [memory::CASES, calls::CASES, gates].into_iter().chain(devices).flatten();
    rogues.map(|rogue| &rogue.case).chain(others).collect()
}

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for target in matrix.systems().iter().filter(|target| !target.is_linux()) {
        for class in CLASSES {
            jobs.push(job(
                format!("isolation/{class}"),
                target,
                class,
                cases(target, class),
                |_| {},
            ));
        }
        jobs.push(Job::from_table("isolation/panic", target, panics::CASES));
        if matrix.asks_for("isolation") {
            jobs.extend(CLASSES.map(|class| rogues::plan_alone(target, class)));
            jobs.push(Job::from_table("isolation/scanner", target, scanner::CASES));
        }
    }
    let (boards, guards) = match matrix.asks_for("isolation") {
        true => (&Board::ALL[..], Guard::ALL),
        false => (&[Board::Virt][..], rogues::SAMPLE),
    };
    for target in matrix.on_boards(boards).iter().filter(|target| !target.is_linux()) {
        jobs.push(Job::from_table("isolation/scanner", target, scanner::CASES));
        jobs.extend(guards.iter().map(|&guard| match guard {
            Guard::Scanner => {
                Job::from_table("isolation/unguarded/scanner", target, scanner::UNGUARDED)
            }
            guard => rogues::plan_unguarded(target, guard),
        }));
    }
    Ok(jobs)
}

/// The part of the drivers suite in which the probe plays a container.
pub fn plan_containers(target: &Target) -> Result<Vec<Job>> {
    let cases = containers::SLOW_CASES.iter().collect();
    Ok(vec![job("drivers/devmgr".into(), target, Class::Ic2, cases, containers::equip)])
}

/// The cases at IC1, on a target whose cell says again and again that its own watchpoints fire, or else faults.
pub fn plan_beside_a_guest(target: &Target) -> Job {
    fn is_watching(guest: &mut Guest) -> Result<()> {
        let started = Instant::now();
        while !guest.has_said("its watchpoints fire") {
            anyhow::ensure!(started.elapsed() < TIME_LIMIT / 8, "the guest is silent");
            guest.run("marked")?;
        }
        Ok(())
    }
    static ENDS: [Case; 2] =
        [("the_guest_watches_before", is_watching), ("the_guest_watches_after", is_watching)];
    let all = [vec![&ENDS[0]], cases(target, Class::Ic1), vec![&ENDS[1]]].concat();
    job("machines/ic1".into(), target, Class::Ic1, all, |_| {})
}

fn job(
    group: String,
    target: &Target,
    class: Class,
    cases: Vec<&'static Case>,
    equip: fn(&mut Options),
) -> Job {
    let (names, own) = (cases.iter().map(|case| case.0.to_owned()).collect(), target.clone());
    Job::new(group, Some(target), names, move |chosen: &[String]| {
        let chosen = cases.iter().copied().filter(|(name, _)| chosen.iter().any(|it| it == name));
        run(chosen, || Guest::boot(&own, class, equip))
    })
}

fn run(
    cases: impl Iterator<Item = &'static Case>,
    boot: impl Fn() -> Result<Guest>,
) -> Result<Vec<Verdict>> {
    let mut left = cases.peekable();
    let (mut verdicts, started) = (Vec::new(), Instant::now());
    // A failure may leave anything behind, so the cases after it get a new machine.
    while left.peek().is_some() && started.elapsed() < TIME_LIMIT {
        let mut guest = boot()?;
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
