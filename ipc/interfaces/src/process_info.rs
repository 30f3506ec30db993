//! What procfs shows of processes: served by proc, for fs.

use tessera_runtime::account::Kind;
use tessera_runtime::{LeaseMut, SpaceId, ThreadId, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::capabilities::Capabilities;
use crate::processes::{Census, Class, Limit, Name, Policy, Usage};
use crate::{Pid, Result};

/// What a lookup needs to know of a thread. The flags are 0 or 1.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Summary {
    pub process: Pid,
    /// The effective ids.
    pub uid: u32,
    pub gid: u32,
    /// It, or if it has exited another thread of its process, and its space. The space is 0 for a
    /// zombie, which has neither.
    pub thread: ThreadId,
    pub space: SpaceId,
    pub dumpable: u8,
    /// The caller is in the same process.
    pub is_callers: u8,
    /// The caller may look into it: "Ptrace access mode checking" in ptrace(2).
    pub inspectable: u8,
    pub reserved: u8,
    /// An address in the program's own file.
    pub program: u64,
}

/// Where things lay when a program started. Pairs are a start and an end.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Landmarks {
    pub code: [u64; 2],
    pub data: [u64; 2],
    pub stack: u64,
    pub arguments: [u64; 2],
    pub environment: [u64; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Status {
    pub summary: Summary,
    /// Padded with NUL bytes.
    pub name: [u8; 16],
    pub id: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    pub tracer: Pid,
    /// One of the letters `R`, `S`, `D`, `T`, `t` and `Z`.
    pub state: u32,
    /// Real, effective, saved and file-system ids.
    pub uids: [u32; 4],
    pub gids: [u32; 4],
    pub capabilities: Capabilities,
    pub threads: u32,
    /// The core that it last ran on, and a mask of those that it may.
    pub core: u32,
    pub affinity: u32,
    /// What its parent is sent and told when it ends. A thread that is not the leader has -1 and 0.
    pub exit_signal: i32,
    pub exit_status: u32,
    pub has_executed: u32,
    pub no_new_privileges: u32,
    pub oom_adjustment: i32,
    pub policy: Policy,
    pub reserved: u32,
    /// In nanoseconds.
    pub started: u64,
    pub usage: Usage,
    /// Of the children that it has reaped.
    pub children_usage: Usage,
    /// Sets of signals.
    pub pending: u64,
    pub shared_pending: u64,
    pub blocked: u64,
    pub ignored: u64,
    pub caught: u64,
    /// How many signals wait for it or its process.
    pub queued: u64,
    pub landmarks: Landmarks,
    pub limits: [Limit; 16],
    /// The bytes that services hold for its process, by [`Kind`].
    pub held: [u64; Kind::HELD],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Text {
    CommandLine,
    Environment,
    /// The absolute path of its program.
    Executable,
    AuxiliaryVector,
    /// An array of `u32`.
    Groups,
    /// An array of [`Pid`]: the processes whose parent is this thread.
    Children,
}

word!(
    enum Text {
        CommandLine,
        Environment,
        Executable,
        AuxiliaryVector,
        Groups,
        Children,
    }
);

/// An `id` is a thread's, or that of a process whose leader has exited. An unknown one gives `ESRCH`.
#[interface("process-info")]
pub trait ProcessInfo {
    /// The caller's process, and its own id.
    fn current(&self) -> Result<(Pid, u32)>;
    /// Processes from `from` on, in order, as far as they fit. Returns how many.
    fn list(&self, from: Pid, into: &mut [Pid]) -> Result<usize>;
    /// The same for the threads of a process, with the leader even if it has exited.
    fn threads(&self, id: Pid, from: Pid, into: &mut [Pid]) -> Result<usize>;
    fn summary(&self, id: Pid, summary: &mut Summary) -> Result<()>;
    /// With `whole`, its `usage` is that of the process.
    fn status(&self, id: Pid, whole: bool, status: &mut Status) -> Result<()>;
    /// Reads from `offset`, and returns how much.
    fn text(&self, id: Pid, which: Text, offset: u64, into: LeaseMut<'_>) -> Result<usize>;
    /// As [`Processes::census`](crate::processes::Processes::census).
    fn totals(&self, census: &mut Census) -> Result<()>;
    /// The host's or the domain's name, padded with NUL bytes.
    fn node_name(&self, which: Name, into: &mut [u8; 65]) -> Result<()>;
    /// Sets the name of a thread in the caller's process or, ignoring `id`, of the host or domain.
    fn rename(&self, which: Name, id: Pid, name: &[u8]) -> Result<()>;
    /// Sets `oom_score_adj`.
    fn adjust_badness(&self, id: Pid, adjustment: i32) -> Result<()>;
    /// Sets the class of a thread or, with `whole`, of all in its process. If one is refused, none changes.
    fn set_class(&self, id: Pid, whole: bool, class: Class) -> Result<()>;
}
