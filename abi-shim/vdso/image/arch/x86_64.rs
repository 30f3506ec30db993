//! The counter, system calls, and the functions that Linux offers only on x86_64.

use core::arch::asm;

use super::{SECOND, WALL_CLOCK, read};

macro_rules! symbol {
    ($name:literal) => {
        concat!("__vdso_", $name)
    };
}

pub const CLOCK_GETTIME: u64 = 228;
pub const CLOCK_GETRES: u64 = 229;
pub const GETTIMEOFDAY: u64 = 96;
const TIME: u64 = 201;

/// The segment whose limit is the number of the core that reads it.
const CORE_SEGMENT: u32 = 0x7b;

#[inline(always)]
pub fn data() -> *const super::Data {
    let address;
    // SAFETY: it only computes an address.
    unsafe { asm!("lea {}, [rip + data_page]", out(reg) address, options(pure, nomem, nostack)) };
    address
}

#[inline(always)]
pub fn ticks() -> u64 {
    let (low, high): (u64, u64);
    // SAFETY: applications may read the counter. `lfence` keeps the read from running early.
    unsafe { asm!("lfence", "rdtsc", out("rax") low, out("rdx") high, options(nostack)) };
    high << 32 | low
}

/// Stores a time from its first byte on, so that a bad pointer is the address of the fault.
///
/// # Safety
/// The pointer is the application's promise.
#[inline(always)]
pub unsafe fn store(into: super::Time, seconds: u64, fraction: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!("mov [{0}], {1}", "mov [{0} + 8], {2}", in(reg) into, in(reg) seconds, in(reg) fraction, options(nostack))
    };
}

/// # Safety
/// The arguments must suit the call.
#[inline(always)]
pub unsafe fn call(number: u64, first: u64, second: u64) -> i64 {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "syscall",
            inout("rax") number => result,
            in("rdi") first,
            in("rsi") second,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        )
    };
    result
}

#[unsafe(export_name = symbol!("time"))]
pub unsafe extern "C" fn time(into: *mut u64) -> i64 {
    let Some(nanos) = read(WALL_CLOCK) else { return unsafe { call(TIME, into as u64, 0) } };
    if !into.is_null() {
        unsafe { into.write_unaligned(nanos / SECOND) };
    }
    (nanos / SECOND) as i64
}

#[unsafe(export_name = symbol!("getcpu"))]
pub unsafe extern "C" fn getcpu(core: *mut u32, node: *mut u32) -> i64 {
    let number: u32;
    // SAFETY: it only reads a descriptor.
    unsafe { asm!("lsl {0:e}, {0:e}", inout(reg) CORE_SEGMENT => number, options(nostack)) };
    for (place, value) in [(core, number), (node, 0)] {
        if !place.is_null() {
            unsafe { place.write_unaligned(value) };
        }
    }
    0
}
