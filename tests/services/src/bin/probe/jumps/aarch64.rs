//! The instructions of a jump on aarch64, and privileged ones.

use core::arch::{asm, naked_asm};

use tessera_interfaces::Result;
use tessera_runtime::Errno;

use super::{ESCAPED, TARGET, WITNESS};

/// x28 carries the target.
#[unsafe(naked)]
pub unsafe extern "C" fn leap(registers: &[u64; 31], stack: u64) -> ! {
    naked_asm!(
        "mov sp, x1",
        ".irp n, 30,29,27,26,25,24,23,22,21,20,19,18,17,16,15,14,13,12,11,10,9,8,7,6,5,4,3,2,1,0",
        "ldr x\\n, [x0, #8 * \\n]",
        ".endr",
        "adrp x28, {target}",
        "ldr x28, [x28, :lo12:{target}]",
        "br x28",
        target = sym TARGET,
    )
}

/// Loads the witness, which only the core's rights can, and then faults in a way of its own.
#[unsafe(naked)]
pub unsafe extern "C" fn landing() -> ! {
    naked_asm!(
        "adrp x0, {witness}",
        "ldr x0, [x0, :lo12:{witness}]",
        "ldr x0, [x0]",
        "mov x0, #{escaped}",
        "ldrb w0, [x0]",
        witness = sym WITNESS,
        escaped = const ESCAPED,
    )
}

#[inline(always)]
pub fn frame_record() -> *mut u64 {
    let record;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, x29", out(reg) record) };
    record
}

/// As on x86_64, where the instructions matter.
pub fn constants(first: u64) -> u64 {
    ((first + 0x220f) * 0x300f + 0x060f + 0x300f) ^ 0x300f_0000_220f_0000
}

/// Clears the register of that name, or calls the monitor or firmware. The scanner lets it pass.
#[inline(never)]
pub fn unscanned_privileged(name: &str) -> Result<u64> {
    const SYSTEM_OFF: u64 = 0x8400_0008;
    // SAFETY: none. The test is whether the monitor stops it.
    unsafe {
        match name {
            "mdscr" => asm!("msr mdscr_el1, xzr"),
            "dbgwcr0" => asm!("msr dbgwcr0_el1, xzr"),
            "oslar" => asm!("msr oslar_el1, xzr"),
            "ttbr0" => asm!("msr ttbr0_el1, xzr"),
            "ttbr1" => asm!("msr ttbr1_el1, xzr"),
            "sctlr" => asm!("msr sctlr_el1, xzr"),
            "hvc" => asm!("hvc #0", inout("x0") 0u64 => _),
            "smc" => asm!(".inst 0xd4000003", inout("x0") SYSTEM_OFF => _),
            _ => return Err(Errno::EINVAL),
        }
    }
    Ok(0)
}
