//! Calls that change the signal mask, or wait under another.

use linux_raw_sys::general::{SIGKILL, SIGSTOP};
use tessera_core::app;

use super::restart;
use crate::task::Task;
use crate::user::{UserPtr, require};
use crate::{Result, arch};

/// Signal `n` is bit `n - 1`.
pub type SignalSet = u64;

pub const UNBLOCKABLE: SignalSet = 1 << (SIGKILL - 1) | 1 << (SIGSTOP - 1);

pub fn check_set_size(size: usize) -> Result<()> {
    require(size == size_of::<SignalSet>())
}

impl Task {
    pub fn signals_due(&self) -> bool {
        self.pending() & !self.mask() != 0
    }

    /// Whether a wait must not begin.
    pub fn interrupted(&self) -> bool {
        app::interrupted() || self.signals_due()
    }

    /// Ends, with `result`, a call that has changed the mask.
    pub fn finish_unmasking(&mut self, result: usize) -> Result<usize> {
        if !self.signals_due() {
            return Ok(result);
        }
        *arch::result(&mut self.regs) = result as u64;
        Err(restart::SIGNALS_DUE)
    }

    /// Runs a wait under the mask at `place`, unless that is null. If the wait is interrupted, the
    /// mask stays until a handler's frame is pushed.
    pub fn with_mask(
        &mut self,
        place: UserPtr<SignalSet>,
        size: usize,
        wait: impl FnOnce(&mut Self) -> Result<usize>,
    ) -> Result<usize> {
        if place.is_null() {
            return wait(self);
        }
        check_set_size(size)?;
        let old = self.mask();
        self.set_mask(place.read()?);
        let outcome = wait(self);
        if matches!(outcome, Err(restart::UNLESS_HANDLED | restart::NEVER)) {
            self.signals.saved_mask = Some(old);
            return outcome;
        }
        self.set_mask(old);
        self.finish_unmasking(outcome?)
    }
}
