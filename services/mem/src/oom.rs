//! When frames run out, the process that uses the most is killed.

use tessera_interfaces::Result;
use tessera_interfaces::memory::{FAULT_NO_MEMORY, OOM_EXEMPT};
use tessera_runtime::{Errno, Instant, SpaceId, Wait, time};

use crate::space::Space;
use crate::state::{EVERYTHING, State};
use crate::{Mem, kernel};

/// How long a victim has to exit by itself, which lets it release its robust futexes, in nanoseconds.
const GRACE: u64 = 2_000_000_000;

/// A space's badness in pages, and its id.
type Rank = (i64, SpaceId);

/// A space whose processes have been killed, and when its memory is taken by force.
#[derive(Clone, Copy)]
pub struct Doomed {
    space: SpaceId,
    deadline: Instant,
}

fn rank(space: &Space) -> Option<Rank> {
    let pages = space.resident + kernel::count_tables(space.id).ok()?;
    let adjustment = Some(space.settings.adjustment).filter(|&by| by != OOM_EXEMPT)?;
    let badness = pages as i64 + adjustment * kernel::ram_pages() as i64 / -OOM_EXEMPT;
    (space.regions.count() != 0).then_some((badness, space.id))
}

impl State {
    /// The worst space that is less bad than `limit`.
    fn worst_below(&self, limit: Option<Rank>) -> Option<Rank> {
        self.spaces().filter_map(rank).filter(|&rank| limit.is_none_or(|limit| rank < limit)).max()
    }
}

impl Mem {
    /// Makes memory free for `needy`, which found none when `releases` spaces had been released.
    /// After `Ok` it is worth trying again.
    #[cold]
    pub(crate) fn make_room(&self, needy: SpaceId, releases: u64) -> Result<()> {
        let mut refused = None;
        let mut state = self.state.lock();
        while state.releases == releases {
            let Some(Doomed { space, deadline }) = state.doomed else {
                let worst = state.worst_below(refused).ok_or(FAULT_NO_MEMORY)?;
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
