//! Character devices: served by tty and by drivers, for fs.

use tessera_runtime::{Errno, Lease, LeaseMut, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;
use crate::blocks::BlockId;
use crate::files::{DeviceNumber, OpenFlags};
use crate::readiness::{ListId, PollEvents};

/// An open device, in its server's own numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceHandle(pub u64);

word!(newtype DeviceHandle);

/// A node under `/dev`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Node {
    /// Padded with NUL bytes. A name that starts with `pts/` goes in devpts.
    pub name: [u8; 24],
    pub number: DeviceNumber,
    /// Permission bits.
    pub mode: u32,
    pub gid: u32,
}

#[interface("device")]
pub trait Device {
    /// The nodes that exist now, from the `skip`th on, as far as they fit. Returns how many. fs asks
    /// when devfs is first used, and again for devpts, whose nodes come and go.
    fn nodes(&self, skip: u32, into: &mut [Node]) -> Result<usize>;
    /// `ENXIO` if the number is not this server's.
    fn open(&self, number: DeviceNumber, flags: OpenFlags) -> Result<DeviceHandle>;
    fn close(&self, handle: DeviceHandle) -> Result<()>;
    fn read(&self, handle: DeviceHandle, into: LeaseMut<'_>, nonblocking: bool) -> Result<usize>;
    fn write(&self, handle: DeviceHandle, from: Lease<'_>, nonblocking: bool) -> Result<usize>;
    /// As [`Files::watch`](crate::files::Files::watch). Before it closes the handle, fs calls this
    /// again without `on`.
    fn watch(&self, handle: DeviceHandle, list: ListId, on: bool) -> Result<PollEvents>;
    /// As [`Files::ioctl`](crate::files::Files::ioctl).
    fn ioctl(
        &self,
        handle: DeviceHandle,
        command: u32,
        argument: u64,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<u64>;
    /// For a node in devpts: what tells it from earlier ones with this number, and who made it.
    fn origin(&self, _number: DeviceNumber) -> Result<(u32, u32)> {
        Err(Errno::ENXIO)
    }
    /// Whether it is read and written at offsets, which fs then keeps, by the two methods below.
    /// fs asks only of devices that devmgr has registered.
    fn has_offsets(&self, _handle: DeviceHandle) -> Result<bool> {
        Ok(false)
    }
    fn read_at(&self, _handle: DeviceHandle, _offset: u64, _into: LeaseMut<'_>) -> Result<usize> {
        Err(Errno::ESPIPE)
    }
    fn write_at(&self, _handle: DeviceHandle, _offset: u64, _from: Lease<'_>) -> Result<usize> {
        Err(Errno::ESPIPE)
    }
    /// What `mmap` maps of a device with offsets: one of the server's [`Shadows`](crate::blocks::Shadows).
    fn shadow(&self, _handle: DeviceHandle) -> Result<BlockId> {
        Err(Errno::ENODEV)
    }
    /// As `open`, for a handle that [outlasts](crate::recovery) the server's restarts. The caller may not
    /// learn whether a call took effect, so each open has a `ticket` of its own below 2⁶², and a repeat of it
    /// gives the same handle. `ENXIO` also for a device that has no such handles.
    fn open_lasting(
        &self,
        _number: DeviceNumber,
        _flags: OpenFlags,
        _ticket: u64,
    ) -> Result<DeviceHandle> {
        Err(Errno::ENXIO)
    }
    /// Closes what was opened with `ticket`, if anything still is.
    fn close_lasting(&self, _ticket: u64) -> Result<()> {
        Ok(())
    }
}

/// The commands of `<linux/fb.h>`, whose numbers do not give the sizes of their arguments.
pub mod framebuffer {
    pub const FBIOGET_VSCREENINFO: u32 = 0x4600;
    pub const FBIOPUT_VSCREENINFO: u32 = 0x4601;
    pub const FBIOGET_FSCREENINFO: u32 = 0x4602;
    pub const FBIOPAN_DISPLAY: u32 = 0x4606;
    pub const FBIOBLANK: u32 = 0x4611;
    /// The sizes of `struct fb_var_screeninfo` and `struct fb_fix_screeninfo`.
    pub const VARIABLE_INFO: usize = 160;
    pub const FIXED_INFO: usize = 80;
}
