//! The memory controller: a group that has it has a budget, which mem and the other services charge.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::control_groups::{Controllers, GroupId, UNLIMITED};
use tessera_runtime::Errno;
use tessera_runtime::account::BudgetId;

use super::Hierarchy;

/// mem keeps a budget's number in 14 bits.
const MAX_BUDGETS: u16 = (1 << 14) - 1;

#[derive(Default)]
pub struct Budgets {
    made: u16,
    /// Those of no group. What was charged to one stays there, and above it, until it is freed.
    retired: Vec<BudgetId>,
}

impl Budgets {
    pub fn open(&mut self, parent: BudgetId) -> Result<BudgetId> {
        let is_empty = |id: &BudgetId| id.record().is_some_and(|record| record.total() == 0);
        let id = match self.retired.iter().position(is_empty) {
            Some(index) => self.retired.swap_remove(index),
            None if self.made < MAX_BUDGETS => BudgetId(self.made + 1),
            None => return Err(Errno::ENOMEM),
        };
        id.open(parent)?;
        self.made = self.made.max(id.0);
        Ok(id)
    }

    pub fn retire(&mut self, id: BudgetId) {
        if let Some(record) = id.record() {
            record.limit.store(UNLIMITED, Relaxed);
            self.retired.push(id);
        }
    }
}

impl Hierarchy {
    /// The one that its processes are charged to: the nearest.
    pub(super) fn budget_of(&self, id: GroupId) -> BudgetId {
        let mut budgets = self.chain(id).map(|(_, group)| group.budget);
        budgets.find(|&budget| budget != BudgetId::ROOT).unwrap_or_default()
    }

    /// Gives each of a group's children a budget, or none of them.
    pub(super) fn open_budgets(&mut self, id: GroupId, children: &[GroupId]) -> Result<()> {
        let parent = self.budget_of(id);
        let opened = children.iter().try_for_each(|child| {
            let budget = self.budgets.open(parent)?;
            self.groups.get_mut(child).map(|group| group.budget = budget).ok_or(Errno::ENODEV)
        });
        opened.inspect_err(|_| children.iter().for_each(|&it| self.strip(it, Controllers::MEMORY)))
    }

    pub fn limit_memory(&mut self, id: GroupId, bytes: u64) -> Result<BudgetId> {
        let budget = self.controlled(id, Controllers::MEMORY)?.budget;
        budget.record().ok_or(Errno::ENODEV)?.limit.store(bytes, Relaxed);
        Ok(budget)
    }
}
