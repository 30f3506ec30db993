//! A clock for every core that takes any frequency, since no emulated board has one.
#![no_std]
#![no_main]

use tessera_interfaces::Result;
use tessera_interfaces::power::CoreClock;
use tessera_runtime::Service;

struct Clock;

impl Service for Clock {
    const NAME: &'static str = "clock";

    fn new() -> Self {
        Self
    }
}

impl CoreClock for Clock {
    fn range(&self, _: u32) -> Result<(u32, u32)> {
        Ok((1, u32::MAX))
    }

    fn set(&self, _: u32, kilohertz: u32) -> Result<u32> {
        Ok(kilohertz)
    }
}

tessera_runtime::image! {
    CLOCK: Clock => [CoreClock];
}
