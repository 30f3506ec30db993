//! A service. It serves an interface of its own, and `/dev/counter`.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::format;
use alloc::string::String;

use api::Tally;
use tessera_interfaces::Result;
use tessera_interfaces::device::Device;
use tessera_interfaces::text_node::TextNode;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Service};

struct Counter {
    total: Mutex<u64>,
}

impl Service for Counter {
    const NAME: &'static str = "counter";

    fn new() -> Self {
        Self { total: Mutex::new(0) }
    }
}

impl Tally for Counter {
    fn add(&self, amount: u64) -> Result<u64> {
        let mut total = self.total.lock();
        *total = total.checked_add(amount).ok_or(Errno::ERANGE)?;
        Ok(*total)
    }
}

impl TextNode for Counter {
    const NODE: &'static str = "counter";

    fn show(&self) -> Result<String> {
        Ok(format!("{}\n", *self.total.lock()))
    }

    fn store(&self, text: &str) -> Result<()> {
        self.add(text.parse().or(Err(Errno::EINVAL))?).map(drop)
    }
}

tessera_runtime::image! {
    COUNTER: Counter => [Tally, Device];
}
