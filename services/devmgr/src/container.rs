//! A driver container's devices, and what it has been given of them. A second request gets what the first did.

mod reach;

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::hardware::{Claim, DmaMemory, Unit};
use tessera_runtime::abi::layout::CHUNK_SIZE;
use tessera_runtime::{Errno, Frame, Instant, log};

use crate::device::{Device, Policy};
use crate::interrupts::{Messages, Word};
use crate::iommu::dmar;
use crate::kernel;
use crate::pci::Control;

/// The only device whose firmware lends memory.
const MAILBOX: &[u8] = b"brcm,bcm2835-mbox\0";

struct Held {
    device: Device,
    mapped: bool,
    /// If it is a PCI function.
    control: Option<Control>,
    messages: Messages,
}

pub struct Container {
    pub domain: u32,
    held: Vec<Held>,
    dma_len: u64,
    /// The DMA memory's address and first frame.
    dma: Option<(u64, Frame)>,
    /// The chunks of it that it has given up.
    released: Vec<u32>,
    word: Word,
    /// It has ended, and its devices are not yet ready for its next life.
    pub is_stopped: bool,
    /// Firmware's memory, and its address.
    borrowed: Vec<(Range<u64>, u64)>,
}

fn share_a_page(a: &Device, b: &Device) -> bool {
    let pages = |device| Device::registers(device).map(|range| kernel::pages(&range));
    pages(a).any(|a| pages(b).any(|b| a.start < b.end && b.start < a.end))
}

/// Sorts devices by owner. One that would let a container reach another's registers is left out.
pub fn share_out(policy: &Policy, found: Vec<Device>) -> Vec<Container> {
    let mut all: Vec<Container> = Vec::new();
    for device in found {
        let mut others = all.iter().filter(|it| it.domain != device.owner).flat_map(|it| &it.held);
        if others.any(|other| share_a_page(&other.device, &device)) {
            let address = device.claim.regions[0].physical;
            log!(
                "the device at {address:#x} shares a page with another service's, and is left out"
            );
            continue;
        }
        let index = all.iter().position(|it| it.domain == device.owner).unwrap_or_else(|| {
            all.push(Container::new(device.owner, policy));
            all.len() - 1
        });
        let control = device.function.map(|function| Control::new(function, &device.claim.regions));
        all[index].held.push(Held {
            device,
            mapped: false,
            control,
            messages: Messages::default(),
        });
    }
    all
}

impl Container {
    fn new(domain: u32, policy: &Policy) -> Self {
        let rule = policy.0.iter().find(|rule| rule.domain == domain);
        let dma_len = rule.map_or(0, |rule| rule.dma_chunks * CHUNK_SIZE as u64);
        let (held, borrowed) = Default::default();
        Self {
            domain,
            held,
            dma_len,
            dma: None,
            released: Vec::new(),
            word: Word::new(domain),
            is_stopped: false,
            borrowed,
        }
    }

    pub fn device(&self, unit: Unit) -> Result<&Device> {
        self.held.get(unit.0 as usize).map(|held| &held.device).ok_or(Errno::ENODEV)
    }

    fn device_mut(&mut self, unit: Unit) -> Result<&mut Device> {
        self.held.get_mut(unit.0 as usize).map(|held| &mut held.device).ok_or(Errno::ENODEV)
    }

    /// `EINVAL` for a device that is not a PCI function.
    pub fn control(&mut self, unit: Unit) -> Result<&mut Control> {
        self.held
            .get_mut(unit.0 as usize)
            .ok_or(Errno::ENODEV)?
            .control
            .as_mut()
            .ok_or(Errno::EINVAL)
    }

    /// Memory that suits all of its devices.
    fn dma(&mut self) -> Result<Option<(u64, Frame)>> {
        if self.dma.is_none() && self.dma_len != 0 {
            let views =
                || self.held.iter().filter(|it| !it.device.has_ports).map(|it| it.device.dma);
            let limit = views().map(|view| view.limit).min().unwrap_or(u64::MAX);
            let coherent = views().all(|view| view.coherent);
            self.dma = Some(kernel::create_dma(self.domain, self.dma_len, limit, coherent)?);
        }
        Ok(self.dma)
    }

    pub fn claim(&mut self, unit: Unit) -> Result<Claim> {
        let dma = if self.device(unit)?.has_ports { None } else { self.dma()? };
        let Held { device, mapped, control, .. } = &mut self.held[unit.0 as usize];
        control.iter().try_for_each(Control::present)?;
        if !*mapped {
            map(self.domain, device, control.as_ref().and_then(Control::message_table))?;
            *mapped = true;
        }
        if let Some((address, first)) = dma {
            let bus_address = first.address().wrapping_add(device.dma.offset);
            device.claim.dma = DmaMemory { address, bus_address, len: self.dma_len };
        }
        let claim = device.claim;
        // Only a PCI function has a switch for its DMA, which its driver then has to ask for.
        if control.is_none() {
            self.confine(unit)?;
        }
        Ok(claim)
    }

