// SPDX-License-Identifier: GPL-2.0
//! The base of a Linux driver container. One of its threads is Linux's CPU. Callers' threads turn
//! their calls into requests for that, and wait.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod bounce;
#[allow(unsafe_code)]
mod boundary;
mod characters;
mod disks;
mod exports;
mod links;
#[allow(unsafe_code)]
mod request;
#[allow(unsafe_code)]
mod twin;

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_drivers::io::{Claimed, devmgr};
use tessera_interfaces::Result;
use tessera_runtime::abi::call::{DEFAULT_PRIORITY, SERVICE_PRIORITY};
use tessera_runtime::{Errno, Service, info, log, thread, time};

use crate::exports::EXPORTS;
use crate::request::{Operation, Request};

/// How long the rest of the system's start waits for drivers to probe.
const PROBING_NANOS: u64 = 20_000_000_000;

pub struct Base;

/// How often the container has been started.
fn incarnation() -> u32 {
    info().loads.load(Relaxed)
}

fn give_back_under_pressure() {
    while devmgr().await_pressure().is_ok() {
        let _ = Request::new(Operation::Shrink, 0).perform();
    }
}

impl Service for Base {
    const NAME: &'static str = "linux";

    fn new() -> Self {
        Self
    }

    fn start(&'static self) -> Result<()> {
        let report = |why: &Errno| log!("cannot claim a device: {why:?}");
        let devices = Claimed::all().map(|device| device.inspect_err(report));
        // Linux knows a device by its place in this list, so the list can have no gaps.
        let devices: Vec<_> = devices.map_while(Result::ok).collect();
        let Some(first) = devices.first() else { return Ok(()) };
        if first.arena().size() == 0 {
            log!("Linux has no memory: the system file must give it `dma`");
            return Ok(());
        }
        EXPORTS.set_memory(first);

        // Its callers lend it their priorities.
        request::set_cpu(thread::spawn(DEFAULT_PRIORITY, move || boundary::run_linux(&devices))?);
        thread::spawn(SERVICE_PRIORITY, give_back_under_pressure)?;
        twin::start()?;
        if incarnation() == 1 {
            if Request::new(Operation::Settle, 0)
                .try_until(time::now().after(PROBING_NANOS))
                .is_err()
            {
                log!("its drivers are still probing");
            }
            twin::await_exports();
            EXPORTS.announce_pending();
        }
        thread::spawn(SERVICE_PRIORITY, || EXPORTS.announce_for_ever()).map(drop)
    }
}
