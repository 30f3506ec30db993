//! Sealing the kernel half: its text, and the tables on the way to it.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_abi::layout::PAGE_SIZE;

use super::interface::Violation;
use super::physical::{self, ADDRESS, Table};
use super::stage2::{self, Use};
use crate::entry::{self, NO_TEXT, PXN, VALID};

const TABLE: u64 = 1 << 1;

#[unsafe(link_section = ".monitor")]
static CORES_TEXT: [AtomicU64; 2] = [const { AtomicU64::new(0) }; _];

fn cores_text() -> &'static [AtomicU64; 2] {
    own!(CORES_TEXT: [AtomicU64; 2])
}

pub fn know_core(text: Range<u64>) {
    cores_text()[0].store(text.start, Relaxed);
    cores_text()[1].store(text.end, Relaxed);
}

pub fn knows_core() -> bool {
    cores_text()[1].load(Relaxed) != 0
}

pub fn is_cores_text(address: u64) -> bool {
    (cores_text()[0].load(Relaxed)..cores_text()[1].load(Relaxed)).contains(&address)
}

fn set_uses(pages: Range<u64>, purpose: Use) -> Option<()> {
    pages.step_by(PAGE_SIZE).try_for_each(|page| stage2::set_use(page, purpose))
}

pub fn seal(constants: Range<u64>) -> Option<()> {
    stage2::open_all();
    set_uses(constants, Use::Constants)?;
    seal_table(read!("ttbr1_el1") & ADDRESS, 39)?;
    set_uses(physical::own(), Use::Monitor)
}

/// Seals a table whose entries cover 2 to the power of `shift` bytes, if it leads to text, and says so.
fn seal_table(address: u64, shift: u32) -> Option<bool> {
    physical::reach(address);
    // SAFETY: it has just been mapped.
    let table = unsafe { Table::at(address) };
    let mut has_text = false;
    for entry in &table.0 {
        let value = entry.load(Relaxed);
        if value == 0 {
            continue;
        }
        let target = value & ADDRESS;
        let is_text = match value & (VALID | TABLE) {
            0 | TABLE => false,
            kind if kind != VALID && shift > 12 => seal_table(target, shift - 9)?,
            _ if value & PXN != 0 => false,
            _ => set_uses(target..target + (1 << shift), Use::Text).map(|()| true)?,
        };
        has_text |= is_text;
        if !is_text {
            entry.store(value | NO_TEXT, Relaxed);
        }
    }
    if has_text {
        stage2::set_use(address, Use::Table)?;
    }
    Some(has_text)
}

/// Does the core's store to the word at `address`, which is in a sealed table.
pub fn set_entry(address: u64, new: u64) -> Result<(), Violation> {
    // SAFETY: `seal_table` has mapped it.
    let entry = unsafe { Table::at(address) }.entry(address, 3);
    entry.store(entry::change(entry.load(Relaxed), new).ok_or(Violation::Table)?, Relaxed);
    Ok(())
}
