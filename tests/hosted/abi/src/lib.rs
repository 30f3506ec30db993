//! `ipc/abi`. The two modules that have atomics are built again, and the rest is the real crate's.

pub use tessera_abi::*;

#[path = "../../../../ipc/abi/src/info.rs"]
pub mod info;
#[path = "../../../../ipc/abi/src/token.rs"]
pub mod token;
