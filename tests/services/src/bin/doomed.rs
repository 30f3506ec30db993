//! A service that faults each time that it starts.
#![no_std]
#![no_main]

use tessera_runtime::{Errno, Service, native};

struct Doomed;

impl Service for Doomed {
    const NAME: &'static str = "doomed";

    fn new() -> Self {
        Self
    }

    fn start(&'static self) -> Result<(), Errno> {
        native::abort()
    }
}

tessera_runtime::image! {
    DOOMED: Doomed;
}
