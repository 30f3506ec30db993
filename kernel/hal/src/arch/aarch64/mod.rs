//! Armv8-A at EL1, on QEMU's `virt` and the Raspberry Pi 4.

macro_rules! read_register {
    ($name:literal) => {{
        let value: u64;
        // SAFETY: reading a system register touches no memory.
        unsafe { core::arch::asm!(concat!("mrs {}, ", $name), out(reg) value, options(nomem, nostack, preserves_flags)) };
        value
    }};
}

macro_rules! write_register {
    ($name:literal, $value:expr) => {{
        let value: u64 = $value;
        // SAFETY: the macro is private to this module, whose job is to program these registers.
        unsafe { core::arch::asm!(concat!("msr ", $name, ", {}"), in(reg) value, options(nostack, preserves_flags)) }
    }};
}

/// For a register that keeps services in. A service that jumps to the write goes no further, because it
/// runs on SP_EL0, where naming that register is undefined. `shield::restore` then undoes the write.
macro_rules! write_protection {
    ($name:literal, $value:expr) => {{
        let value: u64 = $value;
        // SAFETY: as in `write_register`.
        unsafe { core::arch::asm!(concat!("msr ", $name, ", {}"), "mrs xzr, sp_el0", in(reg) value, options(nostack, preserves_flags)) }
    }};
}

/// Barriers, hints, and cache and TLB maintenance.
macro_rules! execute {
    ($($text:literal),+ $(; $operand:expr)?) => {{
        $(let operand: u64 = $operand;)?
        // SAFETY: these instructions change no value that a program can see.
        unsafe { core::arch::asm!($($text,)+ $(in(reg) { let _ = stringify!($operand); operand },)? options(nostack, preserves_flags)) }
    }};
}

mod board;
mod context;
mod copy;
pub(crate) mod device;
mod devices;
mod gate;
mod gic;
pub mod guest;
mod its;
mod mmu;
mod pl011;
mod processor;
mod seal;
mod secure;
mod shield;
mod signing;
mod trap;

pub(crate) use copy::zero_page;
pub(crate) use mmu::{
    KERNEL_TOP, flush_kernel, flush_local_page, flush_user, free_kernel_table, new_kernel_table,
    root, share_kernel_half, write_root,
};
pub(crate) use processor::{CpuState, current_cpu};
pub(crate) use public::publish_entries;

pub mod public {
    pub use super::board::{power_off, start_secondaries};
    pub use super::context::{Context, FpState, load_fp, save_fp, set_tls, tls};
    pub use super::copy::{compare_exchange_checked, copy_checked, load_checked};
    pub use super::gate::{ic0_gate, ic1_gate};
    pub use super::gic::{allow_interrupts, kick, wait_for_interrupt};
    pub use super::guest;
    pub use super::mmu::{Pte, empty_root, max_asid, publish_entries, sync_instructions};
    pub use super::processor::{
        frame_pointer, halt, hardware_capabilities, relax, set_timer, ticks,
    };
    pub use super::seal::seal;
    pub use super::secure::switch_world;
    pub use super::shield::Shield;
    pub use super::signing::{sign_returns, without_signature};
    pub use super::trap::{UserRegs, enter_ic1, enter_ic2, run_user, step_user};

    pub mod console {
        pub use super::super::pl011::{try_read, try_write, watch_input};
    }
}
