//! What stands in for a domain's area in an application. It has routes and a clock, but no tokens.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;

use tessera_abi::ThreadId;
use tessera_abi::info::Info;

static mut INFO: MaybeUninit<Info> = MaybeUninit::zeroed();

/// Chooses the way out of the application.
///
/// # Safety
/// `gate` must keep the convention of [`invoke`](super::invoke).
pub unsafe fn set_gate(gate: unsafe extern "C" fn()) {
    super::area::GATE.store(gate as usize as u64, Relaxed);
}

/// # Safety
/// Nothing may have called [`info`] yet, nor do so meanwhile.
pub unsafe fn describe(fill: impl FnOnce(&mut Info)) {
    // SAFETY: zeros are an `Info`, and the caller's promise.
    fill(unsafe { &mut *(&raw mut INFO).cast() });
}

#[inline]
pub fn info() -> &'static Info {
    // SAFETY: after `describe`, only its atomic fields change.
    unsafe { &*(&raw const INFO).cast() }
}

#[inline]
pub fn current_thread() -> ThreadId {
    // SAFETY: the POSIX library defines it, with this type.
    unsafe extern "Rust" {
        safe fn tessera_program_thread() -> ThreadId;
    }
    tessera_program_thread()
}

#[inline(always)]
pub fn is_user_thread() -> bool {
    false
}

#[inline(always)]
pub fn has_channels() -> bool {
    false
}
