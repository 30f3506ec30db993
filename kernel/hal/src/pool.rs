//! The core's own memory: pages for tables, stacks, tokens and services, and its heap.

use alloc::boxed::Box;
use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::{self, NonNull};

use rlsf::Tlsf;
use tessera_abi::layout::{AREA_SIZE, CHUNK_SIZE, HEAP_OFFSET, PAGE_SIZE};
use tessera_abi::token::Record;
use tessera_abi::{Access, Frame};
use zerocopy::FromZeros;

use crate::paging::{self, Owner};
use crate::physical::{self, CORE_AREA};
use crate::{Pte, SpinLock, arch, ram};

/// The part of the core's area that no chunk is mapped in yet.
static UNUSED: SpinLock<Range<u64>> = SpinLock::new(CORE_AREA + HEAP_OFFSET..CORE_AREA + AREA_SIZE);

/// What applications' page tables leave of the pool's addresses and of RAM, in chunks, so that they
/// cannot starve a service of its heap or stacks.
const KEPT_ADDRESSES: u64 = 48;
const KEPT_RAM: usize = 2;

fn is_plentiful() -> bool {
    let unused = UNUSED.lock().clone();
    unused.end - unused.start > KEPT_ADDRESSES * CHUNK_SIZE as u64 && ram::usage().free > KEPT_RAM
}

/// Maps more chunks side by side: `chunks` of them, or as many as there are.
fn grow(chunks: usize) -> Range<u64> {
    let mut unused = UNUSED.lock();
    let start = unused.start;
    for _ in 0..chunks {
        let Some(chunk) = (!unused.is_empty()).then(|| ram::take(0)).flatten() else { break };
        let block = Pte::kernel(chunk.first_frame(), Access::READ | Access::WRITE, Owner::CORE)
            .into_block();
        paging::set_core_block(unused.start, block);
        physical::record(chunk, unused.start);
        unused.start += CHUNK_SIZE as u64;
    }
    start..unused.start
}

struct Pages {
    /// A list through each page's first word.
    freed: u64,
    fresh: Range<u64>,
}

static PAGES: SpinLock<Pages> = SpinLock::new(Pages { freed: 0, fresh: 0..0 });

/// A page of the pool.
pub struct Page(u64);

impl Page {
    pub fn zeroed() -> Option<Self> {
        Self::take(|| true)
    }

    /// For an application's page table.
    pub(crate) fn spare() -> Option<Self> {
        Self::take(is_plentiful)
    }

    fn take(may_grow: fn() -> bool) -> Option<Self> {
        let mut pages = PAGES.lock();
        let mut address = pages.freed;
        if address != 0 {
            // SAFETY: `drop` put the link there.
            pages.freed = unsafe { *(address as *const u64) };
        } else {
            if pages.fresh.is_empty() && may_grow() {
                pages.fresh = grow(1);
            }
            address = (!pages.fresh.is_empty()).then_some(pages.fresh.start)?;
            pages.fresh.start += PAGE_SIZE as u64;
        }
        drop(pages);
        // SAFETY: nobody else has the page.
        unsafe { arch::zero_page(address) };
        Some(Self(address))
    }

    pub fn bytes(&mut self) -> &mut [u8; PAGE_SIZE] {
        // SAFETY: the page is owned, and initialised.
        unsafe { &mut *(self.0 as *mut _) }
    }

    /// Makes what was written to the page safe to execute.
    pub fn sync_instructions(&self) {
        arch::sync_instructions(self.0);
    }

    /// Hands the page to a page table.
    pub fn into_frame(self) -> Frame {
        physical::pool_frame(core::mem::ManuallyDrop::new(self).0)
    }

    /// # Safety
    /// `frame` must have come from `into_frame`, and be neither mapped nor in a TLB.
    pub(crate) unsafe fn from_frame(frame: Frame) -> Self {
        Self(physical::pool_address(frame))
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let mut pages = PAGES.lock();
        // SAFETY: the page is owned.
        unsafe { *(self.0 as *mut u64) = pages.freed };
        pages.freed = self.0;
    }
}

/// A page of token records, which is never freed.
#[derive(Clone, Copy)]
pub struct TokenPage(Frame);

impl TokenPage {
    pub fn new() -> Option<Self> {
        Page::zeroed().map(|page| Self(page.into_frame()))
    }

    pub fn frame(self) -> Frame {
        self.0
    }

    /// The record that `index` of the whole table comes to on this page.
    pub fn record<R: Record>(self, index: usize) -> &'static R {
        const { assert!(size_of::<R>() <= R::TABLE.record_size()) };
        // SAFETY: it lies within the page, is aligned, and any bytes are valid.
        unsafe {
            &*((physical::pool_address(self.0)
                + (index * R::TABLE.record_size() % PAGE_SIZE) as u64) as *const R)
        }
    }
}

/// A page of its own for a `T`, which is never freed.
pub fn leak_page<T: FromZeros>() -> Option<(&'static mut T, Frame)> {
    const { assert!(size_of::<T>() <= PAGE_SIZE && align_of::<T>() <= PAGE_SIZE) };
    let frame = Page::zeroed()?.into_frame();
    // SAFETY: the page is zeros, large enough, and nobody else's.
    Some((unsafe { &mut *(physical::pool_address(frame) as *mut T) }, frame))
}

struct Heap(SpinLock<Tlsf<'static, u32, u16, 24, 16>>);

#[global_allocator]
static HEAP: Heap = Heap(SpinLock::new(Tlsf::new()));

/// Larger requests fail at once, or one of them could move all of RAM into the heap.
const MAX_ALLOCATION: usize = 16 << 20;

// SAFETY: TLSF hands out disjoint blocks of the pools that it is given.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut heap = self.0.lock();
        if let Some(block) = heap.allocate(layout) {
            return block.as_ptr();
        }
        // TLSF rounds a request up to its size class, which is at most a sixteenth more.
        let needed = layout.size() + layout.size() / 8 + layout.align() + PAGE_SIZE;
        let range =
            grow(if layout.size() > MAX_ALLOCATION { 0 } else { needed.div_ceil(CHUNK_SIZE) });
        if let Some(pool) = NonNull::new(ptr::slice_from_raw_parts_mut(
            range.start as *mut u8,
            (range.end - range.start) as usize,
        )) {
            // SAFETY: the memory is newly mapped, and the heap's for good.
            unsafe { heap.insert_free_block_ptr(pool) };
        }
        heap.allocate(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller got `block` from `alloc`, with this layout.
        unsafe { self.0.lock().deallocate(NonNull::new_unchecked(block), layout.align()) }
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
