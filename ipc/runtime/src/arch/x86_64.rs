//! Calls on x86_64. IC2 enters the core with `syscall`: `eax` is 0 for a call and 1 for a return.
//! Words stay out of `rax`, `rcx`, `rdx` and `r11`, which `syscall` or the switch of keys changes.

use core::arch::{asm, naked_asm};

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
            "call [rip + {gate}]",
            gate = sym super::area::GATE,
            in("rdx") header.0,
            in("rdi") words[0], in("rsi") words[1], in("r8") words[2], in("r9") words[3],
            in("r10") words[4], in("r12") words[5], in("r13") words[6], in("r14") words[7],
            lateout("rax") head, lateout("rdx") value,
            clobber_abi("C"),
        );
    }
    Reply { head, value }
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn trap_gate() {
    naked_asm!("xor eax, eax", "syscall", "ret")
}

#[inline(always)]
pub fn stack_pointer() -> u64 {
    let sp;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(pure, nomem, nostack, preserves_flags)) };
    sp
}

/// For each turn of a loop that polls. Under `-icount` it is also what lets another core run.
#[inline(always)]
pub fn relax() {
    core::hint::spin_loop();
}

/// Pushes what a call must keep, leaves the stack pointer at `rdi`, and takes `rsi`.
macro_rules! leave_stack {
    () => {
        ".irp kept, rbp, rbx, r12, r13, r14, r15
        push \\kept
        .endr
        mov [rdi], rsp
        mov rsp, rsi"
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
        ".irp kept, r15, r14, r13, r12, rbx, rbp",
        "pop \\kept",
        ".endr",
        "ret"
    )
}

/// As [`switch`], to a new stack on which it calls `main`.
///
/// # Safety
/// `top` must be the aligned end of a stack that nothing else uses.
#[unsafe(naked)]
pub unsafe extern "C" fn begin(save: *mut u64, top: u64, main: extern "C" fn() -> !) {
    naked_asm!(leave_stack!(), "xor ebp, ebp", "call rdx")
}

#[inline]
pub fn ticks() -> u64 {
    let (low, high): (u64, u64);
    // SAFETY: the core lets every class read the counter. `lfence` keeps the read from running early.
    unsafe {
        asm!("lfence", "rdtsc", out("rax") low, out("rdx") high, options(nomem, nostack, preserves_flags))
    };
    high << 32 | low
}

/// Defines an image's two entry points, which store the call as a `Message` for `$dispatch`. The
/// first is called with a 16-byte aligned stack, and the second is entered on one.
#[doc(hidden)]
#[macro_export]
macro_rules! entry {
    ($dispatch:path) => {
        ::core::arch::global_asm!(
            ".macro deliver header",
            ".irp word, \\header, r14, r13, r12, r10, r9, r8, rsi, rdi",
            "push \\word",
            ".endr",
            "mov rdi, rsp",
            "call {dispatch}",
            ".endm",
            ".pushsection .text._start, \"ax\"",
            ".balign 64",
            ".global _start",
            ".type _start, %function",
            "_start: deliver r11",
            "add rsp, 72",
            "ret",
            ".org _start + {ic2}, 0xcc",
            "push rax",
            "deliver rdx",
            "mov rdi, rax",
            "mov eax, 1",
            "syscall",
            ".size _start, . - _start",
            ".popsection",
            dispatch = sym $dispatch,
            ic2 = const $crate::abi::call::IC2_ENTRY_OFFSET,
        );
    };
}

/// It is part of SSE4.2.
pub fn has_crc32c() -> bool {
    core::arch::x86_64::__cpuid(1).ecx & 1 << 20 != 0
}

#[inline(always)]
pub fn crc32c_word(mut sum: u32, word: u64) -> u32 {
    // SAFETY: it touches only its registers, and ignores the upper half of the first.
    unsafe {
        asm!("crc32 {0:r}, {1}", inout(reg) sum, in(reg) word,
            options(pure, nomem, nostack, preserves_flags));
    }
    sum
}

#[inline(always)]
pub fn crc32c_byte(mut sum: u32, byte: u8) -> u32 {
    // SAFETY: it touches only its registers.
    unsafe {
        asm!("crc32 {0:e}, {1}", inout(reg) sum, in(reg_byte) byte,
            options(pure, nomem, nostack, preserves_flags));
    }
    sum
}

/// The compiler's own is already a string instruction.
#[doc(hidden)]
#[macro_export]
macro_rules! memcpy {
    () => {};
}
