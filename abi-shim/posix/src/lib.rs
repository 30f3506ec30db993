//! The POSIX library's lower half. It runs inside each program, takes calls by Linux's numbers from the C
//! library, and makes the RPCs for them itself. `docs/posix.md` describes it.
//!
//! The translation is the shim's: the modules with a `path` are its files. Those without one stand in for
//! its files of the same names, and `app` for the core's.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;
extern crate self as tessera_core;

#[expect(unsafe_code)]
mod app;
#[expect(unsafe_code)]
mod arch;
mod calls;
#[expect(unsafe_code)]
mod entry;
#[expect(unsafe_code)]
mod heap;
mod holding;
mod parcels;
mod poll_list;
mod signal;
mod table;
mod task;
mod wall_clock;
mod watch;

#[allow(dead_code, reason = "the shim uses the rest")]
#[path = "../../linux/src/descriptors.rs"]
mod descriptors;
#[allow(dead_code, reason = "the shim uses the rest")]
#[path = "../../linux/src/dispatch.rs"]
mod dispatch;
#[allow(dead_code, reason = "the shim uses the rest")]
#[path = "../../linux/src/file.rs"]
mod file;
#[path = "../../linux/src/location.rs"]
mod location;
#[path = "../../linux/src/room.rs"]
mod room;
#[path = "../../linux/src/socket/mod.rs"]
mod socket;
#[allow(dead_code, reason = "the shim uses the rest")]
#[path = "../../linux/src/timespec.rs"]
mod timespec;
#[allow(dead_code, reason = "the shim uses the rest")]
#[path = "../../linux/src/user.rs"]
mod user;

/// Only the shim traces calls by name.
mod names {
    pub const NAMES: &[crate::dispatch::Name] = &[];
}

use tessera_interfaces::files::Files;
use tessera_interfaces::jobs::Terminals;
use tessera_interfaces::memory::Memory;
use tessera_interfaces::processes::Processes;
use tessera_interfaces::programs::Steward;
use tessera_interfaces::signals::Signals;
use tessera_interfaces::timers::Timers;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::Peer;

pub use entry::{Slot, call};

static FILES: Peer<dyn Files> = Peer::new();
static MEMORY: Peer<dyn Memory> = Peer::new();
static PROCESSES: Peer<dyn Processes> = Peer::new();
static SIGNALS: Peer<dyn Signals> = Peer::new();
static STEWARD: Peer<dyn Steward> = Peer::new();
static TERMINALS: Peer<dyn Terminals> = Peer::new();
static TIMERS: Peer<dyn Timers> = Peer::new();

/// A fork must not find another thread in the middle of this.
fn find_peers() {
    let _ = (&*FILES, &*MEMORY, &*PROCESSES, &*SIGNALS, &*STEWARD, &*TERMINALS, &*TIMERS);
    let _ = (&*socket::SOCKETS, &*calls::clock::CLOCKS);
}
