//! What a driver of a character device provides. The methods are those of
//! [`Device`](tessera_interfaces::device::Device), with Linux's answer for each that it leaves out.

use tessera_interfaces::Result;
use tessera_interfaces::blocks::BlockId;
use tessera_interfaces::files::OpenFlags;
use tessera_runtime::{Errno, Lease, LeaseMut};

pub trait Character: Send + Sync {
    fn open(&'static self, flags: OpenFlags) -> Result<()>;

    fn close(&self) {}

    fn read(&self, _into: LeaseMut<'_>, _nonblocking: bool) -> Result<usize> {
        Err(Errno::EINVAL)
    }

    fn ioctl(&self, _command: u32, _argument: u64, _: Lease<'_>, _: LeaseMut<'_>) -> Result<()> {
        Err(Errno::ENOTTY)
    }

    fn has_offsets(&self) -> bool {
        false
    }

    fn read_at(&self, _offset: u64, _into: LeaseMut<'_>) -> Result<usize> {
        Err(Errno::ESPIPE)
    }

    fn write_at(&self, _offset: u64, _from: Lease<'_>) -> Result<usize> {
        Err(Errno::ESPIPE)
    }

    fn shadow(&'static self) -> Result<BlockId> {
        Err(Errno::ENODEV)
    }
}
