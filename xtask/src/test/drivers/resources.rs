//! A container with one NVMe disk: its character device, its priority and its memory.

use anyhow::Result;

use super::drive::Drive;
use super::guest;
use super::rig::{self, Rig};
use crate::options::{Controller, Options};
use crate::test::abi;
use crate::test::disk::image::MIB;
use crate::test::job::{Job, Verdict, cases};
use crate::test::matrix::Target;
use crate::{bench, host};

const DISK: Drive = Drive { seed: 5, ..Drive::new("disk", Controller::Nvme, 64 * MIB) };

pub fn plan(target: &Target) -> Result<Vec<Job>> {
    let one_core = rig::from_table(cases![
        an_urgent_reader_is_served_above_a_hog,
        a_container_that_is_busy_for_others_delays_no_urgent_task,
        restarts_leak_no_memory,
    ]);
    let pressure = rig::from_table(cases![a_program_gets_what_an_idle_container_has_free]);
    Ok(vec![
        guest::job("characters", target, characters)?,
        Job::from_table("drivers/recovery", target, cases![a_read_follows_each_kill]),
        rig::job("drivers/one-core", target, one_core, |target| {
            let mut options = options(target)?;
            options.machine.smp = 1;
            Rig::boot(target, options, &[DISK])
        }),
        rig::job("drivers/pressure", target, pressure, |target| {
            let large = "[services.nvme]\ndma = \"128M\"";
            let mut options = target.with_overlay("linux-nvme")?.with_services(large)?.options()?;
            options.machine.mem = 256 * MIB;
            // mem waits only so long for the container, which a busy host would not allow for.
            (options.machine.icount, options.machine.smp) = (true, 1);
            Rig::boot(target, options, &[DISK])
        }),
    ])
}

fn options(target: &Target) -> Result<Options> {
    target.with_overlay("linux-nvme")?.options()
}

/// A container with no device does not start Linux.
fn characters(target: &Target, cases: &[String]) -> Result<Vec<Verdict>> {
    let mut options = options(target)?;
    let _disk = DISK.attach(&mut options)?;
    abi::run_cases(options, guest::program(target)?, cases)
}

/// `bench` holds the figure to its target.
fn a_read_follows_each_kill(target: &Target) -> Result<()> {
    let time = bench::restart_time(&target.options()?.system)?;
    host::note(format_args!("{}: NVMe serves again after {time:.0?} of guest time", target.board));
    Ok(())
}

fn with_restarts(rig: &mut Rig, step: &str, arguments: &str, restarts: usize) -> Result<()> {
    rig.step(format!("{step} {DISK} {arguments}"))?;
    rig.claim_endings("nvme was killed", restarts)
}

fn an_urgent_reader_is_served_above_a_hog(rig: &mut Rig) -> Result<()> {
    with_restarts(rig, "read_above_a_hog", "", 1)
}

fn a_container_that_is_busy_for_others_delays_no_urgent_task(rig: &mut Rig) -> Result<()> {
    with_restarts(rig, "compute_above_a_busy_container", "", 1)
}

/// The first three do not count.
fn restarts_leak_no_memory(rig: &mut Rig) -> Result<()> {
    with_restarts(rig, "restart_many_times", "40", 43)
}

fn a_program_gets_what_an_idle_container_has_free(rig: &mut Rig) -> Result<()> {
    with_restarts(rig, "use_the_containers_memory", "80", 1)
}
