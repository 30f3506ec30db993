//! The hierarchy of control groups, for fs.

use tessera_interfaces::control_groups::{ControlGroups, Controllers, GroupId, GroupStatus};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::account::BudgetId;
use tessera_runtime::thread::current;
use tessera_runtime::{SpaceId, time};

use super::process_info::fill;
use crate::Proc;

impl Proc {
    /// Follows a change that may have given processes other budgets and quotas.
    fn regroup(&self, spaces: impl IntoIterator<Item = SpaceId>) {
        self.quotas_changed.notify_all();
        // It fails only if the space has gone.
        spaces.into_iter().for_each(|space| _ = self.memory.revoke_allowance(space));
    }
}

impl ControlGroups for Proc {
    fn create(&self, parent: GroupId) -> Result<GroupId> {
        self.table.lock().hierarchy.create(parent)
    }

    fn remove(&self, group: GroupId) -> Result<()> {
        self.table.lock().remove_control_group(group)
    }

    fn status(&self, group: GroupId, status: &mut GroupStatus) -> Result<()> {
        self.table.lock().control_group_status(group).map(|found| *status = found)
    }

    fn group_of(&self, id: Pid) -> Result<(GroupId, u32)> {
        let table = self.table.lock();
        let process = table.named_process(current(), id.0 as i32)?;
        Ok((process.membership.group, process.pid.0))
    }

    fn members(&self, group: GroupId, from: Pid, into: &mut [Pid]) -> Result<usize> {
        Ok(fill(into, self.table.lock().control_group_members(group, from)?))
    }

    fn migrate(&self, process: Pid, from: GroupId, to: GroupId) -> Result<()> {
        let space = self.table.lock().migrate(process, from, to)?;
        self.regroup(space);
        Ok(())
    }

    fn delegate(&self, group: GroupId, enable: Controllers, disable: Controllers) -> Result<()> {
        let spaces = self.table.lock().delegate(group, enable, disable)?;
        self.regroup(spaces);
        Ok(())
    }

    fn kill(&self, group: GroupId) -> Result<()> {
        self.table.lock().kill_control_group(group)
    }

    fn limit_tasks(&self, group: GroupId, most: u64) -> Result<()> {
        self.table.lock().hierarchy.limit_tasks(group, most)
    }

    fn limit_cpu(&self, group: GroupId, quota: u64, period: u64) -> Result<()> {
        self.table.lock().limit_cpu(group, quota, period, time::now())?;
        self.timers_changed.notify_all();
        self.quotas_changed.notify_all();
        Ok(())
    }

    fn limit_memory(&self, group: GroupId, bytes: u64) -> Result<BudgetId> {
        self.table.lock().hierarchy.limit_memory(group, bytes)
    }
}
