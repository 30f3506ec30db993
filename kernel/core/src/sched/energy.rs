//! Placing threads on unequal cores, by the numbers in the energy token.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tessera_abi::call::{BACKGROUND_PRIORITY, INTERACTIVE_PRIORITY, TICK_NANOS};
use tessera_abi::token::Energy;
use tessera_abi::{Instant, Wait};
use tessera_hal as hal;

use super::balance::IDLE;
use super::priority;
use super::queue::CORES;
use crate::thread::Thread;
use crate::wait::{self, Key};
use crate::{Result, time};

/// The shortest stretch over which demand is measured. One this long counts as much as all before it.
const STRETCH: u64 = 2 * TICK_NANOS;

/// A thread waits for [`Key::WORK`].
static IS_WATCHED: AtomicBool = AtomicBool::new(false);

/// How much of a core a thread has been using, in the unit of [`Energy::speed`]. It is only a hint.
#[derive(Default)]
pub struct Demand {
    level: AtomicU32,
    /// When it was last worked out, or 0; and the thread's time on a core until then.
    since: AtomicU64,
    run_time: AtomicU64,
}

impl Demand {
    pub fn start(&self, level: u32) {
        self.level.store(level, Relaxed);
        self.since.store(0, Relaxed);
        self.run_time.store(0, Relaxed);
    }

    pub fn last(&self) -> u32 {
        self.level.load(Relaxed)
    }
}

#[inline]
fn read(cpu: usize, field: impl FnOnce(&Energy) -> &AtomicU32) -> u32 {
    CORES.get(cpu).and_then(|core| core.energy.get()).map_or(0, |it| field(it).load(Relaxed))
}

fn demand(thread: &Thread) -> u64 {
    let (demand, record, now) = (&thread.sched.demand, thread.record, time::now().0);
    let (mut level, since) = (u64::from(demand.last()), demand.since.load(Relaxed));
    let elapsed = now.saturating_sub(since);
    if since == 0 {
        demand.since.store(now, Relaxed);
    } else if elapsed >= STRETCH {
        demand.since.store(now, Relaxed);
        let run_time = record.run_time.load(Relaxed);
        let ran = run_time.saturating_sub(demand.run_time.swap(run_time, Relaxed)).min(elapsed);
        let speed = read(record.cpu.load(Relaxed) as usize, |it| &it.speed);
        let work = ran.saturating_mul(speed.into()).saturating_add(level * STRETCH);
        level = work / (elapsed + STRETCH);
        demand.level.store(level as u32, Relaxed);
    }
    level
}

/// Lower is better. A core that cannot keep up with a fifth to spare comes after all that can.
fn rank(cpu: usize, priority: u8, demand: u64) -> (bool, u32) {
    let capacity = read(cpu, |it| &it.capacity);
    let falls_short = match priority {
        BACKGROUND_PRIORITY => false,
        INTERACTIVE_PRIORITY => true,
        _ => demand * 5 > u64::from(capacity) * 4,
    };
    (falls_short, if falls_short { !capacity } else { read(cpu, |it| &it.cost) })
}

/// Those of `cores` that suit the thread best. That is never none of them.
#[inline]
pub fn best(thread: &Thread, cores: u32) -> u32 {
    if read(0, |it| &it.steers) == 0 { cores } else { best_by_model(thread, cores) }
}

#[inline(never)]
fn best_by_model(thread: &Thread, cores: u32) -> u32 {
    let (priority, demand) = (priority(thread), demand(thread));
    let (mut best, mut least) = (0, (true, u32::MAX));
    for cpu in (0..hal::cpu_count()).filter(|cpu| cores & 1 << cpu != 0) {
        let rank = rank(cpu, priority, demand);
        if rank < least {
            (best, least) = (0, rank);
        }
        best |= u32::from(rank == least) << cpu;
    }
    best
}

/// A tick has found `me` running on `cpu`. It leaves if it has outgrown that, or need not have it.
pub fn tick(me: &Thread, cpu: usize) {
    if IS_WATCHED.load(Relaxed) && IS_WATCHED.swap(false, SeqCst) {
        wait::wake(Key::WORK, usize::MAX, wait::ANY);
    }
    let others = IDLE.load(Relaxed) & me.record.affinity.load(Relaxed);
    if best(me, others | 1 << cpu) & 1 << cpu == 0 {
        // Any other may look light only because its frequency has yet to rise.
        let priority = priority(me);
        if priority == BACKGROUND_PRIORITY || rank(cpu, priority, demand(me)).0 {
            CORES[cpu].evict.store(true, Relaxed);
            CORES[cpu].preempt.store(true, Relaxed);
        }
    }
}

pub fn await_work() -> Result<()> {
    wait::wait(Key::WORK, wait::ANY, Wait::Killable, Instant::NEVER, || {
        IS_WATCHED.store(true, SeqCst);
        crate::lifecycle::check_caller_lives()
    })
}
