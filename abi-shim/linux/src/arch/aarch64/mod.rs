//! Linux's calling convention and structures on aarch64.

mod debug;
mod frame;

use tessera_core::app::UserRegs;
use tessera_interfaces::files::{self, Timestamp};
use zerocopy::{Immutable, IntoBytes};

pub use debug::*;
pub use frame::{RED_ZONE, Syndrome, exception, page_fault, pop_frame, push_frame};

use crate::Result;
use crate::calls::status::encode_device;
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

/// `struct stat`.
#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
pub struct Stat {
    device: u64,
    inode: u64,
    mode: u32,
    links: u32,
    uid: u32,
    gid: u32,
    rdev: u64,
    padding: u64,
    size: u64,
    block_size: u64,
    blocks: u64,
    times: [Timestamp; 3],
    unused: u64,
}

const _: () = assert!(size_of::<Stat>() == size_of::<linux_raw_sys::general::stat>());

impl From<files::Stat> for Stat {
    fn from(stat: files::Stat) -> Self {
        let files::Stat { inode, mode, links, uid, gid, size, blocks, .. } = stat;
        Self {
            device: encode_device(stat.device),
            rdev: encode_device(stat.rdev),
            block_size: stat.block_size.into(),
            times: [stat.accessed, stat.modified, stat.changed],
            ..Self { inode, mode, links, uid, gid, size, blocks, ..Self::default() }
        }
    }
}
