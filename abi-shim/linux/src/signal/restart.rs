//! How a call that did not finish goes on. A plain `EINTR` restarts unless a handler without
//! `SA_RESTART` runs; the codes here ask for something else, and never reach an application.

use linux_raw_sys::general::SA_RESTART;
use tessera_interfaces::signals::Action;
use tessera_runtime::{Errno, Instant};

use crate::Result;
use crate::task::Task;

/// Added to the numbers that Linux has for such codes. No reply can give an error so high.
const PRIVATE: u16 = 0x8000;

/// Restart, whatever handler runs.
pub const ALWAYS: Errno = Errno(PRIVATE + 513);
/// Restart only if no handler runs, as after a stop.
pub const UNLESS_HANDLED: Errno = Errno(PRIVATE + 514);
/// Fail with `EINTR` even then.
pub const NEVER: Errno = Errno(PRIVATE + 515);
/// The result is in its register, and signals are due.
pub const SIGNALS_DUE: Errno = Errno(PRIVATE + 516);
/// The thread ends.
pub const EXIT: Errno = Errno(PRIVATE + 517);

/// How a tracer sees a code.
pub fn shown(code: Errno) -> Errno {
    Errno(code.0 & !PRIVATE)
}

/// The code that is [`shown`] so, or else the plain error.
pub fn from_shown(errno: Errno) -> Errno {
    Some(Errno(errno.0 | PRIVATE))
        .filter(|code| (ALWAYS.0..=EXIT.0).contains(&code.0))
        .unwrap_or(errno)
}

pub(super) fn survives_handler(code: Errno, action: &Action) -> bool {
    code == ALWAYS || code == Errno::EINTR && action.flags & u64::from(SA_RESTART) != 0
}

impl Task {
    /// The deadline of a wait: the one that it had if it is being restarted.
    pub fn deadline(&mut self, afresh: impl FnOnce() -> Result<Instant>) -> Result<Instant> {
        self.resumed_deadline.take().map_or_else(afresh, Ok)
    }

    /// The error for an interrupted wait that, unless a handler runs, goes on until `deadline`.
    pub fn resume_until(&mut self, deadline: Instant) -> Errno {
        self.resumed_deadline = Some(deadline);
        UNLESS_HANDLED
    }
}
