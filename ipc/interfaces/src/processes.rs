//! Processes, threads and their attributes: served by proc, for the shim.
//!
//! proc knows the caller by its thread. A thread that it has not been told of gets `ESRCH`. Where a
//! method takes the id of a process or thread, 0 means the caller's.

use core::sync::atomic::{AtomicU32, AtomicU64};

use tessera_runtime::abi::call::TICK_NANOS;
use tessera_runtime::abi::token::{Record, Table};
use tessera_runtime::{Lease, LeaseMut, SpaceId, ThreadId, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::capabilities::Capabilities;
use crate::files::{At, Identity};
use crate::process_handles::Handle;
use crate::signals::SignalInfo;
use crate::{Pid, Result};

/// What the shim reads of a thread without a call, by [`ThreadId`]. proc fills it in when it learns
/// of the thread, and writes every field but the shim's own from then on.
#[repr(C)]
#[derive(FromBytes)]
pub struct Persona {
    /// The signals pending for the thread or its process. Signal `n` is bit `n - 1`.
    pub pending: AtomicU64,
    /// The signal mask, never with `SIGKILL` or `SIGSTOP`. Only the thread itself writes it: in the
    /// shim, or in [`Signals::force`](crate::signals::Signals::force). The shim stores it and then
    /// loads `pending`, both `SeqCst`; if `pending & !blocked != 0` it acts as if interrupted.
    pub blocked: AtomicU64,
    /// The effective capabilities. `CAP_*` number `n` is bit `n`.
    pub capabilities: AtomicU64,
    /// The soft limits, by `RLIMIT_*`.
    pub limits: [AtomicU64; 16],
    /// The address of its list of robust futexes, which the shim writes. It is 0 when the thread ends.
    pub robust_list: AtomicU64,
    pub pid: AtomicU32,
    pub tid: AtomicU32,
    pub parent: AtomicU32,
    /// The most pages that were ever resident in a space that it has released. The shim writes it.
    pub peak_resident: AtomicU32,
    /// The shim's: not 0 during a wait that must be interrupted, and so begun again, if the wall
    /// clock is set.
    pub on_wall_clock: AtomicU32,
    /// The process that traces it, or 0.
    pub tracer: AtomicU32,
    /// Not 0 while it still has the close-on-exec descriptors of a program that was not dumpable.
    /// proc sets it in `exec`, and the shim clears it.
    pub has_secrets: AtomicU32,
    /// Real, effective, saved and file-system ids.
    pub uids: [AtomicU32; 4],
    pub gids: [AtomicU32; 4],
}

impl Record for Persona {
    const TABLE: Table = Table::Persona;
}

/// The most bytes of strings that [`Processes::exec`] can accept; `RLIMIT_STACK` may allow fewer.
pub const MAX_EXEC_STRINGS: usize = 6 << 20;
/// `threads-max`: the most threads in all processes together. Each has stacks in the core's pool, and
/// services need a few ids for their own.
pub fn max_threads() -> usize {
    let info = tessera_runtime::info();
    (info.ram as usize / (112 << 10)).min((info.threads as usize).saturating_sub(128)).max(256)
}

/// The most processes, zombies included: few enough that small ones cannot use up RAM.
pub fn max_processes() -> usize {
    let info = tessera_runtime::info();
    (info.ram as usize / (256 << 10)).min(info.threads as usize).max(128)
}

/// The highest `RLIMIT_NOFILE`: Linux's default `fs.nr_open`.
pub const MAX_FILES: u64 = 1 << 20;
/// The most supplementary groups: as many as fs takes in one call.
pub const MAX_GROUPS: usize = 1024;
/// As a user or group id: leave it as it is.
pub const KEEP_ID: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ExecRequest {
    /// `AT_HWCAP` and `AT_HWCAP2`.
    pub hwcap: [u64; 2],
    /// How many of the strings after the path are arguments. The rest are the environment.
    pub arguments: u32,
    /// `execveat`'s descriptor, or `AT_FDCWD`. It only serves to spell `/dev/fd/N/path`.
    pub descriptor: i32,
    /// Not 0 if that descriptor is close-on-exec, so that an interpreter could not open the script.
    pub descriptor_closes: u32,
    /// Not 0 for `AT_SYMLINK_NOFOLLOW`.
    pub no_follow: u32,
}

/// A program that is ready to run.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Program {
    pub entry: u64,
    pub stack: u64,
    /// Where a signal handler without a restorer returns to, or 0 if it cannot.
    pub restorer: u64,
    /// The shim owns it from now on.
    pub space: SpaceId,
    /// Not 0 if the thread's ids or capabilities changed, so that fs must be told.
    pub ids_changed: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Usage {
    /// Nanoseconds on a core.
    pub cpu_time: u64,
    /// The part of that which was not the application's own.
    pub system_time: u64,
    /// Voluntary and involuntary context switches.
    pub waits: u64,
    pub preemptions: u64,
    pub faults: u64,
    /// In pages, as in the [`Persona`]: a space that is still in use does not count.
    pub peak_resident: u64,
    /// The nanojoules that `cpu_time` took, by the energy model.
    pub energy: u64,
}

/// Counts of the system's threads.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Census {
    /// Averages of `running` over 1, 5 and 15 minutes, in units of [`LOAD_ONE`](Self::LOAD_ONE).
    pub loads: [u64; 3],
    /// Since boot.
    pub started: u64,
    pub threads: u32,
    /// Those that have a core or want one.
    pub running: u32,
    pub last_id: Pid,
    pub reserved: u32,
}

