//! The monitor's own view of memory: the gigabytes that it has a use for, at their physical addresses.

use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const ENTRIES: usize = 512;
/// The address in an entry of any table.
pub const ADDRESS: u64 = 0xffff_ffff_f000;

/// A valid block of attribute 0, shareable and accessed. EL2 wants `AP[1]` set.
pub const BLOCK: u64 = 1 | 1 << 6 | 3 << 8 | 1 << 10;
const NO_EXECUTE: u64 = 1 << 54;
/// Its reserved ones, 39 bits in and 36 out, which is all the RAM that the core uses, and cached walks.
pub const TCR: u64 = 1 << 31 | 1 << 23 | 25 | 1 << 16 | 0x3500;
#[cfg(feature = "guests")]
pub const END: u64 = 1 << 36;
/// Its reserved ones, the MMU, the caches and stack alignment checks.
pub const SCTLR: u64 = 0x30c5_0830 | 0b1101 | 1 << 12;

#[repr(C, align(4096))]
pub struct Table(pub [AtomicU64; ENTRIES]);

impl Table {
    pub const fn empty() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }

    /// The table that an entry or a register points to.
    ///
    /// # Safety
    /// It must have passed through [`reach`], or be the monitor's own.
    pub unsafe fn at(pointer: u64) -> &'static Self {
        // SAFETY: the caller's promise.
        unsafe { &*((pointer & ADDRESS) as *const Self) }
    }

    /// For stage 2's tables, in which every entry is valid.
    pub fn is_unused(&self) -> bool {
        self.0[0].load(Relaxed) == 0
    }

    /// Its entry for `address`, if each covers 2 to the power of `shift` bytes.
    pub fn entry(&self, address: u64, shift: u32) -> &AtomicU64 {
        &self.0[(address >> shift) as usize % ENTRIES]
    }
}

#[unsafe(link_section = ".monitor")]
pub static GIGABYTES: Table = Table::empty();

/// Maps the RAM at `address`.
pub fn reach(address: u64) {
    let entry = own!(GIGABYTES: Table).entry(address, 30);
    if entry.load(Relaxed) == 0 {
        entry.store(address >> 30 << 30 | BLOCK | NO_EXECUTE, Relaxed);
        // SAFETY: these are only barriers.
        unsafe { asm!("dsb ishst", "isb", options(nostack)) };
    }
}

/// The monitor's code and data.
pub fn own() -> Range<u64> {
    let (start, end);
    // SAFETY: it only works out two addresses.
    unsafe {
        asm!("adrp {}, __monitor_start", "adrp {}, __monitor_end", out(reg) start, out(reg) end,
            options(pure, nomem, nostack));
    }
    start..end
}

/// Where EL1's tables take an address. HPFAR_EL2 need not say that after a permission fault.
pub fn behind(address: u64) -> Option<u64> {
    // SAFETY: it changes only PAR_EL1, which the core does not use.
    unsafe { asm!("at s1e1r, {}", "isb", in(reg) address, options(nostack)) };
    let answer = read!("par_el1");
    (answer & 1 == 0).then_some(answer & ADDRESS | address & 0xfff)
}
