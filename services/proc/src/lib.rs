//! proc: processes, credentials, sessions, signal policy, timers, limits and exec.
//!
//! All of its state is one [`Table`](table::Table) behind one lock, which is never held across a
//! lease copy or a call to another service. `serve` holds the interfaces; the other modules each
//! add one subject's operations to the table.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod arch;
mod capabilities;
mod clone;
mod control;
mod control_groups;
mod credentials;
mod dump;
mod exec;
mod exit;
mod groups;
mod handles;
mod io_priority;
mod limits;
mod load;
mod memory;
mod names;
mod scheduling;
mod serve;
mod signal;
mod table;
mod task;
#[cfg(test)]
mod tests;
mod timers;
mod trace;
mod usage;
mod vdso;
mod wait;
mod wall_clock;

use tessera_interfaces::files::Files;
use tessera_interfaces::jobs::Terminals;
use tessera_interfaces::memory::Memory;
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, Peer, Service, thread};

/// Above applications, so that a busy one cannot hold up its own alarm.
const TIMER_PRIORITY: u8 = tessera_runtime::abi::call::SERVICE_PRIORITY + 4;

pub struct Proc {
    table: Mutex<table::Table>,
    /// Wakes the timer thread when there is a new earliest deadline.
    timers_changed: Condvar,
    /// Wakes the threads that wait for their groups' next periods.
    quotas_changed: Condvar,
    wall_clock: Mutex<wall_clock::WallClock>,
    /// Wakes the thread that samples the load.
    load_resumed: Condvar,
    vdso: vdso::Vdso,
    files: Peer<dyn Files>,
    memory: Peer<dyn Memory>,
    terminals: Peer<dyn Terminals>,
}

impl Service for Proc {
    const NAME: &'static str = "proc";

    fn new() -> Self {
        Self {
            table: Mutex::default(),
            timers_changed: Condvar::new(),
            quotas_changed: Condvar::new(),
            wall_clock: Mutex::default(),
            load_resumed: Condvar::new(),
            vdso: vdso::Vdso::default(),
            files: Peer::new(),
            memory: Peer::new(),
            terminals: Peer::new(),
        }
    }

    fn start(&'static self) -> Result<(), Errno> {
        thread::spawn(TIMER_PRIORITY, || self.sample_load())?;
        self.vdso.start()?;
        thread::spawn(TIMER_PRIORITY, || self.run_timers()).map(drop)
    }
}

/// A buffer whose size a caller chose.
fn zeros<T: Clone + Default>(len: usize) -> Result<alloc::vec::Vec<T>, Errno> {
    let mut buffer = alloc::vec::Vec::new();
    buffer.try_reserve_exact(len).map_err(|_| Errno::ENOMEM)?;
    buffer.resize(len, T::default());
    Ok(buffer)
}
