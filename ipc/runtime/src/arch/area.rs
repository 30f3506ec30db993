//! What the core has laid out in this domain's area.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_abi::ThreadId;
use tessera_abi::info::Info;
use tessera_abi::layout::{AREA_SIZE, INFO_OFFSET, STACK_HEADER, STACK_SPAN};

/// The function that enters the core.
pub(super) static GATE: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn area() -> u64 {
    &raw const GATE as u64 & !(AREA_SIZE - 1)
}

/// The page in which the core describes this domain.
#[inline]
pub fn info() -> &'static Info {
    // SAFETY: the core maps this page before it first enters the domain, and later changes only
    // its atomic fields.
    unsafe { &*((area() + INFO_OFFSET) as *const Info) }
}

/// Chooses the way into the core. It must precede the first call.
pub fn attach() {
    let gate = info().gate;
    GATE.store(if gate == 0 { super::trap_gate as *const () as u64 } else { gate }, Relaxed);
}

#[inline]
pub fn current_thread() -> ThreadId {
    let span = super::stack_pointer() & !(STACK_SPAN - 1);
    // SAFETY: code runs only on stacks that the core has bound, and it writes this header first.
    unsafe { *((span + STACK_HEADER) as *const ThreadId) }
}
