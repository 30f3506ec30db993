//! What a service runs on. Its source, and its image, are the same at every isolation class: the
//! core tells the runtime at start whether to enter it through a gate or with a trap.
//!
//! On the host there is no core. Locks and leases on local memory work, so services can have unit
//! tests, and native calls fail.
#![no_std]

extern crate alloc;

pub mod account;
mod arch;
pub mod budget;
pub mod channel;
pub mod checksum;
pub mod handles;
#[doc(hidden)]
pub mod heap;
#[doc(hidden)]
pub mod image;
mod lease;
pub mod machine;
pub mod native;
mod park;
mod peer;
pub mod random;
pub mod rpc;
mod signature;
pub mod sync;
pub mod tasks;
pub mod thread;
pub mod time;
pub mod token;
pub mod transfer;
mod word;
pub mod world;

pub use arch::info;
#[cfg(all(target_os = "none", feature = "program"))]
pub use arch::program;
pub use heap::heap_usage;
pub use image::Service;
pub use lease::{Faults, Lease, LeaseMut};
pub use peer::Peer;
pub use tessera_abi as abi;
pub use tessera_abi::{Access, Errno, Frame, Instant, SpaceId, ThreadId, Wait};
pub use tessera_macros::interface;
pub use word::Word;

/// The `config` bytes that the system file gives this domain.
pub fn config() -> &'static [u8] {
    let start = arch::area() + abi::layout::CONFIG_OFFSET;
    // SAFETY: the core maps that many bytes there before it first enters the domain, and never changes them.
    unsafe { core::slice::from_raw_parts(start as *const u8, info().config_len as usize) }
}

/// Prints a line on the console, under the domain's name.
#[macro_export]
macro_rules! log {
    ($($arg:tt)*) => { $crate::native::log(format_args!($($arg)*)) };
}
