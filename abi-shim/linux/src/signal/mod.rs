//! The shim's half of signals: masks, frames and restarts. proc decides what each signal does.

mod delivery;
mod fault;
mod info;
mod mask;
pub mod restart;
mod stack;

use tessera_interfaces::signals::{Action, SignalInfo};

pub use delivery::{after_failure, after_trap, force_segmentation_fault};
pub use fault::Fault;
pub use info::{FullInfo, raise_broken_pipe};
pub use mask::{SignalSet, UNBLOCKABLE, check_set_size};
pub use stack::AltStack;

#[derive(Default)]
pub struct SignalState {
    pub stack: AltStack,
    /// The mask to go back to, while a call that waits under another is being interrupted.
    saved_mask: Option<SignalSet>,
    last_fault: Fault,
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
