//! `ptrace` and core dumps: served by proc, for the shim.
//!
//! proc decides when a traced thread stops and who hears of it. The thread leaves its registers with
//! proc while it is stopped, and goes on with what it gets back, so no thread touches another's.

use tessera_runtime::{SpaceId, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;
use crate::files::At;
use crate::signals::SignalInfo;

/// A thread's registers in Linux's formats, with room for any architecture's.
#[repr(C)]
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Registers {
    /// `NT_PRSTATUS`.
    pub general: [u64; 34],
    /// `NT_PRFPREG`, which on x86_64 is the start of `NT_X86_XSTATE`.
    pub floating: [u8; 832],
    /// `NT_ARM_TLS` and `NT_ARM_SYSTEM_CALL`.
    pub tls: u64,
    pub call: i64,
}

/// A thread that has stopped for its tracer.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Stopped {
    pub registers: Registers,
    /// All zeros in a stop that has none.
    pub info: SignalInfo,
    pub message: u64,
    pub blocked: u64,
    /// 0 if the tracer may not see its memory.
    pub space: SpaceId,
    pub padding: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// [`Next::Trap`](crate::signals::Next::Trap) has said so.
    Due,
    CallEntry,
    CallExit,
    /// A step has led into a signal handler.
    Handler,
    /// For these four, the message is the child's id.
    Fork,
    Vfork,
    Clone,
    VforkDone,
    /// The message is the id that the thread had.
    Exec,
    /// The message is its exit code.
    Exit,
}

bitflags::bitflags! {
    /// What a thread must stop for until its next stop, beside signals and events.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Pace: u8 {
        const CALLS = 1;
        const STEPS = 2;
        /// The entry to each call, which it then does not make.
        const EMULATE = 4;
    }
}

word!(
    enum Reason {
        Due,
        CallEntry,
        CallExit,
        Handler,
        Fork,
        Vfork,
        Clone,
        VforkDone,
        Exec,
        Exit,
    }
);
word!(flags Pace);

/// The methods that name a `tracee` give `ESRCH` unless it has stopped for the calling thread.
#[interface("debugging")]
pub trait Debugging {
    /// Stops the caller if its tracer wants that. `EINTR` means that it is being killed.
    fn stop(
        &self,
        reason: Reason,
        message: u64,
        registers: &Registers,
        resumed: &mut Registers,
    ) -> Result<Pace>;
    /// Adds the caller to its process's core dump, and returns when that is over. The thread that took
    /// the signal writes the file, in its working directory.
    fn dump(&self, at: At, registers: &Registers) -> Result<()>;

    /// The `PTRACE_*` requests that take no pointer: those that attach, resume or set options. Also
    /// `PTRACE_SETSIGMASK`, with the mask itself as `data`.
    fn request(&self, which: u32, tracee: i32, address: u64, data: u64) -> Result<()>;
    fn examine(&self, tracee: i32, stopped: &mut Stopped) -> Result<()>;
    fn set_registers(&self, tracee: i32, registers: &Registers) -> Result<()>;
    /// `PTRACE_SETSIGINFO`.
    fn set_info(&self, tracee: i32, info: &SignalInfo) -> Result<()>;
    /// One of the signals that are queued for it, or with `shared` for its process. Returns whether
    /// there are that many.
    fn queued(&self, tracee: i32, shared: bool, index: u64, info: &mut SignalInfo) -> Result<bool>;
}
