//! The Linux ABI. It runs at IC0, on each application's own thread, decodes system calls and hands
//! them to services. Its own state is descriptor tables, signal frames and what threads share.
//!
//! `abi-shim/posix` compiles many of these files too.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod arch;
mod calls;
mod completion;
mod context;
mod descriptors;
mod dispatch;
mod epoll;
mod file;
mod holding;
mod location;
mod names;
mod parcels;
mod ping;
mod poll_list;
mod pump;
mod registry;
mod room;
mod service;
mod signal;
mod socket;
mod space;
mod table;
mod task;
mod timespec;
mod trace;
mod tracee;
mod user;
mod wall_clock;
mod watch;

use tessera_interfaces::debugging::Debugging;
use tessera_interfaces::files::Files;
use tessera_interfaces::jobs::Terminals;
use tessera_interfaces::memory::Memory;
use tessera_interfaces::process_handles::ProcessHandles;
use tessera_interfaces::processes::Processes;
use tessera_interfaces::signals::Signals;
use tessera_interfaces::timers::Timers;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::Peer;

pub use service::Shim;

static DEBUGGING: Peer<dyn Debugging> = Peer::new();
static FILES: Peer<dyn Files> = Peer::new();
static MEMORY: Peer<dyn Memory> = Peer::new();
static PROCESSES: Peer<dyn Processes> = Peer::new();
static HANDLES: Peer<dyn ProcessHandles> = Peer::new();
static SIGNALS: Peer<dyn Signals> = Peer::new();
static TERMINALS: Peer<dyn Terminals> = Peer::new();
static TIMERS: Peer<dyn Timers> = Peer::new();
