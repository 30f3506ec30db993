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
use tessera_interfaces::disks::{Disks, Extent};
use tessera_interfaces::files::DeviceNumber;
use tessera_runtime::rpc::MAX_BUFFER;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease, LeaseMut, time};

use super::disk::{Disk, Hold};
use super::open::Shared;
use super::traffic::{Tally, Traffic};

/// The most in one call to a container.
pub const MAX_EXTENTS: usize = MAX_BUFFER / size_of::<Extent>();

pub struct BlockDevice {
    /// Its name in `/dev`.
    pub name: String,
    pub number: DeviceNumber,
    /// 0 for a whole disk.
    pub partition: u32,
    pub(super) disk: Arc<Disk>,
    /// For a partition.
    pub(super) whole: Option<Arc<Self>>,
    /// Its bytes on the disk.
    pub(super) range: Range<u64>,
    /// `BLKROSET` has made it read-only.
    pub(super) protected: AtomicBool,
    /// It was in a partition table that has been read again.
    pub(super) removed: AtomicBool,
    pub(super) shared: Mutex<Option<Shared>>,
    pub(super) traffic: Traffic,
}

impl BlockDevice {
    fn new(name: String, number: DeviceNumber, disk: Arc<Disk>, range: Range<u64>) -> Self {
        let (partition, whole, protected, removed, shared, traffic) = Default::default();
        Self { name, number, partition, disk, whole, range, protected, removed, shared, traffic }
    }

    pub(super) fn whole(name: String, number: DeviceNumber, disk: Disk) -> Arc<Self> {
        let range = 0..disk.geometry.bytes;
        Arc::new(Self::new(name, number, Arc::new(disk), range))
    }

    pub(super) fn part(
        self: &Arc<Self>,
        name: String,
        number: DeviceNumber,
        partition: u32,
        range: Range<u64>,
    ) -> Arc<Self> {
        let new = Self::new(name, number, self.disk.clone(), range);
        Arc::new(Self { partition, whole: Some(self.clone()), ..new })
    }

    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The bytes in the smallest transfer: a power of two from 512 to 4096.
    pub fn sector(&self) -> u32 {
        self.disk.geometry.sector
    }

    pub fn is_read_only(&self) -> bool {
        self.disk.geometry.read_only != 0 || self.and_whole().any(|it| it.protected.load(Relaxed))
    }

    fn and_whole(&self) -> impl Iterator<Item = &Self> {
        core::iter::once(self).chain(self.whole.as_deref())
    }

    /// Makes a call to the container, and counts it as `requests` of `bytes` in all.
    fn submit(
        &self,
        tally: fn(&Traffic) -> &Tally,
        (requests, bytes): (usize, usize),
        call: impl FnMut(&dyn Disks, u32) -> Result<()>,
    ) -> Result<()> {
        let start = time::now();
        self.disk.submit(call)?;
        let nanos = time::now().0.saturating_sub(start.0);
        self.and_whole().for_each(|it| tally(&it.traffic).add(requests, bytes as u64, nanos));
        Ok(())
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
        self.submit(
            |it| &it.reads,
            (1, into.len()),
            |server, disk| server.read_at(disk, offset, into.slice(0, usize::MAX)),
        )
    }

    /// The data may still be in the device's cache when this returns.
    pub fn write_at(&self, offset: u64, from: Lease<'_>) -> Result<()> {
        self.check_writable()?;
        let offset = self.locate(offset, from.len() as u64)?;
        self.submit(
            |it| &it.writes,
            (1, from.len()),
            |server, disk| server.write_at(disk, offset, from),
        )
    }

    /// Reads any number of extents, many at a time and in any order.
    pub fn read(&self, extents: &[Extent], mut into: LeaseMut<'_>) -> Result<()> {
        if let [only] = extents {
            return self.read_at(only.offset, into.slice(only.at as usize, only.len as usize));
        }
        extents.chunks(MAX_EXTENTS).try_for_each(|part| {
            let part = self.locate_all(part)?;
            self.submit(
                |it| &it.reads,
                amount(&part),
                |server, disk| server.read(disk, &part, into.slice(0, usize::MAX)),
            )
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
            self.submit(
                |it| &it.writes,
                amount(&part),
                |server, disk| server.write(disk, &part, from),
            )
        })
    }

    /// Makes every write that has returned survive a power cut.
    pub fn flush(&self) -> Result<()> {
        if self.check_writable().is_err() {
            return Ok(());
        }
        self.submit(|it| &it.flushes, (1, 0), |server, disk| server.flush(disk))
    }

    /// Takes it for a mount. `EBUSY` if it, its disk or one of its partitions is taken.
    pub fn claim(self: &Arc<Self>) -> Result<Claim> {
        self.hold(true)
    }

    pub(super) fn hold(self: &Arc<Self>, exclusive: bool) -> Result<Claim> {
        let (mut holds, hold) =
            (self.disk.holds.lock(), Hold { partition: self.partition, exclusive });
        let overlaps =
            |other: &Hold| hold.partition == 0 || [0, hold.partition].contains(&other.partition);
        if self.removed.load(Relaxed) {
            return Err(Errno::ENXIO);
        }
        if exclusive && holds.iter().any(|other| other.exclusive && overlaps(other)) {
            return Err(Errno::EBUSY);
        }
        holds.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
        if holds.is_empty() {
            // Any error will show in its requests.
            let _ = self.disk.greet();
        }
        holds.push(hold);
        drop(holds);
        if exclusive {
            self.empty_cache();
        }
        Ok(Claim(self.clone(), hold))
    }
}

fn amount(extents: &[Extent]) -> (usize, usize) {
    (extents.len(), extents.iter().map(|extent| extent.len as usize).sum())
}

/// The use of a device, until it is dropped. A mount bypasses the device's own cache, so that is
/// emptied when an exclusive use begins and when it ends.
pub struct Claim(Arc<BlockDevice>, Hold);

impl Claim {
    pub(super) fn is_exclusive(&self) -> bool {
        self.1.exclusive
    }
}

impl Deref for Claim {
    type Target = Arc<BlockDevice>;

    fn deref(&self) -> &Arc<BlockDevice> {
        &self.0
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.is_exclusive() {
            self.empty_cache();
        }
        let mut holds = self.disk.holds.lock();
        if let Some(at) = holds.iter().rposition(|&hold| hold == self.1) {
            holds.swap_remove(at);
        }
    }
}
