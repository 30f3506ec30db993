//! The clock, sleeping threads' deadlines, and the scheduler's tick. An idle core takes no tick.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spin::Once;
use tessera_abi::call::TICK_NANOS;
use tessera_abi::{Instant, ThreadId};
use tessera_hal::{self as hal, Cpu, SpinGuard, SpinLock};
use tessera_structures::heap::Heap;

use crate::sched;
use crate::thread::{self, Thread};

/// The longest that the timer is set for, which keeps the arithmetic in range.
const HORIZON_NANOS: u64 = 60_000_000_000;

/// Nanoseconds per tick and ticks per nanosecond, both times 2³².
static TICK_SCALE: AtomicU64 = AtomicU64::new(0);
static NANO_SCALE: AtomicU64 = AtomicU64::new(0);

struct Timer {
    sleepers: Heap<Instant>,
    next_tick: Instant,
    /// What the hardware is set to.
    armed: Instant,
}

static TIMERS: Once<Vec<SpinLock<Timer>>> = Once::new();

pub fn set_up(tick_scale: u64) {
    TICK_SCALE.store(tick_scale, Relaxed);
    NANO_SCALE.store(u64::MAX / tick_scale + 1, Relaxed);
    let timer = |_| {
        SpinLock::new(Timer {
            sleepers: Heap::with_room(crate::thread::room()),
            next_tick: Instant::NEVER,
            armed: Instant::NEVER,
        })
    };
    TIMERS.call_once(|| (0..hal::cpu_count()).map(timer).collect());
}

fn timer(cpu: usize) -> SpinGuard<'static, Timer> {
    TIMERS.wait()[cpu].lock()
}

#[inline]
fn scale(value: u64, factor: &AtomicU64) -> u64 {
    ((u128::from(value) * u128::from(factor.load(Relaxed))) >> 32) as u64
}

#[inline]
pub fn now() -> Instant {
    Instant(scale(hal::ticks(), &TICK_SCALE))
}

/// A time by which the counter has got to `ticks`, or one that is far off.
pub fn not_before(ticks: u64) -> Instant {
    Instant(scale(ticks.min(hal::ticks() + (1 << 36)), &TICK_SCALE) + 1)
}

impl Timer {
    /// Makes this core's timer fire no later than `deadline`.
    fn arm(&mut self, deadline: Instant) {
        if deadline < self.armed {
            self.armed = deadline;
            let ticks = hal::ticks();
            let nanos = deadline.0.saturating_sub(scale(ticks, &TICK_SCALE)).min(HORIZON_NANOS);
            hal::set_timer(ticks + scale(nanos, &NANO_SCALE) + 1);
        }
    }
}

/// Wakes a thread at a deadline, unless it is dropped first.
pub struct Alarm {
    cpu: usize,
    thread: ThreadId,
}

impl Alarm {
    pub fn set(thread: &Thread, deadline: Instant) -> Self {
        let cpu = Cpu::current().index();
        let mut timer = timer(cpu);
        timer.sleepers.insert(thread.id, deadline);
        timer.arm(deadline);
        Self { cpu, thread: thread.id }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        timer(self.cpu).sleepers.remove(self.thread);
    }
}

/// This core has stopped being idle.
pub fn start_ticks(now: Instant) {
    let mut timer = timer(Cpu::current().index());
    if timer.next_tick == Instant::NEVER {
        timer.next_tick = now.after(TICK_NANOS);
        timer.arm(now.after(TICK_NANOS));
    }
}

/// The timer has fired. Returns whether that was a tick.
pub fn expire() -> bool {
    let (cpu, now) = (Cpu::current().index(), now());
    let mut timer = timer(cpu);
    timer.armed = Instant::NEVER;
    let ticked = timer.next_tick <= now;
    if ticked {
        timer.next_tick = if sched::is_busy(cpu) { now.after(TICK_NANOS) } else { Instant::NEVER };
    }
    while let Some((_, thread)) = timer.sleepers.earliest().filter(|&(deadline, _)| deadline <= now)
    {
        timer.sleepers.remove(thread);
        sched::wake(thread::listed(thread));
    }
    let next = timer
        .sleepers
        .earliest()
        .map_or(Instant::NEVER, |(deadline, _)| deadline)
        .min(timer.next_tick);
    timer.arm(next);
    ticked
}
