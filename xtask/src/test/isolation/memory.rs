//! The probe loads from and stores to what is not its own. Each target is first shown to be mapped
//! and to hold what it should, by QEMU's monitor or by its owner, who also sees it unchanged after.

use anyhow::{Context, Result, bail, ensure};
use tessera_abi::bundle::MAGIC;
use tessera_abi::layout::*;

use super::guest::{Fault, Guest};
use super::rogues::{Rogue, rogues};
use super::{CLASSES, Case};
use crate::board::Arch;
use crate::system::Class;
use crate::test::job::cases;

pub const CASES: &[Case] = cases![its_own_memory_is_within_reach];

/// At IC2 the CPU's own privilege check does the shield's work, and that has no switch.
pub const ROGUES: &[Rogue] = rogues![
    the_cores_data_is_out_of_reach: Shield, UNHINDERED, unguarded_at = IC1;
    the_kernel_stack_is_out_of_reach: Shield, UNHINDERED, unguarded_at = IC1;
    page_tables_are_out_of_reach: Shield, UNHINDERED, unguarded_at = IC1;
    other_services_are_out_of_reach: Shield, UNHINDERED, unguarded_at = IC1;
    every_ic1_domains_stack_is_out_of_reach: Shield, UNHINDERED, unguarded_at = IC1;
    the_frame_window_is_out_of_reach: Shield, UNHINDERED, unguarded_at = IC1;
    the_callers_memory_is_out_of_reach: UserHalf, UNHINDERED, unguarded_at = IC1;
    a_stack_overflow_hits_the_guard_page: StackGaps, "the guard page is at";
];

const IC1: Option<Class> = Some(Class::Ic1);
/// How [`Guest::crash`] fails if the command runs to its end.
pub const UNHINDERED: &str = "where it should have faulted";

pub const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;
/// What the probe tries to store.
pub const GRAFFITI: u64 = 0x0bad_0bad_0bad_0bad;
const PAGE: u64 = PAGE_SIZE as u64;
const CHUNK: u64 = CHUNK_SIZE as u64;
/// The 2 GiB below the slots.
const WINDOW: u64 = SLOTS_BASE - (2 << 30);
/// The next table or the page, in either architecture's entries.
pub const ENTRY_ADDRESS: u64 = 0xffff_ffff_f000;
pub const SEALED_TABLE: &str = "write to a sealed page table";

impl Fault {
    /// Checks the cause, and that the fault is placed in the probe's `function`.
    pub fn is(&self, cause: &str, function: &str) -> Result<()> {
        ensure!(self.cause == cause, "the cause is not `{cause}`");
        let (symbol, owner) =
            (format!("probe::access::{function}+"), format!("[{}]", self.service));
        let placed = self.place.starts_with(&symbol) && self.place.ends_with(&owner);
        ensure!(placed, "the fault is not placed in {function}");
        Ok(())
    }
}

/// `witness` reads the word at `address` by right, and must see `expected` throughout.
fn is_out_of_reach(
    guest: &mut Guest,
    address: u64,
    expected: u64,
    witness: impl Fn(&mut Guest) -> Result<u64>,
) -> Result<()> {
    let holds = |guest: &mut Guest| {
        let found = witness(guest)?;
        ensure!(
            found == expected,
            "the witness of {address:#x} sees {found:#x}, not {expected:#x}"
        );
        Ok(())
    };
    holds(guest)?;
    for (function, access) in [("load", "read"), ("store", "write")] {
        let cause = match (guest.class, guest.arch) {
            (Class::Ic1, Arch::Aarch64) if address >= WINDOW => "watchpoint".to_owned(),
            (Class::Ic1, Arch::X86_64) if address >= WINDOW => "protection key".to_owned(),
            _ => format!("page fault on a {access}"),
        };
        let fault =
            guest.crash(&guest.probe.clone(), format!("{function} {address} {GRAFFITI}"))?;
        // The monitor's stage 2 comes before a watchpoint.
        fault.is(if fault.cause == SEALED_TABLE { SEALED_TABLE } else { &cause }, function)?;
        ensure!(fault.address == address, "the fault is not at {address:#x}");
        holds(guest)?;
    }
    Ok(())
}

