//! Applications' address spaces: served by mem, for the shim, proc and the core.

use tessera_runtime::{Access, Errno, Lease, LeaseMut, SpaceId, interface};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;
use crate::files::FileId;

/// The end of the first thread's stack, which proc maps. mem picks addresses downwards from
/// [`MMAP_TOP`], and proc puts a position-independent program at [`PIE_BASE`].
pub const STACK_TOP: u64 = tessera_runtime::abi::layout::USER_END;
pub const MMAP_TOP: u64 = 0x7fff_0000_0000;
pub const PIE_BASE: u64 = 0x5555_5555_0000;

/// One fixed, private mapping of a new program.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Segment {
    /// Page-aligned, as are `len` and `offset`.
    pub address: u64,
    pub len: u64,
    pub offset: u64,
    /// The first `file_len` bytes come from `file`. If that is less than `len`, the rest is zeros.
    pub file_len: u64,
    /// [`FileId::NONE`] for anonymous memory.
    pub file: FileId,
    /// The bits of an [`Access`].
    pub access: u32,
}

/// In pages.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct SpaceUsage {
    pub mapped: u64,
    pub resident: u64,
}

/// In pages.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct SystemUsage {
    pub total: u64,
    pub free: u64,
    /// Held by fs.
    pub cached: u64,
}

/// A mapping, for `/proc/PID/maps`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// The key that fs gave the file's object, or 0.
    pub key: u64,
    pub access: u32,
    pub shared: u32,
}

/// Unless a method says otherwise, it is the Linux call that it names, with that call's checks.
#[interface("memory")]
pub trait Memory {
    /// A new space with these mappings and its program break at `brk`. The caller owns it, and
    /// releases it once no thread is in it.
    fn create(&self, segments: &[Segment], brk: u64) -> Result<SpaceId>;
    /// A copy-on-write copy.
    fn fork(&self, space: SpaceId) -> Result<SpaceId>;
    fn release(&self, space: SpaceId) -> Result<()>;

    /// `mmap`. `flags` are `MAP_*`, and `file` is [`FileId::NONE`] with `MAP_ANONYMOUS`.
    fn map(
        &self,
        space: SpaceId,
        address: u64,
        len: u64,
        access: Access,
        flags: u32,
        file: FileId,
        offset: u64,
    ) -> Result<u64>;
    fn unmap(&self, space: SpaceId, address: u64, len: u64) -> Result<()>;
    fn protect(&self, space: SpaceId, address: u64, len: u64, access: Access) -> Result<()>;
    fn remap(
        &self,
        space: SpaceId,
        address: u64,
        len: u64,
        new_len: u64,
        flags: u32,
        new_address: u64,
    ) -> Result<u64>;
    fn advise(&self, space: SpaceId, address: u64, len: u64, advice: u32) -> Result<()>;
    /// `msync`.
    fn sync(&self, space: SpaceId, address: u64, len: u64, flags: u32) -> Result<()>;
    /// Returns the break, which is the old one if it cannot move.
    fn brk(&self, space: SpaceId, address: u64) -> Result<u64>;

    /// Writes all of `from` into a space that need not be the caller's, as its own store would.
    fn write(&self, space: SpaceId, address: u64, from: Lease<'_>) -> Result<()>;
    /// Reads from such a space, and returns how much came before a bad page.
    fn read(&self, space: SpaceId, address: u64, into: LeaseMut<'_>) -> Result<usize>;
    /// What identifies a futex across spaces: for a shared mapping, the offset in its object and
    /// the object's number, which is never 0; for a private one, `address` and 0.
    fn identify(&self, space: SpaceId, address: u64) -> Result<(u64, u32)>;

    fn usage(&self, space: SpaceId, usage: &mut SpaceUsage) -> Result<()>;
    fn system_usage(&self, usage: &mut SystemUsage) -> Result<()>;
    /// The mappings that end above `from`, in order, as far as they fit. Returns how many.
    fn mappings(&self, space: SpaceId, from: u64, into: &mut [Mapping]) -> Result<usize>;
}

/// No mapping covers the address: `SIGSEGV` with `SEGV_MAPERR`.
pub const FAULT_UNMAPPED: Errno = Errno::EFAULT;
/// The mapping forbids the access: `SIGSEGV` with `SEGV_ACCERR`.
pub const FAULT_DENIED: Errno = Errno::EACCES;
/// The page lies past the end of its file: `SIGBUS`.
pub const FAULT_NO_DATA: Errno = Errno::ENXIO;
/// No frame can be had: the process is killed.
pub const FAULT_NO_MEMORY: Errno = Errno::ENOMEM;

#[interface("faults")]
pub trait PageFaults {
    /// The core calls this, on the faulting thread, for a fault that it cannot serve. `address` need
    /// not be aligned, `access` is one bit, and `cpu` is the core whose PCache it tried. The access is
    /// tried again after `Ok`; an error is one of the `FAULT_*`.
    fn fault(&self, space: SpaceId, address: u64, access: Access, cpu: u32) -> Result<()>;
}
