//! Linux's calling convention and structures on x86_64.

mod debug;
mod frame;
mod legacy;
mod status;
mod table;

use tessera_core::app::UserRegs;
use tessera_runtime::Errno;
use tessera_runtime::abi::layout::USER_END;

pub use debug::*;
pub use frame::{RED_ZONE, Syndrome, exception, page_fault, pop_frame, push_frame};
pub use status::Stat;
pub use table::{CALLS, NAMES};

use crate::Result;

pub const MACHINE: &str = "x86_64";

const CALL_INSTRUCTION_SIZE: u64 = 2;
/// Interrupts enabled, and the bit that is always set.
const INITIAL_FLAGS: u64 = 0x202;

#[inline(always)]
pub fn call_number(regs: &UserRegs) -> u32 {
    regs.rax as u32
}

pub fn set_call_number(regs: &mut UserRegs, number: u64) {
    regs.rax = number;
}

#[inline(always)]
pub fn arguments(regs: &UserRegs) -> [u64; 6] {
    [regs.rdi, regs.rsi, regs.rdx, regs.r10, regs.r8, regs.r9]
}

#[inline(always)]
pub fn result(regs: &mut UserRegs) -> &mut u64 {
    &mut regs.rax
}

pub fn rewind_call(regs: &mut UserRegs) {
    regs.rip = regs.rip.wrapping_sub(CALL_INSTRUCTION_SIZE);
}

pub fn stack_pointer(regs: &UserRegs) -> u64 {
    regs.rsp
}

pub fn set_stack_pointer(regs: &mut UserRegs, sp: u64) {
    regs.rsp = sp;
}

pub fn initial_registers(rip: u64, rsp: u64) -> UserRegs {
    UserRegs { rip, rsp, rflags: INITIAL_FLAGS, ..UserRegs::default() }
}

pub fn clone_tls_and_tid(fourth: u64, fifth: u64) -> (u64, u64) {
    (fifth, fourth)
}

/// Loading a base that is not canonical would fault in the kernel.
pub fn check_tls(base: u64) -> Result<()> {
    if base < USER_END { Ok(()) } else { Err(Errno::EPERM) }
}
