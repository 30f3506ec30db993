//! sysv: System V's messages, semaphores and shared memory, and POSIX message queues.
//!
//! Each of the four has one lock, which is never held across a lease copy. Neither proc nor mem calls
//! sysv, so they may be called under one. Nothing here hears of a process that has not used it.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod arch;
mod control;
mod messages;
mod permissions;
mod posix;
mod registry;
mod room;
mod segments;
mod semaphores;
mod serve;
#[cfg(test)]
mod tests;

use tessera_interfaces::blocks::Blocks;
use tessera_interfaces::sysv::Callers;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Peer, Service, time};

use crate::registry::Registry;

#[derive(Default)]
pub struct Sysv {
    queues: Mutex<Registry<messages::Queue>>,
    sets: Mutex<Registry<semaphores::Set>>,
    /// Its lock comes after that of the sets.
    undoers: Mutex<semaphores::Undoers>,
    segments: Mutex<Registry<segments::Segment>>,
    posix: Mutex<posix::Queues>,
    blocks: Peer<dyn Blocks>,
    callers: Peer<dyn Callers>,
}

impl Service for Sysv {
    const NAME: &'static str = "sysv";

    fn new() -> Self {
        Self::default()
    }
}

/// Seconds since 1970.
fn timestamp() -> u64 {
    time::wall_clock() / 1_000_000_000
}
