//! net, in an image that faults when one of its settings is written.
#![no_std]
#![no_main]

use tessera_interfaces::Result;
use tessera_interfaces::network_info::{InterfaceFacts, NetworkInfo, Setting, Table};
use tessera_interfaces::sockets::Sockets;
use tessera_runtime::{Errno, LeaseMut, Service, native};

struct Tripwire;

impl Service for Tripwire {
    const NAME: &'static str = "tripwire";

    fn new() -> Self {
        Self
    }
}

impl NetworkInfo for Tripwire {
    fn table(&self, _: Table, _: LeaseMut<'_>) -> Result<usize> {
        Err(Errno::ENOENT)
    }

    fn interface(&self, _: u32, _: &mut InterfaceFacts) -> Result<()> {
        Err(Errno::ENODEV)
    }

    fn setting(&self, _: Setting) -> Result<u32> {
        Err(Errno::ENOENT)
    }

    fn tune(&self, _: Setting, _: u32) -> Result<()> {
        native::abort()
    }
}

tessera_runtime::image! {
    NET: tessera_net::Net => [Sockets];
    TRIPWIRE: Tripwire => [NetworkInfo];
}
