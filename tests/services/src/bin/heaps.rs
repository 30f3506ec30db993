//! Prints how much of each domain's heap is in use, for the fuzzer's check on leaks. It needs one
//! route into each domain.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use tessera_interfaces::Result;
use tessera_interfaces::device::Device;
use tessera_runtime::abi::call::Slot;
use tessera_runtime::rpc::{Endpoint, HEAP_IN_USE, Request};
use tessera_runtime::{Service, info, log};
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

    /// The command is a word with which to start each line.
    fn run(&self, words: &mut Words) -> Result<u64> {
        let (when, routes) = (words.next().unwrap_or_default(), info().routes.iter());
        for (route, slot) in routes.take(info().route_count as usize).zip(Slot::FIRST_ROUTE.0..) {
            let bytes: u64 = Request::default().send(Endpoint::at(Slot(slot)), HEAP_IN_USE, 0)?;
            log!("{when} heap {} {}", route.server.as_str(), bytes / 1024);
        }
        Ok(0)
    }
}

tessera_runtime::image! {
    NODE: Controlled<Heaps> => [Device];
}
