//! The container's interfaces, which pass each call on to a driver.

use tessera_interfaces::Result;
use tessera_interfaces::blocks::BlockId;
use tessera_interfaces::device::{Device, DeviceHandle, Node};
use tessera_interfaces::files::{DeviceNumber, OpenFlags};
use tessera_interfaces::hardware::BoardFirmware;
use tessera_interfaces::links::{LinkState, Links};
use tessera_interfaces::power::CoreClock;
use tessera_interfaces::readiness::{ListId, PollEvents};
use tessera_runtime::{Errno, Lease, LeaseMut, info};

use crate::Drivers;
use crate::character::Character;
use crate::disk::{Disk, serve_disks};
use crate::probe::Devices;
use crate::virtio::net::Net;
use crate::virtio::pci::Pci;

#[inline]
fn find<T: ?Sized>(list: &[Option<&'static T>], index: u32) -> Result<&'static T> {
    list.get(index as usize).copied().flatten().ok_or(Errno::ENODEV)
}

/// The upper half of every handle, so that one from before a restart fails.
fn incarnation() -> u64 {
    info().loads.load(core::sync::atomic::Ordering::Relaxed).into()
}

impl Drivers {
    #[inline]
    fn devices(&self) -> Result<&Devices> {
        self.devices.get().ok_or(Errno::EIO)
    }

    #[inline]
    fn disk(&self, index: u32) -> Result<&dyn Disk> {
        find(&self.devices()?.disks, index)
    }

    #[inline]
    fn link(&self, index: u32) -> Result<&Net<Pci>> {
        find(&self.devices()?.links, index)
    }

    fn character(&self, handle: DeviceHandle) -> Result<&'static dyn Character> {
        if handle.0 >> 32 != incarnation() {
            return Err(Errno::EIO);
        }
        find(&self.devices()?.characters, handle.0 as u32)
    }
}

serve_disks!(Drivers);

impl Links for Drivers {
    fn state(&self, link: u32, into: &mut LinkState) -> Result<()> {
        self.link(link).map(|link| *into = link.state())
    }

    fn transmit(&self, link: u32, batch: Lease<'_>) -> Result<usize> {
        self.link(link)?.transmit(batch)
    }

    fn receive(&self, link: u32, batch: LeaseMut<'_>) -> Result<usize> {
        self.link(link)?.receive(batch)
    }
}

impl BoardFirmware for Drivers {
    fn load_usb_firmware(&self) -> Result<()> {
        self.devices()?.mailbox.ok_or(Errno::ENODEV)?.load_usb_firmware()
    }
}

impl CoreClock for Drivers {
    fn range(&self, _core: u32) -> Result<(u32, u32)> {
        let [lowest, highest] = self.devices()?.mailbox.ok_or(Errno::ENODEV)?.core_range()?;
        Ok((lowest / 1000, highest / 1000))
    }

    fn set(&self, _core: u32, kilohertz: u32) -> Result<u32> {
        let mailbox = self.devices()?.mailbox.ok_or(Errno::ENODEV)?;
        Ok(mailbox.set_core_hz(kilohertz.checked_mul(1000).ok_or(Errno::EINVAL)?)? / 1000)
    }
}

impl Device for Drivers {
    /// devmgr registers them.
    fn nodes(&self, _skip: u32, _into: &mut [Node]) -> Result<usize> {
        Ok(0)
    }

    fn open(&self, number: DeviceNumber, flags: OpenFlags) -> Result<DeviceHandle> {
        let numbers = &self.devices.get().ok_or(Errno::ENXIO)?.numbers;
        let found = numbers.lock().iter().find(|(known, _)| *known == number).copied();
        let handle = DeviceHandle(incarnation() << 32 | u64::from(found.ok_or(Errno::ENXIO)?.1));
        self.character(handle)?.open(flags).map(|()| handle)
    }

    fn close(&self, handle: DeviceHandle) -> Result<()> {
        self.character(handle).map(Character::close)
    }

    fn read(&self, handle: DeviceHandle, into: LeaseMut<'_>, nonblocking: bool) -> Result<usize> {
        self.character(handle)?.read(into, nonblocking)
    }

    fn write(&self, _: DeviceHandle, _: Lease<'_>, _nonblocking: bool) -> Result<usize> {
        Err(Errno::EINVAL)
    }

    /// None of them can be polled.
    fn watch(&self, _: DeviceHandle, _: ListId, _on: bool) -> Result<PollEvents> {
        Err(Errno::EPERM)
    }

    fn ioctl(
        &self,
        handle: DeviceHandle,
        command: u32,
        argument: u64,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<u64> {
        self.character(handle)?.ioctl(command, argument, input, output).map(|()| 0)
    }

    fn has_offsets(&self, handle: DeviceHandle) -> Result<bool> {
        self.character(handle).map(Character::has_offsets)
    }

    fn read_at(&self, handle: DeviceHandle, offset: u64, into: LeaseMut<'_>) -> Result<usize> {
        self.character(handle)?.read_at(offset, into)
    }

    fn write_at(&self, handle: DeviceHandle, offset: u64, from: Lease<'_>) -> Result<usize> {
        self.character(handle)?.write_at(offset, from)
    }

    fn shadow(&self, handle: DeviceHandle) -> Result<BlockId> {
        self.character(handle)?.shadow()
    }
}
