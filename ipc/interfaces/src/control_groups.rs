//! The hierarchy of control groups: served by proc, for fs, which keeps their names and permissions.

use tessera_runtime::account::BudgetId;
use tessera_runtime::{interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Pid, Result};

/// None is used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(pub u64);

impl GroupId {
    pub const ROOT: Self = Self(0);
}

word!(newtype GroupId);

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Controllers: u32 {
        const CPU = 1;
        const MEMORY = 2;
        const PIDS = 4;
    }
}

word!(flags Controllers);

/// As any limit.
pub const UNLIMITED: u64 = u64::MAX;

/// Counts include the groups below. Times are in nanoseconds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct GroupStatus {
    /// The bits of its own [`Controllers`], and of those that its children have.
    pub controllers: u32,
    pub delegated: u32,
    /// Not 0 if it has a live process.
    pub populated: u32,
    /// The number of the budget that its processes are charged to.
    pub budget: u32,
    /// Threads and zombies: now, at most so far, and allowed; and how many were refused.
    pub tasks: u64,
    pub peak_tasks: u64,
    pub max_tasks: u64,
    pub refused_tasks: u64,
    pub cpu_time: u64,
    pub system_time: u64,
    pub quota: u64,
    pub period: u64,
    /// Those in which it ran, and those of them in which it had to wait, and for how long.
    pub periods: u64,
    pub throttled_periods: u64,
    pub throttled_time: u64,
}

/// Each method has the checks and errors of the file of cgroup v2 that it names. A group that has
/// gone, or lacks the controller, gives `ENODEV`.
#[interface("control-groups")]
pub trait ControlGroups {
    fn create(&self, parent: GroupId) -> Result<GroupId>;
    fn remove(&self, group: GroupId) -> Result<()>;
    fn status(&self, group: GroupId, status: &mut GroupStatus) -> Result<()>;
    /// The group of a process or thread, with 0 for the caller, and the id of that process.
    fn group_of(&self, id: Pid) -> Result<(GroupId, u32)>;
    /// Its own live processes from `from` on, in order, as far as they fit. Returns how many.
    fn members(&self, group: GroupId, from: Pid, into: &mut [Pid]) -> Result<usize>;
    /// `cgroup.procs`. It gives `ESRCH` unless the process is still in `from`.
    fn migrate(&self, process: Pid, from: GroupId, to: GroupId) -> Result<()>;
    /// `cgroup.subtree_control`.
    fn delegate(&self, group: GroupId, enable: Controllers, disable: Controllers) -> Result<()>;
    /// `cgroup.kill`.
    fn kill(&self, group: GroupId) -> Result<()>;
    /// `pids.max`.
    fn limit_tasks(&self, group: GroupId, most: u64) -> Result<()>;
    /// `cpu.max`.
    fn limit_cpu(&self, group: GroupId, quota: u64, period: u64) -> Result<()>;
    /// `memory.max`, in bytes. Returns the budget, which the caller has mem settle.
    fn limit_memory(&self, group: GroupId, bytes: u64) -> Result<BudgetId>;
}
