//! The time-stamp counter and the local APIC's timer. Both rates are measured at boot.

use core::arch::x86_64::_rdtsc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::port::Port;
use super::{apic, interrupt};

/// Of ACPI's power-management timer, which has at least 24 bits.
const REFERENCE_HERTZ: u64 = 3_579_545;
const REFERENCE_MASK: u32 = 0xff_ffff;
/// A measurement ends once it is right to one part in this many, or else after a twentieth of a second.
const PRECISION: u64 = 40_000;
const TIME_LIMIT_DIVISOR: u64 = 20;

static HERTZ: AtomicU64 = AtomicU64::new(0);
/// Counts of the APIC's timer per tick, times 2³².
static TIMER_SCALE: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn ticks() -> u64 {
    // SAFETY: neither touches memory. `lfence` keeps the read from running early.
    unsafe {
        core::arch::asm!("lfence", options(nomem, nostack, preserves_flags));
        _rdtsc()
    }
}

pub fn ticks_per_second() -> u64 {
    HERTZ.load(Relaxed)
}

pub fn tick_scale() -> u64 {
    (1_000_000_000 << 32) / ticks_per_second()
}

/// A counter reached `count` within `error` ticks of `at`.
struct Edge {
    count: u32,
    at: u64,
    error: u64,
}

/// The sharpest of a few edges. Firmware or a host may stop this core at any time, which blurs one.
fn sharp_edge(read: &impl Fn() -> u32) -> Edge {
    let edge = |_| {
        let (mut before, old) = (ticks(), read());
        loop {
            let (start, count) = (ticks(), read());
            if count != old {
                let error = (ticks() - before).div_ceil(2);
                return Edge { count, at: before + error, error };
            }
            before = start;
        }
    };
    (0..16).map(edge).min_by_key(|edge| edge.error).expect("the range is not empty")
}

/// How far a counter and the time-stamp counter went in the same time.
struct Race {
    counts: u64,
    ticks: u64,
    error: u64,
}

/// Times a counter that goes up and wraps at `mask`, until that is precise or `too_long`.
fn race(read: impl Fn() -> u32, mask: u32, too_long: impl Fn(&Race) -> bool) -> Race {
    let first = sharp_edge(&read);
    let (mut counts, mut previous) = (0, first.count);
    loop {
        let last = sharp_edge(&read);
        counts += u64::from(last.count.wrapping_sub(previous) & mask);
        previous = last.count;
        let race = Race { counts, ticks: last.at - first.at, error: first.error + last.error };
        if race.ticks >= race.error * PRECISION || too_long(&race) {
            return race;
        }
    }
}

/// Measures the time-stamp counter against ACPI's timer, then the APIC's timer against that.
pub fn calibrate(reference: Port) {
    const MEGAHERTZ: u64 = 1_000_000;
    const PERIODIC: u32 = 1 << 17;
    let Race { counts, ticks, error } = race(
        || reference.read(),
        REFERENCE_MASK,
        |race| race.counts >= REFERENCE_HERTZ / TIME_LIMIT_DIVISOR,
    );
    let [measured, error] = [ticks, error].map(|ticks| ticks * REFERENCE_HERTZ / counts);
    // Clocks have round rates, so prefer one that the measurement allows. Under `-icount` it is exact.
    let round = (measured + MEGAHERTZ / 2) / MEGAHERTZ * MEGAHERTZ;
    let hertz = if round.abs_diff(measured) <= error { round } else { measured };
    HERTZ.store(hertz, Relaxed);

    apic::TIMER.write(apic::MASKED | PERIODIC | u32::from(interrupt::TIMER));
    apic::TIMER_START.write(u32::MAX);
    let Race { counts, ticks, .. } = race(
        || !apic::TIMER_COUNT.read(),
        u32::MAX,
        |race| race.ticks >= hertz / TIME_LIMIT_DIVISOR,
    );
    TIMER_SCALE.store((u128::from(counts) << 32).div_ceil(ticks.into()) as u64, Relaxed);
}

pub fn set_up_core() {
    apic::TIMER_START.write(0);
    apic::TIMER.write(interrupt::TIMER.into());
}

/// Asks for an [`Interrupt::Timer`](crate::Interrupt::Timer) when [`ticks`] reaches `deadline`, in
/// place of any earlier request. It comes early if that is further off than the timer can count.
#[inline]
pub fn set_timer(deadline: u64) {
    let wait = u128::from(deadline.saturating_sub(ticks()));
    let counts = ((wait * u128::from(TIMER_SCALE.load(Relaxed))) >> 32) + 1;
    apic::TIMER_START.write(counts.try_into().unwrap_or(u32::MAX));
}
