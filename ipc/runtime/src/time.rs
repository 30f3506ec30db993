//! Clocks, read without entering the core.

use tessera_abi::Instant;

use crate::{arch, info};

#[inline]
pub fn now() -> Instant {
    Instant(((u128::from(arch::ticks()) * u128::from(info().tick_scale)) >> 32) as u64)
}

/// Nanoseconds since 1970.
#[inline]
pub fn wall_clock() -> u64 {
    info().epoch + now().0
}
