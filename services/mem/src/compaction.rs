//! The core takes RAM only in whole chunks, for stacks, heaps and page tables. This finds it one.

use tessera_interfaces::Result;
use tessera_runtime::SpaceId;

use crate::Mem;
use crate::state::State;

impl State {
    /// Gives the core the free chunks, or else empties one by moving its pages. Returns whether it got any.
    fn compact(&mut self) -> bool {
        const TRIES: usize = 4;
        self.frames.return_spare()
            || (0..TRIES).any(|_| {
                self.frames.condemn().is_some_and(|first| {
                    self.move_out_of_loans();
                    // One that could not be emptied is used last, and goes back when it is free.
                    !self.frames.is_borrowed(first)
                })
            })
    }
}

impl Mem {
    /// Takes the next step towards a free chunk, from the cheapest to killing a process.
    #[cold]
    pub(crate) fn free_a_chunk(&self) -> Result<()> {
        let mut state = self.state.lock();
        let releases = state.releases;
        if state.compact() {
            return Ok(());
        }
        drop(state);
        if self.reclaim() { Ok(()) } else { self.make_room(SpaceId(0), releases) }
    }
}
