// SPDX-License-Identifier: GPL-2.0
//! Between `arch/tessera/twin` and the container's NVMe twin, if it has one.

use core::slice;

use tessera_drivers::delay::{self, MILLISECOND, SECOND};
use tessera_interfaces::Result;
use tessera_interfaces::nvme_twin::{Controller, Namespace, NvmeTwin, Queues};
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::{Peer, thread};

use crate::boundary::{long, status};
use crate::request::{Operation, Request};

static TWIN: Peer<dyn NvmeTwin> = Peer::new();

/// Linux's CPU must have started.
pub fn start() -> Result<()> {
    if Peer::<dyn NvmeTwin>::routes().next().is_none() {
        return Ok(());
    }
    thread::spawn(SERVICE_PRIORITY, listen)?;
    if crate::incarnation() > 1 {
        // The twin's callers are waiting for this probe, but cannot lend it their priorities.
        thread::spawn(SERVICE_PRIORITY, || {
            let _ = Request::new(Operation::Settle, 0).perform();
            await_exports();
        })?;
    }
    Ok(())
}

/// Follows the drivers' probes. With no twin, or one that is down, there is nothing to wait for.
pub fn await_exports() {
    let _ = TWIN.await_exports();
}

/// This thread sleeps in the twin, which so hears at once of a fault here.
fn listen() {
    let mut pause = MILLISECOND;
    loop {
        if TWIN.await_need().is_ok() {
            let _ = Request::new(Operation::Twin, 0).perform();
            pause = MILLISECOND;
        } else {
            // Nothing says when a service is back.
            delay::sleep(pause);
            pause = SECOND.min(2 * pause);
        }
    }
}

/// The core takes no arguments from DMA memory, where Linux's stacks are, so they go by way of ours.
pub extern "C" fn prepare(&controller: &Controller, into: &mut Queues) -> i64 {
    let mut queues = Queues::default();
    status(TWIN.prepare(&controller, &mut queues).map(|()| *into = queues))
}

/// # Safety
/// There must be `count` of them.
pub unsafe extern "C" fn run(location: u32, namespaces: *const Namespace, count: usize) -> i64 {
    // SAFETY: the caller's promise.
    let copy = unsafe { slice::from_raw_parts(namespaces, count) }.to_vec();
    status(TWIN.run(location, &copy))
}

pub extern "C" fn hold(location: u32, indefinitely: u32) -> i64 {
    long(TWIN.hold(location, indefinitely != 0))
}

pub extern "C" fn abandon(location: u32) -> i64 {
    status(TWIN.abandon(location))
}

pub extern "C" fn needs_reset(location: u32) -> i64 {
    long(TWIN.needs_reset(location))
}
