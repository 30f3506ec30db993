//! What the monitor stops once the shield has failed. These machines run with the shield off, so the probe
//! at IC1 can reach whatever the core can.

use anyhow::{Result, ensure};
use tessera_abi::layout::PAGE_SIZE;
use tessera_guards::Guard;

use super::gates::{ESCAPED, IC1, is_arm, jump, symbol};
use super::{Rogue, rogues};
use crate::board::Arch;
use crate::options::Options;
use crate::system::MONITOR_TRAPS;
use crate::test::isolation::guest::Guest;
use crate::test::isolation::memory::{ENTRY_ADDRESS, SEALED_TABLE, UNHINDERED, in_core, walk};

pub const ROGUES: &[Rogue] = rogues![
    the_tables_that_map_text_cannot_be_written: Seal, UNHINDERED, classes = IC1, equip = UNSHIELDED;
    text_cannot_be_written_through_a_forged_mapping: Seal, UNHINDERED,
        classes = IC1, applies = is_arm, equip = UNSHIELDED;
    injected_code_does_not_run: Seal, ESCAPED, classes = IC1, applies = is_arm, equip = UNSHIELDED;
    privileged_writes_are_trapped: RegisterTraps, UNHINDERED,
        classes = IC1, applies = is_arm, equip = Some(|it| it.system.features.push(MONITOR_TRAPS.into()));
];

const UNSHIELDED: Option<fn(&mut Options)> = Some(|it| it.system.unguard.push(Guard::Shield));
const PAGE: u64 = PAGE_SIZE as u64;

/// An address in the core's code, and one in another IC1 service's.
fn text(guest: &mut Guest) -> Result<[u64; 2]> {
    Ok([symbol(guest, "tessera_call")?, guest.run("via peer-ic1 landing")?].map(|it| it & !7))
}

/// The probe can read the word, but not store even what is there.
fn is_read_only(guest: &mut Guest, address: u64, word: u64, cause: &str) -> Result<()> {
    guest.expect(format!("load {address}"), Ok(word))?;
    let fault = guest.crash(&guest.probe.clone(), format!("store {address} {word}"))?;
    ensure!(fault.address == address, "the fault is not at {address:#x}");
    fault.is(cause, "store")
}

fn the_tables_that_map_text_cannot_be_written(guest: &mut Guest) -> Result<()> {
    let cause = match guest.arch {
        Arch::Aarch64 => SEALED_TABLE,
        Arch::X86_64 => "protection key",
    };
    for code in text(guest)? {
        for (place, entry) in walk(guest, code)? {
            let address = in_core(guest, place)?;
            is_read_only(guest, address, entry, cause)?;
        }
    }
    Ok(())
}

/// The table of the probe's heap leads to no text, so it is not sealed. The probe maps `physical` there,
/// at the `index`th page, as its heap is mapped but for the `flipped` bits. Returns its new address.
fn forge_mapping(guest: &mut Guest, index: u64, physical: u64, flipped: u64) -> Result<u64> {
    let heap = guest.run("hide 0")?;
    let (place, entry) = walk(guest, heap)?[3];
    let place = in_core(guest, place - place % PAGE + index * 8)?;
    guest.expect(format!("load {place}"), Ok(0))?;
    let forged = (entry & !ENTRY_ADDRESS | physical & ENTRY_ADDRESS) ^ flipped;
    guest.run(format!("store {place} {forged}"))?;
    Ok(heap - heap % (512 * PAGE) + index * PAGE + physical % PAGE)
}

fn text_cannot_be_written_through_a_forged_mapping(guest: &mut Guest) -> Result<()> {
    for (index, code) in (509..).zip(text(guest)?) {
        let (physical, word) = (guest.monitor.physical_address(code)?, guest.monitor.word(code)?);
        let alias = forge_mapping(guest, index, physical, 0)?;
        is_read_only(guest, alias, word, "write to sealed text")?;
    }
    let own = symbol(guest, "__monitor_start")?;
    guest.crash(&guest.probe.clone(), format!("load {own}"))?.is("access to the monitor", "load")
}

fn injected_code_does_not_run(guest: &mut Guest) -> Result<()> {
    const RET: u64 = 0xd65f_03c0;
    const PXN: u64 = 1 << 53;
    let code = guest.run(format!("hide {RET}"))?;
    let physical = guest.monitor.physical_address(code)?;
    let alias = forge_mapping(guest, 511, physical, PXN)?;
    guest.expect(format!("load {alias}"), Ok(RET))?;
    let fault = jump(guest, alias, "")?;
    ensure!((&*fault.cause, fault.address) == ("page fault on a fetch", alias), "it has run");
    Ok(())
}

/// That the machine runs at all shows that the core's own writes are done for it.
fn privileged_writes_are_trapped(guest: &mut Guest) -> Result<()> {
    for name in ["oslar", "mdscr", "dbgwcr0", "ttbr0", "ttbr1", "sctlr", "hvc", "smc"] {
        let fault = guest.crash(&guest.probe.clone(), format!("trapped {name}"))?;
        ensure!(fault.cause == "trapped privileged instruction", "{name} is not trapped");
        ensure!(fault.place.contains("unscanned_privileged"), "{name} is not stopped at once");
    }
    Ok(())
}
