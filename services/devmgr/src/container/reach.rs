//! What a container's devices can reach, which follows the DMA memory that it has.

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::hardware::Unit;
use tessera_runtime::Errno;
use tessera_runtime::abi::layout::CHUNK_SIZE;

use super::Container;
use crate::device::Device;
use crate::kernel;

const CHUNK: u64 = CHUNK_SIZE as u64;

impl Container {
    /// The physical addresses of a chunk of its DMA memory.
    fn chunk(&self, number: u32) -> Option<Range<u64>> {
        let offset = Some(u64::from(number) * CHUNK).filter(|&offset| offset < self.dma_len)?;
        let start = self.dma?.1.address() + offset;
        Some(start..start + CHUNK)
    }

    /// The runs of chunks that it has not released.
    fn memory(&self) -> Vec<Range<u64>> {
        let mut runs: Vec<Range<u64>> = Vec::new();
        let kept = (0..).filter(|number| !self.released.contains(number));
        for chunk in kept.map_while(|number| self.chunk(number)) {
            match runs.last_mut() {
                Some(run) if run.end == chunk.start => run.end = chunk.end,
                _ => runs.push(chunk),
            }
        }
        runs
    }

    /// Opens the device's way through its IOMMU, if it is behind one.
    pub(super) fn confine(&mut self, unit: Unit) -> Result<()> {
        let (domain, own) = (self.domain, self.memory());
        let Device { iommu: Some(path), dma, .. } = self.device_mut(unit)? else { return Ok(()) };
        path.open(domain, kernel::domain_name(domain)?, &own, kernel::doorbell(), dma.coherent)
    }

    /// Lets one device reach whole pages of another domain's DMA memory too, for good.
    pub fn share_with(&mut self, unit: Unit, physical: Range<u64>) -> Result<()> {
        let domain = self.domain;
        let Device { iommu: Some(path), dma, .. } = self.device_mut(unit)? else { return Ok(()) };
        path.share(domain, physical, dma.coherent)
    }

    /// Puts a chunk within reach of all of its devices, or out of it.
    fn set_reach(&mut self, number: u32, reachable: bool) -> Result<()> {
        let chunk = self.chunk(number).ok_or(Errno::EINVAL)?;
        self.held.iter_mut().try_for_each(|held| match &mut held.device {
            Device { iommu: None, .. } => Ok(()),
            Device { iommu: Some(path), dma, .. } if reachable => {
                path.map(self.domain, chunk.clone(), dma.coherent)
            }
            Device { iommu: Some(path), .. } => path.unmap(self.domain, chunk.clone()),
        })
    }

    /// Devices must be unable to reach the chunk before the core lets mem have it.
    pub fn release_dma(&mut self, chunk: u32) -> Result<()> {
        self.dma()?;
        let outcome =
            self.set_reach(chunk, false).and_then(|()| kernel::release_dma(self.domain, chunk));
        match outcome {
            _ if self.released.contains(&chunk) => {}
            Ok(()) => self.released.push(chunk),
            Err(_) => drop(self.set_reach(chunk, true)),
        }
        outcome
    }

    pub fn regain_dma(&mut self, chunk: u32) -> Result<()> {
        self.dma()?;
        kernel::regain_dma(self.domain, chunk)?;
        if self.released.contains(&chunk) {
            // Should this fail, it still counts as released, and a second call tries again.
            self.set_reach(chunk, true)?;
            self.released.retain(|&other| other != chunk);
        }
        Ok(())
    }
}
