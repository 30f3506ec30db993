//! What both architectures do to the context of a thread that is not running.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::Context;

impl Context {
    /// Runs `act` while no core can switch to this context, unless one is in it. A core that wants it
    /// spins meanwhile, so `act` must be short and wait for nothing.
    pub fn hold<R>(&self, act: impl FnOnce() -> R) -> Option<R> {
        let saved = Some(self.stack.swap(0, Acquire)).filter(|&saved| saved != 0)?;
        let outcome = act();
        self.stack.store(saved, Release);
        Some(outcome)
    }

    /// Makes it start again at `entry`.
    ///
    /// # Safety
    /// As for [`new`](Self::new). No core may be in it, hold it or be about to switch to it.
    pub unsafe fn restart(&self, top: u64, entry: extern "C" fn() -> !) {
        // SAFETY: the caller's promise.
        self.stack.store(unsafe { Self::new(top, entry) }.stack.load(Relaxed), Release);
    }
}
