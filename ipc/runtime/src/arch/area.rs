//! What the core has laid out in this domain's area.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use tessera_abi::ThreadId;
use tessera_abi::info::Info;
use tessera_abi::layout::{
    AREA_SIZE, HEAP_OFFSET, INFO_OFFSET, REGISTERS_OFFSET, STACK_HEADER, STACK_PULSE, STACK_SPAN,
};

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
    // SAFETY: whoever starts code on a stack writes this header first: the core, or a vTask.
    unsafe { *(in_stack(STACK_HEADER) as *const ThreadId) }
}

#[inline(always)]
fn in_stack(offset: u64) -> u64 {
    (super::stack_pointer() & !(STACK_SPAN - 1)) + offset
}

#[inline(always)]
pub fn stack_pulse() -> &'static AtomicU32 {
    // SAFETY: it is part of the header, and callers keep it no longer than they are on this stack.
    unsafe { &*(in_stack(STACK_PULSE) as *const AtomicU32) }
}

/// The half of the stack's header that the core leaves alone.
#[inline(always)]
pub fn stack_word() -> &'static AtomicU64 {
    // SAFETY: as above.
    unsafe { &*(in_stack(STACK_HEADER + 8) as *const AtomicU64) }
}

/// Threads that are in the domain together have different ones, and mostly close ones.
#[inline(always)]
pub fn stack_number() -> usize {
    (super::stack_pointer() / STACK_SPAN) as usize
}

/// In a service, the stacks of the core's threads lie on either side of the heap.
#[inline(always)]
pub fn is_user_thread() -> bool {
    let offset = super::stack_pointer() % AREA_SIZE;
    has_channels()
        && offset >= HEAP_OFFSET
        && offset < REGISTERS_OFFSET - info().beyond_heap.load(Relaxed)
}

/// False in the core's image, which then links none of their code.
#[inline(always)]
pub fn has_channels() -> bool {
    // SAFETY: `serve!` defines it, with this type.
    unsafe extern "Rust" {
        safe static TESSERA_HAS_CHANNELS: bool;
    }
    TESSERA_HAS_CHANNELS
}
