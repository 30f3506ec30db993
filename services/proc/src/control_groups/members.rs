//! Processes in their groups: coming, going and moving, the count of tasks, and their records in the Accounts token.

use alloc::vec::Vec;

use tessera_interfaces::control_groups::{Controllers, GroupId, UNLIMITED};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::abi::layout::{PAGE_SIZE, STACK_SPAN};
use tessera_runtime::account::{Account, BudgetId, Charge, Kind};
use tessera_runtime::{Errno, SpaceId, ThreadId};

use super::{Hierarchy, ROOT};
use crate::load;
use crate::table::Table;
use crate::task::{Process, Thread};

/// Its stack in the core, and its records.
const THREAD_BYTES: usize = STACK_SPAN as usize - PAGE_SIZE + size_of::<Thread>();
/// Linux's `PID_MAX_LIMIT`.
const MAX_TASK_LIMIT: u64 = 1 << 22;

/// Threads and zombies.
#[derive(Clone, Copy, Default)]
pub struct Tasks {
    pub count: u64,
    pub peak: u64,
    pub limit: Option<u64>,
    pub refused: u64,
}

/// On a core, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub total: u64,
    pub system: u64,
}

impl Times {
    fn add(&mut self, more: Self) {
        (self.total, self.system) = (self.total + more.total, self.system + more.system);
    }
}

/// The numbers of the records that processes have. There is one for each thread, so they cannot run out.
#[derive(Default)]
pub struct Records {
    free: Vec<u16>,
    used: u16,
}

/// A process's.
#[derive(Default)]
pub struct Membership {
    pub group: GroupId,
    budget: BudgetId,
    /// While it lives.
    record: Option<u16>,
    /// The tasks that its groups count for it.
    counted: u64,
    /// What it had used when it joined.
    before: Times,
}

impl Membership {
    pub fn offspring(&self) -> Self {
        Self { group: self.group, budget: self.budget, ..Self::default() }
    }

    pub fn budget(&self) -> BudgetId {
        self.budget
    }

    #[inline]
    fn account(&self) -> Option<&'static Account> {
        Account::at(self.record?.into())
    }

    /// The bytes that services hold for it.
    pub fn held(&self) -> [u64; Kind::HELD] {
        self.account().map(|account| account.holder().held).unwrap_or_default()
    }
}

impl Process {
    /// Follows a change of its space or its budget, or its being doomed.
    #[inline]
    pub fn publish_account(&self) {
        if let Some(account) = self.membership.account() {
            account.describe(self.space, self.membership.budget, self.ending.is_some());
        }
    }

    #[inline]
    fn assign(&self, thread: ThreadId) {
        if let Some(account) = Account::at(thread.0) {
            account.assign(self.membership.record, self.membership.budget);
        }
    }

    /// Has what is done on a new thread charged to it. Returns the charge for the thread itself.
    #[inline]
    pub fn take_on(&self, thread: ThreadId) -> Charge {
        self.assign(thread);
        Charge::to(thread, Kind::Threads, THREAD_BYTES)
    }
}

impl Thread {
    /// It is ending, and may be a service's next.
    #[inline]
    pub fn close_account(&mut self) {
        self.charge = Charge::default();
        if let Some(account) = Account::at(self.id.0) {
            account.assign(None, BudgetId::ROOT);
        }
    }
}

impl Hierarchy {
    /// Checks that a group may have one more task.
    #[inline]
    pub fn admit_task(&mut self, id: GroupId) -> Result<()> {
        if id == ROOT {
            return Ok(());
        }
        let is_full = |tasks: Tasks| tasks.limit.is_some_and(|limit| tasks.count >= limit);
        let Some((full, _)) = self.chain(id).find(|(_, it)| is_full(it.tasks)) else {
            return Ok(());
        };
        self.change_chain(full, |group| group.tasks.refused += 1);
        Err(Errno::EAGAIN)
    }

    pub fn limit_tasks(&mut self, id: GroupId, most: u64) -> Result<()> {
        let limit = Some(most).filter(|&most| most != UNLIMITED);
        if limit > Some(MAX_TASK_LIMIT) {
            return Err(Errno::EINVAL);
        }
        self.controlled(id, Controllers::PIDS).map(|group| group.tasks.limit = limit)
    }

