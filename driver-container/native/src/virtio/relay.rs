//! Interrupts for devices without an MSI-X vector for each source.
//!
//! A wired line may be shared, and stays masked until someone waits for it again. So a thread takes
//! it, asks each device why it fired, and raises a spare bit of the interrupt word for each source.

use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::native::interrupts;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Instant, thread};

use super::Source;
use crate::io::Registers;

/// In the interrupt status register (4.1.4.5).
const QUEUE: u8 = 1;
const CONFIGURATION: u8 = 2;

struct Listener {
    line: u32,
    /// Reading it lowers the line. A device with one vector for everything has none.
    status: Option<Registers>,
    queues: u64,
    configuration: u64,
}

struct Relay {
    listeners: Vec<Listener>,
    /// devmgr gives bits out from the lowest, and those from here up are the relay's.
    spare: u32,
}

static RELAY: Mutex<Relay> = Mutex::new(Relay { listeners: Vec::new(), spare: u64::BITS });

/// Checks that devmgr's bits below `end` are not in use here.
pub fn check(end: u32) -> Result<()> {
    if end <= RELAY.lock().spare { Ok(()) } else { Err(Errno::ENOSPC) }
}

/// Passes `line` on as a bit for each source, and returns the first.
pub fn listen(line: u32, status: Option<Registers>, sources: &[Source]) -> Result<u32> {
    let mut relay = RELAY.lock();
    let first = relay.spare.checked_sub(sources.len() as u32).filter(|&first| first > line);
    let first = first.ok_or(Errno::ENOSPC)?;
    if relay.listeners.iter().all(|listener| listener.line != line) {
        thread::spawn(SERVICE_PRIORITY + 4, move || serve(line))?;
    }
    let mut listener = Listener { line, status, queues: 0, configuration: 0 };
    for (source, bit) in sources.iter().zip(first..) {
        match source {
            Source::Queue(_) => listener.queues |= 1 << bit,
            Source::Configuration => listener.configuration |= 1 << bit,
        }
    }
    relay.listeners.push(listener);
    relay.spare = first;
    Ok(first)
}

fn serve(line: u32) {
    while interrupts::wait(1 << line, Instant::NEVER).is_ok() {
        let mut fired = 0;
        for listener in RELAY.lock().listeners.iter().filter(|listener| listener.line == line) {
            let status = listener.status.map_or(QUEUE | CONFIGURATION, |status| status.read(0));
            fired |= if status & QUEUE != 0 { listener.queues } else { 0 };
            fired |= if status & CONFIGURATION != 0 { listener.configuration } else { 0 };
        }
        if fired != 0 {
            interrupts::raise(fired);
        }
    }
}
