//! The instructions of a jump on x86_64.

use core::arch::naked_asm;

use tessera_interfaces::Result;
use tessera_runtime::Errno;

use super::{ESCAPED, TARGET, WITNESS};

#[unsafe(naked)]
pub unsafe extern "C" fn leap(registers: &[u64; 31], stack: u64) -> ! {
    naked_asm!(
        "mov rsp, rsi",
        "mov rax, [rdi]",
        "mov rcx, [rdi + 8]",
        "mov rdx, [rdi + 16]",
        "mov rbx, [rdi + 24]",
        "mov rbp, [rdi + 40]",
        "mov rsi, [rdi + 48]",
        ".irp n, 8,9,10,11,12,13,14,15",
        "mov r\\n, [rdi + 8 * \\n]",
        ".endr",
        "mov rdi, [rdi + 56]",
        "jmp [rip + {target}]",
        target = sym TARGET,
    )
}

#[unsafe(naked)]
pub unsafe extern "C" fn landing() -> ! {
    naked_asm!(
        "mov rax, [rip + {witness}]",
        "mov rax, [rax]",
        "mov al, [{escaped}]",
        witness = sym WITNESS,
        escaped = const ESCAPED,
    )
}

/// No monitor traps any here.
pub fn unscanned_privileged(_: &str) -> Result<u64> {
    Err(Errno::EINVAL)
}
