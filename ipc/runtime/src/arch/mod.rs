//! The instructions that enter and leave a domain, for each machine.

#[cfg_attr(all(target_os = "none", target_arch = "aarch64"), path = "aarch64.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "x86_64"), path = "x86_64.rs")]
#[cfg_attr(not(target_os = "none"), path = "host.rs")]
mod machine;
pub use machine::*;

#[cfg(target_os = "none")]
mod area;
#[cfg(target_os = "none")]
pub use area::*;

/// A call's words. Those that it does not use stay unset, which costs no instruction.
pub type Words = [core::mem::MaybeUninit<u64>; tessera_abi::call::WORDS];
