//! Keeping callers from exhausting the heap. Most small allocations cannot fail softly, so whatever
//! adds an object that outlives its call asks here first.

use crate::transfer::room_for;
use crate::{Errno, heap_usage, info};

type Result<T> = core::result::Result<T, Errno>;

/// Kept free for the small allocations of the calls in progress.
const SLACK: usize = 256 << 10;

#[inline]
pub fn ceiling() -> usize {
    tessera_abi::layout::heap_budget(info().ram) as usize
}

#[inline]
fn fits(bytes: usize, limit: usize) -> bool {
    let (used, spare) = heap_usage();
    used + bytes <= limit && (spare >= bytes + SLACK || grow(bytes + 2 * SLACK))
}

#[cold]
fn grow(bytes: usize) -> bool {
    core::hint::black_box(room_for::<u8>(bytes)).is_ok()
}

/// Whether half of the budget has gone, so that buffers which can stay small should.
#[inline]
pub fn is_tight() -> bool {
    heap_usage().0 > ceiling() / 2
}

/// Admits something that ends with its process: an open file, a pipe's buffer or a lock. `bytes`
/// need only count what is large.
#[inline]
pub fn admit(bytes: usize) -> Result<()> {
    if fits(bytes, ceiling()) { Ok(()) } else { Err(Errno::ENOMEM) }
}

/// As [`admit`], for a caller who has much already.
#[inline]
pub fn admit_bulk(bytes: usize) -> Result<()> {
    if fits(bytes, ceiling()) { Ok(()) } else { Err(Errno::ENOMEM) }
}

/// Admits something that stays, such as a name. It gets less, so that `rm` can still run.
#[inline]
pub fn admit_stored(bytes: usize) -> Result<()> {
    if fits(bytes, ceiling() / 4 * 3) { Ok(()) } else { Err(Errno::ENOSPC) }
}