impl Census {
    pub const LOAD_ONE: u64 = 1 << 16;
}

/// A child's change of state.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Waited {
    /// For `waitid`.
    pub info: SignalInfo,
    pub usage: Usage,
    /// For `wait4`.
    pub status: u32,
    pub pid: Pid,
}

/// Linux's `struct rlimit64`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

/// In nanoseconds. A `value` of 0 means that the timer is off.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct TimerSetting {
    pub interval: u64,
    pub value: u64,
}

/// How a thread is scheduled.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Policy {
    /// A `SCHED_*`.
    pub kind: u32,
    /// From 1 to 99 for the real-time kinds, and otherwise 0.
    pub priority: u32,
    pub nice: i32,
    /// 0 or 1.
    pub reset_on_fork: u32,
    /// A [`Class`]. The real-time kinds keep it, and it does nothing to them.
    pub class: u32,
}

/// A class of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Default,
    Interactive,
    Background,
}

word!(
    enum Class {
        Default,
        Interactive,
        Background,
    }
);

impl Policy {
    /// The nanoseconds after which it makes way for an equal; 0 for never.
    pub fn turn(&self) -> u32 {
        const FIFO: u32 = 1;
        const ROUND_ROBIN: u32 = 2;
        match self.kind {
            FIFO => 0,
            ROUND_ROBIN => 100_000_000,
            _ => TICK_NANOS as u32,
        }
    }
}

/// Which call of the `set*id` family, and so how many of the three ids count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdChange {
    /// `setuid` or `setgid`.
    Plain,
    RealEffective,
    RealEffectiveSaved,
    /// `setfsuid` or `setfsgid`. The shim ignores `EPERM`, and returns the old id either way.
    FileSystem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    /// The calling thread's. It is cut to 15 bytes.
    Thread,
    /// `uname`'s, of at most 64 bytes.
    Host,
    Domain,
}

word!(
    enum IdChange {
        Plain,
        RealEffective,
        RealEffectiveSaved,
        FileSystem,
    }
);
word!(
    enum Name {
        Thread,
        Host,
        Domain,
    }
);

/// Unless a method says otherwise, it is the Linux call that it names, with that call's checks.
#[interface("processes")]
pub trait Processes {
    /// Makes the calling thread a new process of root's, which has no program until it calls
    /// [`exec`](Self::exec): process 1 the first time, and after that a child of it in a session of
    /// its own. If that `exec` fails, [`exit_thread`](Self::exit_thread) removes it without trace.
    fn adopt(&self) -> Result<Pid>;
    /// Records `thread`, which has not started, as the result of `clone` with these `CLONE_*` flags
    /// (the exit signal in the low byte), running in `space`. It fills in the thread's [`Persona`],
    /// `blocked` included, and returns its handle. Its tid is `chosen`, unless that is 0.
    /// proc may interrupt the thread before it starts, and
    /// that must not be lost. It cannot be undone: the shim must start the thread.
    ///
    /// `EINTR` means that the caller's process is stopping or ending; always restart the call.
    fn clone_thread(
        &self,
        flags: u64,
        thread: ThreadId,
        space: SpaceId,
        chosen: Pid,
    ) -> Result<Handle>;
    /// `execveat`. `strings` holds the path, the arguments and the environment, each ending with a
    /// NUL. An empty path names `at.directory`. On failure nothing has changed, unless the caller
    /// is being killed. On success the process's other threads have called `exit_thread`, the
    /// caller's tid is the pid, and the shim moves the thread to the new space.
    fn exec(
        &self,
        at: At,
        strings: Lease<'_>,
        options: &ExecRequest,
        program: &mut Program,
    ) -> Result<()>;
    /// The first half of `exit` and, with `group`, of `exit_group`. If the process is to end, this
    /// fixes its exit code, before closing its files can raise a signal, and kills its other threads.
    fn begin_exit(&self, code: u8, group: bool) -> Result<()>;
    /// Every thread's last call, after the shim has closed its files and before its [`ThreadId`]
    /// can be reused. `code` is ignored if the whole process is ending already.
    fn exit_thread(&self, code: u8) -> Result<()>;
    /// `waitid`: `kind` is `P_ALL`, `P_PID`, `P_PGID` (where `id` 0 is the caller's group) or
    /// `P_PIDFD` (where it is a [`Handle`]), and `options` are its `W*` and `__W*` flags; for `wait4`, add `WEXITED`. With `WNOHANG` and
    /// nothing to report, `waited` is all zeros. `EINTR` is restartable.
    fn wait(&self, kind: u32, id: i64, options: u32, waited: &mut Waited) -> Result<()>;

