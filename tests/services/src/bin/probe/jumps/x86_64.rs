//! The instructions of a jump on x86_64.

use core::arch::{asm, naked_asm};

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

#[inline(always)]
pub fn frame_record() -> *mut u64 {
    let record;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rbp", out(reg) record) };
    record
}

/// Arithmetic in which each kind of constant hides `wrmsr`, `clts` or a write to a control register.
pub fn constants(mut value: u64) -> u64 {
    // SAFETY: it changes only its operands, and pops what it pushes.
    unsafe {
        asm!(
            "add {0}, 0x220f",
            "imul {0}, {0}, 0x300f",
            "push 0x060f",
            "add {0}, [rsp]",
            "pop {1}",
            "lea {0}, [{0} + 0x300f]",
            "movabs {1}, 0x300f0000220f0000",
            "xor {0}, {1}",
            inout(reg) value, out(reg) _,
        );
    }
    value
}

/// No monitor traps any here.
pub fn unscanned_privileged(_: &str) -> Result<u64> {
    Err(Errno::EINVAL)
}
