//! The core, booted as a host's program, and those of the services' files that share memory without a
//! lock. `tests/checks` runs them; `docs/checks.md` says how this fits together.
//!
//! Each of the services' files finds its neighbours at `crate::`, so stand-ins for those are put here.

extern crate alloc;

pub mod io;
pub mod machine;
mod neighbours;

pub use neighbours::*;

#[path = "../../../services/mem/src/kernel.rs"]
pub mod kernel;
#[path = "../../../services/mem/src/paging.rs"]
pub mod paging;
#[path = "../../../abi-shim/linux/src/poll_list.rs"]
pub mod poll_list;
#[path = "../../../driver-container/linux/base/src/request.rs"]
pub mod request;
#[path = "../../../services/net/src/timers.rs"]
pub mod timers;
#[path = "../../../driver-container/native/src/twin/queues.rs"]
pub mod twin_queues;
#[path = "../../../services/proc/src/usage.rs"]
pub mod usage;
#[path = "../../../services/proc/src/vdso.rs"]
pub mod vdso;
pub mod vdso_image;
#[path = "../../../driver-container/native/src/virtio/queue.rs"]
pub mod virtqueue;

/// A virtqueue's descriptors, available ring and used ring, for its device.
pub fn parts_of(queue: &virtqueue::Queue) -> [io::Dma; 3] {
    [queue.descriptors, queue.available, queue.used]
}
