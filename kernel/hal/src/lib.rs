//! The hardware layer: CPUs, boards, physical memory and page tables. All assembly is here.
//!
//! The core, and the shim with it, always runs with interrupts masked. They are taken in services
//! and applications, and where the core asks with [`allow_interrupts`].
#![no_std]

extern crate alloc;

mod arch;
mod context;
#[cfg(feature = "lock-counters")]
pub mod counted;
mod cpu;
pub mod device;
#[cfg_attr(target_arch = "x86_64", expect(dead_code, reason = "it has no secure world"))]
mod fixed;
#[cfg(not(target_arch = "aarch64"))]
pub mod guest;
mod kernel;
pub mod paging;
pub mod physical;
pub mod pool;
pub mod ram;
mod sync;

pub use arch::public::*;
#[cfg(feature = "lock-counters")]
pub use counted::SpinLock;
pub use cpu::{Cpu, cpu_count};
pub use kernel::{
    Call, CallLayout, CopyFault, Exception, GuestTrap, Interrupt, Kernel, Machine, ServiceFault,
    UserTrap,
};
#[cfg(not(feature = "lock-counters"))]
pub use sync::SpinLock;
pub use sync::{SpinGuard, StaticRef};
#[doc(hidden)]
pub use tessera_abi as abi;

/// Whether this kernel is for the secure world.
pub const IS_SECURE: bool = cfg!(all(feature = "secure", target_arch = "aarch64"));
/// Whether it can run virtual machines.
pub const HAS_GUESTS: bool = cfg!(all(feature = "virtual-machines", target_arch = "aarch64"));
