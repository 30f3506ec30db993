//! What a domain has been given of the machine's devices: registers, ports and memory for DMA. All of it
//! outlasts a restart, so a device that still runs can write only to memory that is still its driver's.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use heapless::Vec;
use tessera_abi::layout::{AREA_SIZE, CHUNK_SIZE, FRAMES_PER_CHUNK, PAGE_SIZE, REGISTERS_OFFSET};
use tessera_abi::{Error, Frame};
use tessera_hal::device::{self, Caching};
use tessera_hal::{SpinLock, ram};

use crate::domain::Domain;
use crate::{Result, frames, sched};

const PAGE: u64 = PAGE_SIZE as u64;

#[derive(Default)]
pub struct Holdings {
    /// Bytes of the area's part for registers that are taken.
    registers: AtomicU64,
    /// Bytes of DMA memory, which ends where that part starts. It changes under the page table's lock.
    dma: AtomicU64,
    ports: SpinLock<Vec<Range<u32>, 4>>,
}

impl Holdings {
    /// The offset in the area past which nothing is the pool's.
    #[inline]
    pub fn floor(&self) -> u64 {
        REGISTERS_OFFSET - self.dma.load(Relaxed)
    }

    pub fn add_ports(&self, ports: Range<u32>) -> Result<()> {
        self.ports.lock().push(ports).map_err(|_| Error::NoMemory)
    }

    pub fn port(&self, number: u64) -> Result<u16> {
        let number = u16::try_from(number).map_err(|_| Error::Invalid)?;
        let held = self.ports.lock().iter().any(|ports| ports.contains(&number.into()));
        if held { Ok(number) } else { Err(Error::Denied) }
    }
}

/// Maps whole pages that are not RAM, but for those in `hole`, and returns their address.
pub fn map_registers(
    domain: &Domain,
    physical: Range<u64>,
    hole: Range<u64>,
    caching: Caching,
) -> Result<u64> {
    // Frame numbers have 32 bits.
    if physical.is_empty()
        || !(physical.start | physical.end).is_multiple_of(PAGE)
        || physical.end >> 44 != 0
    {
        return Err(Error::Invalid);
    }
    if !device::is_foreign(&physical) {
        return Err(Error::Denied);
    }
    // An empty page follows each range.
    let len = physical.end - physical.start + PAGE;
    let take = |used: u64| Some(used + len).filter(|&end| end <= AREA_SIZE - REGISTERS_OFFSET);
    let used = domain.devices.registers.fetch_update(Relaxed, Relaxed, take);
    let offset = REGISTERS_OFFSET + used.map_err(|_| Error::NoMemory)?;
    for page in physical.clone().step_by(PAGE_SIZE).filter(|page| !hole.contains(page)) {
        domain.map_device(offset + page - physical.start, Frame::containing(page), caching)?;
    }
    Ok(domain.base + offset)
}

/// Gives a domain its one piece of DMA memory, which ends by the physical address `limit`. Returns its
/// address and first frame.
pub fn create_dma(domain: &Domain, len: u64, limit: u64, caching: Caching) -> Result<(u64, Frame)> {
    if len == 0 || !len.is_multiple_of(CHUNK_SIZE as u64) {
        return Err(Error::Invalid);
    }
    let chunks = len as usize / CHUNK_SIZE;
    let table = domain.table();
    if domain.devices.dma.load(Relaxed) != 0 {
        return Err(Error::Busy);
    }
    let first = (len <= domain.heap_room())
        .then(|| ram::take_run(chunks, limit, frames::reserve()))
        .flatten()
        .ok_or(Error::NoMemory)?
        .first_frame();
    domain.devices.dma.store(len, Relaxed);
    drop(table);
    frames::publish_free();
    let offset = domain.devices.floor();
    for page in 0..(chunks * FRAMES_PER_CHUNK) as u32 {
        let frame = Frame(first.0 + page);
        device::clear(frame, caching);
        domain.map_device(offset + u64::from(page) * PAGE, frame, caching)?;
        if page % 16 == 0 {
            sched::preemption_point();
        }
    }
    Ok((domain.base + offset, first))
}
