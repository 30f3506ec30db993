//! Clocks, read without entering the core.

use core::sync::atomic::Ordering::SeqCst;

use tessera_abi::Instant;

use crate::{arch, info};

#[inline]
pub fn now() -> Instant {
    Instant(((u128::from(arch::ticks()) * u128::from(info().tick_scale)) >> 32) as u64)
}

/// Nanoseconds since 1970.
#[inline]
pub fn wall_clock() -> u64 {
    epoch() + now().0
}

/// What the wall clock, as it is set now, showed at [`Instant`] 0.
#[inline]
pub fn epoch() -> u64 {
    info().epoch.load(SeqCst)
}

/// When the wall clock will show `nanos`, unless it is set before then.
pub fn at_wall_clock(nanos: u64) -> Instant {
    if nanos == u64::MAX { Instant::NEVER } else { Instant(nanos.saturating_sub(epoch())) }
}
