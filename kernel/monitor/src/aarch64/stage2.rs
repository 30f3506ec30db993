//! The core's stage 2: every address is itself, in blocks as large as the sealed pages allow.
//!
//! It is finished before any core loads it and never changes, so it needs no TLB maintenance.

use core::sync::atomic::Ordering::Relaxed;

use super::physical::{ADDRESS, ENTRIES, Table};

/// One for each gigabyte, and each 2 MiB, that has a sealed page.
const SPARE_TABLES: usize = 24;

pub const VALID: u64 = 1;
/// In a last-level entry this marks a page, and above that a table.
pub const PAGE: u64 = 1 << 1;
/// Write-back, shareable and accessed. Stage 1's type holds where it is stricter, as for devices.
pub const MEMORY: u64 = 0xf << 2 | 3 << 8 | 1 << 10;
pub const READ: u64 = 1 << 6;
pub const WRITE: u64 = 1 << 7;
/// Needs FEAT_XNX.
const ONLY_EL0_EXECUTES: u64 = 1 << 53;
pub const NO_EXECUTE: u64 = 1 << 54;
/// The bits for software hold the [`Use`].
const USE_SHIFT: u32 = 55;
/// VTCR_EL2's reserved one, walks that start at level 1, and cached walks.
pub const VTCR: u64 = 1 << 31 | 1 << 6 | 0x3500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Open,
    Text,
    Constants,
    /// One of EL1's that leads to text.
    Table,
    Monitor,
}

impl Use {
    fn attributes(self) -> u64 {
        let has_xnx = read!("id_aa64mmfr1_el1") >> 28 & 0xf != 0;
        let rights = match self {
            Self::Open => READ | WRITE | if has_xnx { ONLY_EL0_EXECUTES } else { 0 },
            Self::Text => READ,
            Self::Constants | Self::Table => READ | NO_EXECUTE,
            Self::Monitor => NO_EXECUTE,
        };
        VALID | MEMORY | rights | (self as u64) << USE_SHIFT
    }
}

/// The first level is two tables side by side, which cover a terabyte.
#[repr(C, align(8192))]
struct Tables {
    top: [Table; 2],
    spare: [Table; SPARE_TABLES],
}

#[unsafe(link_section = ".monitor")]
static TABLES: Tables =
    Tables { top: [const { Table::empty() }; _], spare: [const { Table::empty() }; _] };

fn tables() -> &'static Tables {
    own!(TABLES: Tables)
}

pub fn is_made() -> bool {
    !tables().top[0].is_unused()
}

fn fill(table: &Table, first: u64, shift: u32) {
    (0..).zip(&table.0).for_each(|(index, entry)| entry.store(first + (index << shift), Relaxed));
}

/// Makes everything [`Use::Open`].
pub fn open_all() {
    for (half, table) in (0..).zip(&tables().top) {
        fill(table, (half * ENTRIES as u64) << 30 | Use::Open.attributes(), 30);
    }
}

/// `None` is a lack of tables.
pub fn set_use(page: u64, purpose: Use) -> Option<()> {
    let mut table = tables().top.get((page >> 39) as usize)?;
    for (shift, below, kind) in [(30, 21, 0), (21, 12, PAGE)] {
        let entry = table.entry(page, shift);
        if entry.load(Relaxed) & PAGE == 0 {
            let spare = tables().spare.iter().find(|spare| spare.is_unused())?;
            fill(spare, entry.load(Relaxed) | kind, below);
            entry.store(core::ptr::from_ref(spare) as u64 | VALID | PAGE, Relaxed);
        }
        // SAFETY: it is one of the spare tables.
        table = unsafe { Table::at(entry.load(Relaxed)) };
    }
    table.entry(page, 12).store(page & ADDRESS | PAGE | purpose.attributes(), Relaxed);
    Some(())
}

pub fn use_of(address: u64) -> Option<Use> {
    let mut entry = tables().top.get((address >> 39) as usize)?.entry(address, 30).load(Relaxed);
    for shift in [21, 12] {
        if entry & PAGE != 0 {
            // SAFETY: as in `set_use`.
            entry = unsafe { Table::at(entry) }.entry(address, shift).load(Relaxed);
        }
    }
    let all = [Use::Open, Use::Text, Use::Constants, Use::Table, Use::Monitor];
    all.get((entry >> USE_SHIFT) as usize).copied()
}

/// Points the running core at it, as virtual machine 0.
pub fn load() {
    // 32, 36 or 40 bits.
    let range = (read!("id_aa64mmfr0_el1") & 0xf).min(2);
    write!("vtcr_el2", VTCR | range << 16 | (32 - 4 * range));
    write!("vttbr_el2", core::ptr::from_ref(tables()) as u64);
}
