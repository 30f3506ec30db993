//! The counter, system calls and the way back from a signal handler, on aarch64.

use core::arch::{asm, global_asm};

macro_rules! symbol {
    ($name:literal) => {
        concat!("__kernel_", $name)
    };
}

pub const CLOCK_GETTIME: u64 = 113;
pub const CLOCK_GETRES: u64 = 114;
pub const GETTIMEOFDAY: u64 = 169;

// gdb, libgcc and libunwind know a signal frame by exactly these two instructions, but look for them
// only at an address that no unwind table covers. They look up the address before a return address,
// hence the `nop`.
global_asm!(
    ".text",
    ".balign 4",
    "nop",
    ".globl __kernel_rt_sigreturn",
    ".type __kernel_rt_sigreturn, %function",
    "__kernel_rt_sigreturn:",
    "mov x8, #139",
    "svc #0",
    ".size __kernel_rt_sigreturn, 8",
);

#[inline(always)]
pub fn data() -> *const super::Data {
    let address;
    // SAFETY: it only computes an address.
    unsafe { asm!("adr {}, data_page", out(reg) address, options(pure, nomem, nostack)) };
    address
}

#[inline(always)]
pub fn ticks() -> u64 {
    let ticks;
    // SAFETY: applications may read the counter. `isb` keeps the read from running early.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack)) };
    ticks
}

/// Stores a time from its first byte on, so that a bad pointer is the address of the fault. The
/// compiler would store it byte by byte, since the target forbids unaligned accesses.
///
/// # Safety
/// The pointer is the application's promise.
#[inline(always)]
pub unsafe fn store(into: super::Time, seconds: u64, fraction: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!("stp {1}, {2}, [{0}]", in(reg) into, in(reg) seconds, in(reg) fraction, options(nostack))
    };
}

/// # Safety
/// The arguments must suit the call.
#[inline(always)]
pub unsafe fn call(number: u64, first: u64, second: u64) -> i64 {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("svc #0", in("x8") number, inout("x0") first => result, in("x1") second, options(nostack))
    };
    result
}
