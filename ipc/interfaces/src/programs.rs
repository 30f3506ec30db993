//! Between the three parts that stand in for the shim: the POSIX *library* in each program, the
//! *carrier* at IC0, and the *steward* at IC2. `docs/posix.md` says what each does.

use tessera_runtime::abi::bundle::{MAX_ROUTES, Route};
use tessera_runtime::abi::call::Slot;
use tessera_runtime::{Instant, Lease, LeaseMut, SpaceId, ThreadId, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::files::{At, FileId};
use crate::sockets::SocketId;
use crate::{Pid, Result};

/// A program's calls on this slot are for the carrier itself. The method is a [`Request`].
pub const CARRIER_SLOT: Slot = Slot(15);

/// Each comment gives the words and the reply. Methods 0 and 1 would make headers that are numbers of
/// Linux's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// The address of a [`Welcome`] to fill. It must be a program's first call.
    Hello = 2,
    /// The address of the thread's [`Flags`], and the function that an interruption or a fault calls,
    /// with the address of a frame → the thread's id.
    Register,
    /// Clears the thread's interruption, unless that is a kill.
    Acknowledge,
    /// A frame. Goes on from where that was made.
    Resume,
    /// The thread pointer.
    SetThreadPointer,
    /// → the wall clock's epoch.
    Epoch,
    /// A shared object or 0, an offset in that, the word's address, its expected value, a deadline.
    Wait,
    /// A shared object or 0, an offset, the most threads to wake → threads woken.
    Wake,
    /// A function, its stack, two arguments, a thread pointer, the address of a word for the id → the id.
    Spawn,
    /// → the child's id, or 0 in the child. The steward must have a bequest for it.
    Fork,
    /// An exit code, the address of a word to clear and wake, an address and a length to unmap. The thread
    /// ends, unless the steward has a program for it.
    Leave,
}

word!(
    enum Request {
        Hello,
        Register,
        Acknowledge,
        Resume,
        SetThreadPointer,
        Epoch,
        Wait,
        Wake,
        Spawn,
        Fork,
        Leave,
    }
);

/// A program's share of the core's `Info`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct Welcome {
    pub tick_scale: u64,
    pub ram: u64,
    pub cpus: u32,
    pub route_count: u32,
    pub routes: [Route; MAX_ROUTES],
}

/// Two words of a thread's. While it has set the first, an interruption only sets the second.
pub type Flags = [u32; 2];

/// Why a thread cannot go on as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A page fault that mem has refused.
    Page,
    IllegalInstruction,
    Breakpoint,
    Misaligned,
    DivideByZero,
    FloatingPoint,
    Protection,
    Bus,
    /// Its first call was not `Hello`.
    Stranger,
}

word!(
    enum Cause {
        Page,
        IllegalInstruction,
        Breakpoint,
        Misaligned,
        DivideByZero,
        FloatingPoint,
        Protection,
        Bus,
        Stranger,
    }
);

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Start {
    pub entry: u64,
    pub stack: u64,
    pub space: SpaceId,
    pub padding: u32,
}

/// Served by the carrier, for the steward.
#[interface("carrier")]
pub trait Carrier {
    /// Starts a thread that calls [`Lives::first_program`].
    fn launch(&self) -> Result<()>;
    /// Makes the Events token hold record `index`, in pages that the domain `writer` gets.
    fn extend_events(&self, index: u32, writer: u32) -> Result<()>;
}

/// Served by the steward, for the carrier, which does not let programs call it.
#[interface("lives")]
pub trait Lives {
    fn first_program(&self, start: &mut Start) -> Result<()>;
    /// Records a thread that is about to start: in the caller's process, or in a copy of that.
    /// Returns its id and its space.
    fn admit(&self, thread: ThreadId, is_fork: bool) -> Result<(Pid, u32)>;
    /// Raises the signal for a fault. `status` is mem's. With `fatal`, no handler will run.
    fn fault(&self, cause: Cause, address: u64, status: u16, fatal: bool) -> Result<()>;
    /// The caller has left its space. Returns whether it has another program; if not, it has ended.
    fn leave(&self, code: u8, next: &mut Start) -> Result<bool>;
}

/// What the library cannot read from a persona.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Particulars {
    pub limits: [u64; 16],
    pub capabilities: u64,
    pub mask: u64,
    pub pid: Pid,
    pub tid: Pid,
    pub parent: Pid,
    pub space: SpaceId,
    pub context: u32,
    pub padding: u32,
}

/// A descriptor that a child, or the next program, is to have.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Heirloom {
    pub descriptor: u32,
    pub file: FileId,
    /// Unless `family` is 0.
    pub socket: SocketId,
    pub family: u16,
    pub kind: u16,
    pub close_on_exec: u8,
    pub path_only: u8,
    pub nonblocking: u8,
    pub has_listened: u8,
}

/// Served by the steward, for the library.
#[interface("steward")]
pub trait Steward {
    fn particulars(&self, into: &mut Particulars) -> Result<()>;
    /// Sets the caller's signal mask. Returns the signals that are pending.
    fn set_mask(&self, mask: u64) -> Result<u64>;
    /// Whether setting the wall clock is to interrupt the caller.
    fn follow_wall_clock(&self, on: bool) -> Result<()>;
    fn random(&self, into: LeaseMut<'_>) -> Result<usize>;

    /// Takes over closing a file that the caller's process has just opened, and with `is_socket` a socket.
    fn hold(&self, file: FileId, is_socket: bool, socket: SocketId) -> Result<()>;
    /// The file is closed once no process holds it.
    fn release(&self, file: FileId) -> Result<()>;
    /// The process has taken record locks, which its end must release.
    fn note_record_locks(&self) -> Result<()>;
    /// `poll`, on `Watch`es whose descriptors are indexes into the `FileId`s of `files`.
    fn poll(
        &self,
        files: Lease<'_>,
        watches: Lease<'_>,
        into: LeaseMut<'_>,
        always: u16,
        deadline: Instant,
    ) -> Result<usize>;

    /// Leaves [`Heirloom`]s for the caller's next fork or program.
    fn bequeath(&self, heirlooms: Lease<'_>) -> Result<()>;
    /// Takes some of those that the caller's process began with. Returns how many.
    fn inherit(&self, into: &mut [Heirloom]) -> Result<usize>;
    /// As `Processes::exec`. The program starts when the caller leaves.
    fn exec(&self, at: At, strings: Lease<'_>, arguments: u32) -> Result<()>;
}
