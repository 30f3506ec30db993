//! The native driver container. It claims its devices from devmgr, and serves them to fs and net.
#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

extern crate alloc;

mod character;
pub mod delay;
pub mod disk;
mod framebuffer;
#[allow(unsafe_code)]
pub mod io;
mod mailbox;
mod probe;
mod rtc;
mod sd;
mod serve;
pub mod twin;
mod virtio;
pub mod watchdog;

use tessera_interfaces::Result;
use tessera_runtime::Service;
use tessera_runtime::sync::Once;

use crate::probe::Devices;

pub struct Drivers {
    /// Unset while they are probed, when calls fail as they did while the container was down.
    devices: Once<Devices>,
}

impl Service for Drivers {
    const NAME: &'static str = "drivers";

    fn new() -> Self {
        Self { devices: Once::new() }
    }

    fn start(&'static self) -> Result<()> {
        self.devices.get_or_init(Devices::probe).export();
        Ok(())
    }
}
