//! Applications' address spaces: served by mem, for the shim, proc and the core.

use tessera_runtime::account::BudgetId;
use tessera_runtime::{Access, Errno, Lease, LeaseMut, SpaceId, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;
use crate::blocks::{BlockId, Label};
use crate::files::FileId;

/// Before randomisation: the end of the first thread's stack, the highest `map_top`, and where proc
/// puts a position-independent program. The vDSO lies above the stack.
pub const STACK_TOP: u64 = tessera_runtime::abi::layout::USER_END - 0x3000;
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
    /// The bits of an [`Access`], and `PROT_GROWSDOWN` for the stack.
    pub access: u32,
    /// A [page](crate::blocks::BlockAccess::create_page) to show in place of zeros.
    pub block: BlockId,
}

/// In pages.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct SpaceUsage {
    pub mapped: u64,
    pub resident: u64,
    pub peak_mapped: u64,
    pub peak_resident: u64,
    /// Of the mapped pages: those that `RLIMIT_DATA` counts, those of stacks, and those locked.
    pub data: u64,
    pub stack: u64,
    pub locked: u64,
    pub page_tables: u64,
    /// Addresses: the first program break, and the present one.
    pub heap: [u64; 2],
    /// In bytes: what mem keeps about its mappings.
    pub records: u64,
}

/// The resident pages of a range, by kind.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Footprint {
    pub resident: u64,
    /// Those that belong to no file and no shared memory.
    pub anonymous: u64,
    /// Those that are mapped more than once.
    pub shared: u64,
    /// In bytes, with each page divided among its mappings.
    pub proportional: u64,
}

/// What proc knows of the process in a space. Limits are soft ones, in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Settings {
    /// `RLIMIT_AS`, `RLIMIT_DATA`, `RLIMIT_STACK` and `RLIMIT_MEMLOCK`.
    pub mapped: u64,
    pub data: u64,
    pub stack: u64,
    pub locked: u64,
    /// `oom_score_adj`.
    pub adjustment: i64,
}

impl Settings {
    /// Those of a new space, and of process 1 on Linux.
    pub const USUAL: Self =
        Self { mapped: u64::MAX, data: u64::MAX, stack: 8 << 20, locked: 8 << 20, adjustment: 0 };
}

/// The `oom_score_adj` of a process that is never killed for its memory. The highest is its negative.
pub const OOM_EXEMPT: i64 = -1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locking {
    Unlocked,
    /// Its pages are faulted in at once.
    Filled,
    OnFault,
}

/// The settings of `/proc/sys/vm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tunable {
    OvercommitMemory,
    OvercommitRatio,
    OvercommitKbytes,
    MaxMapCount,
}

word!(
    enum Locking {
        Unlocked,
        Filled,
        OnFault,
    }
);
word!(
    enum Tunable {
        OvercommitMemory,
        OvercommitRatio,
        OvercommitKbytes,
        MaxMapCount,
    }
);

/// In pages.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct SystemUsage {
    pub total: u64,
    pub free: u64,
    /// Held by fs.
    pub cached: u64,
    /// Of private memory, and of shared anonymous memory.
    pub anonymous: u64,
    pub shared: u64,
    /// Promised to programs, and the most that strict overcommit would promise.
    pub committed: u64,
    pub commit_limit: u64,
    /// Not pages: how often a process has been killed for its memory.
    pub kills: u64,
    /// The core's: stacks; and heaps, page tables and images.
    pub stacks: u64,
    pub system: u64,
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
    pub label: Label,
    pub access: u32,
    pub shared: u32,
    /// Its object's number, or 0 for private anonymous memory.
    pub object: u32,
    /// The constants below, among bits that are mem's own.
    pub traits: u32,
}

impl Mapping {
    /// It may never gain write access.
    pub const READ_ONLY: u32 = 1 << 1;
    pub const DONT_FORK: u32 = 1 << 2;
    pub const WIPE_ON_FORK: u32 = 1 << 3;
    pub const NO_RESERVE: u32 = 1 << 4;
    pub const GROWS_DOWN: u32 = 1 << 6;
    pub const LOCKED: u32 = 1 << 7;
    pub const LOCK_ON_FAULT: u32 = 1 << 8;
    pub const SEALED: u32 = 1 << 9;
    pub const DONT_DUMP: u32 = 1 << 10;
    pub const SEQUENTIAL: u32 = 1 << 11;
    pub const RANDOM: u32 = 1 << 12;
    /// It may never become executable.
    pub const NO_EXECUTE: u32 = 1 << 15;
}

