//! Reaching physical memory. There is no linear map: a chunk appears in the core's pool, or in the
//! frame window while mem owns it, or else for a moment in a core's temporary page.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU64};

use tessera_abi::layout::{CHUNK_SIZE, INFO_OFFSET, MAX_CPUS, PAGE_SIZE, SLOTS_BASE, slot_base};
use tessera_abi::{Access, Frame};

use crate::device::Caching;
use crate::paging::{self, KERNEL, Owner};
use crate::ram::{Chunk, MAX_CHUNKS};
use crate::{Cpu, IS_SECURE, Pte, SpinLock, arch, fixed};

const CHUNK: u64 = CHUNK_SIZE as u64;
const PAGE: u64 = PAGE_SIZE as u64;

pub const CORE_AREA: u64 = slot_base(0);
/// On Arm, the start of the image.
pub(crate) const IMAGE: u64 = CORE_AREA + 0x8_0000;
/// The 2 GiB below the slots: as much as one watchpoint covers.
pub const WINDOW: Range<u64> = SLOTS_BASE - (2 << 30)..SLOTS_BASE;
const WINDOW_CHUNKS: usize = ((WINDOW.end - WINDOW.start) / CHUNK) as usize;

/// Boot code gives the core's area page tables down to the last level as far as this, so that
/// devices can be mapped before there is an allocator.
pub(crate) const EARLY_SPAN: u64 = 36 << 20;
/// Two pages for each core.
const TEMPORARY: u64 = CORE_AREA + EARLY_SPAN - 2 * MAX_CPUS as u64 * PAGE;
const DEVICES: Range<u64> = CORE_AREA + INFO_OFFSET + 2 * PAGE..TEMPORARY;

/// Where each chunk is mapped, in chunks from `ORIGIN`; 0 if it is not.
static CHUNK_PLACE: [AtomicU16; MAX_CHUNKS] = [const { AtomicU16::new(0) }; _];
const ORIGIN: u64 = WINDOW.start - CHUNK;
/// The chunk behind each 2 MiB of the slots, if the core's image or pool is there.
static CORE_CHUNK: [AtomicU16; 2048] = [const { AtomicU16::new(0) }; _];

static WINDOW_USED: SpinLock<[u64; WINDOW_CHUNKS / 64]> = SpinLock::new([0; _]);

/// Notes that `chunk` is mapped at `address`.
pub(crate) fn record(chunk: Chunk, address: u64) {
    CHUNK_PLACE[chunk.0].store(((address - ORIGIN) / CHUNK) as u16, Release);
    if address >= SLOTS_BASE {
        CORE_CHUNK[((address - SLOTS_BASE) / CHUNK) as usize].store(chunk.0 as u16, Relaxed);
    }
}

pub(crate) fn forget(chunk: Chunk) {
    CHUNK_PLACE[chunk.0].store(0, Release);
}

/// Notes that the core's area maps physical memory from `base` on, up to the address `end`.
pub(crate) fn record_image(base: u64, end: u64) {
    for offset in (0..end - CORE_AREA).step_by(CHUNK_SIZE).filter(|_| !IS_SECURE) {
        record(Chunk(((base + offset) / CHUNK) as usize), CORE_AREA + offset);
    }
}

/// The address of a frame in the core's image or pool.
#[inline]
pub fn pool_address(frame: Frame) -> u64 {
    if IS_SECURE {
        return fixed::address(frame);
    }
    let place = CHUNK_PLACE[Chunk::of(frame).0 % MAX_CHUNKS].load(Relaxed);
    ORIGIN + u64::from(place) * CHUNK + frame.address() % CHUNK
}

/// The frame behind an address in the core's image or pool.
#[inline]
pub(crate) fn pool_frame(address: u64) -> Frame {
    if IS_SECURE {
        return fixed::frame(address);
    }
    let chunk = CORE_CHUNK[(address / CHUNK) as usize % CORE_CHUNK.len()].load(Relaxed);
    Frame::containing(u64::from(chunk) * CHUNK + address % CHUNK)
}

/// The frame behind a page of the core's image, which nothing maps for writing if it is in the bundle.
pub fn constant_frame(page: &'static [u8; PAGE_SIZE]) -> Frame {
    pool_frame(page.as_ptr() as u64)
}

/// Puts a chunk in the window, if there is room.
pub fn enter_window(chunk: Chunk) {
    let mut used = WINDOW_USED.lock();
    let Some((index, word)) = used.iter_mut().enumerate().find(|(_, word)| **word != u64::MAX)
    else {
        return;
    };
    let address = WINDOW.start + (index as u64 * 64 + u64::from(word.trailing_ones())) * CHUNK;
    let block =
        Pte::kernel(chunk.first_frame(), Access::READ | Access::WRITE, Owner::Window).into_block();
    if KERNEL.lock().set_block(address, block).is_some() {
        *word |= 1 << word.trailing_ones();
        record(chunk, address);
    }
}

