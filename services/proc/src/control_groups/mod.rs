//! Control groups: the hierarchy, and cgroup v2's rules on where processes and controllers may be.
//!
//! The root has no record and no limit, so a process in it costs next to nothing here.

mod members;
mod memory;
mod quota;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use tessera_interfaces::control_groups::{Controllers, GroupId, GroupStatus, UNLIMITED};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::account::{Account, BudgetId, MAX_DEPTH};
use tessera_runtime::{Errno, SpaceId, budget};

pub use self::members::Membership;
use self::members::{Records, Tasks, Times};
use self::memory::Budgets;
use self::quota::Quota;
use crate::signal::Signal;
use crate::table::{INIT, Table};

const ROOT: GroupId = GroupId::ROOT;
const MAX_GROUPS: usize = 4096;
/// Linux calls these threaded: a group may both have processes and hand them down.
const MIXABLE: Controllers = Controllers::CPU.union(Controllers::PIDS);

#[derive(Default)]
struct Group {
    parent: GroupId,
    children: BTreeSet<GroupId>,
    /// The controllers that its children have.
    delegated: Controllers,
    /// The live processes in it and below it.
    members: BTreeSet<Pid>,
    tasks: Tasks,
    /// Of those that have left or ended.
    past: Times,
    /// The root's unless it has the memory controller.
    budget: BudgetId,
}

#[derive(Default)]
pub struct Hierarchy {
    groups: BTreeMap<GroupId, Group>,
    last_id: u64,
    /// The root's.
    children: BTreeSet<GroupId>,
    delegated: Controllers,
    quotas: BTreeMap<GroupId, Quota>,
    budgets: Budgets,
    records: Records,
}

impl Hierarchy {
    fn get(&self, id: GroupId) -> Result<&Group> {
        self.groups.get(&id).ok_or(Errno::ENODEV)
    }

    /// A group and those above it, without the root.
    fn chain(&self, id: GroupId) -> impl Iterator<Item = (GroupId, &Group)> {
        let entry = |id| Some((id, self.groups.get(&id)?));
        core::iter::successors(entry(id), move |(_, group)| entry(group.parent))
    }

    #[inline]
    fn change_chain(&mut self, mut id: GroupId, mut change: impl FnMut(&mut Group)) {
        while let Some(group) = self.groups.get_mut(&id) {
            change(group);
            id = group.parent;
        }
    }

    /// Its children, and the controllers that they have.
    fn below(&self, id: GroupId) -> Result<(&BTreeSet<GroupId>, Controllers)> {
        if id == ROOT {
            return Ok((&self.children, self.delegated));
        }
        self.get(id).map(|group| (&group.children, group.delegated))
    }

    fn below_mut(&mut self, id: GroupId) -> (&mut BTreeSet<GroupId>, &mut Controllers) {
        match self.groups.get_mut(&id) {
            Some(group) => (&mut group.children, &mut group.delegated),
            None => (&mut self.children, &mut self.delegated),
        }
    }

    fn controllers(&self, id: GroupId) -> Result<Controllers> {
        match id {
            // The other two need the `accounts` grant.
            ROOT if Account::at(0).is_none() => Ok(Controllers::PIDS),
            ROOT => Ok(Controllers::all()),
            _ => Ok(self.below(self.get(id)?.parent)?.1),
        }
    }

    fn controlled(&mut self, id: GroupId, by: Controllers) -> Result<&mut Group> {
        let has = self.controllers(id)?.contains(by);
        self.groups.get_mut(&id).filter(|_| has).ok_or(Errno::ENODEV)
    }

    /// How many of a group's members are in its children.
    fn members_below(&self, group: &Group) -> usize {
        group.children.iter().map(|child| self.groups[child].members.len()).sum()
    }

    fn has_own_members(&self, group: &Group) -> bool {
        group.members.len() > self.members_below(group)
    }

    /// Whether it may have processes while it hands `delegated` down.
    fn may_mix(&self, group: &Group, delegated: Controllers) -> bool {
        MIXABLE.contains(delegated) && self.members_below(group) == 0
    }

    fn is_mixed(&self, group: &Group) -> bool {
        !group.delegated.is_empty() && self.has_own_members(group)
    }

    /// Those below a mixed group are what Linux calls invalid domains, and can be given nothing.
    fn check_usable(&self, id: GroupId) -> Result<()> {
        let is_below_mixed = self.chain(id).skip(1).any(|(_, group)| self.is_mixed(group));
        if is_below_mixed { Err(Errno::EOPNOTSUPP) } else { Ok(()) }
    }

    fn check_destination(&self, id: GroupId) -> Result<()> {
        if id == ROOT {
            return Ok(());
        }
        let group = self.get(id)?;
        self.check_usable(id)?;
        let is_allowed = group.delegated.is_empty() || self.may_mix(group, group.delegated);
        if is_allowed { Ok(()) } else { Err(Errno::EBUSY) }
    }

