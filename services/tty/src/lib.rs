//! tty: the console, pseudo-terminals, the line discipline and the terminal's side of job control.
//!
//! One lock covers every terminal. It is never held across a copy that may fault, or while the
//! console's UART is written.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod console;
mod control;
mod device;
mod discipline;
mod jobs;
mod keepsakes;
mod settings;
mod terminal;
mod termios;
#[cfg(test)]
mod tests;
mod transfer;

use tessera_interfaces::Result;
use tessera_interfaces::jobs::Jobs;
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Peer, Service, thread};

use crate::terminal::Table;

/// Above applications, so that Ctrl-C reaches one that never waits.
const READER_PRIORITY: u8 = SERVICE_PRIORITY;

pub struct Tty {
    table: Mutex<Table>,
    /// Held from taking console output until it is sent, to keep its order. Taken before `table`.
    uart: Mutex<()>,
    jobs: Peer<dyn Jobs>,
}

impl Service for Tty {
    const NAME: &'static str = "tty";

    fn new() -> Self {
        Self { table: Mutex::default(), uart: Mutex::new(()), jobs: Peer::new() }
    }

    fn restore(&mut self) {
        let table = self.table.get_mut();
        table.restore();
        // If there is no room for it, `start` says so.
        let _ = table.console();
    }

    fn start(&'static self) -> Result<()> {
        let console = self.table.lock().console()?;
        thread::spawn(READER_PRIORITY, move || {
            if let Err(errno) = self.read_console(console) {
                tessera_runtime::log!("cannot read the console: {errno:?}");
            }
        })?;
        Ok(())
    }
}
