//! The NVMe twin under load, while all that can happen to it does. QEMU's trace is the witness of which
//! queues carry the data, and of each reset.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::NamedTempFile;

use super::disks;
use super::drive::Drive;
use super::restarts::{self, ROUNDS};
use super::rig::{self, Rig};
use crate::options::Controller::Nvme;
use crate::test::disk::{self, image::MIB};
use crate::test::job::{Job, cases};
use crate::test::matrix::Target;
use crate::test::roster::Tier;

const ASKED: &str = "resetting the controller for its twin";

const fn drive(id: &'static str, nth: u8) -> Drive {
    let (seed, slot) = (nth as u64 * 1_000_000, Some(0x10 + nth));
    Drive { seed, slot, area: 2 * MIB, ..Drive::new(id, Nvme, (64 + nth as u64) * MIB) }
}

/// The one that is disturbed. Its errors are those of `meet_an_error` in `twin.c`.
const FIRST: Drive = Drive {
    is_faulty: true,
    passing_faults: &[("write", MIB), ("read", 2 * MIB), ("write", 3 * MIB), ("write", 3 * MIB)],
    ..drive("first", 1)
};
const LARGE: Drive = Drive { sector: 4096, ..drive("large-sectors", 2) };
const FILES: Drive = Drive { area: 0, ..drive("files", 3) };
const PLAIN: Drive = Drive { size: 8 << 30, seed: 0, area: 4 * MIB, ..drive("plain", 4) };
/// Its doorbells and vector are not the usual ones, and it takes only two pages at a time.
const MODEST: Drive = Drive {
    size: 9 << 30,
    properties: ",max_ioqpairs=2,msix_qsize=2,mdts=1,mqes=7",
    slot: Some(0x15),
    id: "modest",
    ..PLAIN
};
const SCRATCH: Drive = drive("scratch", 6);
/// The twin cannot serve these.
const ONE_QUEUE: Drive = Drive {
    size: 10 << 30,
    properties: ",max_ioqpairs=1",
    slot: Some(0x17),
    id: "one-queue",
    ..PLAIN
};
const ONE_VECTOR: Drive = Drive {
    size: 11 << 30,
    properties: ",msix_qsize=1",
    slot: Some(0x18),
    id: "one-vector",
    ..PLAIN
};

pub fn plan(target: &Target) -> Result<Vec<Job>> {
    let cases = rig::from_table(cases![
        disks_have_linuxs_names,
        data_moves_on_its_queues_alone,
        the_container_serves_what_it_cannot,
        an_error_costs_a_reset_and_nothing_else,
        an_error_that_persists_reaches_its_caller,
        nothing_is_lost_when_linux_resets,
        nothing_is_lost_in_sleep,
        nothing_is_lost_when_it_is_killed,
        nothing_is_lost_when_the_container_is_killed,
        both_are_killed_at_once,
        the_container_is_killed_in_its_sleep,
        a_disk_whose_sectors_change_is_left_alone,
    ]);
    let in_user_mode = rig::from_table(cases![an_error_costs_a_reset_and_nothing_else]);
    let mut jobs = vec![
        rig::job("drivers/twin", target, cases, |target| boot(target, "ic1")),
        rig::job("drivers/twin-at-ic2", target, in_user_mode, |target| boot(target, "ic2")),
    ];
    let twinned = target.with_overlay("linux-nvme")?.with_overlay("nvme-twin")?;
    let mut ext4 = disk::jobs(&twinned.with_controller(Nvme), Tier::Usual)?;
    ext4.retain(|job| job.group == "disk/files");
    for mut job in ext4 {
        (job.group, job.target) = ("drivers/twin-ext4".into(), Some(target.clone()));
        jobs.push(job);
    }
    Ok(jobs)
}

fn boot(target: &Target, class: &str) -> Result<Rig> {
    let tables = format!(
        "[services.victim]\ndevices = [{:?}]\ndma = \"48M\"\n[services.victim.linux]\n\
         [services.twin]\ntwin-of = \"victim\"\nclass = {class:?}",
        Nvme.pattern()
    );
    let drives = [FIRST, LARGE, FILES, PLAIN, MODEST, SCRATCH, ONE_QUEUE, ONE_VECTOR];
    Rig::boot(target, target.with_services(&tables)?.options()?, &drives)
}

/// What the controllers saw during `work`.
struct Trace(String);

impl Trace {
    const EVENTS: [&str; 5] = ["io_cmd", "mmio_stopped", "mmio_shutdown_set", "del_sq", "ub_*"];

    fn of(rig: &mut Rig, work: impl FnOnce(&mut Rig) -> Result<()>) -> Result<Self> {
        let file = NamedTempFile::new()?;
        let command = format!("logfile {}", file.path().display());
        rig.monitor.execute("human-monitor-command", json!({"command-line": command}))?;
        let switch = |rig: &mut Rig, enable: bool| {
            Self::EVENTS.iter().try_for_each(|event| {
                let event = json!({"name": format!("pci_nvme_{event}"), "enable": enable});
                rig.monitor.execute("trace-event-set-state", event).map(drop)
            })
        };
        switch(rig, true)?;
        work(rig)?;
        switch(rig, false)?;
        Ok(Self(fs::read_to_string(file.path())?))
    }

