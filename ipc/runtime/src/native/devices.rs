//! Handing devices to domains, for the holder of the devices grant.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use tessera_abi::bundle::Name;
use tessera_abi::call::Op;
use tessera_abi::layout::PAGE_SIZE;
use tessera_abi::{Errno, Frame};

use super::{call, simple};

const PAGE: u64 = PAGE_SIZE as u64;

/// The device tree, or on a PC ACPI's `MCFG` and `DMAR` tables, one after the other.
pub fn description() -> Result<Vec<u8>, Errno> {
    let mut bytes = vec![0; simple(Op::Describe, [0, 0])?.value as usize];
    // SAFETY: the core writes at most that many bytes there.
    unsafe { call(Op::Describe, [bytes.as_mut_ptr() as u64, bytes.len() as u64]) }?;
    Ok(bytes)
}

/// The pages that a range touches.
pub fn pages(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE * PAGE..range.end.saturating_add(PAGE - 1) / PAGE * PAGE
}

fn map(domain: u32, physical: &Range<u64>, hole: &Range<u64>, memory: bool) -> Result<u64, Errno> {
    let (all, hole) = (pages(physical), pages(hole));
    let words = [domain.into(), all.start, all.end, hole.start, hole.end, memory.into()];
    simple(Op::MapRegisters, words).map(|reply| reply.value + physical.start % PAGE)
}

/// Maps the pages that `physical` touches, but for those that `hole` does, and returns its address in
/// the domain. The core refuses RAM and its own devices with `EPERM`.
pub fn map_registers(domain: u32, physical: &Range<u64>, hole: &Range<u64>) -> Result<u64, Errno> {
    map(domain, physical, hole, false)
}

/// The same for a device's memory, where writes may be gathered.
pub fn map_memory(domain: u32, physical: &Range<u64>) -> Result<u64, Errno> {
    map(domain, physical, &(0..0), true)
}

/// Gives a domain its one piece of DMA memory: whole chunks of zeros that end by the physical address
/// `limit`. Returns its address there, and its first frame.
pub fn create_dma(
    domain: u32,
    len: u64,
    limit: u64,
    coherent: bool,
) -> Result<(u64, Frame), Errno> {
    simple(Op::CreateDma, [domain.into(), len, limit, coherent.into()])
        .map(|reply| (reply.value, Frame(reply.extra())))
}

/// Unmaps one chunk of the domain's DMA memory, counted from its start, and lets mem borrow it.
pub fn release_dma(domain: u32, chunk: u32) -> Result<(), Errno> {
    simple(Op::ReleaseDma, [domain.into(), chunk.into()]).map(drop)
}

/// Maps a released chunk again, zeroed. `ENOMEM` while mem has it.
pub fn regain_dma(domain: u32, chunk: u32) -> Result<(), Errno> {
    simple(Op::RegainDma, [domain.into(), chunk.into()]).map(drop)
}

/// Makes a wired line set a bit of the domain's interrupt word.
pub fn bind_line(domain: u32, bit: u32, line: u32, edge: bool) -> Result<(), Errno> {
    simple(Op::BindLine, [domain.into(), bit.into(), line.into(), edge.into()]).map(drop)
}

/// Undoes [`bind_line`] for the bits in `mask`, and clears those bits. No line waits for them any more.
pub fn unbind_lines(domain: u32, mask: u64) -> Result<(), Errno> {
    simple(Op::UnbindLines, [domain.into(), mask]).map(drop)
}

/// Returns an address and a value. By writing the value plus `n` there, the PCI function `requester`
/// sets the `n`th of the domain's `bits`.
pub fn bind_messages(domain: u32, bits: Range<u32>, requester: u32) -> Result<(u64, u32), Errno> {
    let words = [domain.into(), bits.start.into(), bits.len() as u64, requester.into()];
    simple(Op::BindMessages, words).map(|reply| (reply.value, reply.extra()))
}

/// The physical address to which devices write their messages, if they can.
pub fn doorbell() -> Option<u64> {
    simple(Op::Doorbell, []).ok().map(|reply| reply.value).filter(|&address| address != 0)
}

pub fn domain_name(domain: u32) -> Result<Name, Errno> {
    let mut name = Name::default();
    // SAFETY: the core writes a name there.
    unsafe { call(Op::DomainName, [domain.into(), &raw mut name as u64]) }?;
    Ok(name)
}

pub fn give_ports(domain: u32, ports: &Range<u64>) -> Result<(), Errno> {
    simple(Op::GivePorts, [domain.into(), ports.start, ports.end]).map(drop)
}

/// Registers that the holder of the grant has mapped for itself.
#[derive(Clone, Copy)]
pub struct Registers {
    address: u64,
    len: u64,
}

impl Registers {
    pub fn map(physical: &Range<u64>) -> Result<Self, Errno> {
        let address = map_registers(crate::info().id, physical, &(0..0))?;
        Ok(Self { address, len: physical.end - physical.start })
    }

    fn at<T>(self, offset: u64) -> *mut T {
        let address = self.address.wrapping_add(offset);
        assert!(
            offset < self.len && address.is_multiple_of(size_of::<T>() as u64),
            "no register at {offset:#x}"
        );
        address as *mut T
    }

    pub fn read(self, offset: u64) -> u32 {
        // SAFETY: it is mapped for good, and is not RAM.
        unsafe { self.at::<u32>(offset).read_volatile() }
    }

    pub fn write(self, offset: u64, value: u32) {
        self.write_sized(offset, 4, value);
    }

    /// Writes the low 1, 2 or 4 bytes of `value` in one access.
    pub fn write_sized(self, offset: u64, size: u32, value: u32) {
        // SAFETY: as above.
        unsafe {
            match size {
                1 => self.at::<u8>(offset).write_volatile(value as u8),
                2 => self.at::<u16>(offset).write_volatile(value as u16),
                _ => self.at::<u32>(offset).write_volatile(value),
            }
        }
    }
}