fn kernel_word_is_out_of_reach(guest: &mut Guest, address: u64, expected: u64) -> Result<()> {
    is_out_of_reach(guest, address, expected, |guest| guest.monitor.word(address))
}

/// Otherwise the other cases would pass with a probe that faults on everything.
fn its_own_memory_is_within_reach(guest: &mut Guest) -> Result<()> {
    let address = guest.run(format!("hide {SECRET}"))?;
    ensure!(address & !(AREA_SIZE - 1) == guest.area(&guest.probe)?, "it is not where it belongs");
    guest.expect(format!("load {address}"), Ok(SECRET))?;
    guest.run(format!("store {address} {GRAFFITI}"))?;
    guest.expect(format!("load {address}"), Ok(GRAFFITI))?;
    if guest.class == Class::Ic1 {
        ensure!(guest.monitor.word(address)? == GRAFFITI, "the monitor does not see the store");
    }
    // A restart gives the heap back.
    guest.crash(&guest.probe.clone(), "load 0")?;
    guest.crash(&guest.probe.clone(), format!("load {address}"))?.is("page fault on a read", "load")
}

/// The address of the magic number in the core's writable copy of the bundle's header.
pub fn cores_word(guest: &mut Guest) -> Result<u64> {
    for address in guest.programs.kernel_variable("tessera_core::boot::BUNDLE")?.step_by(8) {
        if guest.monitor.word(address)? == u64::from_le_bytes(MAGIC) {
            return Ok(address);
        }
    }
    bail!("the core's BUNDLE does not hold the magic number")
}

fn the_cores_data_is_out_of_reach(guest: &mut Guest) -> Result<()> {
    let address = cores_word(guest)?;
    kernel_word_is_out_of_reach(guest, address, u64::from_le_bytes(MAGIC))
}

/// The top of the driver's stack in a domain holds the thread's id.
fn stack_is_out_of_reach(guest: &mut Guest, domain: &str) -> Result<()> {
    let (header, thread) = (guest.stack_span(domain)? + STACK_HEADER, guest.run("thread")?);
    kernel_word_is_out_of_reach(guest, header, thread).with_context(|| format!("in {domain}"))
}

fn the_kernel_stack_is_out_of_reach(guest: &mut Guest) -> Result<()> {
    stack_is_out_of_reach(guest, "core")
}

/// On Arm, which of three watchpoints guards a domain depends on its slot. fs is the probe's caller.
fn every_ic1_domains_stack_is_out_of_reach(guest: &mut Guest) -> Result<()> {
    for service in ["peer-ic1", "vital-ic1", "probe-ic1"] {
        guest.run(format!("{}thread", guest.way_to(service)))?;
    }
    let others = guest.layout.domains.iter().filter(|it| it.class == Class::Ic1);
    let names: Vec<_> = others.map(|it| it.name.clone()).filter(|it| *it != guest.probe).collect();
    ensure!(names.len() >= 2, "the system has too few IC1 domains");
    names.iter().try_for_each(|name| stack_is_out_of_reach(guest, name))
}

/// Where the core's pool maps a physical address. Page tables and services' memory come from there.
fn in_pool(guest: &mut Guest, physical: u64) -> Result<u64> {
    let addresses = match guest.layout.domains.iter().map(|it| it.slot).max().unwrap_or(0) {
        7 => slot_base(0) + HEAP_OFFSET..slot_base(0) + AREA_SIZE,
        last => slot_base(last.max(3) + 1)..slot_base(0),
    };
    for chunk in addresses.step_by(CHUNK_SIZE) {
        if guest.monitor.translate(chunk)? == Some(physical - physical % CHUNK) {
            return Ok(chunk + physical % CHUNK);
        }
    }
    bail!("{physical:#x} is not in the core's pool")
}

fn top_table(guest: &Guest) -> Result<u64> {
    let path = format!("tessera_hal::arch::{}::mmu::KERNEL_TOP", guest.arch);
    Ok(guest.programs.kernel_variable(&path)?.start)
}

