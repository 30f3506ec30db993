//! Block devices: served by driver containers, for fs.
//!
//! A call returns when the device has finished. The extents of one call are in flight together, as
//! are the calls of different threads, and the device may do them in any order.
//!
//! | Error | Meaning |
//! |---|---|
//! | `EREMOTEIO` | The device failed a request. The others of the call may have been done |
//! | `EIO` | The container has faulted. The call may be made again once it has restarted |
//! | `EFAULT` | A page of the lease is missing. A container takes no faults, since it might have to serve them |
//! | `EINVAL` | An extent is not whole sectors, or lies outside the disk or the lease |

use tessera_runtime::{Lease, LeaseMut, interface};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;

/// Linux's `ioctl` for a disk's made-up cylinders, and a partition's start.
pub const HDIO_GETGEO: u32 = 0x301;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Geometry {
    pub bytes: u64,
    /// The bytes in the smallest request: a power of two from 512 to 4096.
    pub sector: u32,
    /// 1 if it cannot be written.
    pub read_only: u32,
}

/// `len` bytes from `offset` on the disk, which go with those from `at` in the lease.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Extent {
    pub offset: u64,
    pub at: u32,
    pub len: u32,
}

/// `disk` is the `index` that the container [exported](crate::hardware::Export).
#[interface("disks")]
pub trait Disks {
    /// fs also asks when a disk that nobody was using is opened. Until then, one that has been
    /// unplugged and has come back fails every request.
    fn geometry(&self, disk: u32, into: &mut Geometry) -> Result<()>;
    fn read(&self, disk: u32, extents: &[Extent], into: LeaseMut<'_>) -> Result<()>;
    /// The data may still be in the device's cache when this returns.
    fn write(&self, disk: u32, extents: &[Extent], from: Lease<'_>) -> Result<()>;
    /// Makes every write that has returned survive a power cut.
    fn flush(&self, disk: u32) -> Result<()>;
    /// As `read` and `write` with one extent that covers the lease, which saves copying the list.
    fn read_at(&self, disk: u32, offset: u64, into: LeaseMut<'_>) -> Result<()>;
    fn write_at(&self, disk: u32, offset: u64, from: Lease<'_>) -> Result<()>;
}