/// Takes a chunk out of the window. Nobody may be using it.
pub fn leave_window(chunk: Chunk) {
    let place = CHUNK_PLACE[chunk.0].swap(0, Relaxed) as usize;
    if place != 0 {
        KERNEL.lock().set_block(ORIGIN + place as u64 * CHUNK, Pte::EMPTY);
        arch::flush_kernel();
        WINDOW_USED.lock()[(place - 1) / 64] &= !(1 << ((place - 1) % 64));
    }
}

/// One of mem's frames, within the core's reach until this is dropped. The thread must not block
/// meanwhile.
pub struct Mapped(u64);

impl Mapped {
    /// `side` tells apart two that are held at once.
    #[inline]
    pub fn new(frame: Frame, side: bool) -> Self {
        if IS_SECURE {
            return Self(fixed::address(frame));
        }
        match CHUNK_PLACE[Chunk::of(frame).0 % MAX_CHUNKS].load(Acquire) {
            0 => Self::temporary(frame, side),
            place => Self(ORIGIN + u64::from(place) * CHUNK + frame.address() % CHUNK),
        }
    }

    #[cold]
    fn temporary(frame: Frame, side: bool) -> Self {
        let address = TEMPORARY + (Cpu::current().index() as u64 * 2 + u64::from(side)) * PAGE;
        set_early(address, Pte::kernel(frame, Access::READ | Access::WRITE, Owner::CORE));
        Self(address)
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.0
    }

    #[inline]
    pub fn zero(&self) {
        // SAFETY: the frame is mem's, so it holds nothing of the core's.
        unsafe { arch::zero_page(self.0) }
    }
}

impl Drop for Mapped {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn unmap(address: u64) {
            set_early(address, Pte::EMPTY);
            arch::flush_local_page(address);
        }
        if (TEMPORARY..CORE_AREA + EARLY_SPAN).contains(&self.0) {
            unmap(self.0);
        }
    }
}

/// Maps a whole chunk for as long as `act`, which gets its address, runs. It must not block.
pub(crate) fn with_chunk(chunk: Chunk, act: impl FnOnce(u64)) {
    /// Boot code has no more use for the 2 MiB past its tables.
    static PLACE: SpinLock<u64> = SpinLock::new(CORE_AREA + EARLY_SPAN);
    let place = PLACE.lock();
    let set = |block| {
        paging::set_core_block(*place, block);
        // Each core does this before it uses the place, so none has to hear of another's use.
        arch::flush_local_page(*place);
    };
    set(Pte::kernel(chunk.first_frame(), Access::READ | Access::WRITE, Owner::CORE).into_block());
    act(*place);
    set(Pte::EMPTY);
}

pub(crate) fn set_early(address: u64, pte: Pte) {
    KERNEL.lock().existing_entry(address).expect("boot code made this table").set(pte);
    arch::publish_entries();
}

static NEXT_DEVICE: AtomicU64 = AtomicU64::new(DEVICES.start);

/// Whether the core has mapped any of these pages as a device.
pub(crate) fn is_cores(physical: &Range<u64>) -> bool {
    let mut table = KERNEL.lock();
    (DEVICES.start..NEXT_DEVICE.load(Relaxed))
        .step_by(PAGE_SIZE)
        .any(|address| physical.contains(&table.get(address).frame().address()))
}

/// Maps device registers for good, and returns their address.
pub(crate) fn map_device(physical: u64, len: u64) -> u64 {
    let pages = (physical % PAGE + len).div_ceil(PAGE);
    let address = NEXT_DEVICE.fetch_add(pages * PAGE, Relaxed);
    assert!(address + pages * PAGE <= DEVICES.end, "no room to map the device at {physical:#x}");
    for offset in (0..pages).map(|page| page * PAGE) {
        let page = Pte::kernel(Frame::containing(physical + offset), Access::WRITE, Owner::CORE);
        set_early(address + offset, page.with_caching(Caching::Registers));
    }
    address + physical % PAGE
}

/// A block of device registers.
#[derive(Clone, Copy)]
pub(crate) struct Registers(u64);

impl Registers {
    /// # Safety
    /// The range must be a device's, and every offset used later must lie within it.
    pub unsafe fn map(physical: u64, len: u64) -> Self {
        Self(map_device(physical, len))
    }

    pub fn at(self, offset: u64) -> Self {
        Self(self.0 + offset)
    }

    #[inline]
    pub fn read<T>(self, offset: u64) -> T {
        // SAFETY: the promise made to `map`.
        unsafe { ((self.0 + offset) as *const T).read_volatile() }
    }

    #[inline]
    pub fn write<T>(self, offset: u64, value: T) {
        // SAFETY: the promise made to `map`.
        unsafe { ((self.0 + offset) as *mut T).write_volatile(value) }
    }
}
