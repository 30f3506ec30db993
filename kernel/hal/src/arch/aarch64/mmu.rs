//! Translation: entry formats, TLB and cache maintenance (Arm ARM, chapter D8).

use core::arch::asm;
use core::ops::Range;

use tessera_abi::layout::PAGE_SIZE;
use tessera_abi::{Access, Frame};

use crate::device::Caching;
use crate::paging::{Owner, Root, Table};
use crate::physical::pool_frame;
use crate::pool::Page;

pub(crate) static mut KERNEL_TOP: Table = Table([Pte::EMPTY; _]);
static EMPTY_TOP: Table = Table([Pte::EMPTY; _]);

/// Attribute 0 is write-back memory, 1 is Device-nGnRE and 2 is uncached memory.
pub const MAIR: u64 = 0x44_04ff;
/// Both halves: 48 bits, 4 KiB granule, cached and shareable walks. Applications' top byte is ignored.
pub const TCR: u64 = (16 | 0x3500) | (16 | 0x3500 | 2 << 14) << 16 | 1 << 37;
/// The bits that Armv8.0 reserves as ones.
pub const SCTLR_OFF: u64 = 0x30d0_0800;
/// MMU, caches and stack alignment checks on; EL0 may maintain caches, zero by line and wait.
pub const SCTLR: u64 =
    SCTLR_OFF | 0b1_1101 | 1 << 12 | 1 << 14 | 1 << 15 | 1 << 16 | 1 << 18 | 1 << 26;

const VALID: u64 = 1;
/// In a last-level entry this marks a page, and above that a table.
const PAGE: u64 = 1 << 1;
const DEVICE: u64 = 1 << 2;
const UNCACHED: u64 = 2 << 2;
const NON_SECURE: u64 = 1 << 5;
const USER: u64 = 1 << 6;
const READ_ONLY: u64 = 1 << 7;
const SHAREABLE_ACCESSED: u64 = 3 << 8 | 1 << 10;
pub(super) const NOT_GLOBAL: u64 = 1 << 11;
const NO_KERNEL_EXECUTE: u64 = 1 << 53;
const NO_USER_EXECUTE: u64 = 1 << 54;
const ADDRESS: u64 = 0xffff_ffff_f000;

/// A page-table entry.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Pte(pub(crate) u64);

const fn unless(access: Access, needed: Access, bits: u64) -> u64 {
    if access.contains(needed) { 0 } else { bits }
}

impl Pte {
    pub const EMPTY: Self = Self(0);

    /// A page of a user half. With no access it keeps its frame, but every use faults.
    #[inline]
    pub const fn user(frame: Frame, access: Access) -> Self {
        let fixed = PAGE | USER | SHAREABLE_ACCESSED | NOT_GLOBAL | NO_KERNEL_EXECUTE;
        let denied = unless(access, Access::WRITE, READ_ONLY)
            | unless(access, Access::EXECUTE, NO_USER_EXECUTE);
        Self(frame.address() | fixed | denied | if access.is_empty() { 0 } else { VALID })
    }

    /// A page of the kernel half. Watchpoints go by address, so the owner leaves no mark.
    pub const fn kernel(frame: Frame, access: Access, _: Owner) -> Self {
        let denied = unless(access, Access::WRITE, READ_ONLY)
            | unless(access, Access::EXECUTE, NO_KERNEL_EXECUTE);
        Self(frame.address() | VALID | PAGE | SHAREABLE_ACCESSED | NO_USER_EXECUTE | denied)
    }

    pub const fn with_caching(self, caching: Caching) -> Self {
        match caching {
            Caching::Cached => self,
            Caching::Uncached => Self(self.0 | UNCACHED),
            Caching::Registers => Self(self.0 | DEVICE),
            Caching::NonSecure => Self(self.0 | NON_SECURE),
        }
    }

    pub(crate) const fn table(frame: Frame, _user: bool) -> Self {
        Self(frame.address() | VALID | PAGE)
    }

    /// The same for the 2 MiB from its frame.
    pub(crate) const fn into_block(self) -> Self {
        Self(self.0 & !PAGE)
    }

