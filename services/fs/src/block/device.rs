//! A whole disk or one of its partitions. Nothing here is cached.
//!
//! Offsets count from the device's own start, and they and lengths are whole sectors. A transfer
//! fails with `EIO`, also if it leaves the device; with `EROFS`; or with `EFAULT` if a page of an
//! application's lease is missing. It returns when the device has finished.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::sync::Arc;
use core::ops::{Deref, Range};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_interfaces::disks::Extent;
use tessera_interfaces::files::DeviceNumber;
use tessera_runtime::rpc::MAX_BUFFER;
use tessera_runtime::{Errno, Lease, LeaseMut};

use super::disk::Disk;

/// The most in one call to a container.
pub const MAX_EXTENTS: usize = MAX_BUFFER / size_of::<Extent>();

pub struct BlockDevice {
    /// Its name in `/dev`.
    pub name: String,
    pub number: DeviceNumber,
    /// 0 for a whole disk.
    pub partition: u32,
    pub(super) disk: Arc<Disk>,
    /// Its bytes on the disk.
    pub(super) range: Range<u64>,
    /// `BLKROSET` has made it read-only.
    pub(super) protected: AtomicBool,
}

impl BlockDevice {
    pub(super) fn new(
        (name, number, partition): (String, DeviceNumber, u32),
        disk: Arc<Disk>,
        range: Range<u64>,
    ) -> Arc<Self> {
        let protected = AtomicBool::new(false);
        Arc::new(Self { name, number, partition, disk, range, protected })
    }

    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The bytes in the smallest transfer: a power of two from 512 to 4096.
    pub fn sector(&self) -> u32 {
        self.disk.geometry.sector
    }

    pub fn is_read_only(&self) -> bool {
        self.disk.geometry.read_only != 0 || self.protected.load(Relaxed)
    }

    /// Where a range of it begins on the disk.
    fn locate(&self, offset: u64, len: u64) -> Result<u64> {
        let inside = offset <= self.bytes() && len <= self.bytes() - offset;
        if inside { Ok(self.range.start + offset) } else { Err(Errno::EIO) }
    }

    fn locate_all<'a>(&self, extents: &'a [Extent]) -> Result<Cow<'a, [Extent]>> {
        extents.iter().try_for_each(|it| self.locate(it.offset, it.len.into()).map(drop))?;
        let shifted = |it: &Extent| Extent { offset: self.range.start + it.offset, ..*it };
        Ok(match self.range.start {
            0 => Cow::Borrowed(extents),
            _ => extents.iter().map(shifted).collect(),
        })
    }

    fn check_writable(&self) -> Result<()> {
        if self.disk.geometry.read_only == 0 { Ok(()) } else { Err(Errno::EROFS) }
    }

    pub fn read_at(&self, offset: u64, mut into: LeaseMut<'_>) -> Result<()> {
        let offset = self.locate(offset, into.len() as u64)?;
        self.disk.submit(|server, disk| server.read_at(disk, offset, into.slice(0, usize::MAX)))
    }

    /// The data may still be in the device's cache when this returns.
    pub fn write_at(&self, offset: u64, from: Lease<'_>) -> Result<()> {
        self.check_writable()?;
        let offset = self.locate(offset, from.len() as u64)?;
        self.disk.submit(|server, disk| server.write_at(disk, offset, from))
    }

    /// Reads any number of extents, many at a time and in any order.
    pub fn read(&self, extents: &[Extent], mut into: LeaseMut<'_>) -> Result<()> {
        if let [only] = extents {
            return self.read_at(only.offset, into.slice(only.at as usize, only.len as usize));
        }
        extents.chunks(MAX_EXTENTS).try_for_each(|part| {
            let part = self.locate_all(part)?;
            self.disk.submit(|server, disk| server.read(disk, &part, into.slice(0, usize::MAX)))
        })
    }

    /// Writes any number of extents, many at a time and in any order.
    pub fn write(&self, extents: &[Extent], from: Lease<'_>) -> Result<()> {
        if let [only] = extents {
            return self.write_at(only.offset, from.slice(only.at as usize, only.len as usize));
        }
        extents.chunks(MAX_EXTENTS).try_for_each(|part| {
            self.check_writable()?;
            let part = self.locate_all(part)?;
            self.disk.submit(|server, disk| server.write(disk, &part, from))
        })
    }

    /// Makes every write that has returned survive a power cut.
    pub fn flush(&self) -> Result<()> {
        if self.check_writable().is_err() {
            return Ok(());
        }
        self.disk.submit(|server, disk| server.flush(disk))
    }

    /// Takes it for a mount or an exclusive open. `EBUSY` if it, its disk or one of its partitions
    /// is taken.
    pub fn claim(self: &Arc<Self>) -> Result<Claim> {
        let (mut claims, own) = (self.disk.claims.lock(), self.partition);
        if claims.iter().any(|&other| other == own || other == 0 || own == 0) {
            return Err(Errno::EBUSY);
        }
        claims.push(own);
        Ok(Claim(self.clone()))
    }
}

/// The exclusive use of a device, until it is dropped.
pub struct Claim(Arc<BlockDevice>);

impl Deref for Claim {
    type Target = Arc<BlockDevice>;

    fn deref(&self) -> &Arc<BlockDevice> {
        &self.0
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.disk.claims.lock().retain(|&other| other != self.partition);
    }
}
