//! Registers and DMA memory, for this container and for others. It holds all of a driver's `unsafe`.
//!
//! Every access is checked against its range, and one outside it is a panic. So an offset that a
//! device chose must first go through a `window` or be compared with a length.

mod arch;
mod dma;
mod registers;

pub use arch::barrier;
pub use dma::Dma;
pub use registers::{Mmio, Registers, Width};
use tessera_interfaces::Result;
use tessera_interfaces::hardware::{Claim, Hardware, Unit};
use tessera_runtime::{Errno, Peer};
use zerocopy::FromZeros;

static DEVMGR: Peer<dyn Hardware> = Peer::new();

pub fn devmgr() -> &'static dyn Hardware {
    &*DEVMGR
}

/// A PCI function's bus, device and number, as `lspci` shows them.
pub struct Location(pub u32);

impl core::fmt::Display for Location {
    fn fmt(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
        write!(f, "{:02x}:{:02x}.{}", self.0 >> 8, self.0 >> 3 & 31, self.0 & 7)
    }
}

/// A device that devmgr has mapped into this domain, where it stays for as long as the domain runs.
#[derive(Clone)]
pub struct Claimed {
    unit: Unit,
    claim: Claim,
}

impl Claimed {
    /// Every device that the system file gives this container, or why it could not be had.
    pub fn all() -> impl Iterator<Item = Result<Self>> {
        Self::each(|unit, into| DEVMGR.claim(unit, into))
    }

    /// The same for a twin, of its container's devices.
    pub fn shares() -> impl Iterator<Item = Result<Self>> {
        Self::each(|unit, into| DEVMGR.claim_share(unit, into))
    }

    fn each(ask: fn(Unit, &mut Claim) -> Result<()>) -> impl Iterator<Item = Result<Self>> {
        /// More than a container has interrupts for. It ends the list if every claim fails.
        const MOST: u32 = 64;
        let claim = move |unit| {
            let mut claim = Claim::new_zeroed();
            ask(unit, &mut claim).map(|()| Self { unit, claim })
        };
        let is_end = |claimed: &Result<Self>| matches!(claimed, Err(Errno::ENODEV | Errno::EPERM));
        (0..MOST).map(Unit).map(claim).take_while(move |claimed| !is_end(claimed))
    }

    pub fn unit(&self) -> Unit {
        self.unit
    }

    pub fn description(&self) -> &Claim {
        &self.claim
    }

    pub fn compatible(&self) -> &[u8] {
        self.claim.compatible.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// A `reg` entry or a BAR, unless it is absent or names ports.
    pub fn registers(&self, region: usize) -> Option<Registers> {
        let region = self.claim.regions.get(region).filter(|region| region.address != 0)?;
        // SAFETY: devmgr has mapped that much of the device there.
        Some(unsafe { Registers::new(region.address as usize, region.len as usize) })
    }

    /// The container's whole arena, as this device sees it. Drivers must agree on their parts of it.
    pub fn arena(&self) -> Dma {
        let arena = self.claim.dma;
        // SAFETY: devmgr has mapped it there, and it holds no Rust object.
        unsafe { Dma::new(arena.address as usize, arena.bus_address, arena.len as usize) }
    }

    /// Memory that the firmware behind this mailbox keeps, such as a framebuffer. The core will not
    /// copy to or from it, so only leases of this domain's own memory will do.
    pub fn firmware_memory(&self, bus_address: u64, len: usize) -> Result<Dma> {
        let address = DEVMGR.map_firmware_memory(self.unit, bus_address, len as u64)?;
        if !address.is_multiple_of(8) {
            return Err(Errno::EINVAL);
        }
        // SAFETY: as for the arena.
        Ok(unsafe { Dma::new(address as usize, bus_address, len) })
    }
}