    fn count(&self, words: &[&str]) -> usize {
        self.0.lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
    }

    fn has(&self, count: usize, words: &[&str]) -> Result<&Self> {
        let found = self.count(words);
        ensure!(found == count, "QEMU traced {words:?} {found} times, not {count}");
        Ok(self)
    }

    /// Linux's queue is the first, and the twin's the second.
    fn used_only_queue(&self, queue: u8) -> Result<&Self> {
        let all = self.count(&["io_cmd"]);
        ensure!(all != 0, "QEMU traced no command");
        self.has(all, &["io_cmd", &format!("sqid {queue} ")])
    }

    /// So many resets, and nothing that the specification leaves undefined.
    fn was_orderly(&self, resets: usize) -> Result<&Self> {
        self.used_only_queue(2)?.has(0, &["_ub_"])?.has(resets, &["mmio_stopped"])
    }
}

fn disks_have_linuxs_names(rig: &mut Rig) -> Result<()> {
    let names = [FIRST, LARGE].map(|drive| rig.step(format!("name_disk {drive}")));
    let names = names.into_iter().collect::<Result<Vec<_>>>()?;
    ensure!(names == ["/dev/nvme0n1", "/dev/nvme1n1"], "they are {names:?}");
    let count = rig.step("count_disks")?;
    ensure!(count == "8", "there are {count}");
    Ok(())
}

fn exercise(rig: &mut Rig, drives: [Drive; 2]) -> Result<Trace> {
    Trace::of(rig, |rig| drives.into_iter().try_for_each(|drive| disks::exercise(rig, drive)))
}

fn data_moves_on_its_queues_alone(rig: &mut Rig) -> Result<()> {
    exercise(rig, [PLAIN, MODEST])?.was_orderly(0).map(drop)
}

fn the_container_serves_what_it_cannot(rig: &mut Rig) -> Result<()> {
    exercise(rig, [ONE_QUEUE, ONE_VECTOR])?.used_only_queue(1).map(drop)
}

/// Verified work on three controllers, with so many resets at the twin's wish.
fn under_load(rig: &mut Rig, how: &str, asked: usize) -> Result<Trace> {
    let trace = Trace::of(rig, |rig| restarts::work(rig, how, &[FIRST, LARGE, FILES], &[]))?;
    rig.has_said(ASKED, asked)?;
    rig.has_said("timed out", 0).map(|()| trace)
}

fn an_error_costs_a_reset_and_nothing_else(rig: &mut Rig) -> Result<()> {
    let errors = FIRST.passing_faults.len();
    under_load(rig, "twin-error", errors)?.was_orderly(errors)?;
    rig.has_said("asking for a reset", errors)
}

fn an_error_that_persists_reaches_its_caller(rig: &mut Rig) -> Result<()> {
    // A read and a write, which have three tries each.
    Trace::of(rig, |rig| rig.step(format!("meet_a_bad_sector {FIRST}")).map(drop))?
        .was_orderly(4)?;
    rig.has_said("its caller gets the error", 2)
}

fn nothing_is_lost_when_linux_resets(rig: &mut Rig) -> Result<()> {
    under_load(rig, "twin-reset", 0)?.was_orderly(ROUNDS).map(drop)
}

fn nothing_is_lost_in_sleep(rig: &mut Rig) -> Result<()> {
    let trace = under_load(rig, "twin-suspend", 0)?;
    trace
        .was_orderly(ROUNDS)?
        .has(ROUNDS, &["shutdown_set"])?
        .has(ROUNDS, &["del_sq", "sqid=2"])?;
    rig.step("sleep_for_a_set_time").map(drop)
}

fn nothing_is_lost_when_it_is_killed(rig: &mut Rig) -> Result<()> {
    // It serves six controllers.
    under_load(rig, "twin-kill", 6 * ROUNDS)?.was_orderly(6 * ROUNDS)?;
    rig.claim_endings("twin was killed", ROUNDS)
}

fn nothing_is_lost_when_the_container_is_killed(rig: &mut Rig) -> Result<()> {
    under_load(rig, "kill", 0)?.used_only_queue(2)?;
    rig.claim_endings("victim was killed", ROUNDS)
}

fn both_are_killed_at_once(rig: &mut Rig) -> Result<()> {
    rig.step(format!("kill_both {FIRST}"))?;
    rig.claim_endings("was killed", 4)
}

fn the_container_is_killed_in_its_sleep(rig: &mut Rig) -> Result<()> {
    rig.step(format!("kill_the_container_in_its_sleep {FIRST}"))?;
    rig.claim_endings("victim was killed", 1)
}

fn a_disk_whose_sectors_change_is_left_alone(rig: &mut Rig) -> Result<()> {
    rig.step(format!("change_the_sectors {SCRATCH} /dev/nvme5")).map(drop)
}