    pub fn write_config(&mut self, unit: Unit, offset: u32, size: u32, value: u32) -> Result<()> {
        self.control(unit)?.write(offset, size, value)?;
        if Control::asks_for_dma(offset, value) { self.allow_dma(unit) } else { Ok(()) }
    }

    /// Nothing else turns bus mastering on.
    pub fn allow_dma(&mut self, unit: Unit) -> Result<()> {
        self.confine(unit)?;
        self.held[unit.0 as usize].control.iter().try_for_each(Control::allow_dma)
    }

    pub fn connect(&mut self, unit: Unit, vectors: u32) -> Result<(u32, u32)> {
        let unit = unit.0 as usize;
        let Held { device, control, messages, .. } =
            self.held.get_mut(unit).ok_or(Errno::ENODEV)?;
        if let Some(control) = control
            && let Some(answer) = self.word.use_table(unit, control, messages, vectors)?
        {
            return Ok(answer);
        }
        if dmar::is_unit(device) {
            return self.word.use_fault_message(device, messages).map(|bit| (bit, 1));
        }
        self.word.use_line(unit, device.line, control.as_mut()).map(|bit| (bit, 0))
    }

    pub fn connect_line(&mut self, unit: Unit, nth: u32) -> Result<u32> {
        let line = self.device(unit)?.lines.get(nth as usize).copied().flatten();
        self.word.use_line(unit.0 as usize, line, None)
    }

    /// Keeps it from all but the first `count` entries of a function's MSI-X table.
    pub fn limit_vectors(&mut self, unit: Unit, count: u32) {
        self.held[unit.0 as usize].messages.limit = Some(count);
    }

    pub fn connect_message(&mut self, unit: Unit) -> Result<u32> {
        let unit = unit.0 as usize;
        let Held { control, messages, .. } = self.held.get_mut(unit).ok_or(Errno::ENODEV)?;
        self.word.use_plain_message(unit, control.as_mut().ok_or(Errno::ENXIO)?, messages)
    }

    fn controls(&mut self) -> impl Iterator<Item = &mut Control> {
        self.held.iter_mut().filter_map(|held| held.control.as_mut())
    }

    /// It has ended. Its functions fall silent before the lines that they share are unmasked.
    pub fn stop(&mut self) -> Result<()> {
        self.is_stopped = true;
        self.controls().for_each(Control::stop);
        self.word.clear()
    }

    /// Goes on with the resets that `stop` began. Returns when to call again, or `None` once they are over.
    pub fn recover(&mut self) -> Option<Instant> {
        let next = self.controls().filter_map(Control::recover).min();
        self.is_stopped = next.is_some();
        next
    }

    /// The core refuses RAM, and the bus's limit keeps out other devices' registers.
    pub fn map_firmware_memory(&mut self, unit: Unit, bus_address: u64, len: u64) -> Result<u64> {
        let Device { claim, dma, .. } = self.device(unit)?;
        if !claim.compatible.starts_with(MAILBOX) {
            return Err(Errno::EPERM);
        }
        // The top two bits of the VideoCore's addresses only choose how it caches.
        let start = bus_address & 0x3fff_ffff;
        let end = start.checked_add(len).filter(|&end| end <= dma.limit.min(1 << 30));
        let range = start..end.ok_or(Errno::EPERM)?;
        let covers = |mapped: &Range<u64>| mapped.start <= range.start && range.end <= mapped.end;
        if let Some((mapped, address)) = self.borrowed.iter().find(|(mapped, _)| covers(mapped)) {
            return Ok(address + (range.start - mapped.start));
        }
        let address = kernel::map_memory(self.domain, &range)?;
        self.borrowed.push((range, address));
        Ok(address)
    }
}

/// A container never sees an MSI-X table, through which it could raise others' interrupts.
fn map(domain: u32, device: &mut Device, table: Option<Range<u64>>) -> Result<()> {
    for region in device.claim.regions.iter_mut().filter(|it| it.len != 0 && it.address == 0) {
        let range = region.physical..region.physical + region.len;
        if device.has_ports {
            kernel::give_ports(domain, &range)?;
        } else {
            region.address = kernel::map_registers(domain, &range, &table.clone().unwrap_or(0..0))?;
        }
    }
    Ok(())
}
