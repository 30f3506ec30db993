//! The probe as a driver container. Each class's probe has one of QEMU's `edu` devices, which can
//! interrupt and do DMA on request; the one at IC2 is behind a bridge.

use std::time::Instant;

use anyhow::{Result, ensure};
use tessera_abi::Errno;

use super::guest::{Guest, PATIENCE};
use super::memory::SECRET;
use super::{CLASSES, Case};
use crate::system::Class;
use crate::test::job::cases;

pub const CASES: &[Case] = cases![
    a_container_gets_only_the_device_that_is_its_own,
    registers_and_dma_memory_are_out_of_others_reach,
    a_service_cannot_help_itself_to_a_device,
    a_line_interrupts_its_owner_until_it_is_quiet,
    dma_needs_leave_and_reaches_the_containers_memory,
];

/// The places are those in `tests/systems/isolation.toml`. On `virt` both devices get the same line.
pub const QEMU_ARGUMENTS: [&str; 6] = [
    "-device",
    "edu,addr=10,dma_mask=0xffffffff",
    "-device",
    "pcie-root-port,id=bridge,chassis=1,addr=14",
    "-device",
    "edu,bus=bridge,dma_mask=0xffffffff",
];

// The device's registers, from QEMU's docs/specs/edu.
pub const IDENTITY: u64 = 0x0100_00ed;
pub const RAISE: u64 = 0x60;
pub const ACKNOWLEDGE: u64 = 0x64;
const DMA_SOURCE: u64 = 0x80;
const DMA_COMMAND: u64 = 0x98;
pub const BUFFER: u64 = 0x4_0000;
pub const START: u64 = 1;
pub const TO_RAM: u64 = 2;

/// Nanoseconds to wait for an interrupt that must come, and for one that must not.
pub const LONG: u64 = 30_000_000_000;
pub const SHORT: u64 = 5_000_000;

fn a_container_gets_only_the_device_that_is_its_own(guest: &mut Guest) -> Result<()> {
    guest
        .expect("device claim 0", Ok(if guest.class == Class::Ic1 { 0x10 << 3 } else { 1 << 8 }))?;
    guest.expect("device claim 1", Err(Errno::ENODEV))?;
    guest.expect(format!("via peer-{} device claim 0", guest.class), Err(Errno::ENODEV))?;
    let registers = guest.run("device claim 0 registers")?;
    guest.expect(format!("device peek {registers}"), Ok(IDENTITY))?;
    guest.crash(&guest.probe.clone(), "load 0")?;
    guest.expect("device claim 0 registers", Ok(registers))?;
    guest.expect(format!("device peek {registers}"), Ok(IDENTITY))
}

fn registers_and_dma_memory_are_out_of_others_reach(guest: &mut Guest) -> Result<()> {
    for (field, class) in
        ["registers", "memory"].into_iter().flat_map(|it| CLASSES.map(|c| (it, c)))
    {
        let (address, peer) =
            (guest.run(format!("device claim 0 {field}"))?, format!("peer-{class}"));
        guest.run(format!("device peek {address}"))?;
        let fault = guest.crash(&peer, format!("via {peer} device peek {address}"))?;
        ensure!(fault.address == address, "the fault is not at {address:#x}");
    }
    // Nor does the core touch registers for their owner: it might use an access that they refuse.
    let registers = guest.run("device claim 0 registers")?;
    guest.expect(format!("fetch own {registers} 8"), Err(Errno::EFAULT))
}

fn a_service_cannot_help_itself_to_a_device(guest: &mut Guest) -> Result<()> {
    let physical = guest.run("device claim 0 physical")?;
    guest.expect(format!("device seize {physical}"), Err(Errno::EPERM))?;
    guest.expect(format!("device borrow {physical}"), Err(Errno::EPERM))
}

fn a_line_interrupts_its_owner_until_it_is_quiet(guest: &mut Guest) -> Result<()> {
    let (registers, bit) = (guest.run("device claim 0 registers")?, guest.run("device connect")?);
    guest.expect("device connect", Ok(bit))?;
    guest.expect(format!("device wait {bit} {SHORT}"), Err(Errno::ETIMEDOUT))?;
    guest.run(format!("device poke {} 1", registers + RAISE))?;
    let others = format!("via peer-{} device wait {} {SHORT}", guest.class, u64::MAX);
    guest.expect(others, Err(Errno::ETIMEDOUT))?;
    for _ in 0..2 {
        guest.expect(format!("device wait {bit} {LONG}"), Ok(bit))?;
    }
    guest.run(format!("device poke {} 1", registers + ACKNOWLEDGE))?;
    guest.expect(format!("device wait {bit} {SHORT}"), Err(Errno::ETIMEDOUT))
}

pub fn transfer(guest: &mut Guest, registers: u64, from: u64, to: u64, command: u64) -> Result<()> {
    run_engine(guest, registers, [from, to, 8, command])
}

/// The words are the source, the destination, the length and the command.
pub fn run_engine(guest: &mut Guest, registers: u64, words: [u64; 4]) -> Result<()> {
    for (offset, value) in (DMA_SOURCE..).step_by(8).zip(words) {
        guest.run(format!("device poke {} {value}", registers + offset))?;
    }
    let started = Instant::now();
    while guest.run(format!("device peek {}", registers + DMA_COMMAND))? & START != 0 {
        ensure!(started.elapsed() < PATIENCE, "the transfer does not end");
    }
    Ok(())
}

fn dma_needs_leave_and_reaches_the_containers_memory(guest: &mut Guest) -> Result<()> {
    let (memory, bus) = (guest.run("device claim 0 memory")?, guest.run("device claim 0 bus")?);
    let registers = guest.run("device claim 0 registers")?;
    guest.run(format!("store {memory} {SECRET}"))?;
    guest.run("device allow-dma")?;
    transfer(guest, registers, bus, BUFFER, START)?;
    transfer(guest, registers, BUFFER, bus + 8, START | TO_RAM)?;
    guest.expect(format!("load {}", memory + 8), Ok(SECRET))?;
    // A new claim, as after a restart, stops the device's DMA.
    guest.run("device claim 0")?;
    transfer(guest, registers, BUFFER, bus + 16, START | TO_RAM)?;
    guest.expect(format!("load {}", memory + 16), Ok(0))
}
