//! In the secure world: answering the normal one, and the registers that a system file gives a driver.

use core::sync::atomic::AtomicU8;

use tessera_abi::Errno;
use tessera_abi::call::Op;
use tessera_abi::layout::{AREA_SIZE, REGISTERS_OFFSET};

use crate::arch;
use crate::native::{call, simple};

/// The bit of the interrupt word that says that the normal world has an interrupt pending.
pub const FOREIGN_INTERRUPT: u64 = 1;

/// The memory that is shared with the normal world, which may change it at any time.
pub fn join() -> Result<&'static [AtomicU8], Errno> {
    let reply = simple(Op::JoinWorlds, [])?;
    // SAFETY: the core has mapped that much there, for good.
    Ok(unsafe {
        core::slice::from_raw_parts(reply.value as *const AtomicU8, reply.extra() as usize)
    })
}

/// Gives the normal world the results of its last call, and returns its next.
pub fn switch([a, b, c, d]: [u64; 4]) -> Result<[u64; 8], Errno> {
    let mut next = [0; 8];
    // SAFETY: the core writes only `next`.
    unsafe { call(Op::SwitchWorld, [a, b, c, d, &raw mut next as u64]) }.map(|_| next)
}

fn register(offset: usize) -> *mut u32 {
    assert!(offset.is_multiple_of(4) && (offset as u64) < AREA_SIZE - REGISTERS_OFFSET);
    (arch::area() + REGISTERS_OFFSET + offset as u64) as *mut u32
}

/// `offset` counts from the first page of the service's `registers`. One past them is a fault.
pub fn read_register(offset: usize) -> u32 {
    // SAFETY: nothing but registers lies in that part of the area.
    unsafe { register(offset).read_volatile() }
}

pub fn write_register(offset: usize, value: u32) {
    // SAFETY: as above.
    unsafe { register(offset).write_volatile(value) }
}
