//! One container is broken under load, beside another and the native drivers.

use anyhow::{Context, Result, ensure};

use super::drive::{Drive, UsbPort};
use super::rig::{self, Rig};
use crate::options::Controller::{self, Nvme, Usb, Virtio};
use crate::test::disk::image::MIB;
use crate::test::job::{Job, cases};
use crate::test::matrix::Target;

pub const ROUNDS: usize = 3;

/// All are of one size.
const fn raw(id: &'static str, controller: Controller, nth: u64) -> Drive {
    Drive { seed: nth * 1_000_000, area: 2 * MIB, ..Drive::new(id, controller, 64 * MIB) }
}

const fn stick(id: &'static str, nth: u64, number: u8) -> Drive {
    Drive { usb_port: Some(UsbPort { of: "early", number }), ..raw(id, Usb, nth) }
}

const FIRST: Drive = Drive { slot: Some(0x10), ..raw("first", Nvme, 1) };
const SECOND: Drive = Drive { slot: Some(0x11), ..raw("second", Nvme, 2) };
const FILES: Drive = Drive { slot: Some(0x12), area: 0, ..Drive::new("files", Nvme, 128 * MIB) };
/// After a restart Linux finds these two in the other order.
const EARLY: Drive = Drive { slot: Some(0x13), ..stick("early", 3, 2) };
const LATE: Drive = stick("late", 4, 1);
const BYSTANDER: Drive = Drive { slot: Some(0x14), ..raw("bystander", Nvme, 5) };
const NATIVE: Drive = raw("native", Virtio, 6);

pub fn plan(target: &Target) -> Result<Vec<Job>> {
    let cases = rig::from_table(cases![
        each_container_sees_only_its_own_devices,
        disks_of_one_size_keep_their_names,
        nothing_is_lost_when_it_is_killed,
        nothing_is_lost_when_a_driver_follows_null,
        nothing_is_lost_when_a_driver_finds_a_bug,
        nothing_is_lost_when_it_hangs_and_is_killed,
    ]);
    Ok(vec![rig::job("drivers/restarts", target, cases, boot)])
}

fn boot(target: &Target) -> Result<Rig> {
    let (victims, bystanders) = ([Nvme, Usb].map(Controller::pattern), [BYSTANDER.pattern()]);
    let tables = format!(
        "[services.victim]\ndevices = {victims:?}\ndma = \"32M\"\n[services.victim.linux]\n\
         [services.bystander]\ndevices = {bystanders:?}\ndma = \"32M\"\n[services.bystander.linux]"
    );
    let drives = [FIRST, SECOND, FILES, EARLY, LATE, BYSTANDER, NATIVE];
    Rig::boot(target, target.with_services(&tables)?.options()?, &drives)
}

fn each_container_sees_only_its_own_devices(rig: &mut Rig) -> Result<()> {
    let granted = ["1b36:0010@10 1b36:0010@11 1b36:0010@12 1b36:000d@13", "1b36:0010@14"];
    for (nth, granted) in granted.into_iter().enumerate() {
        let seen = rig.step(format!("name_functions {nth}"))?;
        ensure!(seen == granted, "container {nth} sees `{seen}`, not `{granted}`");
    }
    Ok(())
}

fn disks_of_one_size_keep_their_names(rig: &mut Rig) -> Result<()> {
    rig.step(format!("name_disk {EARLY}"))?;
    rig.drive(LATE.id)?.plug()?(&mut rig.monitor)?;
    rig.step(format!("keep_names {FIRST} {SECOND} {EARLY} {LATE} {BYSTANDER}"))?;
    rig.claim_endings("victim was killed", 1)
}

/// Runs `work_through_restarts`, and then looks at the images.
pub fn work(rig: &mut Rig, how: &str, victims: &[Drive], others: &[Drive]) -> Result<()> {
    let list = |drives: &[Drive]| drives.iter().map(|it| format!(" {it}")).collect::<String>();
    let drives = format!("{} and{}", list(victims), list(others));
    let printed = rig.step(format!("work_through_restarts {how} {ROUNDS}{drives}"))?;
    for &Drive { id, seed, area, .. } in victims.iter().chain(others) {
        let start = format!("{seed} ends with ");
        let round = printed.lines().find_map(|line| line.strip_prefix(&start));
        let round =
            if area == 0 { "0" } else { round.with_context(|| format!("no word of {id}"))? };
        rig.drive(id)?.check(round.parse()?)?;
    }
    Ok(())
}

fn survives(rig: &mut Rig, how: &str, report: &str) -> Result<()> {
    work(rig, how, &[FIRST, SECOND, FILES, EARLY], &[BYSTANDER, NATIVE])?;
    rig.claim_endings(report, ROUNDS)
}

fn nothing_is_lost_when_it_is_killed(rig: &mut Rig) -> Result<()> {
    survives(rig, "kill", "victim was killed")
}

fn nothing_is_lost_when_a_driver_follows_null(rig: &mut Rig) -> Result<()> {
    survives(rig, "null", "victim faulted: page fault on a read at 0x0, in testbed_ioctl")
}

fn nothing_is_lost_when_a_driver_finds_a_bug(rig: &mut Rig) -> Result<()> {
    survives(rig, "bug", "victim faulted")
}

fn nothing_is_lost_when_it_hangs_and_is_killed(rig: &mut Rig) -> Result<()> {
    survives(rig, "hang", "victim was killed")
}
