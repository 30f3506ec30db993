//! `/dev/saboteur`, which passes `SERVICE COMMAND` on to that service's fuse. The image has one of its own.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;

use tessera_interfaces::{Result, device::Device};
use tessera_runtime::{Errno, Peer, Service};
use tessera_test_services::control::{Commands, Controlled, Words};
use tessera_test_services::sabotage::{Fuse, Sabotage};

struct Saboteur;

impl Service for Saboteur {
    const NAME: &'static str = "saboteur";

    fn new() -> Self {
        Self
    }
}

impl Commands for Saboteur {
    fn node(&self) -> (&'static str, u32) {
        (Self::NAME, 200)
    }

    fn run(&self, words: &mut Words) -> Result<u64> {
        let (name, fuses) = (words.next(), Peer::<dyn Sabotage>::all());
        let (_, fuse) = fuses.iter().find(|it| Some(it.0) == name).ok_or(Errno::ESRCH)?;
        fuse.strike(words.collect::<Vec<_>>().join(" ").as_bytes()).map(|()| 0)
    }
}

tessera_runtime::image! {
    SABOTEUR: Controlled<Saboteur> => [Device];
    FUSE: Fuse => [Sabotage];
}
