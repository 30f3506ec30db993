//! Keeping callers from exhausting the heap. Most small allocations cannot fail softly, so whatever
//! adds an object that outlives its call asks here first.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tessera_abi::layout::{HEAP_OFFSET, REGISTERS_OFFSET, heap_budget};

use crate::transfer::room_for;
use crate::{Errno, account, heap_usage, info};

type Result<T> = core::result::Result<T, Errno>;

/// Kept free for the small allocations of the calls in progress.
const SLACK: usize = 256 << 10;

/// The bytes that [`overdraw`] has admitted since there was last room without it.
static OVERDRAFT: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn ceiling() -> usize {
    let addresses = REGISTERS_OFFSET - HEAP_OFFSET - info().beyond_heap.load(Relaxed);
    heap_budget(info().ram).min(addresses / 8 * 5) as usize
}

#[inline]
fn fits(bytes: usize, limit: usize) -> bool {
    let (used, spare) = heap_usage();
    used + bytes <= limit && (spare >= bytes + SLACK || grow(bytes, spare))
}

#[cold]
fn grow(bytes: usize, spare: usize) -> bool {
    // A small machine has few calls in progress.
    let slack = (info().ram as usize / 1024).clamp(SLACK / 8, SLACK);
    spare >= bytes + slack || core::hint::black_box(room_for::<u8>(bytes + 2 * slack)).is_ok()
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
    if fits(bytes, ceiling()) { Ok(()) } else { admit_to_reserves(bytes) }
}

/// Each is a sixteenth of the ceiling, and lies above it.
#[cold]
fn admit_to_reserves(bytes: usize) -> Result<()> {
    let limit = ceiling() + ceiling() / 16 * account::reserves();
    if fits(bytes, limit) { Ok(()) } else { Err(Errno::ENOMEM) }
}

/// As [`admit`] without the reserves, for a caller who has much already.
#[inline]
pub fn admit_bulk(bytes: usize) -> Result<()> {
    if fits(bytes, ceiling()) { Ok(()) } else { Err(Errno::ENOMEM) }
}

/// Admits something that stays, such as a name. It gets less, so that `rm` can still run.
#[inline]
pub fn admit_stored(bytes: usize) -> Result<()> {
    if !fits(bytes, ceiling() / 4 * 3) {
        return overdraw(bytes);
    }
    OVERDRAFT.store(0, Relaxed);
    Ok(())
}

/// A flood of something else may be what has filled the heap, so a modest caller can still store a little.
#[cold]
fn overdraw(bytes: usize) -> Result<()> {
    /// What any such thing is taken to need besides.
    const SMALL: usize = 512;
    let draw = |drawn: usize| Some(drawn + bytes + SMALL).filter(|&sum| sum <= ceiling() / 64);
    let may = account::reserves() != 0
        && admit_to_reserves(bytes).is_ok()
        && OVERDRAFT.fetch_update(Relaxed, Relaxed, draw).is_ok();
    if may { Ok(()) } else { Err(Errno::ENOSPC) }
}
