//! When frames run out, or a budget does, the process that uses the most is killed.

use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::memory::{FAULT_NO_MEMORY, OOM_EXEMPT};
use tessera_runtime::account::{self, BudgetId, Event};
use tessera_runtime::{Errno, Instant, SpaceId, Wait, time};

use crate::space::Space;
use crate::state::{EVERYTHING, State};
use crate::{Mem, PAGE, kernel};

/// How long a victim has to exit by itself, which lets it release its robust futexes, in nanoseconds.
pub const GRACE: u64 = 2_000_000_000;

/// A space's badness in pages, and its id.
type Rank = (i64, SpaceId);

/// A space whose processes have been killed, and when its memory is taken by force.
#[derive(Clone, Copy)]
pub struct Doomed {
    space: SpaceId,
    deadline: Instant,
}

/// What there is no room for. The root's budget stands for the machine's RAM.
#[derive(Clone, Copy)]
pub struct Shortage {
    pub budget: BudgetId,
    pub bytes: u64,
}

impl Shortage {
    fn lasts(self) -> bool {
        self.budget.record().is_none_or(|record| record.excess(self.bytes) != 0)
    }
}

/// `held` is the bytes that services hold for its process, and `total` the pages that there are to share.
fn badness(space: &Space, held: u64, total: u64) -> Option<i64> {
    let tables = kernel::count_tables(space.id).ok()?;
    let pages = space.resident.wrapping_add(tables + (space.records() + held) / PAGE);
    let adjustment = Some(space.settings.adjustment).filter(|&by| by != OOM_EXEMPT)?;
    (space.regions.count() != 0).then_some(pages as i64 + adjustment * total as i64 / -OOM_EXEMPT)
}

impl State {
    /// The spaces that may be killed for a budget's sake. One may come several times.
    fn candidates(&self, budget: BudgetId) -> impl Iterator<Item = Rank> {
        let limit = budget.record().map_or(u64::MAX, |record| record.limit.load(Relaxed));
        let total = (limit / PAGE).clamp(1, kernel::ram_pages());
        let members = account::holders().filter(move |it| budget.contains(it.budget));
        let members = members.filter_map(|it| Some((self.space(it.space)?, it.total())));
        // A system may keep no accounts.
        let others = self.spaces().take_while(move |_| budget == BudgetId::ROOT);
        (members.chain(others.map(|space| (space, 0))))
            .filter_map(move |(space, held)| Some((badness(&space, held, total)?, space.id)))
    }

    pub fn has_victim(&self, budget: BudgetId) -> bool {
        self.candidates(budget).next().is_some()
    }

    /// The worst space that is less bad than `limit`.
    fn worst_below(&self, budget: BudgetId, limit: Option<Rank>) -> Option<Rank> {
        self.candidates(budget).filter(|&rank| limit.is_none_or(|limit| rank < limit)).max()
    }
}

impl Mem {
    /// Makes memory free for `needy`, which found none when `releases` spaces had been released.
    /// After `Ok` it is worth trying again.
    #[cold]
    pub(crate) fn make_room(&self, needy: SpaceId, releases: u64) -> Result<()> {
        self.kill_for(Shortage { budget: BudgetId::ROOT, bytes: 0 }, needy, releases)
    }

    /// As [`make_room`](Self::make_room), in any budget.
    pub(crate) fn kill_for(&self, shortage: Shortage, needy: SpaceId, releases: u64) -> Result<()> {
        let mut refused = None;
        let mut state = self.state.lock();
        while state.releases == releases && shortage.lasts() {
            let Some(Doomed { space, deadline }) = state.doomed else {
                if refused.is_none() {
                    shortage.budget.note(Event::Exhausted);
                }
                let worst = state.worst_below(shortage.budget, refused).ok_or(FAULT_NO_MEMORY)?;
                state.doomed = Some(Doomed { space: worst.1, deadline: Instant::NEVER });
                drop(state);
                let killed = self.victims.kill(worst.1).is_ok();
                state = self.state.lock();
                state.kills += u64::from(killed);
                if state.is_doomed(worst.1) {
                    let deadline = time::now().after(GRACE);
                    state.doomed = killed.then_some(Doomed { space: worst.1, deadline });
                }
                refused = Some(worst);
                self.released.notify_all();
                continue;
            };
            // With no deadline, proc is yet to say whether it can be killed.
            if space == needy && deadline != Instant::NEVER {
                return Err(FAULT_NO_MEMORY);
            }
            if time::now() >= deadline {
                drop(state);
                return self.reap(space);
            }
            if self.released.wait(&mut state, Wait::Killable, deadline) == Err(Errno::EINTR) {
                return Err(Errno::EINTR);
            }
        }
        Ok(())
    }

    /// Unmaps all of a victim that is slow to exit.
    fn reap(&self, space: SpaceId) -> Result<()> {
        let reaped = self.change(|state| {
            state.note_release(space);
            let Ok(mut editor) = state.edit(space) else { return Ok(()) };
            editor.discard(EVERYTHING).map(|()| editor.forget(EVERYTHING))
        });
        self.released.notify_all();
        reaped
    }
}

impl State {
    fn is_doomed(&self, space: SpaceId) -> bool {
        self.doomed.is_some_and(|doomed| doomed.space == space)
    }

    /// A space's memory is free.
    pub fn note_release(&mut self, space: SpaceId) {
        self.releases += 1;
        if self.frames.has_loans() {
            self.vacate_loans();
        }
        if self.is_doomed(space) {
            self.doomed = None;
        }
    }
}
