//! The library's own heap, apart from the C library's.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::ptr::{self, NonNull};

use linux_raw_sys::general::{MAP_ANONYMOUS, MAP_PRIVATE};
use rlsf::Tlsf;
use tessera_interfaces::files::FileId;
use tessera_interfaces::memory::Memory;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Access, SpaceId};

use crate::MEMORY;

const MIN_GROWTH: usize = 64 << 10;
/// Enough to find the routes with, which growing needs.
const FIRST_POOL: usize = 16 << 10;

struct State {
    blocks: Tlsf<'static, u32, u16, 24, 16>,
    space: SpaceId,
}

struct Heap(UnsafeCell<Mutex<State>>);

// SAFETY: only `reset` reaches past the lock.
unsafe impl Sync for Heap {}

const fn empty() -> Mutex<State> {
    Mutex::new(State { blocks: Tlsf::new(), space: SpaceId(0) })
}

#[global_allocator]
static HEAP: Heap = Heap(UnsafeCell::new(empty()));

fn state() -> &'static Mutex<State> {
    // SAFETY: no reference outlives a `reset`.
    unsafe { &*HEAP.0.get() }
}

/// Starts afresh. After a fork, the threads that are gone may have left the old heap in any state.
///
/// # Safety
/// The caller must be the only thread, and nothing that has been allocated may be used again.
pub unsafe fn reset() {
    static mut POOL: [u8; FIRST_POOL] = [0; _];
    // SAFETY: the caller's promise.
    unsafe {
        HEAP.0.get().write(empty());
        let pool = NonNull::new_unchecked(&raw mut POOL as *mut [u8]);
        state().lock().blocks.insert_free_block_ptr(pool);
    }
}

/// Lets it grow.
pub fn set_space(space: SpaceId) {
    let _: &dyn Memory = &*MEMORY;
    state().lock().space = space;
}

// SAFETY: TLSF hands out disjoint blocks of the pools that it is given.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let State { blocks, space } = &mut *state().lock();
        let block = blocks.allocate(layout).or_else(|| {
            let len =
                (layout.size() / 8 * 9 + layout.align() + MIN_GROWTH).next_multiple_of(PAGE_SIZE);
            let (access, flags) = (Access::READ | Access::WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
            let start = MEMORY.map(*space, 0, len as u64, access, flags, FileId::NONE, 0).ok()?;
            let pool = NonNull::slice_from_raw_parts(NonNull::new(start as *mut u8)?, len);
            // SAFETY: mem has just mapped it.
            unsafe { blocks.insert_free_block_ptr(pool) };
            blocks.allocate(layout)
        });
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller got `block` from `alloc`, with this layout.
        unsafe { state().lock().blocks.deallocate(NonNull::new_unchecked(block), layout.align()) }
    }
}
