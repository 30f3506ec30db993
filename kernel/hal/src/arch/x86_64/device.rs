//! Devices that services drive.

use core::ops::Range;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::port::Port;
use super::{interrupt, io_apic, uart};
use crate::cpu::CPUS;
use crate::device::{Messages, Source};
use crate::ram::overlap;

/// A write here goes to the local APIC whose id is in bits 12 to 19 (SDM 12.11.1).
const MESSAGES: Range<u64> = 0xfee0_0000..0xfef0_0000;

/// An ISA interrupt, which ACPI must say is triggered in that way.
pub fn connect_line(number: u32, edge: bool) -> Option<Source> {
    let irq = u8::try_from(number).ok().filter(|&irq| irq != uart::IRQ)?;
    io_apic::line(irq).filter(|line| line.level_triggered != edge)?;
    io_apic::route(irq, false).map(|()| Source((interrupt::FIRST_LINE + irq).into()))
}

pub fn unmask_line(Source(vector): Source) {
    io_apic::route(vector as u8 - interrupt::FIRST_LINE, false);
}

/// `count` interrupts, which go to the first core.
pub fn connect_messages(_requester: u32, count: u32) -> Option<Messages> {
    static NEXT: AtomicU8 = AtomicU8::new(interrupt::FIRST_MESSAGE);
    let advance = |next: u8| {
        next.checked_add(count.try_into().ok()?).filter(|&end| interrupt::VECTORS >= end.into())
    };
    let first = NEXT.fetch_update(Relaxed, Relaxed, advance).ok()?;
    let core = u64::from(CPUS[0].arch.apic_id.load(Relaxed) & 0xff);
    let address = MESSAGES.start | core << 12;
    Some(Messages { first: Source(first.into()), address, data: first.into() })
}

pub fn doorbell() -> Option<u64> {
    Some(MESSAGES.start)
}

pub fn is_cores(physical: &Range<u64>) -> bool {
    overlap(physical, &MESSAGES)
}

/// Devices see the caches.
pub fn evict_page(_address: u64) {}

fn port(number: u16) -> Port {
    // SAFETY: the holder of the devices grant has given it out, and is trusted as it is for DMA.
    unsafe { Port::new(number) }
}

pub fn read_port(number: u16) -> Option<u8> {
    Some(port(number).read())
}

pub fn write_port(number: u16, value: u8) -> Option<()> {
    port(number).write(value);
    Some(())
}
