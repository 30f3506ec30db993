//! Registers as a debugger sees them on x86_64 (Linux's `asm/user_64.h`).

use core::ops::Range;

use linux_raw_sys::general::TRAP_BRKPT;
use linux_raw_sys::ptrace::{
    AUDIT_ARCH_X86_64, PTRACE_GETFPREGS, PTRACE_GETREGS, PTRACE_PEEKUSR, PTRACE_POKEUSR,
    PTRACE_SETFPREGS, PTRACE_SETREGS,
};
use tessera_core::app::{self, FpState, UserRegs};
use tessera_interfaces::debugging::Registers;
use tessera_runtime::Errno;
use zerocopy::{FromZeros, IntoBytes};

use super::check_tls;
use super::frame::{ALL_COMPONENTS, LEGACY_COMPONENTS, SELECTORS, SOFTWARE_BYTES, XSAVE_HEADER};
use crate::Result;
use crate::calls::ptrace::{FLOATING, GENERAL};
use crate::user::{UserPtr, require};

pub const AUDIT_ARCH: u32 = AUDIT_ARCH_X86_64;

/// Places in `struct user_regs_struct`. After the FS base come the GS base and four selectors.
const RAX: usize = 10;
const CALL: usize = 15;
const CS: usize = 17;
const SS: usize = 20;
const FS_BASE: usize = 21;
const COUNT: usize = 27;
/// In words: the debug registers, which end `struct user`.
const DEBUG_REGISTERS: Range<usize> = 106..114;

/// `NT_X86_XSTATE`.
const EXTENDED: u32 = 0x202;
const XSAVE_HEADER_END: usize = XSAVE_HEADER + 64;

fn with_places(regs: &mut UserRegs) -> impl Iterator<Item = (usize, &mut u64)> {
    let UserRegs { r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, .. } = regs;
    let UserRegs { rax, rcx, rdx, rsi, rdi, rip, rflags, rsp, .. } = regs;
    let plain = [r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi];
    plain.into_iter().enumerate().chain([(16, rip), (18, rflags), (19, rsp)])
}

/// Those that `XCR0` enables.
fn components() -> u8 {
    let mut with_all = FpState::default();
    with_all.area[XSAVE_HEADER] = ALL_COMPONENTS as u8;
    if with_all.is_valid() { ALL_COMPONENTS as u8 } else { LEGACY_COMPONENTS }
}

pub fn capture(regs: &UserRegs, call: i64) -> Registers {
    let mut registers = Registers { floating: app::save_fp().area, ..Registers::new_zeroed() };
    // A change to the legacy area must count, also if the thread has never used it.
    registers.floating[XSAVE_HEADER] |= LEGACY_COMPONENTS;
    registers.floating[SOFTWARE_BYTES] = components();
    let general = &mut registers.general;
    with_places(&mut regs.clone()).for_each(|(place, register)| general[place] = *register);
    (general[CALL], general[FS_BASE]) = (call as u64, app::tls());
    (general[CS], general[SS]) = (SELECTORS[0].into(), SELECTORS[3].into());
    registers
}

/// Returns the call that they name.
pub fn restore(registers: &Registers, regs: &mut UserRegs) -> i64 {
    *regs = user_registers(registers);
    app::load_fp(&FpState { area: registers.floating });
    app::set_tls(registers.general[FS_BASE]);
    call_of(registers)
}

pub fn user_registers(registers: &Registers) -> UserRegs {
    let mut regs = UserRegs::default();
    with_places(&mut regs).for_each(|(place, register)| *register = registers.general[place]);
    regs
}

pub fn call_of(registers: &Registers) -> i64 {
    registers.general[CALL] as i64
}

/// For a call that has no result yet.
pub fn show_unfinished(registers: &mut Registers) {
    registers.general[RAX] = u64::from(Errno::ENOSYS.0).wrapping_neg();
}

pub fn show_interrupted(registers: &mut Registers, result: u64) {
    registers.general[CALL] = core::mem::replace(&mut registers.general[RAX], result);
}

/// If the registers show an interrupted call, makes them those of its entry, and returns its result.
pub fn resume_interrupted(
    regs: &mut UserRegs,
    call: i64,
    _before: Option<(u64, u64)>,
) -> Option<u64> {
    let interrupted = call as i32 >= 0 && matches!(regs.rax.wrapping_neg(), 512..=514 | 516);
    interrupted.then(|| core::mem::replace(&mut regs.rax, call as u64))
}

/// `si_code` and `si_addr` for a step that was a system call.
pub fn step_over_call(regs: &UserRegs) -> (i32, u64) {
    (TRAP_BRKPT as i32, regs.rip)
}

/// The bytes of a register set, and the size of its elements.
pub fn register_set(
    registers: &mut Registers,
    kind: u32,
    _writing: bool,
) -> Result<(&mut [u8], usize)> {
    let bytes = match kind {
        GENERAL => registers.general[..COUNT].as_mut_bytes(),
        FLOATING => &mut registers.floating[..XSAVE_HEADER],
        EXTENDED if components() == LEGACY_COMPONENTS => {
            &mut registers.floating[..XSAVE_HEADER_END]
        }
        EXTENDED => &mut registers.floating,
        _ => return Err(Errno::EINVAL),
    };
    Ok((bytes, 8))
}

/// Refuses what an application could not have in them.
pub fn check_registers(Registers { general, floating, .. }: &Registers) -> Result<()> {
    let segments_kept = [general[CS], general[SS]] == [SELECTORS[0], SELECTORS[3]].map(u64::from)
        && general[FS_BASE + 1..COUNT] == [0; 5];
    if !segments_kept || check_tls(general[FS_BASE]).is_err() {
        return Err(Errno::EIO);
    }
    require(FpState { area: *floating }.is_valid())
}

/// The requests from before register sets. Returns whether it has changed any register.
pub fn older_request(
    registers: &mut Registers,
    request: u32,
    address: u64,
    data: UserPtr<u8>,
) -> Result<bool> {
    let word = (address / 8) as usize;
    let in_user = address.is_multiple_of(8) && word < DEBUG_REGISTERS.end;
    let general = &mut registers.general[..COUNT];
    match request {
        PTRACE_GETREGS => data.write_slice(general.as_bytes())?,
        PTRACE_SETREGS => data.read_slice(general.as_mut_bytes())?,
        PTRACE_GETFPREGS => data.write_slice(&registers.floating[..XSAVE_HEADER])?,
        PTRACE_SETFPREGS => data.read_slice(&mut registers.floating[..XSAVE_HEADER])?,
        PTRACE_PEEKUSR if in_user => data.cast().write(general.get(word).unwrap_or(&0))?,
        PTRACE_POKEUSR if in_user && word < COUNT => general[word] = data.address(),
        // The debug registers stay clear.
        PTRACE_POKEUSR if in_user && DEBUG_REGISTERS.contains(&word) && data.is_null() => {}
        _ => return Err(Errno::EIO),
    }
    Ok(matches!(request, PTRACE_SETREGS | PTRACE_SETFPREGS | PTRACE_POKEUSR))
}
