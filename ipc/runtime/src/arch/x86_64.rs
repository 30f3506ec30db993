//! Calls on x86_64. IC2 enters the core with `syscall`: `r14` is 0 for a call and 1 for a return.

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
    // SAFETY: every gate keeps the C calling convention but for `r14` and `r15`, and the caller
    // vouches for the words.
    unsafe {
        asm!(
            "call r11",
            in("r11") super::area::GATE.load(Relaxed),
            in("rax") header.0,
            in("rdi") words[0], in("rsi") words[1], in("rdx") words[2], in("r10") words[3],
            in("r8") words[4], in("r9") words[5], in("r12") words[6], in("r13") words[7],
            lateout("rax") head, lateout("rdx") value, lateout("r14") _, lateout("r15") _,
            clobber_abi("C"),
        );
    }
    Reply { head, value }
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn trap_gate() {
    naked_asm!("xor r14d, r14d", "syscall", "ret")
}

#[inline(always)]
pub(super) fn stack_pointer() -> u64 {
    let sp;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(pure, nomem, nostack, preserves_flags)) };
    sp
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
            ".macro deliver",
            ".irp word, rax, r13, r12, r9, r8, r10, rdx, rsi, rdi",
            "push \\word",
            ".endr",
            "mov rdi, rsp",
            "call {dispatch}",
            ".endm",
            ".pushsection .text._start, \"ax\"",
            ".balign 64",
            ".global _start",
            "_start: deliver",
            "add rsp, 72",
            "ret",
            ".org _start + {ic2}",
            "push rax",
            "deliver",
            "mov r14d, 1",
            "syscall",
            ".popsection",
            dispatch = sym $dispatch,
            ic2 = const $crate::abi::call::IC2_ENTRY_OFFSET,
        );
    };
}
