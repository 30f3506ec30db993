//! When a budget is full, its page cache is reclaimed, and then a process within it is killed.

use tessera_interfaces::Result;
use tessera_interfaces::memory::FAULT_NO_MEMORY;
use tessera_runtime::account::{self, BudgetId, Kind};
use tessera_runtime::{Errno, Instant, SpaceId, Wait, time};

use crate::oom::{GRACE, Shortage};
use crate::{Mem, PAGE};

/// The cached pages that a budget keeps while it has a process to kill. With fewer, that would do nothing but fault
/// its code in.
const CACHE_FLOOR: u64 = 64;
/// The fewest pages that are reclaimed at once, if there are so many.
const STEP: u64 = 32;
/// Between two looks at a process that is exiting, in nanoseconds. Nothing announces that it has closed its files.
const POLL: u64 = 1_000_000;

impl Mem {
    /// Makes room for `bytes` more in a budget and in those above it. The caller holds no lock.
    #[cold]
    pub(crate) fn fit(&self, budget: BudgetId, bytes: u64) -> Result<()> {
        let mut patience = None;
        while let Some((full, record)) = budget.first_without(bytes) {
            let mut state = self.state.lock();
            if state.recount(full) {
                continue;
            }
            let (releases, shortage) = (state.releases, Shortage { budget: full, bytes });
            let floor = if state.has_victim(full) { CACHE_FLOOR } else { 0 };
            drop(state);
            let spare = (record.used(Kind::Cache) / PAGE).saturating_sub(floor);
            let wanted = record.excess(bytes).div_ceil(PAGE).max(STEP).min(spare);
            if wanted != 0 && self.pager.reclaim_from(full, wanted) == Ok(true) {
                continue;
            }
            let caller = account::caller();
            if caller.is_some_and(|caller| caller.ending) {
                return Err(FAULT_NO_MEMORY);
            }
            let is_leaving = |it: account::Holder| it.ending && full.contains(it.budget);
            if account::holders().any(is_leaving)
                && time::now() < *patience.get_or_insert(time::now().after(GRACE))
            {
                self.pause(time::now().after(POLL))?;
                continue;
            }
            self.kill_for(shortage, caller.map_or(SpaceId(0), |caller| caller.space), releases)?;
            patience = None;
        }
        Ok(())
    }

    fn pause(&self, until: Instant) -> Result<()> {
        match self.released.wait(&mut self.state.lock(), Wait::Killable, until) {
            Err(Errno::EINTR) => Err(Errno::EINTR),
            _ => Ok(()),
        }
    }
}
