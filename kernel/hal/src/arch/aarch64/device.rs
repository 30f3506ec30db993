//! Devices that services drive: the two ways in which a GIC takes messages, and cache maintenance.

use core::ops::Range;

use tessera_abi::layout::PAGE_SIZE;

pub use super::gic::{connect_line, unmask_line};
use super::its::Its;
use crate::SpinLock;
use crate::device::{Messages, Source};
use crate::physical::Registers;

pub enum Receiver {
    /// A GICv2m frame, which turns a message into one of a range of shared interrupts.
    Frame {
        doorbell: u64,
        free: Range<u32>,
    },
    Translator(Its),
}

static RECEIVER: SpinLock<Option<Receiver>> = SpinLock::new(None);

impl Receiver {
    pub fn frame(registers: Registers, physical: u64) -> Self {
        let kind = registers.read::<u32>(8);
        let first = kind >> 16 & 0x3ff;
        Self::Frame { doorbell: physical + 0x40, free: first..first + (kind & 0x3ff) }
    }

    pub fn install(self) {
        *RECEIVER.lock() = Some(self);
    }
}

/// `count` interrupts for the PCI function `requester`, which go to the first core.
pub fn connect_messages(requester: u32, count: u32) -> Option<Messages> {
    match RECEIVER.lock().as_mut()? {
        Receiver::Translator(its) => its.connect(requester, count),
        Receiver::Frame { free, .. } if free.len() < count as usize => None,
        Receiver::Frame { doorbell, free } => {
            let data = free.start;
            free.start += count;
            (data..free.start).try_for_each(|number| connect_line(number, true).map(drop))?;
            Some(Messages { first: Source(data as u16), address: *doorbell, data })
        }
    }
}

pub fn doorbell() -> Option<u64> {
    RECEIVER.lock().as_ref().map(|receiver| match receiver {
        Receiver::Frame { doorbell, .. } => *doorbell,
        Receiver::Translator(its) => its.doorbell(),
    })
}

/// All of the core's devices are among those that it has mapped.
pub fn is_cores(_: &Range<u64>) -> bool {
    false
}

/// Writes a range back to memory, and drops it from the caches.
pub(super) fn evict(range: Range<u64>) {
    let line = 4 << (read_register!("ctr_el0") >> 16 & 0xf);
    for address in (range.start / line * line..range.end).step_by(line as usize) {
        execute!("dc civac, {}"; address);
    }
    execute!("dsb sy");
}

pub fn evict_page(address: u64) {
    evict(address..address + PAGE_SIZE as u64);
}

pub fn read_port(_: u16) -> Option<u8> {
    None
}

pub fn write_port(_: u16, _: u8) -> Option<()> {
    None
}
