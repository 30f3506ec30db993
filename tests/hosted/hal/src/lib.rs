//! A stand-in for `kernel/hal`, with its names and signatures. RAM is an array, a page table is a map,
//! and a thread is one of the host's. Only one of those runs at a time, so every run is the same.
#![expect(clippy::missing_safety_doc, reason = "the real hardware layer has the contracts")]

mod context;
mod copy;
mod cpu;
pub mod device;
#[path = "../../../../kernel/hal/src/guest.rs"]
pub mod guest;
#[expect(dead_code)]
#[path = "../../../../kernel/hal/src/kernel.rs"]
mod kernel;
mod lock;
pub mod paging;
pub mod pool;
pub mod ram;
mod rest;
#[expect(dead_code)]
#[path = "../../../../kernel/hal/src/sync.rs"]
mod sync;

pub use context::*;
pub use copy::*;
pub use cpu::*;
pub use kernel::*;
pub use lock::{SpinGuard, SpinLock};
pub use paging::Pte;
pub use ram::physical;
pub use rest::*;
pub use sync::StaticRef;
#[doc(hidden)]
pub use tessera_abi as abi;

pub const HAS_GUESTS: bool = false;
