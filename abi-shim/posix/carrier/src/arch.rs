//! Where a call lies in a program's registers. They are those of an IC2 domain's calls.

use tessera_core::app::UserRegs;
use tessera_runtime::abi::call::{Header, Message, Reply};

pub use self::machine::*;

#[cfg(target_arch = "aarch64")]
mod machine {
    use super::*;

    pub const RED_ZONE: u64 = 0;

    pub fn message(regs: &UserRegs) -> Message {
        Message { words: core::array::from_fn(|index| regs.x[index]), header: Header(regs.x[8]) }
    }

    pub fn answer(regs: &mut UserRegs, reply: Reply) {
        (regs.x[0], regs.x[1]) = (reply.head, reply.value);
    }

    pub fn stack_pointer(regs: &UserRegs) -> u64 {
        regs.sp
    }

    pub fn at_entry(pc: u64, sp: u64) -> UserRegs {
        UserRegs { pc, sp, ..UserRegs::default() }
    }

    /// At the start of a C function that does not return. `top` is aligned.
    pub fn in_function(function: u64, top: u64, arguments: [u64; 2]) -> UserRegs {
        let mut regs = at_entry(function, top);
        regs.x[..2].copy_from_slice(&arguments);
        regs
    }
}

#[cfg(target_arch = "x86_64")]
mod machine {
    use super::*;

    pub const RED_ZONE: u64 = 128;

    pub fn message(regs: &UserRegs) -> Message {
        let &UserRegs { rdi, rsi, r8, r9, r10, r12, r13, r14, rdx, rax, .. } = regs;
        // A Linux call has its number there, and anything at all in the header's place.
        let header = if rax == u64::from(u16::MAX) { rdx } else { 0 };
        Message { words: [rdi, rsi, r8, r9, r10, r12, r13, r14], header: Header(header) }
    }

    pub fn answer(regs: &mut UserRegs, reply: Reply) {
        (regs.rax, regs.rdx) = (reply.head, reply.value);
    }

    pub fn stack_pointer(regs: &UserRegs) -> u64 {
        regs.rsp
    }

    pub fn at_entry(rip: u64, rsp: u64) -> UserRegs {
        UserRegs { rip, rsp, ..UserRegs::default() }
    }

    /// At the start of a C function that does not return. `top` is aligned.
    pub fn in_function(function: u64, top: u64, [rdi, rsi]: [u64; 2]) -> UserRegs {
        UserRegs { rdi, rsi, ..at_entry(function, top.wrapping_sub(8)) }
    }
}
