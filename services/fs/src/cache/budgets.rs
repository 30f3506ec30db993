//! Giving up the pages that one budget pays for, when it is full. Only mem knows which those are.

use tessera_runtime::account::{self, BudgetId, Kind};

use super::group::{PAGE, page_mask, pages_of, slots};
use super::reclaim::MAX_WAITS;
use super::state::State;
use super::{Cache, CachedFile};

impl Cache {
    /// Frees about `wanted` of a budget's pages, and waits for dirty ones if it must. Returns whether any went.
    #[cold]
    pub fn reclaim_from(&self, budget: BudgetId, wanted: u64) -> bool {
        let mut hand = self.queue.lock().hands.get(&budget).copied().unwrap_or(0);
        for round in 0..MAX_WAITS {
            let mut has_dirty = false;
            let freed = self.sweep_from(&mut hand, wanted, |file, state, number| {
                let pages = file.paid_by(budget, state, number);
                let group = state.group(number);
                has_dirty |= pages & (pages_of(group.dirty) | group.writing) != 0;
                if pages != 0 && core::mem::take(&mut group.used) && round == 0 {
                    file.spare(state, number, pages);
                    return 0;
                }
                file.evict(state, number, pages, false)
            });
            if has_dirty {
                self.press(freed == 0 && round != 0);
            }
            if freed != 0 {
                self.queue.lock().hands.insert(budget, hand);
                return true;
            }
            if round != 0 && !has_dirty {
                break;
            }
            hand = 0;
        }
        false
    }

    /// For a root caller whose budget has refused so many pages. Returns whether it is worth trying again.
    #[cold]
    pub(super) fn make_room_in_budget(&self, pages: u64) -> bool {
        let Some((full, record)) = account::budget().first_without(pages * PAGE) else {
            return true;
        };
        // In a smaller cache, what comes in would push out what is needed with it.
        record.used(Kind::Cache) >= 4 * pages * PAGE && self.reclaim_from(full, pages)
    }
}

impl CachedFile {
    fn paid_by(&self, budget: BudgetId, state: &mut State, number: u64) -> u64 {
        let group = state.group(number);
        let paid = self.store.cache.frames.paid_by(budget, &group.frames).unwrap_or(0);
        let own = slots(group.present).filter(|slot| paid >> slot & 1 != 0);
        own.fold(0, |pages, slot| pages | page_mask(slot as u64))
    }

    /// Sends a group that has been used to the back of the queue.
    fn spare(&self, state: &mut State, number: u64, pages: u64) {
        self.withdraw(state, number, pages, false);
        let (group, mut queue) = (state.group(number), self.store.cache.queue.lock());
        queue.remove(group.ticket);
        group.ticket = queue.push(self.this.clone(), number);
    }
}
