//! Served by an NVMe twin, for its Linux container. The twin never calls the container, and believes
//! nothing that it says without checking.
//!
//! A controller is known by its PCI function's [`location`](crate::hardware::Claim::location). After
//! each reset the container calls `prepare`, has the controller create the queues, and calls `run`.

use tessera_runtime::interface;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;

/// The twin takes the namespaces whose ids are from 1 to this.
pub const MAX_NAMESPACES: usize = 32;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Controller {
    pub location: u32,
    /// The id of the twin's two queues.
    pub queue: u32,
    /// The most entries in a queue.
    pub depth: u32,
    /// The bytes from one doorbell to the next.
    pub stride: u32,
    /// The most bytes in a command.
    pub largest: u32,
    /// 1 if it has a volatile write cache.
    pub has_cache: u32,
    /// How long a command may take.
    pub timeout_seconds: u32,
}

/// What the controller must be told to create.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Queues {
    /// Their bus addresses.
    pub submissions: u64,
    pub completions: u64,
    /// The entries in each.
    pub depth: u32,
    /// The entry of the MSI-X table.
    pub vector: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Namespace {
    pub sectors: u64,
    /// The bytes in one.
    pub sector: u32,
    pub id: u32,
    /// What follows the `n` in its name.
    pub number: u32,
    /// 1 if it cannot be written.
    pub read_only: u32,
}

#[interface("nvme-twin")]
pub trait NvmeTwin {
    /// The controller has been reset, and has forgotten the twin's queues and all that was in them.
    /// `ENODEV` if the twin has no share in it, and `EINVAL` if it cannot work within these limits.
    fn prepare(&self, controller: &Controller, into: &mut Queues) -> Result<()>;
    /// The queues exist, and these are the namespaces. `EAGAIN` if the twin needs a reset first.
    fn run(&self, location: u32, namespaces: &[Namespace]) -> Result<()>;
    /// Submit nothing until `run`. Returns how many commands the twin still awaits. Requests wait for
    /// a minute at most, unless it is held `indefinitely`, as for sleep.
    fn hold(&self, location: u32, indefinitely: bool) -> Result<u32>;
    /// The controller is lost, so requests fail until it runs again.
    fn abandon(&self, location: u32) -> Result<()>;
    /// Whether the twin waits for a reset. One that has just started does.
    fn needs_reset(&self, location: u32) -> Result<bool>;
    /// Waits until a controller has come to need a reset. If a fault of the container ends the wait,
    /// the twin stops using every queue.
    fn await_need(&self) -> Result<()>;
    /// The probes are over. Returns once the namespaces so far have their nodes; later ones get theirs
    /// unasked. Reading their partitions may need a reset, so the container must be free to make one.
    fn await_exports(&self) -> Result<()>;
}
