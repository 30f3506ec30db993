//! A service's heap: constant-time TLSF over memory that the core commits as it grows.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rlsf::Tlsf;
use tessera_abi::call::Op;
use tessera_abi::layout::PAGE_SIZE;

use crate::sync::Mutex;

const MIN_GROWTH: usize = 64 << 10;

/// About what TLSF adds to a block.
const OVERHEAD: usize = 32;

// Both change only under the heap's lock.
static USED: AtomicUsize = AtomicUsize::new(0);
static COMMITTED: AtomicUsize = AtomicUsize::new(0);

/// How many bytes of the image's heap are in use, and how many more it has without growing.
#[inline]
pub fn heap_usage() -> (usize, usize) {
    let used = USED.load(Relaxed);
    (used, COMMITTED.load(Relaxed).saturating_sub(used))
}

pub struct Heap(Mutex<Tlsf<'static, u32, u16, 24, 16>>);

impl Heap {
    #[expect(clippy::new_without_default, reason = "only `image!` makes one, in a static")]
    pub const fn new() -> Self {
        Self(Mutex::new(Tlsf::new()))
    }
}

// SAFETY: TLSF hands out disjoint blocks of the pools that it is given.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut heap = self.0.lock();
        let taken = |block: NonNull<u8>| {
            USED.store(USED.load(Relaxed) + layout.size() + OVERHEAD, Relaxed);
            block.as_ptr()
        };
        if let Some(block) = heap.allocate(layout) {
            return taken(block);
        }
        // TLSF rounds a request up to its size class, which is at most a sixteenth more.
        let len = (layout.size() + layout.size() / 8 + layout.align() + MIN_GROWTH)
            .next_multiple_of(PAGE_SIZE);
        let grown = crate::native::simple(Op::Grow, [len as u64]).ok();
        let len = grown.map(|reply| reply.extra() as usize).filter(|&all| all != 0).unwrap_or(len);
        let Some(start) = grown.and_then(|reply| NonNull::new(reply.value as *mut u8)) else {
            return ptr::null_mut();
        };
        // SAFETY: the core has just mapped this memory, right after the heap's earlier pools.
        unsafe { heap.append_free_block_ptr(NonNull::slice_from_raw_parts(start, len)) };
        COMMITTED.fetch_add(len, Relaxed);
        heap.allocate(layout).map_or(ptr::null_mut(), taken)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut heap = self.0.lock();
        USED.store(USED.load(Relaxed) - layout.size() - OVERHEAD, Relaxed);
        // SAFETY: the caller got `block` from `alloc`, with this layout.
        unsafe { heap.deallocate(NonNull::new_unchecked(block), layout.align()) }
    }
}
