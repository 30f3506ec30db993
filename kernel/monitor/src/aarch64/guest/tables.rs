//! Guests' stage 2. Entries are only ever added, so it needs no TLB maintenance.

use core::arch::asm;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use tessera_abi::layout::{CHUNK_SIZE, PAGE_SIZE};
use tessera_abi::machine::{GUEST_END, MAX_MACHINES};

use super::super::physical::Table;
use super::super::stage2::{self, MEMORY, NO_EXECUTE, PAGE, READ, Use, VALID, WRITE};

/// One for each gigabyte that a guest has anything in, and for each 2 MiB that it has registers in.
const SPARE_TABLES: usize = 32;
/// Device-nGnRE, and accessed.
const REGISTERS: u64 = 1 << 2 | 1 << 10 | NO_EXECUTE;

#[unsafe(link_section = ".monitor")]
static TABLES: [Table; MAX_MACHINES + SPARE_TABLES] = [const { Table::empty() }; _];
#[unsafe(link_section = ".monitor")]
static SPARES_USED: AtomicUsize = AtomicUsize::new(0);

fn tables() -> &'static [Table; MAX_MACHINES + SPARE_TABLES] {
    own!(TABLES: [Table; MAX_MACHINES + SPARE_TABLES])
}

fn top(machine: usize) -> Option<&'static Table> {
    tables()[..MAX_MACHINES].get(machine)
}

pub fn is_open(page: u64) -> bool {
    stage2::use_of(page) == Some(Use::Open)
}

/// VTCR_EL2 and VTTBR_EL2. Its VMID follows the core's.
pub fn root(machine: usize) -> Option<(u64, u64)> {
    /// 39 bits in, and 40 out.
    const SIZES: u64 = 25 | 2 << 16;
    Some((
        stage2::VTCR | SIZES,
        core::ptr::from_ref(top(machine)?) as u64 | (machine as u64 + 1) << 48,
    ))
}

/// Maps a chunk of RAM, or a page of registers. Doing the same again is no error.
pub fn map(machine: usize, address: u64, physical: u64, is_ram: bool) -> Option<()> {
    let (len, last, kind) =
        if is_ram { (CHUNK_SIZE, 21, MEMORY) } else { (PAGE_SIZE, 12, REGISTERS | PAGE) };
    let fits = (address | physical).is_multiple_of(len as u64)
        && address < GUEST_END
        && physical >> 40 == 0;
    if !fits || !(0..len / PAGE_SIZE).all(|nth| is_open(physical + (nth * PAGE_SIZE) as u64)) {
        return None;
    }
    let (mut table, mut shift) = (top(machine)?, 30);
    while shift != last {
        let entry = table.entry(address, shift);
        let mut next = entry.load(Relaxed);
        if next == 0 {
            let nth = own!(SPARES_USED: AtomicUsize).fetch_add(1, Relaxed);
            next = core::ptr::from_ref(tables()[MAX_MACHINES..].get(nth)?) as u64 | VALID | PAGE;
            entry.store(next, Relaxed);
        }
        // SAFETY: above the last level, only a spare table has that bit.
        (table, shift) = ((next & PAGE != 0).then(|| unsafe { Table::at(next) })?, shift - 9);
    }
    let wanted = physical | VALID | READ | WRITE | kind;
    let old = table.entry(address, shift).compare_exchange(0, wanted, Relaxed, Relaxed);
    // SAFETY: it is only a barrier.
    unsafe { asm!("dsb ishst", options(nostack)) };
    (old == Ok(0) || old == Err(wanted)).then_some(())
}
