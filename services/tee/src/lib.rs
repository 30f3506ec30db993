//! The TEE's front. It speaks OP-TEE's protocol to the normal world, checks all that comes from there, and
//! passes operations on to trusted applications.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod gate;
mod message;
mod operation;
mod sessions;
mod shared;
mod supplicant;
mod worker;

use tessera_interfaces::Result;
use tessera_interfaces::trusted::Listing;
use tessera_runtime::abi::call::{DEFAULT_PRIORITY, PRIORITIES};
use tessera_runtime::sync::Once;
use tessera_runtime::world;
use tessera_runtime::{Errno, Service, config, thread};
use zerocopy::FromBytes;

use self::sessions::Sessions;
use self::shared::Shared;
use self::worker::Worker;

/// How many calls may be under way. The normal world queues the others.
const WORKERS: usize = 3;

pub struct Front {
    shared: Once<Shared>,
    sessions: Sessions,
    workers: [Worker; WORKERS],
}

/// The shared memory's physical address, and the applications.
fn configuration() -> (u64, &'static [Listing]) {
    let (address, rest) = u64::read_from_prefix(config()).expect("xtask configures the front");
    (address, <[Listing]>::ref_from_bytes(rest).expect("xtask configures the front"))
}

impl Service for Front {
    const NAME: &'static str = "tee";

    fn new() -> Self {
        Self {
            shared: Once::new(),
            sessions: Sessions::new(configuration().1),
            workers: Default::default(),
        }
    }

    /// It is the last to start, and the normal world starts when the gate first runs.
    fn start(&'static self) -> Result<()> {
        let bytes = world::join()?;
        self.shared.get_or_init(|| Shared { start: configuration().0, bytes });
        for worker in &self.workers {
            thread::spawn(DEFAULT_PRIORITY, || worker.run(|address| self.serve_message(address)))?;
        }
        thread::spawn(PRIORITIES - 1, || self.keep_gate()).map(drop)
    }
}

impl Front {
    fn shared(&self) -> Result<&Shared> {
        self.shared.get().ok_or(Errno::EIO)
    }
}