    #[inline]
    pub(crate) const fn is_table(self) -> bool {
        self.0 & PAGE != 0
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
        access.set(Access::WRITE, self.0 & READ_ONLY == 0);
        access.set(Access::EXECUTE, self.0 & NO_USER_EXECUTE == 0);
        if self.0 & VALID == 0 { Access::empty() } else { access }
    }

    #[inline]
    pub const fn read_only(self) -> Self {
        Self(self.0 | READ_ONLY)
    }

    /// The only way to change an entry of the kernel half. In a sealed table the monitor does it, and it
    /// understands only this instruction. It may add bits that forbid execution.
    #[inline(always)]
    pub fn set(&mut self, new: Self) {
        // SAFETY: it writes only `self`.
        unsafe {
            asm!("str {}, [{}]", in(reg) new.0, in(reg) self, options(nostack, preserves_flags))
        };
    }
}

/// The physical address behind one in the core's image.
pub fn physical(address: u64) -> u64 {
    pool_frame(address).address() + address % PAGE_SIZE as u64
}

pub(crate) fn root(top: Frame, asid: u16) -> Root {
    Root(top.address() | u64::from(asid) << 48)
}

/// A user half with nothing in it, under the reserved ASID 0.
pub fn empty_root() -> Root {
    root(pool_frame(&raw const EMPTY_TOP as u64), 0)
}

/// Each user half keeps one ASID for good, so they never roll over.
pub fn max_asid() -> u16 {
    if read_register!("tcr_el1") & 1 << 36 != 0 { u16::MAX } else { u8::MAX.into() }
}

/// An empty table for the kernel half.
pub(crate) fn new_kernel_table() -> Option<Frame> {
    Page::vital().map(Page::into_frame)
}

/// # Safety
/// It must have come from [`new_kernel_table`], and be empty, unlinked and in no TLB.
pub(crate) unsafe fn free_kernel_table(table: Frame) {
    // SAFETY: the caller's promise.
    drop(unsafe { Page::from_frame(table) });
}

/// The kernel half has a root of its own.
pub(crate) fn share_kernel_half(_: &mut Table) {}

#[inline(always)]
pub(crate) fn write_root(root: Root) {
    write_protection!("ttbr0_el1", root.0);
    execute!("isb");
}

/// Makes entries that were empty usable.
#[inline]
pub fn publish_entries() {
    execute!("dsb ishst", "isb");
}

pub(crate) fn flush_user(root: Root, range: Range<u64>) {
    const BY_PAGE: u64 = 16 * PAGE_SIZE as u64;
    let asid = root.0 & 0xffff << 48;
    execute!("dsb ishst");
    if range.end - range.start <= BY_PAGE {
        for page in range.start >> 12..range.end >> 12 {
            execute!("tlbi vale1is, {}"; asid | page);
        }
    } else {
        execute!("tlbi aside1is, {}"; asid);
    }
    execute!("dsb ish", "isb");
}

pub(crate) fn flush_kernel() {
    execute!("dsb ishst", "tlbi vmalle1is", "dsb ish", "isb");
}

pub(crate) fn flush_local_page(address: u64) {
    execute!("dsb nshst", "tlbi vaale1, {}", "dsb nsh", "isb"; address << 8 >> 20);
}

/// Makes what was written to the page at `address` safe to execute, at any address, on every core.
pub fn sync_instructions(address: u64) {
    let cache_type = read_register!("ctr_el0");
    let lines =
        |log_words: u64| (address..address + PAGE_SIZE as u64).step_by(4 << (log_words & 0xf));
    if cache_type & 1 << 28 == 0 {
        lines(cache_type >> 16).for_each(|line| execute!("dc cvau, {}"; line));
    }
    execute!("dsb ish");
    if cache_type & 1 << 29 == 0 {
        // Unless the instruction cache is physically indexed, another address may alias this one.
        if (cache_type >> 14) & 3 == 3 {
            lines(cache_type).for_each(|line| execute!("ic ivau, {}"; line));
        } else {
            execute!("ic ialluis");
        }
    }
    execute!("dsb ish", "isb");
}
