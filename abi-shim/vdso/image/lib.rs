//! What runs in the application. Each function has the arguments and result of its system call, and
//! makes that call for whatever it cannot answer itself.
#![no_std]

#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[macro_use]
mod arch;
mod clocks;

use self::clocks::{offset_of, read};

include!("../src/layout.rs");

const SECOND: u64 = 1_000_000_000;
const WALL_CLOCK: u32 = 0;

/// `struct timespec` or `struct timeval`.
type Time = *mut [u64; 2];

/// # Safety
/// Here and below, a pointer is the application's promise: a bad one faults there, as on Linux.
#[unsafe(export_name = symbol!("clock_gettime"))]
pub unsafe extern "C" fn clock_gettime(clock: u32, into: Time) -> i64 {
    let Some(nanos) = read(clock) else {
        return unsafe { arch::call(arch::CLOCK_GETTIME, clock.into(), into as u64) };
    };
    unsafe { arch::store(into, nanos / SECOND, nanos % SECOND) };
    0
}

#[unsafe(export_name = symbol!("clock_getres"))]
pub unsafe extern "C" fn clock_getres(clock: u32, into: Time) -> i64 {
    if offset_of(clock).is_none() {
        return unsafe { arch::call(arch::CLOCK_GETRES, clock.into(), into as u64) };
    }
    if !into.is_null() {
        unsafe { arch::store(into, 0, 1) };
    }
    0
}

#[unsafe(export_name = symbol!("gettimeofday"))]
pub unsafe extern "C" fn gettimeofday(into: Time, zone: *mut u64) -> i64 {
    let Some(nanos) = read(WALL_CLOCK) else {
        return unsafe { arch::call(arch::GETTIMEOFDAY, into as u64, zone as u64) };
    };
    if !into.is_null() {
        unsafe { arch::store(into, nanos / SECOND, u64::from((nanos % SECOND) as u32 / 1000)) };
    }
    if !zone.is_null() {
        let value = clocks::zone();
        unsafe { zone.write_unaligned(value) };
    }
    0
}
