//! Makes native calls, and calls on every interface that it has a route to, with seeded arguments.
//! `docs/fuzzing.md` describes the whole.
#![no_std]
#![no_main]

extern crate alloc;

mod arguments;
mod catalogue;
mod dice;
mod native;
mod rules;
mod services;
mod tally;

use tessera_interfaces::Result;
use tessera_interfaces::device::Device;
use tessera_runtime::{Errno, Service};
use tessera_test_services::control::{Commands, Controlled, Words, number};

use self::dice::{Dice, Scratch};

struct Fuzzer(Scratch);

impl Service for Fuzzer {
    const NAME: &'static str = "fuzzer";

    fn new() -> Self {
        Self(Scratch::claim())
    }
}

impl Commands for Fuzzer {
    fn node(&self) -> (&'static str, u32) {
        (Self::NAME, 30)
    }

    /// `native SEED` and `services SEED PID` each make one batch of calls.
    fn run(&self, words: &mut Words) -> Result<u64> {
        match words.next().unwrap_or_default() {
            "native" => native::batch(Dice::new(number(words)?, self.0))?,
            "services" => services::batch(Dice::new(number(words)?, self.0), number(words)?)?,
            "made" => return Ok(tally::made()),
            "pending" => tally::print_pending(),
            "report" => tally::print(),
            _ => return Err(Errno::EINVAL),
        }
        Ok(0)
    }
}

tessera_runtime::image! {
    NODE: Controlled<Fuzzer> => [Device];
}
