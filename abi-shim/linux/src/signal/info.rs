//! What an application hears of a signal.

use linux_raw_sys::general::SIGPIPE;
use tessera_interfaces::signals::SignalInfo;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::SIGNALS;

/// `siginfo_t`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
pub struct FullInfo {
    pub head: SignalInfo,
    rest: [u64; 10],
}

impl From<SignalInfo> for FullInfo {
    fn from(head: SignalInfo) -> Self {
        Self { head, ..Self::default() }
    }
}

#[cold]
pub fn raise_broken_pipe() {
    let _ = SIGNALS.raise(SIGPIPE);
}
