//! A driver container's devices, and what it has been given of them. A second request gets what the first did.

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::hardware::{Claim, DmaMemory, Unit};
use tessera_runtime::abi::layout::CHUNK_SIZE;
use tessera_runtime::native::devices;
use tessera_runtime::{Errno, Frame, log};

use crate::device::{Device, Line, Policy};

/// The only device whose firmware lends memory.
const MAILBOX: &[u8] = b"brcm,bcm2835-mbox\0";

struct Held {
    device: Device,
    mapped: bool,
    /// The answer to `connect`.
    interrupts: Option<(u32, u32)>,
}

pub struct Container {
    pub domain: u32,
    held: Vec<Held>,
    dma_len: u64,
    /// The DMA memory's address and first frame.
    dma: Option<(u64, Frame)>,
    /// Bits of its interrupt word that are taken.
    bits: u32,
    /// Devices that share a line share a bit, so that one which is left unused does not keep it masked.
    lines: Vec<(Line, u32)>,
    /// Firmware's memory, and its address.
    borrowed: Vec<(Range<u64>, u64)>,
}

fn share_a_page(a: &Device, b: &Device) -> bool {
    let pages = |device| Device::registers(device).map(|range| devices::pages(&range));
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
        all[index].held.push(Held { device, mapped: false, interrupts: None });
    }
    all
}

impl Container {
    fn new(domain: u32, policy: &Policy) -> Self {
        let rule = policy.0.iter().find(|rule| rule.domain == domain);
        let dma_len = rule.map_or(0, |rule| rule.dma_chunks * CHUNK_SIZE as u64);
        let (held, lines, borrowed) = Default::default();
        Self { domain, held, dma_len, dma: None, bits: 0, lines, borrowed }
    }

    pub fn device(&self, unit: Unit) -> Result<&Device> {
        self.held.get(unit.0 as usize).map(|held| &held.device).ok_or(Errno::ENODEV)
    }

    /// Memory that suits all of its devices.
    fn dma(&mut self) -> Result<Option<(u64, Frame)>> {
        if self.dma.is_none() && self.dma_len != 0 {
            let views =
                || self.held.iter().filter(|it| !it.device.has_ports).map(|it| it.device.dma);
            let limit = views().map(|view| view.limit).min().unwrap_or(u64::MAX);
            let coherent = views().all(|view| view.coherent);
            self.dma = Some(devices::create_dma(self.domain, self.dma_len, limit, coherent)?);
        }
        Ok(self.dma)
    }

    pub fn claim(&mut self, unit: Unit) -> Result<Claim> {
        let dma = if self.device(unit)?.has_ports { None } else { self.dma()? };
        let Held { device, mapped, .. } = &mut self.held[unit.0 as usize];
        if let Some(function) = &device.function {
            function.set_master(false);
        }
        if !*mapped {
            map(self.domain, device)?;
            *mapped = true;
        }
        if let Some((address, first)) = dma {
            let bus_address = first.address().wrapping_add(device.dma.offset);
            device.claim.dma = DmaMemory { address, bus_address, len: self.dma_len };
        }
        Ok(device.claim)
    }

    pub fn connect(&mut self, unit: Unit, vectors: u32) -> Result<(u32, u32)> {
        let Device { function, claim, line, .. } = *self.device(unit)?;
        if let Some(answer) = self.held[unit.0 as usize].interrupts {
            return Ok(answer);
        }
        let (first, most) = (self.bits, vectors.min(u64::BITS - self.bits));
        let messages = function.filter(|_| most != 0).and_then(|function| {
            let bind =
                |count| devices::bind_messages(self.domain, first..first + count, claim.location);
            function.enable_messages(&function.message_table(&claim.regions)?, most, bind).ok()
        });
        let answer = if let Some(count) = messages {
            self.bits += count;
            (first, count)
        } else {
            let bit = self.bind_line(line.ok_or(Errno::ENXIO)?)?;
            function.inspect(|function| function.enable_line());
            (bit, 0)
        };
        self.held[unit.0 as usize].interrupts = Some(answer);
        Ok(answer)
    }

    fn bind_line(&mut self, line: Line) -> Result<u32> {
        if let Some(&(_, bit)) = self.lines.iter().find(|(bound, _)| *bound == line) {
            return Ok(bit);
        }
        devices::bind_line(self.domain, self.bits, line.number, line.edge)?;
        self.lines.push((line, self.bits));
        self.bits += 1;
        Ok(self.bits - 1)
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
        let address = devices::map_memory(self.domain, &range)?;
        self.borrowed.push((range, address));
        Ok(address)
    }
}

/// A container never sees an MSI-X table, through which it could raise others' interrupts.
fn map(domain: u32, device: &mut Device) -> Result<()> {
    let table = device.function.and_then(|function| function.message_table(&device.claim.regions));
    for region in device.claim.regions.iter_mut().filter(|it| it.len != 0 && it.address == 0) {
        let range = region.physical..region.physical + region.len;
        if device.has_ports {
            devices::give_ports(domain, &range)?;
        } else {
            region.address =
                devices::map_registers(domain, &range, &table.clone().unwrap_or(0..0))?;
        }
    }
    Ok(())
}