    /// For a new process, which has no thread yet.
    #[inline]
    pub fn enrol(&mut self, process: &mut Process) {
        let Records { free, used } = &mut self.records;
        let record = free.pop().unwrap_or_else(|| core::mem::replace(used, *used + 1));
        process.membership.record = Some(record);
        process.membership.account().inspect(|account| account.open());
        process.publish_account();
        self.change_chain(process.membership.group, |group| _ = group.members.insert(process.pid));
    }

    /// Follows a change in a process's threads.
    #[inline]
    pub fn count_tasks(&mut self, process: &mut Process) {
        if process.membership.group != ROOT {
            // A leader that has exited counts until it is reaped.
            let count = process.threads.len() + usize::from(process.last_traits.is_some());
            self.set_count(&mut process.membership, count as u64);
        }
    }

    #[inline]
    pub fn set_count(&mut self, membership: &mut Membership, count: u64) {
        let old = core::mem::replace(&mut membership.counted, count);
        self.change_chain(membership.group, |group| {
            group.tasks.count = group.tasks.count + count - old;
            group.tasks.peak = group.tasks.peak.max(group.tasks.count);
        });
    }
}

impl Table {
    /// What a process has used in all.
    fn times(&self, process: &Process) -> Times {
        let usage = self.usage_of(process);
        Times { total: usage.cpu_time, system: usage.system_time }
    }

    fn times_as_member(&self, pid: Pid) -> Times {
        let process = &self.processes[pid];
        let (now, before) = (self.times(process), process.membership.before);
        let (total, system) =
            (now.total.saturating_sub(before.total), now.system.saturating_sub(before.system));
        Times { total, system }
    }

    /// What has been used in a group and below it.
    pub(super) fn times_of(&self, id: GroupId) -> Times {
        let Ok(group) = self.hierarchy.get(id) else {
            return Times { total: load::busy_time(), system: load::system_time() };
        };
        let mut times = group.past;
        group.members.iter().for_each(|&pid| times.add(self.times_as_member(pid)));
        times
    }

    #[cold]
    fn leave_control_group(&mut self, pid: Pid) {
        let used = self.times_as_member(pid);
        self.hierarchy.change_chain(self.processes[pid].membership.group, |group| {
            group.members.remove(&pid);
            group.past.add(used);
        });
    }

    /// For a process whose last thread has exited, and that has no space now.
    #[inline]
    pub fn disenrol(&mut self, pid: Pid) {
        let process = &mut self.processes[pid];
        process.publish_account();
        self.hierarchy.records.free.extend(process.membership.record.take());
        if process.membership.group != ROOT {
            self.leave_control_group(pid);
        }
    }

    /// Gives a live process its group's budget. Returns its space if that is another.
    pub(super) fn assign_budget(&mut self, pid: Pid) -> Option<SpaceId> {
        let process = &mut self.processes[pid];
        let budget = self.hierarchy.budget_of(process.membership.group);
        let old = core::mem::replace(&mut process.membership.budget, budget);
        process.publish_account();
        process.threads.iter().for_each(|&thread| process.assign(thread));
        (old != budget).then_some(process.space)
    }

    /// Returns as [`assign_budget`](Self::assign_budget). As on Linux no limit bars it, and what it has been
    /// charged for stays where it is.
    pub fn migrate(&mut self, pid: Pid, from: GroupId, to: GroupId) -> Result<Option<SpaceId>> {
        let process = self.processes.get(pid)?;
        if process.membership.group != from {
            return Err(Errno::ESRCH);
        }
        self.hierarchy.check_destination(to)?;
        if process.is_zombie() || from == to {
            return Ok(None);
        }
        self.leave_control_group(pid);
        let before = self.times(&self.processes[pid]);
        let (process, hierarchy) = (&mut self.processes[pid], &mut self.hierarchy);
        hierarchy.set_count(&mut process.membership, 0);
        (process.membership.group, process.membership.before) = (to, before);
        hierarchy.change_chain(to, |group| _ = group.members.insert(pid));
        hierarchy.count_tasks(process);
        process.threads.iter().for_each(|&thread| hierarchy.submit(to, thread));
        Ok(self.assign_budget(pid))
    }
}
