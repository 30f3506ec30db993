//! A native program: it serves nothing, and has a thread of its own.
#![no_std]
#![no_main]

use api::Tally;
use tessera_interfaces::Result;
use tessera_runtime::abi::call::DEFAULT_PRIORITY;
use tessera_runtime::{Peer, Service, Wait, log, thread, time};

const MINUTE: u64 = 60_000_000_000;

/// The system file says who is at the other end.
static TALLY: Peer<dyn Tally> = Peer::new();

struct Reporter;

impl Service for Reporter {
    const NAME: &'static str = "reporter";

    fn new() -> Self {
        Self
    }

    fn start(&'static self) -> Result<()> {
        TALLY.add(100)?;
        thread::spawn(DEFAULT_PRIORITY, report).map(drop)
    }
}

fn report() {
    while thread::sleep_until(Wait::Uninterruptible, time::now().after(MINUTE)).is_ok() {
        log!("the total is {:?}", TALLY.add(0));
    }
}

tessera_runtime::image! {
    REPORTER: Reporter;
}