/// Unless a method says otherwise, it is the Linux call that it names, with that call's checks.
#[interface("memory")]
pub trait Memory {
    /// A new space with these mappings and its program break at `brk`, in which mem picks addresses
    /// downwards from `map_top`. The caller owns it, and releases it once no thread is in it.
    fn create(&self, segments: &[Segment], brk: u64, map_top: u64) -> Result<SpaceId>;
    /// A copy-on-write copy.
    fn fork(&self, space: SpaceId) -> Result<SpaceId>;
    /// Returns the most pages that it ever had resident.
    fn release(&self, space: SpaceId) -> Result<u64>;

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
    /// A debugger's read, which no protection stops. Returns how much came before a bad page.
    fn peek(&self, space: SpaceId, address: u64, into: LeaseMut<'_>) -> Result<usize>;
    /// A debugger's write. A private mapping gets its own copy of the page, even if it is read-only,
    /// and the next fetch of an instruction sees the change.
    fn poke(&self, space: SpaceId, address: u64, from: Lease<'_>) -> Result<usize>;
    /// What identifies a futex across spaces: for a shared mapping, the offset in its object and
    /// the object's number, which is never 0; for a private one, `address` and 0.
    fn identify(&self, space: SpaceId, address: u64) -> Result<(u64, u32)>;

    fn usage(&self, space: SpaceId, usage: &mut SpaceUsage) -> Result<()>;
    fn system_usage(&self, usage: &mut SystemUsage) -> Result<()>;
    /// The mappings that end above `from`, in order, as far as they fit. Returns how many.
    fn mappings(&self, space: SpaceId, from: u64, into: &mut [Mapping]) -> Result<usize>;
    /// It costs by the pages that are mapped from `start` to `end`.
    fn footprint(&self, space: SpaceId, start: u64, end: u64, into: &mut Footprint) -> Result<()>;
    /// `mincore`, for as many pages as `into` is long. Returns how many came before a hole.
    fn residency(&self, space: SpaceId, address: u64, into: &mut [u8]) -> Result<usize>;

    /// A fork takes the settings along.
    fn configure(&self, space: SpaceId, settings: &Settings) -> Result<()>;
    /// Returns the old value, and with `set` changes it.
    fn tune(&self, which: Tunable, set: bool, value: u64) -> Result<u64>;

    /// `mlock2` and `munlock`. `privileged` is `CAP_IPC_LOCK`, and also counts for the mappings that
    /// are locked as they are made or grow, until the next such call.
    fn lock(
        &self,
        space: SpaceId,
        address: u64,
        len: u64,
        how: Locking,
        privileged: bool,
    ) -> Result<()>;
    /// `mlockall`, and with no flags `munlockall`.
    fn lock_all(&self, space: SpaceId, flags: u32, privileged: bool) -> Result<()>;
    /// `mprotect` with `PROT_GROWSDOWN`.
    fn protect_stack(&self, space: SpaceId, address: u64, len: u64, access: Access) -> Result<()>;
    /// `mseal`.
    fn seal(&self, space: SpaceId, address: u64, len: u64) -> Result<()>;
    /// `remap_file_pages`.
    fn remap_pages(
        &self,
        space: SpaceId,
        address: u64,
        len: u64,
        page: u64,
        flags: u32,
    ) -> Result<()>;
    /// `mbind`, with a checked mode and its flags. There is one node, so they are only remembered.
    fn bind(&self, space: SpaceId, address: u64, len: u64, policy: u32) -> Result<()>;
    /// What `bind` was told for an address.
    fn policy(&self, space: SpaceId, address: u64) -> Result<u32>;
    /// Frees idle stacks, and gives the core every chunk that is free.
    fn compact(&self) -> Result<()>;

    /// Brings a budget and those above it within their limits: it reclaims, and then kills and waits.
    /// It fails if nobody can be killed, or if the caller has been. The caller holds no lock.
    fn settle(&self, budget: BudgetId) -> Result<()>;
    /// Makes a budget's figures exact, by taking back what its spaces have paid in advance.
    fn recount(&self, budget: BudgetId) -> Result<()>;
    /// The process in a space has another budget, so the core must give it no more frames unasked.
    fn revoke_allowance(&self, space: SpaceId) -> Result<()>;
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
    /// The core calls this, on a thread that holds no lock, while it lacks a chunk for a stack or a heap. It
    /// calls again if that was not enough. An error means that nothing is left to reclaim or to kill.
    fn relieve(&self) -> Result<()>;
}

/// Served by proc, for mem, which holds no lock when it calls.
#[interface("victims")]
pub trait Victims {
    /// Kills every process in a space. It fails if there is none, or if one of them must live.
    fn kill(&self, space: SpaceId) -> Result<()>;
}
