//! Keeping a device's DMA within its container's memory. The IOMMUs' container does it, and only at
//! devmgr's word. It makes no call back meanwhile, so the caller may hold a container's lock.

pub mod dmar;
mod scope;
#[cfg(test)]
pub mod tests;
pub mod tree;

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::iommu::{Iommu, Names, Table, Target};
use tessera_runtime::abi::bundle::Name;
use tessera_runtime::{Errno, Peer, log};

pub use self::scope::{Cover, Hop, Scope, Unit, locate};
use crate::kernel;

/// A device's way through an IOMMU.
pub struct Path {
    unit: Unit,
    /// The ids by which the IOMMU may see it. Devices that share any have the same first one.
    requesters: Vec<u32>,
    name: Name,
    /// Other containers' memory that it may reach.
    shared: Vec<Range<u64>>,
    server: Option<&'static dyn Iommu>,
    /// The IOMMU may have a table for it.
    is_attached: bool,
}

impl Path {
    pub fn new(unit: Unit, requesters: Vec<u32>, name: &str) -> Self {
        let name = Name::new(name).unwrap_or_default();
        Self { unit, requesters, name, shared: Vec::new(), server: None, is_attached: false }
    }

    fn table(&self, domain: u32) -> Table {
        Table { iommu: self.unit.address, domain, index: self.requesters[0] }
    }

    fn server(&mut self) -> Result<&'static dyn Iommu> {
        self.server = self.server.or_else(|| Peer::in_domain(self.unit.domain));
        self.server.ok_or(Errno::EPERM)
    }

    /// Lets the device reach its container's `own` memory, what is shared with it and its doorbell. It
    /// asks afresh each time, so it fails once the IOMMUs' container has, and a restarted one hears it all.
    pub fn open(
        &mut self,
        domain: u32,
        container: Name,
        own: &[Range<u64>],
        doorbell: Option<u64>,
        coherent: bool,
    ) -> Result<()> {
        let names = Names { device: self.name.0, container: container.0 };
        let opened = self.server().and_then(|server| {
            let table = self.table(domain);
            for &requester in &self.requesters {
                server.attach(&table, requester, &names)?;
                self.is_attached = true;
            }
            if let Some(doorbell) = doorbell {
                let page = kernel::pages(&(doorbell..doorbell + 4));
                server.map(&table, page.start, page.end, Target::Doorbell)?;
            }
            let all = Vec::from_iter(own.iter().chain(&self.shared).cloned());
            all.into_iter().try_for_each(|range| self.map(domain, range, coherent))
        });
        opened.map_err(|why| {
            let (device, container) = (self.name.as_str(), container.as_str());
            log!("{device} of {container} gets no DMA: its IOMMU gives {why:?}");
            Errno::EIO
        })
    }

    /// For memory that has come since it was opened.
    pub fn map(&mut self, domain: u32, range: Range<u64>, coherent: bool) -> Result<()> {
        if !self.is_attached {
            return Ok(());
        }
        let target = if coherent { Target::Cached } else { Target::Uncached };
        match self.server()?.map(&self.table(domain), range.start, range.end, target) {
            // The IOMMUs' container has restarted, and the device is blocked until it is opened again.
            Err(Errno::ENOENT) => Ok(()),
            outcome => outcome,
        }
    }

    /// Unless this succeeds, the device may still reach the memory.
    pub fn unmap(&mut self, domain: u32, range: Range<u64>) -> Result<()> {
        if !self.is_attached {
            return Ok(());
        }
        self.server()?.unmap(&self.table(domain), range.start, range.end)
    }

    pub fn share(&mut self, domain: u32, range: Range<u64>, coherent: bool) -> Result<()> {
        self.map(domain, range.clone(), coherent)?;
        if !self.shared.contains(&range) {
            self.shared.push(range);
        }
        Ok(())
    }
}
