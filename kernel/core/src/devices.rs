//! What a domain has been given of the machine's devices: registers and ports. They outlast a restart.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use heapless::Vec;
use tessera_abi::layout::{AREA_SIZE, PAGE_SIZE, REGISTERS_OFFSET};
use tessera_abi::{Error, Frame};
use tessera_guards::Guard;
use tessera_hal::SpinLock;
use tessera_hal::device::{self, Caching};

use crate::Result;
use crate::domain::Domain;

const PAGE: u64 = PAGE_SIZE as u64;

#[derive(Default)]
pub struct Holdings {
    /// Bytes of the area's part for registers that are taken.
    registers: AtomicU64,
    ports: SpinLock<Vec<Range<u32>, 4>>,
}

impl Holdings {
    pub fn add_ports(&self, ports: Range<u32>) -> Result<()> {
        self.ports.lock().push(ports).map_err(|_| Error::NoMemory)
    }

    pub fn port(&self, number: u64) -> Result<u16> {
        let number = u16::try_from(number).map_err(|_| Error::Invalid)?;
        let held = self.ports.lock().iter().any(|ports| ports.contains(&number.into()));
        if Guard::Ports.allows(held) { Ok(number) } else { Err(Error::Denied) }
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
