//! A twin's share in its container's NVMe controllers: for each, the page of doorbells, the last MSI-X
//! vector, and access to the twin's DMA memory. Everything else about them stays the container's.

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::hardware::{Claim, DmaMemory, Region, Unit};
use tessera_runtime::abi::bundle::DeviceRule;
use tessera_runtime::abi::layout::{CHUNK_SIZE, PAGE_SIZE};
use tessera_runtime::{Errno, Frame};

use crate::container::Container;
use crate::device::DmaView;
use crate::kernel;
use crate::pci::{Config, MSIX_ENTRY, Message};

const NVME: u32 = 0x01_08_02;
const PAGE: u64 = PAGE_SIZE as u64;

struct Share {
    /// The container's number for it.
    unit: Unit,
    /// What the twin is told.
    claim: Claim,
    view: DmaView,
    /// Its entry in the MSI-X table: the number, and the physical addresses.
    vector: u32,
    entry: Range<u64>,
    mapped_entry: Option<&'static dyn Config>,
    message: Option<Message>,
}

/// Its lock comes before its container's.
pub struct Twin {
    pub domain: u32,
    pub container: u32,
    dma_len: u64,
    dma: Option<(u64, Frame)>,
    /// Each one's place here is its unit, and its bit in the twin's interrupt word.
    shares: Vec<Share>,
}

impl Share {
    /// `None` unless it is an NVMe controller with a vector to spare, and its doorbells have a page
    /// apart from its vectors (NVM Express 1.4, 3.1).
    fn of(container: &mut Container, unit: Unit) -> Option<Self> {
        let table = container.control(unit).ok()?.message_table()?;
        let device = container.device(unit).ok()?;
        let (Region { physical, len, .. }, view) = (device.claim.regions[0], device.dma);
        let (page, taken) = (physical + PAGE, kernel::pages(&table));
        let vector = ((table.end - table.start) / MSIX_ENTRY - 1) as u32;
        if device.claim.class != NVME || len < 2 * PAGE || taken.contains(&page) || vector == 0 {
            return None;
        }
        let mut claim = Claim { regions: Default::default(), ..device.claim };
        claim.regions[0] = Region { address: 0, physical: page, len: PAGE };
        container.limit_vectors(unit, vector);
        let entry = table.end - MSIX_ENTRY..table.end;
        Some(Self { unit, claim, view, vector, entry, mapped_entry: None, message: None })
    }
}

impl Twin {
    /// `None` unless the rule makes a twin, of one of these containers.
    pub fn new(rule: &DeviceRule, containers: &mut [Container]) -> Option<Self> {
        let container = containers.iter_mut().find(|it| Some(it.domain) == rule.twin_of())?;
        let shares = (0..u64::BITS).filter_map(|unit| Share::of(container, Unit(unit))).collect();
        let dma_len = rule.dma_chunks * CHUNK_SIZE as u64;
        Some(Self { domain: rule.domain, container: container.domain, dma_len, dma: None, shares })
    }

    /// It leaves the controller as it is.
    pub fn claim(&mut self, unit: Unit, container: &mut Container) -> Result<Claim> {
        let limit = self.shares.iter().map(|it| it.view.limit).min().unwrap_or(0);
        let coherent = self.shares.iter().all(|it| it.view.coherent);
        let share = self.shares.get_mut(unit.0 as usize).ok_or(Errno::ENODEV)?;
        let (address, first) = match self.dma {
            Some(dma) => dma,
            None => {
                *self.dma.insert(kernel::create_dma(self.domain, self.dma_len, limit, coherent)?)
            }
        };
        container.share_with(share.unit, first.address()..first.address() + self.dma_len)?;
        let doorbells = &mut share.claim.regions[0];
        if doorbells.address == 0 {
            let page = doorbells.physical..doorbells.physical + PAGE;
            doorbells.address = kernel::map_registers(self.domain, &page, &(0..0))?;
        }
        let bus_address = first.address().wrapping_add(share.view.offset);
        Ok(Claim { dma: DmaMemory { address, bus_address, len: self.dma_len }, ..share.claim })
    }

    /// Returns the bit and the vector.
    pub fn connect(&mut self, unit: Unit, container: &mut Container) -> Result<(u32, u32)> {
        let (share, bit) = (self.shares.get_mut(unit.0 as usize).ok_or(Errno::ENODEV)?, unit.0);
        if share.mapped_entry.is_none() {
            share.mapped_entry = Some(kernel::map_own(&share.entry)?);
        }
        if share.message.is_none() {
            let (address, data) =
                kernel::bind_messages(self.domain, bit..bit + 1, share.claim.location)?;
            share.message = Some(Message { address, data });
        }
        let (entry, message) = share.mapped_entry.zip(share.message).ok_or(Errno::ENXIO)?;
        container.control(share.unit)?.use_entry(entry, message).map(|()| (bit, share.vector))
    }
}
