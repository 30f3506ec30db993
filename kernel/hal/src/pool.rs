//! The core's own memory: pages for tables, stacks, tokens and services, and its heap.

use alloc::boxed::Box;
use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rlsf::Tlsf;
use tessera_abi::layout::{AREA_SIZE, CHUNK_SIZE, FRAMES_PER_CHUNK, HEAP_OFFSET, PAGE_SIZE};
use tessera_abi::token::Record;
use tessera_abi::{Access, Frame};
pub use tessera_structures::shelves::Kind;
use tessera_structures::shelves::{Links, Places, Shelves};
use zerocopy::FromZeros;

use crate::paging::{self, Owner};
use crate::physical::{self, CORE_AREA};
use crate::ram::{self, Chunk};
use crate::{IS_SECURE, Pte, SpinLock, arch};

const CHUNK: u64 = CHUNK_SIZE as u64;

/// Which 2 MiB places of the core's area have no chunk mapped. Those below the heap's offset are not the pool's.
static VACANT: SpinLock<Places> = SpinLock::new(Places::from((HEAP_OFFSET / CHUNK) as usize));

/// How much memory is needed, which decides how little of it the taker may leave.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// It can be done without, or refused: applications' page tables and new threads.
    Spare,
    Usual,
    /// Reclaim depends on it, so it may have the reserved pages.
    Urgent,
}

/// What [`Need::Spare`] leaves of the pool's addresses and of RAM, in chunks. The last chunk of each is
/// for the heap, whose small allocations cannot fail.
const KEPT_ADDRESSES: usize = 48;
/// A machine of up to 64 MiB cannot spare a second.
pub fn kept_ram() -> usize {
    if ram::usage().total <= 32 { 1 } else { 2 }
}
/// Free pages that only [`Need::Urgent`] gets: sixteen stacks. The secure world has nothing to reclaim.
const RESERVED: usize = if IS_SECURE { 0 } else { 112 };

/// Whether the pool has a place for another chunk that serves `need`.
pub fn has_addresses(need: Need) -> bool {
    VACANT.lock().count() > if need == Need::Spare { KEPT_ADDRESSES } else { 1 }
}

/// Whether RAM has such a chunk.
pub fn has_ram(need: Need) -> bool {
    ram::usage().free > if need == Need::Spare { kept_ram() } else { 1 }
}

/// Whether none of the reserved pages is in use.
pub fn has_reserve() -> bool {
    PAGES.lock().free().checked_sub(RESERVED).is_some()
}

/// How many pages the pool has in all, its heap's included, and how many of them are free.
pub fn usage() -> (usize, usize) {
    let chunks = ((AREA_SIZE - HEAP_OFFSET) / CHUNK) as usize - VACANT.lock().count();
    (chunks * FRAMES_PER_CHUNK, PAGES.lock().free())
}

/// Maps more chunks side by side: `chunks` of them, or as many as there are.
pub(crate) fn grow(chunks: usize) -> Range<u64> {
    let mut vacant = VACANT.lock();
    let Some(first) = vacant.find_run(chunks) else { return 0..0 };
    let start = CORE_AREA + first as u64 * CHUNK;
    let mut end = start;
    for place in first..first + chunks {
        let Some(chunk) = ram::take(0) else { break };
        let block = Pte::kernel(chunk.first_frame(), Access::READ | Access::WRITE, Owner::CORE)
            .into_block();
        paging::set_core_block(end, block);
        physical::record(chunk, end);
        vacant.remove(place);
        end += CHUNK;
    }
    start..end
}

/// Gives one chunk that has no page in use back to RAM. Returns whether there was one.
pub fn shrink() -> bool {
    if IS_SECURE {
        return false;
    }
    let Some(place) = PAGES.lock().remove_empty(RESERVED) else { return false };
    let address = CORE_AREA + place as u64 * CHUNK;
    let chunk = Chunk::of(physical::pool_frame(address));
    paging::set_core_block(address, Pte::EMPTY);
    arch::flush_kernel();
    physical::forget(chunk);
    VACANT.lock().insert(place);
    ram::give_back(chunk);
    true
}

static PAGES: SpinLock<Shelves> = SpinLock::new(Shelves::new());

/// The free lists run through the pages' first words.
struct InPages;

impl Links for InPages {
    fn get(&self, page: u32) -> u32 {
        // SAFETY: the page is free, and `set` has written there.
        unsafe { *(Page::address(page) as *const u32) }
    }

    fn set(&mut self, page: u32, next: u32) {
        // SAFETY: the page is free, so it is the list's.
        unsafe { *(Page::address(page) as *mut u32) = next }
    }
}

/// A page of the pool.
pub struct Page(u64);

impl Page {
    /// For something that stays.
    pub fn zeroed() -> Option<Self> {
        Self::take(Kind::Lasting, Need::Usual)
    }

    /// For an application's page table.
    pub(crate) fn spare() -> Option<Self> {
        Self::take(Kind::Passing, Need::Spare)
    }

    /// For a page table of the core's or a service's, without which the reserved pages could not be mapped.
    pub(crate) fn vital() -> Option<Self> {
        Self::take(Kind::Lasting, Need::Urgent)
    }

    fn address(number: u32) -> u64 {
        CORE_AREA + u64::from(number) * PAGE_SIZE as u64
    }

    pub fn take(kind: Kind, need: Need) -> Option<Self> {
        let mut pages = PAGES.lock();
        let may_take = |pages: &Shelves| pages.free() > RESERVED || need == Need::Urgent;
        if !(may_take(&pages) && pages.has(kind)) && has_addresses(need) && has_ram(need) {
            let chunk = grow(1);
            if !chunk.is_empty() {
                pages.add(((chunk.start - CORE_AREA) / CHUNK) as usize, kind);
            }
        }
        let address = Self::address(may_take(&pages).then(|| pages.take(kind, &InPages))??);
        drop(pages);
        // SAFETY: nobody else has the page.
        unsafe { arch::zero_page(address) };
        Some(Self(address))
    }

    pub fn bytes(&mut self) -> &mut [u8; PAGE_SIZE] {
        // SAFETY: the page is owned, and initialised.
        unsafe { &mut *(self.0 as *mut _) }
    }

    pub fn frame(&self) -> Frame {
        physical::pool_frame(self.0)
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
        PAGES.lock().put(((self.0 - CORE_AREA) / PAGE_SIZE as u64) as u32, &mut InPages);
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
    for place in (pages.start - CORE_AREA) / CHUNK..(pages.end - CORE_AREA).div_ceil(CHUNK) {
        PAGES.lock().add_taken(place as usize, Kind::Lasting);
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
