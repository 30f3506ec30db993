//! Calls on aarch64. `svc #1` enters the core from IC2, and `svc #2` returns to it.

use core::arch::{asm, naked_asm};
use core::sync::atomic::Ordering::Relaxed;

use tessera_abi::call::{Header, Reply};

use super::Words;

/// Invokes a capability.
///
/// # Safety
/// Memory that `words` name must be valid for what the call may do to it.
#[inline(always)]
pub unsafe fn invoke(header: Header, words: Words) -> Reply {
    let (head, value);
    // SAFETY: every gate keeps the C calling convention, and the caller vouches for the words.
    unsafe {
        asm!(
            "blr {gate}",
            gate = in(reg) super::area::GATE.load(Relaxed),
            in("x8") header.0,
            in("x0") words[0], in("x1") words[1], in("x2") words[2], in("x3") words[3],
            in("x4") words[4], in("x5") words[5], in("x6") words[6], in("x7") words[7],
            lateout("x0") head, lateout("x1") value,
            clobber_abi("C"),
        );
    }
    Reply { head, value }
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn trap_gate() {
    naked_asm!("svc #1", "ret")
}

#[inline(always)]
pub fn stack_pointer() -> u64 {
    let sp;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, sp", out(reg) sp, options(pure, nomem, nostack, preserves_flags)) };
    sp
}

/// For each turn of a loop that polls. Under `-icount` it is also what lets another core run.
#[inline(always)]
pub fn relax() {
    // SAFETY: it is only a hint.
    unsafe { asm!("yield", options(nomem, nostack, preserves_flags)) };
}

/// Signs the return address, pushes what a call must keep, leaves the stack pointer at `x0`, and takes `x1`.
macro_rules! leave_stack {
    () => {
        "hint #27
        stp x29, x30, [sp, #-96]!
        stp x19, x20, [sp, #16]
        stp x21, x22, [sp, #32]
        stp x23, x24, [sp, #48]
        stp x25, x26, [sp, #64]
        stp x27, x28, [sp, #80]
        mov x9, sp
        str x9, [x0]
        mov sp, x1"
    };
}

/// Leaves this stack, in a state that it puts in `save`, for one that has been left so.
///
/// # Safety
/// `to` must have been saved by this or [`begin`], and not been used since.
#[unsafe(naked)]
pub unsafe extern "C" fn switch(save: *mut u64, to: u64) {
    naked_asm!(
        leave_stack!(),
        "ldp x19, x20, [sp, #16]",
        "ldp x21, x22, [sp, #32]",
        "ldp x23, x24, [sp, #48]",
        "ldp x25, x26, [sp, #64]",
        "ldp x27, x28, [sp, #80]",
        "ldp x29, x30, [sp], #96",
        "hint #31",
        "ret",
    )
}

/// As [`switch`], to a new stack on which it calls `main`.
///
/// # Safety
/// `top` must be the aligned end of a stack that nothing else uses.
#[unsafe(naked)]
pub unsafe extern "C" fn begin(save: *mut u64, top: u64, main: extern "C" fn() -> !) {
    naked_asm!(leave_stack!(), "mov x29, xzr", "blr x2")
}

#[inline]
pub fn ticks() -> u64 {
    let ticks;
    // SAFETY: the core lets every class read the counter. `isb` keeps the read from running early.
    unsafe {
        asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack, preserves_flags))
    };
    ticks
}

/// Defines an image's two entry points, which store the call as a `Message` for `$dispatch`.
#[doc(hidden)]
#[macro_export]
macro_rules! entry {
    ($dispatch:path) => {
        ::core::arch::global_asm!(
            ".macro deliver",
            "stp x0, x1, [sp, #-80]!",
            "stp x2, x3, [sp, #16]",
            "stp x4, x5, [sp, #32]",
            "stp x6, x7, [sp, #48]",
            "str x8, [sp, #64]",
            "mov x0, sp",
            ".endm",
            ".pushsection .text._start, \"ax\"",
            ".balign 64",
            ".global _start",
            ".type _start, %function",
            "_start: deliver",
            "b {dispatch}",
            ".org _start + {ic2}",
            "deliver",
            "bl {dispatch}",
            "svc #2",
            ".size _start, . - _start",
            ".popsection",
            dispatch = sym $dispatch,
            ic2 = const $crate::abi::call::IC2_ENTRY_OFFSET,
        );
    };
}

/// Gives an image a `memcpy` that ignores alignment, and so takes a tenth of the instructions of
/// the compiler's. The core keeps that one, since it also runs with the MMU off.
#[doc(hidden)]
#[macro_export]
macro_rules! memcpy {
    () => {
        ::core::arch::global_asm!(
            ".pushsection .text.memcpy, \"ax\"",
            ".balign 16",
            ".global memcpy",
            ".type memcpy, %function",
            // Each size ends with a move that is placed from the end, and may overlap the others.
            "memcpy: add x4, x1, x2",
            "add x5, x0, x2",
            "cmp x2, #16",
            "b.lo 5f",
            "mov x3, x0",
            "subs x2, x2, #128",
            "b.ls 2f",
            "1:",
            ".irp at, 16, 32, 48, 64, 80, 96, 112",
            "ldp x6, x7, [x1, #\\at]",
            "stp x6, x7, [x3, #\\at]",
            ".endr",
            "ldp x6, x7, [x1], #128",
            "stp x6, x7, [x3], #128",
            "subs x2, x2, #128",
            "b.hi 1b",
            "2: adds x2, x2, #112",
            "b.le 4f",
            "3: ldp x6, x7, [x1], #16",
            "stp x6, x7, [x3], #16",
            "subs x2, x2, #16",
            "b.gt 3b",
            "4: ldp x6, x7, [x4, #-16]",
            "stp x6, x7, [x5, #-16]",
            "ret",
            "5: tbz x2, #3, 6f",
            "ldr x6, [x1]",
            "ldr x7, [x4, #-8]",
            "str x6, [x0]",
            "str x7, [x5, #-8]",
            "ret",
            "6: tbz x2, #2, 7f",
            "ldr w6, [x1]",
            "ldr w7, [x4, #-4]",
            "str w6, [x0]",
            "str w7, [x5, #-4]",
            "ret",
            "7: cbz x2, 8f",
            "sub x2, x2, #1",
            "ldrb w6, [x1, x2]",
            "strb w6, [x0, x2]",
            "b 7b",
            "8: ret",
            ".size memcpy, . - memcpy",
            ".popsection",
        );
    };
}

/// The instructions are optional in Armv8.0, but every Cortex-A core has them, and IC2 cannot ask.
pub fn has_crc32c() -> bool {
    true
}

#[inline(always)]
pub fn crc32c_word(mut sum: u32, word: u64) -> u32 {
    // SAFETY: it touches only its registers.
    unsafe {
        asm!(".arch_extension crc", "crc32cx {0:w}, {0:w}, {1:x}", inout(reg) sum, in(reg) word,
            options(pure, nomem, nostack, preserves_flags));
    }
    sum
}

#[inline(always)]
pub fn crc32c_byte(mut sum: u32, byte: u8) -> u32 {
    // SAFETY: it touches only its registers.
    unsafe {
        asm!(".arch_extension crc", "crc32cb {0:w}, {0:w}, {1:w}", inout(reg) sum, in(reg) byte,
            options(pure, nomem, nostack, preserves_flags));
    }
    sum
}
