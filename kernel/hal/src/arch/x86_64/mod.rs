//! x86_64 on a PC, booted by PVH. "SDM" is volume 3 of Intel's Software Developer's Manual.

mod apic;
mod board;
mod clock;
mod context;
mod copy;
pub(crate) mod device;
mod firmware;
mod fp;
mod gate;
mod interrupt;
mod io_apic;
mod local;
mod mmu;
mod port;
mod processor;
mod pvh;
mod secondary;
mod shield;
mod tables;
mod tlb;
mod trap;
mod uart;

pub(crate) use copy::zero_page;
pub(crate) use local::current_cpu;
pub(crate) use mmu::{KERNEL_TOP, root, share_kernel_half, write_root};
pub(crate) use processor::CpuState;
pub(crate) use public::publish_entries;
pub(crate) use tables::{free_kernel_table, new_kernel_table};
pub(crate) use tlb::{flush_kernel, flush_local_page, flush_user};

pub mod public {
    pub use super::board::{power_off, seal};
    pub use super::clock::{set_timer, ticks};
    pub use super::context::{Context, set_tls, tls};
    pub use super::copy::{compare_exchange_checked, copy_checked, load_checked};
    pub use super::fp::{FpState, load_fp, save_fp};
    pub use super::gate::{ic0_gate, ic1_gate};
    pub use super::interrupt::{allow_interrupts, kick, wait_for_interrupt};
    pub use super::mmu::{Pte, empty_root, max_asid, publish_entries, sync_instructions};
    pub use super::processor::switch_world;
    pub use super::processor::{
        frame_pointer, halt, hardware_capabilities, relax, sign_returns, without_signature,
    };
    pub use super::secondary::start_secondaries;
    pub use super::shield::Shield;
    pub use super::trap::{UserRegs, enter_ic1, enter_ic2, run_user, step_user};

    pub mod console {
        pub use super::super::uart::{try_read, try_write, watch_input};
    }
}
