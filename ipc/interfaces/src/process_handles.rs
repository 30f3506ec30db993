//! Names for processes and threads that outlast their ids: served by proc, for the shim's pidfds and
//! for the calls that reach into another process.

use tessera_runtime::{SpaceId, ThreadId, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::readiness::ListId;
use crate::signals::SignalInfo;
use crate::{PID_LIMIT, Pid, Result};

/// An id, and the serial number of the thread that it was given to. It holds nothing in proc, and
/// gives `ESRCH` once what it names has been reaped.
#[repr(transparent)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Handle(pub u64);

word!(newtype Handle);

impl Handle {
    pub const fn new(id: Pid, serial: u64) -> Self {
        Self(serial * PID_LIMIT as u64 + id.0 as u64)
    }

    pub const fn id(self) -> Pid {
        Pid((self.0 % PID_LIMIT as u64) as u32)
    }
}

/// Who gets a signal that is sent through a handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Thread,
    Process,
    /// The process group that has the handle's id.
    Group,
}

word!(
    enum Scope {
        Thread,
        Process,
        Group,
    }
);

/// A live thread.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Subject {
    pub thread: ThreadId,
    pub space: SpaceId,
    /// The same for threads that share their signal handlers, and for no others.
    pub handlers: u64,
}

#[interface("process-handles")]
pub trait ProcessHandles {
    /// Without `thread`, the id must be a process's.
    fn open(&self, id: i32, thread: bool) -> Result<Handle>;
    /// Starts or, without `on`, stops publishing to `list` whether the process, or with `thread` the
    /// thread, has exited.
    fn watch(&self, handle: Handle, thread: bool, list: ListId, on: bool) -> Result<()>;
    /// `pidfd_send_signal`. `info` is empty, or holds the one that the sender has made.
    fn signal(&self, handle: Handle, scope: Scope, signal: u32, info: &[SignalInfo]) -> Result<()>;
    /// `EPERM` unless the caller could trace it. The thread may end or run another program at any
    /// time, so ask again after looking at it.
    fn inspect(&self, handle: Handle, subject: &mut Subject) -> Result<()>;
}
