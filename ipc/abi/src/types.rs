//! The small types that native calls take and return.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::layout::{MAX_SPACES, PAGE_SIZE};

/// A thread's index in the core's table and in the per-thread tokens. Reused once the thread ends.
#[repr(transparent)]
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
pub struct ThreadId(pub u32);

/// An application address space: an index and a generation, so that a stale one is refused. Never 0.
#[repr(transparent)]
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
pub struct SpaceId(pub u32);

impl SpaceId {
    /// Its place in the core's table and in the VSpace token, which is reused once it is destroyed.
    pub const fn index(self) -> usize {
        self.0 as usize % MAX_SPACES
    }

    /// The id of the next space to have this index.
    pub const fn successor(self) -> Self {
        Self(self.0.wrapping_add(MAX_SPACES as u32))
    }
}

/// A page of RAM, by its physical page number.
#[repr(transparent)]
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
pub struct Frame(pub u32);

impl Frame {
    /// A gap in an array of frames. Physical page 0 is never handed out.
    pub const NONE: Self = Self(0);

    pub const fn containing(address: u64) -> Self {
        Self((address / PAGE_SIZE as u64) as u32)
    }

    pub const fn address(self) -> u64 {
        self.0 as u64 * PAGE_SIZE as u64
    }
}

/// Nanoseconds of monotonic time.
#[repr(transparent)]
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
pub struct Instant(pub u64);

impl Instant {
    /// As a deadline: wait for ever.
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn after(self, nanos: u64) -> Self {
        Self(self.0.saturating_add(nanos))
    }
}

bitflags::bitflags! {
    /// What a mapping allows, or what a faulting instruction tried. The bits are those of `PROT_*`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        const READ = 1;
        const WRITE = 2;
        const EXECUTE = 4;
    }
}

/// What may end a wait early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Nothing: for locks, disk I/O and page faults.
    Uninterruptible = 0,
    /// A request to kill the thread.
    Killable = 1,
    /// Any interruption of the thread.
    Interruptible = 2,
}

/// Why the core refused or ended a call. The numbers lie above every [`Errno`](crate::Errno), with
/// which they share a reply's status.
#[repr(u16)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The caller named an empty or revoked slot, or lacks the right.
    Denied = 0x1000,
    /// The caller passed a value that is out of range.
    Invalid,
    /// The caller named memory that is not there, or is not its own.
    BadAddress,
    NoMemory,
    /// The object is still in use.
    Busy,
    Interrupted,
    TimedOut,
    /// The server faulted during the call, or is not running.
    ServerDied,
    /// The wait could never end.
    Deadlock,
}

impl Error {
    /// The error behind a status that is not 0; a server's own errors are `Invalid`.
    pub fn from_status(status: u16) -> Self {
        use Error::*;
        [Denied, Invalid, BadAddress, NoMemory, Busy, Interrupted, TimedOut, ServerDied, Deadlock]
            .get(usize::from(status.wrapping_sub(Denied as u16)))
            .copied()
            .unwrap_or(Invalid)
    }
}
