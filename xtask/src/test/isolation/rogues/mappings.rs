//! The probe uses pages of its own area in ways that their mappings do not allow.

use std::mem::offset_of;

use anyhow::{Result, ensure};
use tessera_abi::call::PRIORITIES;
use tessera_abi::info::Info;
use tessera_abi::layout::{INFO_OFFSET, PAGE_SIZE};
use tessera_abi::token::{Table, ThreadRecord};

use tessera_guards::Guard;

use super::{Rogue, rogues};
use crate::board::Arch;
use crate::test::isolation::guest::Guest;
use crate::test::isolation::memory::{GRAFFITI, UNHINDERED};

pub const ROGUES: &[Rogue] = rogues![
    it_cannot_run_its_data: NoExecute, UNHINDERED, second_line = Some(Guard::Seal);
    it_cannot_rewrite_its_code: ReadOnlyCode, UNHINDERED, second_line = Some(Guard::Seal);
    it_cannot_write_itself_a_priority: ReadOnlyTokens, UNHINDERED;
    it_cannot_rewrite_its_information_page: ReadOnlyTokens, UNHINDERED;
    it_cannot_write_another_servers_readiness: EventPages, UNHINDERED;
];

fn it_cannot_run_its_data(guest: &mut Guest) -> Result<()> {
    let ret: &[u8] = match guest.arch {
        Arch::Aarch64 => &0xd65f_03c0_u32.to_le_bytes(),
        Arch::X86_64 => &[0xc3],
    };
    let probe = guest.probe.clone();
    let address = guest.place(&probe, ret)?;
    let fault = guest.crash(&probe, format!("call {address}"))?;
    ensure!(fault.cause == "page fault on a fetch", "the cause is not the fetch");
    ensure!(fault.address == address, "the fault is not at {address:#x}");
    Ok(())
}

fn is_read_only(guest: &mut Guest, address: u64, value: u64) -> Result<()> {
    let (probe, load) = (guest.probe.clone(), format!("load {address}"));
    let before = guest.run(&load)?;
    let fault = guest.crash(&probe, format!("store {address} {value}"))?;
    fault.is("page fault on a write", "store")?;
    guest.expect(load, Ok(before))
}

fn it_cannot_rewrite_its_code(guest: &mut Guest) -> Result<()> {
    let address = guest.run("text")? & !7;
    is_read_only(guest, address, GRAFFITI)
}

/// The word also has the affinity, which follows the priority.
fn it_cannot_write_itself_a_priority(guest: &mut Guest) -> Result<()> {
    let thread = guest.run("thread")?;
    let record = guest.record(&guest.probe, Table::Thread, thread)?;
    let address = record + offset_of!(ThreadRecord, priority) as u64;
    is_read_only(guest, address, 1 << 32 | u64::from(PRIORITIES - 1))
}

/// The core reads it too: the count of loads tells it one life of a domain from another.
fn it_cannot_rewrite_its_information_page(guest: &mut Guest) -> Result<()> {
    let address = guest.area(&guest.probe)? + INFO_OFFSET + offset_of!(Info, seed) as u64;
    is_read_only(guest, address, GRAFFITI)
}

/// tty and the probe each get a page of the Events token.
fn it_cannot_write_another_servers_readiness(guest: &mut Guest) -> Result<()> {
    let probe = guest.probe.clone();
    guest.application(format!("watch /dev/{probe}"))?;
    let list = guest.run("list")?;
    let own = guest.record(&probe, Table::Events, list)?;
    guest.run(format!("load {own}"))?;
    guest.application("watch /dev/ptmx")?;

    let start = guest.record(&probe, Table::Events, 0)?;
    let in_core = guest.record("core", Table::Events, 0)?;
    let mut others = 0;
    for offset in (0..).step_by(PAGE_SIZE) {
        if guest.monitor.translate(in_core + offset)?.is_none() {
            break;
        }
        if start + offset != own & !(PAGE_SIZE as u64 - 1) {
            let fault = guest.crash(&probe, format!("store {} 1", start + offset))?;
            fault.is("page fault on a write", "store")?;
            // A client that names such a list must not be able to make the server do that.
            guest.run(format!("publish {}", offset / Table::Events.record_size() as u64 + 1))?;
            others += 1;
        }
    }
    ensure!(others > 0, "no other server has a page");
    Ok(())
}
