//! A service's heap: constant-time TLSF over memory that the core commits as it grows.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use rlsf::Tlsf;
use tessera_abi::call::Op;
use tessera_abi::layout::PAGE_SIZE;

use crate::sync::Mutex;

const MIN_GROWTH: usize = 64 << 10;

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
        if let Some(block) = heap.allocate(layout) {
            return block.as_ptr();
        }
        // TLSF rounds a request up to its size class, which is at most a sixteenth more.
        let len = (layout.size() + layout.size() / 8 + layout.align() + MIN_GROWTH)
            .next_multiple_of(PAGE_SIZE);
        let grown = crate::native::simple(Op::Grow, [len as u64]).ok();
        let Some(start) = grown.and_then(|reply| NonNull::new(reply.value as *mut u8)) else {
            return ptr::null_mut();
        };
        // SAFETY: the core has just mapped this memory, right after the heap's earlier pools.
        unsafe { heap.append_free_block_ptr(NonNull::slice_from_raw_parts(start, len)) };
        heap.allocate(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller got `block` from `alloc`, with this layout.
        unsafe { self.0.lock().deallocate(NonNull::new_unchecked(block), layout.align()) }
    }
}
