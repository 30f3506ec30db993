//! The native drivers, in a container that faults when its clock or its screen is opened.
#![no_std]
#![no_main]

use tessera_interfaces::Result;
use tessera_interfaces::device::{Device, DeviceHandle, Node};
use tessera_interfaces::files::{DeviceNumber, OpenFlags};
use tessera_interfaces::readiness::{ListId, PollEvents};
use tessera_interfaces::{disks::Disks, links::Links};
use tessera_runtime::{Errno, Lease, LeaseMut, Service, native};

struct Tripwire;

impl Service for Tripwire {
    const NAME: &'static str = "tripwire";

    fn new() -> Self {
        Self
    }
}

impl Device for Tripwire {
    fn nodes(&self, _: u32, _: &mut [Node]) -> Result<usize> {
        Ok(0)
    }

    fn open(&self, number: DeviceNumber, _: OpenFlags) -> Result<DeviceHandle> {
        if matches!(number.major, 29 | 252) { native::abort() } else { Err(Errno::ENXIO) }
    }

    fn close(&self, _: DeviceHandle) -> Result<()> {
        Err(Errno::EBADF)
    }

    fn read(&self, _: DeviceHandle, _: LeaseMut<'_>, _: bool) -> Result<usize> {
        Err(Errno::EBADF)
    }

    fn write(&self, _: DeviceHandle, _: Lease<'_>, _: bool) -> Result<usize> {
        Err(Errno::EBADF)
    }

    fn watch(&self, _: DeviceHandle, _: ListId, _: bool) -> Result<PollEvents> {
        Err(Errno::EBADF)
    }

    fn ioctl(&self, _: DeviceHandle, _: u32, _: u64, _: Lease<'_>, _: LeaseMut<'_>) -> Result<u64> {
        Err(Errno::EBADF)
    }
}

tessera_runtime::image! {
    DRIVERS: tessera_drivers::Drivers => [Disks, Links];
    TRIPWIRE: Tripwire => [Device];
}
