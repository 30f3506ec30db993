//! When the page cache has no more to give, driver containers are asked for their memory.

use tessera_runtime::time;

use crate::Mem;

/// How long they are left alone after giving nothing, in nanoseconds.
const QUIET: u64 = 1_000_000_000;
/// An allocation may fail for want of something else, and free the chunk that it was given each time.
const MAX_TRIES: u32 = 256;

impl Mem {
    /// For one who found no memory when the pool had had so many `loans`, has come here `tries` times
    /// for the same allocation, and holds no lock. Returns whether it is worth trying again.
    #[cold]
    pub(crate) fn ask_containers(&self, loans: u64, tries: u32) -> bool {
        if tries >= MAX_TRIES {
            return false;
        }
        let mut state = self.state.lock();
        if state.frames.loans() != loans || state.frames.borrow() {
            return true;
        }
        if time::now() < state.next_relief {
            return false;
        }
        drop(state);
        // A caller that is killed meanwhile has not heard their answer.
        let answered = self.relief.relieve().is_ok();
        let mut state = self.state.lock();
        let came = state.frames.loans() != loans || state.frames.borrow();
        if answered && !came {
            state.next_relief = time::now().after(QUIET);
        }
        came
    }
}
