//! Registers as a debugger sees them on aarch64 (Linux's `asm/ptrace.h`).

use linux_raw_sys::general::SI_USER;
use linux_raw_sys::ptrace::AUDIT_ARCH_AARCH64;
use tessera_core::app::{self, FpState, UserRegs};
use tessera_interfaces::debugging::Registers;
use tessera_runtime::Errno;
use zerocopy::{FromZeros, IntoBytes};

use super::CALL_INSTRUCTION_SIZE;
use crate::Result;
use crate::calls::ptrace::{FLOATING, GENERAL};
use crate::user::{UserPtr, require};

pub const AUDIT_ARCH: u32 = AUDIT_ARCH_AARCH64;

const SP: usize = 31;
const PC: usize = 32;
const PSTATE: usize = 33;
const CONDITION_FLAGS: u64 = 0xf000_0000;
/// The exception level, the execution state and the interrupt masks.
const PRIVILEGED_STATE: u64 = 0x3df;

/// `NT_ARM_*`.
const TLS: u32 = 0x401;
const BREAKPOINTS: u32 = 0x402;
const WATCHPOINTS: u32 = 0x403;
const SYSTEM_CALL: u32 = 0x404;
/// `struct user_hwdebug_state` for an Armv8 with no slots: the core keeps the debug registers.
const NO_SLOTS: [u32; 2] = [6 << 8, 0];

pub fn capture(regs: &UserRegs, call: i64) -> Registers {
    let mut registers = Registers { tls: app::tls(), call, ..Registers::new_zeroed() };
    registers.general[..SP].copy_from_slice(&regs.x);
    registers.general[SP..].copy_from_slice(&[regs.sp, regs.pc, regs.pstate & CONDITION_FLAGS]);
    registers.floating[..size_of::<FpState>()].copy_from_slice(app::save_fp().as_bytes());
    registers
}

/// Returns the call that they name.
pub fn restore(registers: &Registers, regs: &mut UserRegs) -> i64 {
    *regs = user_registers(registers);
    let mut fp = FpState::default();
    fp.as_mut_bytes().copy_from_slice(&registers.floating[..size_of::<FpState>()]);
    app::load_fp(&fp);
    app::set_tls(registers.tls);
    call_of(registers)
}

pub fn user_registers(Registers { general, .. }: &Registers) -> UserRegs {
    let x = core::array::from_fn(|index| general[index]);
    UserRegs { x, sp: general[SP], pc: general[PC], pstate: general[PSTATE] }
}

pub fn call_of(registers: &Registers) -> i64 {
    (registers.call as i32).into()
}

/// For a call that has no result yet. Its register holds an argument.
pub fn show_unfinished(_: &mut Registers) {}

/// Linux has made ready to restart the call by the time that a debugger looks.
pub fn show_interrupted(registers: &mut Registers, _result: u64) {
    registers.general[PC] = registers.general[PC].wrapping_sub(CALL_INSTRUCTION_SIZE);
}

/// If the registers still show the call that `before` gives the end and the result of, makes them
/// those of its entry, and returns that result.
pub fn resume_interrupted(
    regs: &mut UserRegs,
    _call: i64,
    before: Option<(u64, u64)>,
) -> Option<u64> {
    let (pc, result) =
        before.filter(|&(pc, _)| regs.pc.wrapping_add(CALL_INSTRUCTION_SIZE) == pc)?;
    regs.pc = pc;
    Some(result)
}

/// `si_code` and `si_addr` for a step that was a system call.
pub fn step_over_call(_: &UserRegs) -> (i32, u64) {
    (SI_USER as i32, 0)
}

/// The bytes of a register set, and the size of its elements. They need not be kept if written.
pub fn register_set(
    registers: &mut Registers,
    kind: u32,
    writing: bool,
) -> Result<(&mut [u8], usize)> {
    Ok(match kind {
        GENERAL => (registers.general.as_mut_bytes(), 8),
        FLOATING => (&mut registers.floating[..size_of::<FpState>()], 4),
        TLS => (registers.tls.as_mut_bytes(), 8),
        SYSTEM_CALL => (&mut registers.call.as_mut_bytes()[..4], 4),
        BREAKPOINTS | WATCHPOINTS if writing => return Err(Errno::ENOSPC),
        BREAKPOINTS | WATCHPOINTS => {
            let room = &mut registers.floating[..size_of_val(&NO_SLOTS)];
            room.copy_from_slice(NO_SLOTS.as_bytes());
            (room, 4)
        }
        _ => return Err(Errno::EINVAL),
    })
}

/// Refuses what an application could not have in them.
pub fn check_registers(registers: &Registers) -> Result<()> {
    require(registers.general[PSTATE] & PRIVILEGED_STATE == 0)
}

/// aarch64 has no requests for registers but those for sets.
pub fn older_request(
    _: &mut Registers,
    _request: u32,
    _address: u64,
    _data: UserPtr<u8>,
) -> Result<bool> {
    Err(Errno::EIO)
}
