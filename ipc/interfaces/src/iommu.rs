//! How devmgr confines devices' DMA. A device sees memory at its physical address, or not at all.

use tessera_runtime::{interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;
use crate::hardware::Label;

/// Names the set of pages that some devices may reach. It starts empty.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Table {
    /// The physical address of the IOMMU's registers.
    pub iommu: u64,
    /// The container whose devices they are.
    pub domain: u32,
    /// What tells it from the container's others.
    pub index: u32,
}

/// Whom a report blames.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Names {
    pub device: Label,
    pub container: Label,
}

/// What lies in some pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Memory, for a device that sees the CPU's caches.
    Cached,
    Uncached,
    /// The register to which it writes its interrupts.
    Doorbell,
}

word!(
    enum Target {
        Cached,
        Uncached,
        Doorbell,
    }
);

/// Served by the IOMMUs' container, for devmgr, which it never calls from these. Each may be repeated,
/// and returns once the hardware goes by it. They give `ENODEV` for an IOMMU that could not be set up.
#[interface("iommu")]
pub trait Iommu {
    /// Makes `table` all that a requester can reach. Until then it can reach nothing. `requester` is an
    /// SMMU's stream id, or VT-d's source id. `EBUSY` if it has another table.
    fn attach(&self, table: &Table, requester: u32, names: &Names) -> Result<()>;
    /// Adds whole pages to a table that has been attached, for reading and writing.
    fn map(&self, table: &Table, start: u64, end: u64, target: Target) -> Result<()>;
    /// Takes pages out. `EINVAL` for a part of a 2 MiB chunk that was mapped as a whole.
    fn unmap(&self, table: &Table, start: u64, end: u64) -> Result<()>;
}
