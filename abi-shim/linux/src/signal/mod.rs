//! The shim's half of signals: masks, frames and restarts. proc decides what each signal does.

mod delivery;
mod fault;
mod mask;
pub mod restart;
mod stack;

use linux_raw_sys::general::SIGPIPE;
use tessera_interfaces::signals::{Action, SignalInfo};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use delivery::{after_failure, after_trap, force_segmentation_fault};
pub use fault::Fault;
pub use mask::{SignalSet, UNBLOCKABLE, check_set_size};
pub use stack::AltStack;

use crate::SIGNALS;

#[derive(Default)]
pub struct SignalState {
    pub stack: AltStack,
    /// The mask to go back to, while a call that waits under another is being interrupted.
    saved_mask: Option<SignalSet>,
    last_fault: Fault,
}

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

/// What an architecture needs to enter a handler.
pub struct Invocation<'a> {
    pub info: SignalInfo,
    pub action: &'a Action,
    /// Where the handler returns to.
    pub restorer: u64,
    /// The frame goes below `top`, and not below `floor`.
    pub top: u64,
    pub floor: u64,
    /// What `rt_sigreturn` puts back.
    pub saved: Saved,
    pub fault: Fault,
}

/// What a frame keeps beside the registers.
pub struct Saved {
    pub mask: SignalSet,
    pub stack: AltStack,
}

#[cold]
pub fn raise_broken_pipe() {
    let _ = SIGNALS.raise(SIGPIPE);
}
