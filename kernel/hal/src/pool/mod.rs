//! The core's own memory: pages for tables, stacks, tokens and services, and its heap.
//!
//! It lies in those of the last four slots that no domain has, which every shield closes as it does the core's.
//! If there is none, it shares the core's area with the kernel stacks.

mod heap;

use core::ops::Range;

use spin::Once;
use tessera_abi::layout::{
    AREA_SIZE, CHUNK_SIZE, FRAMES_PER_CHUNK, HEAP_OFFSET, PAGE_SIZE, SLOTS_BASE, STACK_SPAN,
    STACKS_OFFSET, slot_base,
};
use tessera_abi::token::Record;
use tessera_abi::{Access, Frame};
pub use tessera_structures::shelves::Kind;
use tessera_structures::shelves::{Links, Places, Shelves};
use zerocopy::FromZeros;

pub(crate) use self::heap::stock;
pub use self::heap::{grow_heap, heap_usage, try_box};
use crate::paging::{self, Owner};
use crate::physical::{self, CORE_AREA};
use crate::ram::{self, Chunk};
use crate::{IS_SECURE, Pte, SpinLock, arch};

const CHUNK: u64 = CHUNK_SIZE as u64;

/// Which of its 2 MiB places, counted from the lowest slot, have no chunk mapped.
static VACANT: SpinLock<Places> = SpinLock::new(Places::NONE);
static ADDRESSES: Once<Range<u64>> = Once::new();

fn place(address: u64) -> usize {
    ((address - SLOTS_BASE) / CHUNK) as usize
}

/// `slot` is the last that a domain has. It comes before the first allocation.
pub(crate) fn set_up(slot: u8) {
    let Range { start, end } = *ADDRESSES.call_once(|| match slot {
        ..7 if !IS_SECURE => slot_base(slot.max(3) + 1)..CORE_AREA,
        _ => CORE_AREA + HEAP_OFFSET..CORE_AREA + AREA_SIZE,
    });
    let mut vacant = VACANT.lock();
    (place(start)..place(end)).for_each(|place| vacant.insert(place));
}

/// How many fit in the core's area.
pub fn kernel_stacks() -> usize {
    let end = if ADDRESSES.wait().start < CORE_AREA { AREA_SIZE } else { HEAP_OFFSET };
    ((end - STACKS_OFFSET) / STACK_SPAN) as usize
}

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
    let Range { start, end } = *ADDRESSES.wait();
    let chunks = place(end) - place(start) - VACANT.lock().count();
    (chunks * FRAMES_PER_CHUNK, PAGES.lock().free())
}

/// Maps more chunks side by side: `chunks` of them, or as many as there are.
pub(crate) fn grow(chunks: usize) -> Range<u64> {
    let mut vacant = VACANT.lock();
    let Some(first) = vacant.find_run(chunks) else { return 0..0 };
    let start = SLOTS_BASE + first as u64 * CHUNK;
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
    let address = SLOTS_BASE + place as u64 * CHUNK;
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
        SLOTS_BASE + u64::from(number) * PAGE_SIZE as u64
    }

    pub fn take(kind: Kind, need: Need) -> Option<Self> {
        let mut pages = PAGES.lock();
        let may_take = |pages: &Shelves| pages.free() > RESERVED || need == Need::Urgent;
        if !(may_take(&pages) && pages.has(kind)) && has_addresses(need) && has_ram(need) {
            let chunk = grow(1);
            if !chunk.is_empty() {
                pages.add(place(chunk.start), kind);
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
        PAGES.lock().put(((self.0 - SLOTS_BASE) / PAGE_SIZE as u64) as u32, &mut InPages);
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
