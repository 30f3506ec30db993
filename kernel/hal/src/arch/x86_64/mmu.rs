//! Translation: entry formats, and the kernel half's first tables (SDM chapter 5).

use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::{Ordering::SeqCst, compiler_fence};

use tessera_abi::layout::{CHUNK_SIZE, PAGE_SIZE, SLOTS_BASE};
use tessera_abi::{Access, Frame};

use super::shield::Key;
use crate::device::Caching;
use crate::paging::{CORE_BLOCKS, Owner, Root, Table};
use crate::physical::{CORE_AREA, EARLY_SPAN};

/// Only its last entry is ever used, so it is also the empty user half.
pub(crate) static mut KERNEL_TOP: Table = Table([Pte::EMPTY; _]);
static mut KERNEL_GIGABYTES: Table = Table([Pte::EMPTY; _]);
static mut EARLY_TABLES: [Table; EARLY_SPAN as usize / CHUNK_SIZE] =
    [const { Table([Pte::EMPTY; _]) }; _];
const KERNEL_HALF: usize = 511;

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
const UNCACHED: u64 = 3 << 3;
const ACCESSED: u64 = 1 << 5;
const DIRTY: u64 = 1 << 6;
const BLOCK: u64 = 1 << 7;
const GLOBAL: u64 = 1 << 8;
const KEY_SHIFT: u32 = 59;
const NO_EXECUTE: u64 = 1 << 63;
const ADDRESS: u64 = 0xffff_ffff_f000;

/// A page-table entry.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Pte(pub(crate) u64);

impl Pte {
    pub const EMPTY: Self = Self(0);

    #[inline]
    const fn page(frame: Frame, access: Access) -> u64 {
        let write = if access.contains(Access::WRITE) { WRITABLE } else { 0 };
        let execute = if access.contains(Access::EXECUTE) { 0 } else { NO_EXECUTE };
        frame.address() | ACCESSED | DIRTY | write | execute
    }

    /// A page of a user half. With no access it keeps its frame, but every use faults.
    #[inline]
    pub const fn user(frame: Frame, access: Access) -> Self {
        Self(Self::page(frame, access) | USER | if access.is_empty() { 0 } else { PRESENT })
    }

    /// A page of the kernel half, with its owner's protection key.
    pub const fn kernel(frame: Frame, access: Access, owner: Owner) -> Self {
        Self::keyed(frame, access, Key::of(owner))
    }

    pub(super) const fn keyed(frame: Frame, access: Access, key: Key) -> Self {
        Self(Self::page(frame, access) | PRESENT | GLOBAL | (key.0 as u64) << KEY_SHIFT)
    }

    pub const fn with_caching(self, caching: Caching) -> Self {
        if matches!(caching, Caching::Cached) { self } else { Self(self.0 | UNCACHED) }
    }

    pub(crate) const fn table(frame: Frame, user: bool) -> Self {
        Self(frame.address() | PRESENT | WRITABLE | ACCESSED | if user { USER } else { 0 })
    }

    /// The same for the 2 MiB from its frame.
    pub(crate) const fn into_block(self) -> Self {
        Self(self.0 | BLOCK)
    }

    #[inline]
    pub(crate) const fn is_table(self) -> bool {
        self.0 & (PRESENT | BLOCK) == PRESENT
    }

    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub const fn frame(self) -> Frame {
        Frame::containing(self.0 & ADDRESS)
    }

    /// What a user half's page allows.
    #[inline]
    pub fn access(self) -> Access {
        let mut access = Access::READ;
        access.set(Access::WRITE, self.0 & WRITABLE != 0);
        access.set(Access::EXECUTE, self.0 & NO_EXECUTE == 0);
        if self.0 & PRESENT == 0 { Access::empty() } else { access }
    }

    #[inline]
    pub const fn read_only(self) -> Self {
        Self(self.0 & !WRITABLE)
    }
}

/// The image lies as far into the core's area as into physical memory.
fn image_frame(address: u64) -> Frame {
    Frame::containing(address - CORE_AREA)
}

/// Maps a part of the image in the kernel half, before [`install_kernel_half`].
///
/// # Safety
/// No other core may have started.
pub unsafe fn map_image(range: Range<u64>, access: Access, key: Key) {
    for address in range.step_by(PAGE_SIZE) {
        let page = (address - CORE_AREA) as usize / PAGE_SIZE;
        // SAFETY: the caller's promise.
        unsafe {
            EARLY_TABLES[page / 512].0[page % 512] = Pte::keyed(image_frame(address), access, key);
        }
    }
}

/// The tables that lie in the image.
pub fn first_tables() -> [Range<u64>; 4] {
    fn span<T>(tables: *const T) -> Range<u64> {
        tables as u64..tables as u64 + size_of::<T>() as u64
    }
    let [top, gigabytes] = [&raw const KERNEL_TOP, &raw const KERNEL_GIGABYTES].map(span);
    [top, gigabytes, span(&raw const CORE_BLOCKS), span(&raw const EARLY_TABLES)]
}

/// Puts the real kernel half in place of boot code's, beside its identity map.
///
/// # Safety
/// [`map_image`] must have mapped all of the image, and no other core may have started.
pub unsafe fn install_kernel_half() {
    unsafe extern "C" {
        static mut tessera_boot_top: Table;
    }
    let early = &raw const EARLY_TABLES;
    let link = |table: *const Table| Pte::table(image_frame(table as u64), false);
    // SAFETY: the caller's promise.
    unsafe {
        for (index, table) in (*early).iter().enumerate() {
            CORE_BLOCKS[2].0[index] = link(table);
        }
        for index in [0, 1, 2] {
            let table = (&raw const CORE_BLOCKS).cast::<Table>().add(index);
            KERNEL_GIGABYTES.0[(SLOTS_BASE >> 30) as usize % 512 + index] = link(table);
        }
        KERNEL_TOP.0[KERNEL_HALF] = link(&raw const KERNEL_GIGABYTES);
        compiler_fence(SeqCst);
        tessera_boot_top.0[KERNEL_HALF] = KERNEL_TOP.0[KERNEL_HALF];
    }
    super::tlb::flush_local_all();
}

/// No PCID goes with it, so loading a root forgets the last one's pages.
pub(crate) fn root(top: Frame, _asid: u16) -> Root {
    Root(top.address())
}

/// A user half with nothing in it.
#[inline]
pub fn empty_root() -> Root {
    Root(&raw const KERNEL_TOP as u64 - CORE_AREA)
}

pub fn max_asid() -> u16 {
    u16::MAX
}

pub(crate) fn share_kernel_half(top: &mut Table) {
    // SAFETY: only boot code writes this entry.
    top.0[KERNEL_HALF] = unsafe { KERNEL_TOP.0[KERNEL_HALF] };
}

#[inline(always)]
pub(crate) fn write_root(root: Root) {
    // SAFETY: every root has the same kernel half.
    unsafe { asm!("mov cr3, {}", in(reg) root.0, options(nostack, preserves_flags)) };
}

/// Makes entries that were empty usable. No TLB holds an empty entry, and stores keep their order.
#[inline]
pub fn publish_entries() {
    compiler_fence(SeqCst);
}

/// Makes what was written to a page safe to execute. Instruction caches are coherent with stores.
#[inline]
pub fn sync_instructions(_address: u64) {
    compiler_fence(SeqCst);
}
