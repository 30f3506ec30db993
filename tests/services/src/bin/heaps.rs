//! Prints how much of each domain's heap is in use, for the fuzzer's check on leaks. It needs one
//! route into each domain, and the `memory` grant.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use tessera_interfaces::Result;
use tessera_interfaces::device::Device;
use tessera_runtime::abi::call::Slot;
use tessera_runtime::rpc::{Endpoint, HEAP_IN_USE, Request};
use tessera_runtime::{Service, info, log, native};
use tessera_test_services::control::{Commands, Controlled, Words};

struct Heaps;

impl Service for Heaps {
    const NAME: &'static str = "heaps";

    fn new() -> Self {
        Self
    }
}

impl Commands for Heaps {
    fn node(&self) -> (&'static str, u32) {
        (Self::NAME, 31)
    }

    /// The command is a word with which to start each line. The answer is the size of all the heaps, in KiB.
    fn run(&self, words: &mut Words) -> Result<u64> {
        let (when, routes) = (words.next().unwrap_or_default(), info().routes.iter());
        let show = |name: &str, (used, spare): (u64, u32)| {
            log!("{when} heap {name} {}", used / 1024);
            used + u64::from(spare)
        };
        let mut size = show("core", native::memory::heap_usage()?);
        for (route, slot) in routes.take(info().route_count as usize).zip(Slot::FIRST_ROUTE.0..) {
            let usage = Request::default().send(Endpoint::at(Slot(slot)), HEAP_IN_USE, 0)?;
            size += show(route.server.as_str(), usage);
        }
        Ok(size / 1024)
    }
}

tessera_runtime::image! {
    NODE: Controlled<Heaps> => [Device];
}