    /// `setsid`.
    fn new_session(&self) -> Result<Pid>;
    /// `setpgid`.
    fn set_group(&self, process: i32, group: i32) -> Result<()>;
    /// `getpgid`.
    fn group(&self, process: i32) -> Result<Pid>;
    /// `getsid`.
    fn session(&self, process: i32) -> Result<Pid>;

    /// Changes the calling thread's user ids, or with `group` its group ids. The arguments are in
    /// the Linux call's order. The shim then passes its [`identities`](Self::identities) on to fs.
    fn set_ids(&self, group: bool, change: IdChange, a: u32, b: u32, c: u32) -> Result<()>;
    /// `setgroups`, from an array of `u32`.
    fn set_groups(&self, groups: Lease<'_>) -> Result<()>;
    /// `getgroups`, into an array of `u32`. Returns how many there are, also for an empty lease.
    fn groups(&self, into: LeaseMut<'_>) -> Result<usize>;
    /// The caller's, as [`Files::set_credentials`](crate::files::Files::set_credentials) takes them.
    /// Returns how many groups it has.
    fn identities(&self, identities: &mut [Identity; 2]) -> Result<usize>;
    /// `capget`.
    fn capabilities(&self, thread: i32, capabilities: &mut Capabilities) -> Result<()>;
    /// `capset`, for the calling thread.
    fn set_capabilities(&self, effective: u64, permitted: u64, inheritable: u64) -> Result<()>;

    /// `prlimit`. It sets the limit to `soft` and `hard` only with `set`.
    fn limit(
        &self,
        process: i32,
        resource: u32,
        set: bool,
        soft: u64,
        hard: u64,
        old: &mut Limit,
    ) -> Result<()>;
    /// `getrusage`, with its `RUSAGE_*`; also for `times`.
    fn usage(&self, who: i32, usage: &mut Usage) -> Result<()>;
    /// `getitimer`, and with `set` also `setitimer`; also for `alarm`.
    fn interval_timer(
        &self,
        which: u32,
        set: bool,
        value: u64,
        interval: u64,
        old: &mut TimerSetting,
    ) -> Result<()>;

    /// `getpriority`, but it returns the nice value itself.
    fn nice(&self, which: u32, who: u32) -> Result<i32>;
    /// `setpriority`.
    fn set_nice(&self, which: u32, who: u32, nice: i32) -> Result<()>;
    fn policy(&self, thread: i32, policy: &mut Policy) -> Result<()>;
    /// `sched_setattr`.
    fn set_policy(&self, thread: i32, policy: &Policy) -> Result<()>;
    /// The live thread with this id. With `inspecting`, `EPERM` if the caller may not look into it.
    fn find_thread(&self, id: Pid, inspecting: bool) -> Result<ThreadId>;
    /// `sched_getaffinity`, as a mask of cores.
    fn affinity(&self, thread: i32) -> Result<u64>;
    fn set_affinity(&self, thread: i32, cores: u64) -> Result<()>;

    /// Writes the name, without a NUL, as far as it fits. Returns how much.
    fn name(&self, which: Name, into: LeaseMut<'_>) -> Result<usize>;
    /// `name` has no NUL.
    fn set_name(&self, which: Name, name: Lease<'_>) -> Result<()>;
    /// `prctl`, for the options that take no pointer; any other is `EINVAL`. A `PR_GET_*` returns
    /// the value, and the shim stores it if that option wants it stored.
    fn control(&self, option: u32, a: u64, b: u64, c: u64, d: u64) -> Result<u64>;
    /// `personality`.
    fn personality(&self, new: u32) -> Result<u32>;
    /// `ioprio_get`.
    fn io_priority(&self, which: u32, who: u32) -> Result<u32>;
    /// `ioprio_set`.
    fn set_io_priority(&self, which: u32, who: u32, priority: u32) -> Result<()>;
    /// Whether the caller is the only thread with its signal handlers.
    fn is_alone(&self) -> Result<bool>;
    /// Returns the caller's memory policy, and with `set` changes it. It is a mode and its flags.
    fn memory_policy(&self, set: bool, policy: u32) -> Result<u32>;
    /// `reboot`, with its `LINUX_REBOOT_CMD_*`. The shim checks the magic numbers.
    fn reboot(&self, command: u32) -> Result<()>;
    /// For `sysinfo`.
    fn census(&self, census: &mut Census) -> Result<()>;
    /// `EAGAIN` if a limit would refuse [`clone_thread`](Self::clone_thread) now.
    fn admit_clone(&self, same_process: bool) -> Result<()>;
}
