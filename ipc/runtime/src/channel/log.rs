//! Which parts of its buffers a server has written. The client copies only those back, so the rest of a
//! lease stays as it was.

use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_abi::layout::PAGE_SIZE;

use super::region::Region;
use crate::arch;

const CAPACITY: usize = PAGE_SIZE / 8;

/// Each word is a range of offsets in the buffers: its end in the upper half, and its start in the lower.
type Page = [AtomicU64; CAPACITY];

/// # Safety
/// The channel must have that page of buffers, for as long as the result is used.
unsafe fn page(region: &Region, number: usize) -> &Page {
    // SAFETY: the caller's promise. Any bytes are a page.
    unsafe { &*((region.buffers() + (number * PAGE_SIZE) as u64) as *const Page) }
}

/// # Safety
/// As for [`page`].
pub unsafe fn read(region: &Region, number: usize, len: u32) -> impl Iterator<Item = Range<u64>> {
    // SAFETY: the caller's promise.
    let words = unsafe { page(region, number) }.iter().take(len as usize);
    words.map(|word| word.load(Relaxed)).map(|word| word as u32 as u64..word >> 32)
}

struct Log<'a> {
    page: &'a Page,
    buffers: u64,
    len: Cell<usize>,
    last: Cell<(u64, u64)>,
}

/// Runs a handler, and returns how many ranges it has written if the log could hold them.
///
/// # Safety
/// As for [`page`].
pub unsafe fn keep(region: &Region, number: usize, handler: impl FnOnce()) -> Option<u32> {
    // SAFETY: the caller's promise.
    let (page, last) = (unsafe { page(region, number) }, Cell::new((0, u64::MAX)));
    let log = Log { page, buffers: region.buffers(), len: Cell::new(0), last };
    // A handler may come back into this domain as a visitor, further down the same stack.
    let outer = arch::stack_word().swap(&raw const log as u64, Relaxed);
    handler();
    arch::stack_word().store(outer, Relaxed);
    Some(log.len.get()).filter(|&len| len <= CAPACITY).map(|len| len as u32)
}

/// # Safety
/// The calling thread must be in [`keep`], and the bytes among that channel's buffers.
pub unsafe fn note_written(address: u64, len: usize) {
    // SAFETY: `keep` has put it there, and has not returned.
    let log = unsafe { &*(arch::stack_word().load(Relaxed) as *const Log) };
    let (mut start, end) = (address - log.buffers, address - log.buffers + len as u64);
    match log.last.get() {
        (first, last_end) if last_end == start => start = first,
        _ => log.len.set(log.len.get() + 1),
    }
    log.last.set((start, end));
    log.page.get(log.len.get() - 1).inspect(|word| word.store(end << 32 | start, Relaxed));
}
