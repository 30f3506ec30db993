//! The steward keeps what programs share, and what must be given back when one dies: its memory, its open
//! files and their poll lists. It does so with the shim's own files, whose `app` is then the one here.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
extern crate self as tessera_core;

mod files;
mod lives;
mod serve;
mod task;

#[path = "../../../linux/src/completion.rs"]
mod completion;
#[allow(dead_code, reason = "the shim uses the rest")]
#[path = "../../../linux/src/context.rs"]
mod context;
#[allow(dead_code, reason = "the shim uses the rest")]
#[path = "../../../linux/src/file.rs"]
mod file;
#[path = "../../../linux/src/holding.rs"]
mod holding;
#[allow(dead_code, reason = "the shim uses the rest")]
#[path = "../../../linux/src/poll_list.rs"]
mod poll_list;
#[path = "../../../linux/src/room.rs"]
mod room;
#[path = "../../../linux/src/space.rs"]
mod space;
#[path = "../../../linux/src/watch.rs"]
mod watch;

use tessera_interfaces::files::Files;
use tessera_interfaces::memory::Memory;
use tessera_interfaces::processes::Processes;
use tessera_interfaces::programs::Carrier;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Peer, Service};

static CARRIER: Peer<dyn Carrier> = Peer::new();
static FILES: Peer<dyn Files> = Peer::new();
static MEMORY: Peer<dyn Memory> = Peer::new();
static PROCESSES: Peer<dyn Processes> = Peer::new();

pub struct Steward;
/// Who serves `Readiness`.
type Shim = Steward;

impl Service for Steward {
    const NAME: &'static str = "steward";

    fn new() -> Self {
        Self
    }
}

mod app {
    use tessera_runtime::abi::token::Table;
    use tessera_runtime::{budget, heap_usage};

    /// A service can be preempted anywhere.
    pub fn preemption_point() {}

    pub fn make_room(bytes: usize, limit: usize) -> bool {
        heap_usage().0.saturating_add(bytes) <= limit && budget::admit(bytes).is_ok()
    }

    pub fn extend_token(_: Table, index: u32, writer: u32) -> crate::Result<()> {
        crate::CARRIER.extend_events(index, writer)
    }
}
