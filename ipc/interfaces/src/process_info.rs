//! What procfs shows of processes: served by proc, for fs.

use tessera_runtime::{LeaseMut, SpaceId, ThreadId, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Pid, Result};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Status {
    /// Padded with NUL bytes.
    pub name: [u8; 16],
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    /// Real, effective, saved and file-system ids.
    pub uids: [u32; 4],
    pub gids: [u32; 4],
    /// One of the letters `R`, `S`, `T` and `Z`.
    pub state: u32,
    pub threads: u32,
    /// One of its threads, and its space. The space is 0 for a zombie, which has neither.
    pub thread: ThreadId,
    pub space: SpaceId,
    pub nice: i64,
    /// Nanoseconds: when it started, its own time on a core, and that of the children it has reaped.
    pub started: u64,
    pub cpu_time: u64,
    pub children_time: u64,
    /// Sets of signals.
    pub pending: u64,
    pub blocked: u64,
    pub ignored: u64,
    pub caught: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Text {
    CommandLine,
    Environment,
    /// The absolute path of its program.
    Executable,
}

word!(
    enum Text {
        CommandLine,
        Environment,
        Executable,
    }
);

/// A process that does not exist gives `ESRCH`.
#[interface("process-info")]
pub trait ProcessInfo {
    /// The caller's process.
    fn current(&self) -> Result<Pid>;
    /// Processes from `from` on, in order, as far as they fit. Returns how many.
    fn list(&self, from: Pid, into: &mut [Pid]) -> Result<usize>;
    fn status(&self, process: Pid, status: &mut Status) -> Result<()>;
    /// Reads from `offset`, and returns how much.
    fn text(&self, process: Pid, which: Text, offset: u64, into: LeaseMut<'_>) -> Result<usize>;
}
