//! What the core needs in order to give devices to services: their memory, and firmware's description.

use alloc::vec::Vec;
use core::ops::Range;

use spin::Once;
use tessera_abi::Frame;
use tessera_abi::layout::{CHUNK_SIZE, PAGE_SIZE};

pub use crate::arch::device::{
    connect_line, connect_messages, doorbell, read_port, unmask_line, write_port,
};
use crate::{arch, fixed, physical, ram};

/// How a device's memory is mapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    Cached,
    /// Memory that a device reads and writes behind the caches' back.
    Uncached,
    Registers,
    /// Cached, and in the normal world's physical addresses, so it cannot be secure memory.
    NonSecure,
}

/// An interrupt, in the controller's own numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source(pub u16);

/// Interrupts that a device raises by writing `data + n` to `address`.
pub struct Messages {
    pub first: Source,
    pub address: u64,
    pub data: u32,
}

/// The device tree, or ACPI's `MCFG` and `DMAR` tables, one after the other.
static DESCRIPTION: Once<Vec<u8>> = Once::new();

pub(crate) fn keep_description(bytes: Vec<u8>) {
    DESCRIPTION.call_once(|| bytes);
}

pub fn description() -> &'static [u8] {
    DESCRIPTION.get().map_or(&[], |bytes| bytes)
}

/// Whether whole pages hold neither RAM nor a device that the core drives.
pub fn is_foreign(physical: &Range<u64>) -> bool {
    !ram::overlaps(physical)
        && !fixed::overlaps(physical)
        && !physical::is_cores(physical)
        && !arch::device::is_cores(physical)
}

/// Zeroes `count` frames in one chunk that is mapped nowhere, so that a mapping of that kind sees the zeros.
pub fn clear(first: Frame, count: usize, caching: Caching) {
    let start = first.address() % CHUNK_SIZE as u64;
    assert!(start as usize + count * PAGE_SIZE <= CHUNK_SIZE);
    physical::with_chunk(ram::Chunk::of(first), |chunk| {
        for page in (chunk + start..).step_by(PAGE_SIZE).take(count) {
            // SAFETY: it lies in the chunk, which holds nothing of the core's.
            unsafe { arch::zero_page(page) };
            if caching != Caching::Cached {
                arch::device::evict_page(page);
            }
        }
    });
}
