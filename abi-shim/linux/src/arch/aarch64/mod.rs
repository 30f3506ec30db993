//! Linux's calling convention and structures on aarch64.

mod debug;
mod frame;
mod status;

use tessera_core::app::UserRegs;

pub use debug::*;
pub use frame::{RED_ZONE, Syndrome, exception, page_fault, pop_frame, push_frame};
pub use status::Stat;

use crate::Result;
use crate::dispatch::{Call, Name};

pub const MACHINE: &str = "aarch64";
/// aarch64 has only the calls that every architecture has.
pub const CALLS: &[Call] = &[];
pub const NAMES: &[Name] = &[];

const CALL_INSTRUCTION_SIZE: u64 = 4;

#[inline(always)]
pub fn call_number(regs: &UserRegs) -> u32 {
    regs.x[8] as u32
}

pub fn set_call_number(regs: &mut UserRegs, number: u64) {
    regs.x[8] = number;
}

#[inline(always)]
pub fn arguments(regs: &UserRegs) -> [u64; 6] {
    core::array::from_fn(|index| regs.x[index])
}

#[inline(always)]
pub fn result(regs: &mut UserRegs) -> &mut u64 {
    &mut regs.x[0]
}

pub fn rewind_call(regs: &mut UserRegs) {
    regs.pc = regs.pc.wrapping_sub(CALL_INSTRUCTION_SIZE);
}

pub fn stack_pointer(regs: &UserRegs) -> u64 {
    regs.sp
}

pub fn set_stack_pointer(regs: &mut UserRegs, sp: u64) {
    regs.sp = sp;
}

pub fn initial_registers(pc: u64, sp: u64) -> UserRegs {
    UserRegs { pc, sp, ..UserRegs::default() }
}

pub fn clone_tls_and_tid(fourth: u64, fifth: u64) -> (u64, u64) {
    (fourth, fifth)
}

/// `TPIDR_EL0` can hold anything.
pub fn check_tls(_: u64) -> Result<()> {
    Ok(())
}
