//! Job control, between proc and tty. tty knows which session has which terminal.
//!
//! proc holds no lock while it calls [`Terminals`], and [`Jobs`] never calls back, so tty may hold
//! its own.

use tessera_runtime::interface;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::capabilities::CapabilitySet;
use crate::files::{DeviceNumber, FileOwner};
use crate::signals::SignalInfo;
use crate::{Pid, Result};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Caller {
    pub process: Pid,
    pub group: Pid,
    pub session: Pid,
    pub euid: u32,
    /// Those in effect.
    pub capabilities: CapabilitySet,
    /// The signals that it blocks or ignores; signal `n` is bit `n - 1`.
    pub deaf_to: u64,
}

/// Whom a file's signals go to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Recipient {
    pub who: FileOwner,
    /// The real and effective ids of the user who chose it. It gets only what that user could send.
    pub uids: [u32; 2],
}

/// Served by proc, also to fs.
#[interface("jobs")]
pub trait Jobs {
    fn caller(&self, caller: &mut Caller) -> Result<()>;
    /// Sends a signal from the kernel to a process group.
    fn signal_group(&self, group: Pid, signal: u32) -> Result<()>;
    fn signal_process(&self, process: Pid, signal: u32) -> Result<()>;
    /// The session that a process group is in, or `ESRCH`.
    fn session_of(&self, group: Pid) -> Result<Pid>;
    fn is_orphaned(&self, group: Pid) -> Result<bool>;
    /// Signal 0 only checks that the recipient exists.
    fn signal_owner(&self, recipient: &Recipient, info: &SignalInfo) -> Result<()>;
}

/// Served by tty.
#[interface("terminals")]
pub trait Terminals {
    /// The session's leader has exited: hang up its foreground group and free its terminal.
    fn session_ended(&self, session: Pid) -> Result<()>;
    /// The foreground group of a process's controlling terminal, and that terminal's number, or `ENXIO`.
    fn controlling(&self, process: Pid, session: Pid, number: &mut DeviceNumber) -> Result<Pid>;
    /// `vhangup`: hangs up the caller's controlling terminal, if it has one.
    fn hang_up_own(&self) -> Result<()>;
}