    /// Checks a change of the controllers that a group hands down. Each of them is a real change.
    fn check_delegation(&self, id: GroupId, on: Controllers, off: Controllers) -> Result<()> {
        let (children, delegated) = self.below(id)?;
        if !self.controllers(id)?.contains(on) {
            return Err(Errno::ENOENT);
        }
        if children.iter().any(|child| self.groups[child].delegated.intersects(off)) {
            return Err(Errno::EBUSY);
        }
        let Some(group) = self.groups.get(&id).filter(|_| !on.is_empty()) else { return Ok(()) };
        self.check_usable(id)?;
        if self.may_mix(group, delegated | on) || !self.has_own_members(group) {
            return Ok(());
        }
        Err(if self.is_mixed(group) { Errno::EOPNOTSUPP } else { Errno::EBUSY })
    }

    pub fn create(&mut self, parent: GroupId) -> Result<GroupId> {
        let (_, controllers) = self.below(parent)?;
        if self.groups.len() >= MAX_GROUPS || self.chain(parent).count() >= MAX_DEPTH {
            return Err(Errno::EAGAIN);
        }
        budget::admit(0)?;
        let mut group = Group { parent, ..Group::default() };
        if controllers.contains(Controllers::MEMORY) {
            group.budget = self.budgets.open(self.budget_of(parent))?;
        }
        self.last_id += 1;
        let id = GroupId(self.last_id);
        self.below_mut(parent).0.insert(id);
        self.groups.insert(id, group);
        Ok(id)
    }

    /// Ends the limits of a group that loses controllers.
    fn strip(&mut self, id: GroupId, lost: Controllers) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        if lost.contains(Controllers::PIDS) {
            group.tasks = Tasks { count: group.tasks.count, ..Tasks::default() };
        }
        if lost.contains(Controllers::MEMORY) {
            self.budgets.retire(core::mem::take(&mut group.budget));
        }
        if lost.contains(Controllers::CPU) {
            self.quotas.remove(&id);
        }
    }
}

impl Table {
    pub fn remove_control_group(&mut self, id: GroupId) -> Result<()> {
        let hierarchy = &mut self.hierarchy;
        let Group { parent, ref children, ref members, .. } = *hierarchy.get(id)?;
        if !children.is_empty() || !members.is_empty() {
            return Err(Errno::EBUSY);
        }
        hierarchy.strip(id, Controllers::all());
        hierarchy.below_mut(parent).0.remove(&id);
        hierarchy.groups.remove(&id);
        // They count above it until they are reaped.
        let zombies = self.processes.iter_mut().filter(|process| process.membership.group == id);
        zombies.for_each(|zombie| zombie.membership.group = parent);
        Ok(())
    }

    /// Returns the spaces whose processes have another budget now.
    pub fn delegate(
        &mut self,
        id: GroupId,
        on: Controllers,
        off: Controllers,
    ) -> Result<Vec<SpaceId>> {
        let hierarchy = &mut self.hierarchy;
        let (children, old) = hierarchy.below(id)?;
        let (children, on, off) = (Vec::from_iter(children.iter().copied()), on - old, off & old);
        hierarchy.check_delegation(id, on, off)?;
        if on.contains(Controllers::MEMORY) {
            hierarchy.open_budgets(id, &children)?;
        }
        *hierarchy.below_mut(id).1 = (old | on) - off;
        children.iter().for_each(|&child| hierarchy.strip(child, off));
        let changed = children.iter().filter(|_| (on | off).contains(Controllers::MEMORY));
        let members = Vec::from_iter(changed.flat_map(|it| &hierarchy.groups[it].members).copied());
        Ok(members.into_iter().filter_map(|pid| self.assign_budget(pid)).collect())
    }

    /// Its own live processes from `from` on.
    pub fn control_group_members(
        &self,
        id: GroupId,
        from: Pid,
    ) -> Result<impl Iterator<Item = Pid>> {
        self.hierarchy.below(id)?;
        Ok(self.processes.pids_from(from).filter(move |&pid| {
            let process = &self.processes[pid];
            process.membership.group == id && !process.is_zombie()
        }))
    }

    pub fn kill_control_group(&mut self, id: GroupId) -> Result<()> {
        let members = self.hierarchy.get(id)?.members.clone();
        for pid in members.into_iter().filter(|&pid| pid != INIT) {
            self.signal_from_kernel(pid, Signal::KILL);
        }
        Ok(())
    }

    pub fn control_group_status(&self, id: GroupId) -> Result<GroupStatus> {
        let hierarchy = &self.hierarchy;
        let (group, times) = (hierarchy.groups.get(&id), self.times_of(id));
        let Tasks { count, peak, limit, refused } = group.map(|it| it.tasks).unwrap_or_default();
        let quota = hierarchy.quotas.get(&id).copied().unwrap_or_default();
        Ok(GroupStatus {
            controllers: hierarchy.controllers(id)?.bits(),
            delegated: hierarchy.below(id)?.1.bits(),
            populated: group.is_none_or(|group| !group.members.is_empty()).into(),
            budget: hierarchy.budget_of(id).0.into(),
            tasks: count,
            peak_tasks: peak.max(count),
            max_tasks: limit.unwrap_or(UNLIMITED),
            refused_tasks: refused,
            cpu_time: times.total,
            system_time: times.system,
            quota: quota.quota,
            period: quota.period,
            periods: quota.periods,
            throttled_periods: quota.throttled_periods,
            throttled_time: quota.throttled_time,
        })
    }
}
