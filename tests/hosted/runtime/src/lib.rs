//! `ipc/runtime`, as IC0 has it. All but `arch`, `token` and those of `absent` are the real modules.

extern crate alloc;

mod absent;
#[path = "../../../../ipc/runtime/src/account/mod.rs"]
pub mod account;
mod arch;
#[path = "../../../../ipc/runtime/src/image.rs"]
pub mod image;
#[expect(dead_code, reason = "only channels make a lease from a descriptor")]
#[path = "../../../../ipc/runtime/src/lease.rs"]
mod lease;
#[path = "../../../../ipc/runtime/src/native/mod.rs"]
pub mod native;
#[path = "../../../../ipc/runtime/src/peer.rs"]
mod peer;
#[path = "../../../../ipc/runtime/src/rpc.rs"]
pub mod rpc;
#[path = "../../../../ipc/runtime/src/signature.rs"]
mod signature;
#[path = "../../../../ipc/runtime/src/sync.rs"]
pub mod sync;
#[path = "../../../../ipc/runtime/src/thread.rs"]
pub mod thread;
#[path = "../../../../ipc/runtime/src/time.rs"]
pub mod time;
#[path = "../../../../ipc/runtime/src/word.rs"]
mod word;

pub use absent::channel;
use absent::park;
pub use arch::{heap_usage, info, token};
pub use image::Service;
pub use lease::{Faults, Lease, LeaseMut};
pub use peer::Peer;
pub use std::eprintln as log;
pub use tessera_abi as abi;
pub use tessera_abi::{Access, Errno, Frame, Instant, SpaceId, ThreadId, Wait};
pub use tessera_macros::interface;
pub use word::Word;
