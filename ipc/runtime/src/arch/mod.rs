//! The instructions that enter and leave a domain, for each machine.

#[cfg_attr(all(target_os = "none", target_arch = "aarch64"), path = "aarch64.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "x86_64"), path = "x86_64.rs")]
#[cfg_attr(not(target_os = "none"), path = "host.rs")]
mod machine;
pub use machine::*;

#[cfg(target_os = "none")]
#[cfg_attr(feature = "program", expect(dead_code))]
mod area;
#[cfg(target_os = "none")]
pub use area::*;
#[cfg(all(target_os = "none", feature = "program"))]
pub mod program;
#[cfg(all(target_os = "none", feature = "program"))]
pub use program::{current_thread, has_channels, info, is_user_thread};

/// A call's words. Those that it does not use stay unset, which costs no instruction.
pub type Words = [core::mem::MaybeUninit<u64>; tessera_abi::call::WORDS];