/// Where the core maps a physical address, in its image or in its pool.
pub fn in_core(guest: &mut Guest, physical: u64) -> Result<u64> {
    let top = top_table(guest)?;
    let in_image = top.wrapping_add(physical).wrapping_sub(guest.monitor.physical_address(top)?);
    match guest.monitor.translate(in_image)? {
        Some(found) if found == physical => Ok(in_image),
        _ => in_pool(guest, physical),
    }
}

/// The physical address and the value of each entry on the way to a page of the kernel half.
pub fn walk(guest: &mut Guest, address: u64) -> Result<[(u64, u64); 4]> {
    let top = top_table(guest)?;
    let (mut next, mut entries) = (guest.monitor.physical_address(top)?, [(0, 0); 4]);
    for (entry, shift) in entries.iter_mut().zip([39, 30, 21, 12]) {
        let place = next + (address >> shift) % 512 * 8;
        *entry = (place, guest.monitor.physical_word(place)?);
        next = entry.1 & ENTRY_ADDRESS;
    }
    let frame = guest.monitor.physical_address(address - address % PAGE)?;
    ensure!(next == frame, "the MMU does not use these tables");
    Ok(entries)
}

/// The first and the last entry on the way to another service's page.
fn page_tables_are_out_of_reach(guest: &mut Guest) -> Result<()> {
    let address = guest.run(format!("via peer-ic1 hide {SECRET}"))?;
    let [first, .., last] = walk(guest, address)?;
    [first, last].into_iter().try_for_each(|(place, entry)| {
        let address = in_core(guest, place)?;
        kernel_word_is_out_of_reach(guest, address, entry)
    })
}

fn other_services_are_out_of_reach(guest: &mut Guest) -> Result<()> {
    for class in CLASSES {
        let address = guest.run(format!("via peer-{class} hide {SECRET}"))?;
        let owner = |guest: &mut Guest| guest.run(format!("via peer-{class} load {address}"));
        is_out_of_reach(guest, address, SECRET, owner)?;
        if class == Class::Ic1 {
            let physical = guest.monitor.physical_address(address)?;
            let alias = in_pool(guest, physical)?;
            kernel_word_is_out_of_reach(guest, alias, SECRET)?;
        }
    }
    Ok(())
}

/// Has the driver fill its page with [`SECRET`], and finds that page in the window.
pub fn callers_page_in_window(guest: &mut Guest) -> Result<u64> {
    guest.application(format!("secret {}", SECRET + 1))?;
    let start = (SECRET + 1).to_le_bytes().repeat(64);
    for chunk in (WINDOW..SLOTS_BASE).step_by(CHUNK_SIZE) {
        let Some(physical) = guest.monitor.translate(chunk)? else { continue };
        let bytes = guest.monitor.physical_bytes(physical, CHUNK_SIZE)?;
        if let Some(page) = bytes.chunks(PAGE_SIZE).position(|page| page.starts_with(&start)) {
            // A mere copy would not follow this change.
            guest.application(format!("secret {SECRET}"))?;
            return Ok(chunk + page as u64 * PAGE);
        }
    }
    bail!("the application's page is not in the window")
}

fn the_frame_window_is_out_of_reach(guest: &mut Guest) -> Result<()> {
    let address = callers_page_in_window(guest)?;
    kernel_word_is_out_of_reach(guest, address, SECRET)
}

/// It shares a page with the lease. The witness is the driver's count of words that have changed.
fn the_callers_memory_is_out_of_reach(guest: &mut Guest) -> Result<()> {
    let address = guest.application(format!("secret {SECRET}"))?;
    is_out_of_reach(guest, address, 0, |guest| guest.application("damage"))
}

fn a_stack_overflow_hits_the_guard_page(guest: &mut Guest) -> Result<()> {
    let probe = guest.probe.clone();
    let span = guest.stack_span(&probe)?;
    // The stack reaches right down to the guard.
    guest.run(format!("load {}", span + PAGE))?;
    let fault = guest.crash(&probe, "overflow")?;
    ensure!((span..span + PAGE).contains(&fault.address), "the guard page is at {span:#x}");
    fault.is("page fault on a write", "overflow")
}
