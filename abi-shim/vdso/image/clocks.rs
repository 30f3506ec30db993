//! Reading the data page, which proc may be rewriting.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU64, fence};

use super::{CLOCKS, ELSEWHERE, arch};

/// Reads one word of the data page.
macro_rules! load {
    ($($field:tt)+) => {
        // SAFETY: proc maps the page together with this code, and a relaxed load of a word writes nothing.
        unsafe { AtomicU64::from_ptr((&raw const (*arch::data()).$($field)+).cast_mut()).load(Relaxed) }
    };
}

#[inline(always)]
pub fn offset_of(clock: u32) -> Option<u64> {
    let index = clock as usize;
    (index < CLOCKS).then(|| load!(offsets[index])).filter(|offset| offset & ELSEWHERE == 0)
}

/// Nanoseconds. It does not wait for a change to end, because proc may have been preempted in it.
#[inline(always)]
pub fn read(clock: u32) -> Option<u64> {
    let sequence = load!(sequence);
    fence(Acquire);
    let offset = offset_of(clock)?;
    let elapsed = (u128::from(arch::ticks()) * u128::from(load!(tick_scale))) >> 32;
    fence(Acquire);
    (load!(sequence) == sequence & !1).then_some(offset + elapsed as u64)
}

#[inline(always)]
pub fn zone() -> u64 {
    load!(zone)
}
