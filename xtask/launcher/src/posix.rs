//! Calls through the POSIX library, for which this stands in for the C library.

use core::ffi::c_void;

use tessera_posix::Slot;

/// # Safety
/// The arguments must be what the call requires.
pub unsafe fn syscall(number: u32, [a, b, c, d, e]: [usize; 5]) -> isize {
    let arguments = [a, b, c, d, e, 0].map(|word| word as u64);
    // SAFETY: the caller's promise.
    unsafe { tessera_posix::call(number.into(), &arguments, false) as isize }
}

#[unsafe(no_mangle)]
extern "C" fn __tessera_slot() -> &'static Slot {
    static ONLY: Slot = Slot::new();
    &ONLY
}

#[unsafe(no_mangle)]
extern "C" fn __tessera_handle(handler: extern "C" fn(), _: *mut c_void, _: &mut u64, _: bool) {
    handler();
}
