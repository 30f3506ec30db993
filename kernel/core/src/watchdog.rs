//! Noticing a domain that hangs, once init has given it a limit. A hang is then a fault like any other.
//!
//! Nothing here goes by the time of day, which leaps when an emulator's host is busy, and nothing runs
//! unless a core is busy in the domain or a thread waits for one of its locks.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tessera_abi::call::TICK_NANOS;
use tessera_abi::layout::{MAX_DOMAINS, STACK_HEADER, STACK_PULSE};
use tessera_abi::{Error, Instant};
use tessera_guards::Guard;
use tessera_hal::{self as hal, ServiceFault, StaticRef};

use crate::domain::Domain;
use crate::thread::{Thread, current};
use crate::{Result, lifecycle, rpc, stacks, time};

/// How many looks in a row must find a lock's holder stuck. A leap of the clock counts as one.
const LOOKS: u64 = 8;
/// A sleep that ends by itself within this long is a wait for hardware.
const NEAR_NANOS: u64 = 60_000_000_000;

/// Each domain's, in ticks; 0 for none.
static LIMITS: [AtomicU32; MAX_DOMAINS] = [const { AtomicU32::new(0) }; _];

/// The watchdog's part of a thread. Only the thread itself writes it.
#[derive(Default)]
pub struct State {
    /// The ticks that it has taken in each domain, in its present call there and since its last progress.
    ticks: [AtomicU32; MAX_DOMAINS],
    progressed: AtomicBool,
    /// The last that it has shown in a stack's header.
    pulse: AtomicU32,
    /// How often it had slept at the last tick, with the waits for locks that have come since.
    sleeps: AtomicU64,
    /// The holder of the lock that it waits for.
    awaited: StaticRef<Thread>,
    /// It waits for a device, a worker, memory or a near deadline.
    patient: AtomicBool,
}

pub fn set_limit(domain: &Domain, nanos: u64) -> Result<()> {
    let ticks = nanos.div_ceil(TICK_NANOS).try_into().map_err(|_| Error::Invalid)?;
    LIMITS[domain.id].store(ticks, Relaxed);
    Ok(())
}

fn limit(domain: &Domain) -> u32 {
    LIMITS[domain.id % MAX_DOMAINS].load(Relaxed)
}

fn sleeps(thread: &Thread) -> u64 {
    thread.record.waits.load(Relaxed)
}

/// The running thread has got some work done.
#[inline(always)]
pub fn note_progress() {
    current().watch.progressed.store(true, Relaxed);
}

pub fn tick() {
    let (me, domain) = (current(), current().domain());
    if limit(domain) == 0 {
        return;
    }
    let has_slept = me.watch.sleeps.swap(sleeps(me), Relaxed) != sleeps(me);
    let pulse = hal::load_checked(stacks::of(me, domain).end + (STACK_PULSE - STACK_HEADER));
    let has_pulse = pulse.is_some_and(|it| it != 0 && me.watch.pulse.swap(it, Relaxed) != it);
    if me.watch.progressed.swap(false, Relaxed) || has_slept || has_pulse {
        me.watch.ticks.iter().for_each(|ticks| ticks.store(0, Relaxed));
    }
    let is_same_call = rpc::with_invocation(|serving| serving.is_some_and(|it| it.call.mark()));
    let ticks = &me.watch.ticks[domain.id];
    ticks.store(if is_same_call { ticks.load(Relaxed).saturating_add(1) } else { 1 }, Relaxed);
}

/// An interrupt has found the running thread at `pc`, in a service.
pub fn check(pc: u64) {
    let (me, domain) = (current(), current().domain());
    let ticks = &me.watch.ticks[domain.id % MAX_DOMAINS];
    if (1..ticks.load(Relaxed)).contains(&limit(domain)) {
        // Unless this interrupt was a tick, the count may be out of date.
        let is_fresh =
            rpc::with_invocation(|serving| serving.is_some_and(|it| it.call.is_marked()))
                && !me.watch.progressed.load(Relaxed)
                && me.watch.sleeps.load(Relaxed) == sleeps(me);
        if !Guard::LoopWatchdog.allows(!is_fresh) {
            let fault = ServiceFault { cause: "endless loop", address: pc, pc, frame_pointer: 0 };
            lifecycle::fail(domain, &fault);
        }
    }
}

/// Runs a wait that may rightly take long, even under a lock.
#[inline(always)]
pub fn patiently<R>(is_patient: bool, wait: impl FnOnce() -> R) -> R {
    let patient = &current().watch.patient;
    patient.store(is_patient, Relaxed);
    let outcome = wait();
    patient.store(false, Relaxed);
    outcome
}

#[inline(always)]
pub fn is_near(deadline: Instant) -> bool {
    deadline != Instant::NEVER && deadline <= time::now().after(NEAR_NANOS)
}

/// Waits for the lock at `address`, which `holder` has. `wait` takes a deadline, and fails with `Busy` once
/// the lock's word has changed.
pub fn await_lock(
    domain: &'static Domain,
    address: u64,
    holder: &'static Thread,
    deadline: Instant,
    wait: impl Fn(Instant) -> Result<()>,
) -> Result<()> {
    let (me, interval) = (current(), u64::from(limit(domain)) * TICK_NANOS / LOOKS);
    let (before, mut strikes, mut seen) = (sleeps(me), 0, sleeps(holder));
    me.watch.awaited.set(Some(holder));
    let outcome = loop {
        let look = if interval == 0 { deadline } else { deadline.min(time::now().after(interval)) };
        match wait(look) {
            Err(Error::TimedOut) if look != deadline => {}
            outcome => break outcome,
        }
        let has_run = core::mem::replace(&mut seen, sleeps(holder)) != seen;
        strikes = if is_stuck(domain, holder, has_run) { strikes + 1 } else { 0 };
        if !Guard::LockWatchdog.allows(strikes < LOOKS) {
            lifecycle::fail_in_call(domain, "deadlock", Some(address));
            break Err(Error::ServerDied);
        }
    };
    me.watch.awaited.set(None);
    // A loop that spins on a contended lock sleeps too, and gets nothing done.
    me.watch.sleeps.fetch_add(sleeps(me) - before, Relaxed);
    outcome
}

/// A holder that waits for another lock, or in another domain, is not to blame; unless it waits for the caller.
fn is_stuck(domain: &Domain, holder: &'static Thread, has_run: bool) -> bool {
    /// It also ends a walk round a cycle of others.
    const LONGEST: usize = 64;
    if !holder.is_inside(domain) {
        return true;
    }
    if holder.watch.awaited.get().is_some() {
        let chain = core::iter::successors(Some(holder), |it| it.watch.awaited.get());
        return chain.take(LONGEST).any(|it| it.id == current().id);
    }
    !has_run
        && holder.domain().id == domain.id
        && crate::sched::is_asleep(holder)
        && !holder.watch.patient.load(SeqCst)
}
