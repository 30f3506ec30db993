//! Asking proc which signal is due. A handler is an ordinary call, with no frame of Linux's.

#[path = "../../../linux/src/signal/info.rs"]
mod info;
#[path = "../../../linux/src/signal/mask.rs"]
mod mask;
#[allow(dead_code, reason = "the shim uses the rest")]
#[path = "../../../linux/src/signal/restart.rs"]
pub mod restart;

use linux_raw_sys::general::SA_NODEFER;
use tessera_interfaces::signals::{Action, Delivery, Next};
use tessera_runtime::Errno;

pub use info::{FullInfo, raise_broken_pipe};
pub use mask::{SignalSet, UNBLOCKABLE, check_set_size};

use crate::task::Task;
use crate::{Result, SIGNALS};

#[derive(Default)]
pub struct SignalState {
    /// The mask to go back to, while a call that waits under another is being interrupted.
    saved_mask: Option<SignalSet>,
}

pub fn survives_handler(code: Errno, action: &Action) -> bool {
    restart::survives_handler(code, action)
}

/// The handler to run, whose mask it sets, and the mask to go back to.
pub fn next(task: &mut Task) -> Result<Option<(Delivery, SignalSet)>> {
    let mut delivery = Delivery::default();
    loop {
        match (SIGNALS.next(&mut delivery), task.signals.saved_mask.take()) {
            (Ok(Next::Handle), saved) => {
                let (Delivery { info, action }, old) = (delivery, saved.unwrap_or(task.mask()));
                let defers = action.flags & u64::from(SA_NODEFER) == 0;
                let itself = u64::from(defers).wrapping_shl(info.signal.wrapping_sub(1));
                task.set_mask(task.mask() | action.mask | itself);
                return Ok(Some((delivery, old)));
            }
            (Ok(Next::Nothing), Some(saved)) => task.set_mask(saved),
            (Ok(Next::Nothing), None) => {
                task.forget_pending();
                return Ok(None);
            }
            _ => return Err(restart::EXIT),
        }
    }
}
