//! The core's heap, which the shim shares.

use alloc::boxed::Box;
use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rlsf::Tlsf;
use tessera_abi::layout::{CHUNK_SIZE, PAGE_SIZE};

use super::{CHUNK, Kind, Need, PAGES, Page, grow, has_addresses, has_ram, place};
use crate::SpinLock;

type Blocks = Tlsf<'static, u32, u16, 24, 16>;

struct Heap(SpinLock<Blocks>);

#[global_allocator]
static HEAP: Heap = Heap(SpinLock::new(Tlsf::new()));

/// Larger requests fail at once, or one of them could move all of RAM into the heap.
const MAX_ALLOCATION: usize = 16 << 20;

/// About what TLSF adds to a block.
const OVERHEAD: usize = 32;

// Both change only under the heap's lock.
static HEAP_USED: AtomicUsize = AtomicUsize::new(0);
static HEAP_SIZE: AtomicUsize = AtomicUsize::new(0);

/// How many bytes of the heap are in use, and how many it has in all.
#[inline]
pub fn heap_usage() -> (usize, usize) {
    (HEAP_USED.load(Relaxed), HEAP_SIZE.load(Relaxed))
}

/// Adds a chunk to the heap, unless that is the last.
pub fn grow_heap() -> Option<()> {
    let mut heap = HEAP.0.lock();
    (has_addresses(Need::Usual) && has_ram(Need::Usual)).then(|| extend(&mut heap, 1))?
}

fn extend(heap: &mut Blocks, chunks: usize) -> Option<()> {
    // SAFETY: the memory is newly mapped.
    unsafe { add_to_heap(heap, Some(grow(chunks)).filter(|range| !range.is_empty())?) }
}

/// In place of chunks, in the secure world.
///
/// # Safety
/// Both must be mapped, and nobody else's for good.
pub(crate) unsafe fn stock(heap: Range<u64>, pages: Range<u64>) {
    // SAFETY: the caller's promise.
    unsafe { add_to_heap(&mut HEAP.0.lock(), heap) };
    for place in place(pages.start)..place(pages.end.next_multiple_of(CHUNK)) {
        PAGES.lock().add_taken(place, Kind::Lasting);
    }
    pages.step_by(PAGE_SIZE).for_each(|address| drop(Page(address)));
}

/// # Safety
/// It must be mapped, and the heap's for good.
unsafe fn add_to_heap(heap: &mut Blocks, range: Range<u64>) -> Option<()> {
    let (start, len) = (NonNull::new(range.start as *mut u8)?, (range.end - range.start) as usize);
    // SAFETY: the caller's promise.
    unsafe { heap.insert_free_block_ptr(NonNull::slice_from_raw_parts(start, len)) };
    HEAP_SIZE.fetch_add(len, Relaxed);
    Some(())
}

// SAFETY: TLSF hands out disjoint blocks of the pools that it is given.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut heap = self.0.lock();
        let block = heap.allocate(layout).or_else(|| {
            // TLSF rounds a request up to its size class, which is at most a sixteenth more.
            let needed = layout.size() + layout.size() / 8 + layout.align() + PAGE_SIZE;
            (layout.size() <= MAX_ALLOCATION)
                .then(|| extend(&mut heap, needed.div_ceil(CHUNK_SIZE)))??;
            heap.allocate(layout)
        });
        let Some(block) = block else { return ptr::null_mut() };
        HEAP_USED.store(HEAP_USED.load(Relaxed) + layout.size() + OVERHEAD, Relaxed);
        block.as_ptr()
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut heap = self.0.lock();
        HEAP_USED.store(HEAP_USED.load(Relaxed) - layout.size() - OVERHEAD, Relaxed);
        // SAFETY: the caller got `block` from `alloc`, with this layout.
        unsafe { heap.deallocate(NonNull::new_unchecked(block), layout.align()) }
    }
}

/// Room on the heap for a `T`, if there is any.
pub fn try_box<T>() -> Option<Box<MaybeUninit<T>>> {
    const { assert!(size_of::<T>() != 0) };
    // SAFETY: the layout is not empty, and a `Box` frees with the same one.
    unsafe {
        NonNull::new(alloc::alloc::alloc(Layout::new::<T>()))
            .map(|room| Box::from_raw(room.as_ptr().cast()))
    }
}
