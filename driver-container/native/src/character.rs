//! What a driver of a character device provides. Each has Linux's answer for what it leaves out.

use tessera_interfaces::Result;
use tessera_interfaces::files::OpenFlags;
use tessera_runtime::{Errno, Lease, LeaseMut};

pub trait Character: Send + Sync {
    fn open(&self, flags: OpenFlags) -> Result<()>;

    fn close(&self) {}

    fn read(&self, _into: LeaseMut<'_>, _nonblocking: bool) -> Result<usize> {
        Err(Errno::EINVAL)
    }

    fn ioctl(&self, _command: u32, _argument: u64, _: Lease<'_>, _: LeaseMut<'_>) -> Result<u64> {
        Err(Errno::ENOTTY)
    }
}
