//! Charging time and energy to the running thread.
//!
//! Reading the clock at every trap would cost too much, so each tick samples whether the thread is in
//! its application or in the system, and the time until the next tick counts as that.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

use tessera_abi::call::DEFAULT_WEIGHT;
use tessera_abi::token::ThreadRecord;
use tessera_hal::Cpu;

use super::priority;
use super::queue::{self, CORES, Core};
use crate::thread::{Thread, current};
use crate::time;

/// Only the core that runs a thread writes its accounts.
#[inline(always)]
pub fn add(account: &AtomicU64, amount: u64) {
    account.store(account.load(Relaxed) + amount, Relaxed);
}

/// Changes the times in a record, so that a reader sees all of the change or none.
#[inline(always)]
fn revise(record: &ThreadRecord, change: impl FnOnce()) {
    let version = record.version.load(Relaxed);
    record.version.store(version.wrapping_add(1), Relaxed);
    fence(Release);
    change();
    record.version.store(version.wrapping_add(2), Release);
}

/// Sets the rate at which the running thread's energy counts from now on.
#[inline(always)]
pub fn meter(record: &ThreadRecord, core: &Core) {
    record.power.store(core.energy.get().map_or(0, |model| model.power.load(Relaxed)), Relaxed);
}

/// Brings the running thread's accounts up to now. With `leaving`, its clock then stops.
#[inline]
pub fn charge(me: &Thread, cpu: &Cpu, leaving: bool) {
    let (core, record, now) = (&CORES[cpu.index()], me.record, time::now().0);
    let ran = now.saturating_sub(core.charged_at.load(Relaxed));
    core.charged_at.store(now, Relaxed);
    if me.sched.idle {
        return;
    }
    cpu.count(|counters| &counters.busy_time, ran);
    revise(record, || {
        record.running_since.store(if leaving { 0 } else { now }, Relaxed);
        add(&record.run_time, ran);
        if record.in_system.load(Relaxed) != 0 {
            add(&record.system_time, ran);
            cpu.count(|counters| &counters.system_time, ran);
        }
        if let power @ 1.. = record.power.load(Relaxed) {
            let energy = ran.saturating_mul(power.into()) / 1_000_000;
            add(&record.energy, energy);
            cpu.count(|counters| &counters.energy, energy);
        }
        if !leaving {
            meter(record, core);
        }
    });
    add(&me.sched.turn_used, ran);
    let weight = u64::from(queue::load_of(me, priority(me)).max(1));
    add(&me.sched.virtual_time, ran * u64::from(DEFAULT_WEIGHT) / weight);
}

/// Counts the time from now on as the system's, or else as the application's.
pub fn sample(in_system: bool) {
    let me = current();
    charge(me, Cpu::current(), false);
    me.record.in_system.store(in_system.into(), Release);
}

/// The interrupt that has just been handled came while an application was running.
#[inline]
pub fn interrupted_application(really: bool) {
    if CORES[Cpu::current().index()].ticked.swap(false, Relaxed) {
        sample(!really);
    }
}
