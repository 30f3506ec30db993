//! A block device that is open as a file. All who have it open share one cache, which is written
//! back and dropped with the last of them.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use linux_raw_sys::general::{
    FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, FALLOC_FL_ZERO_RANGE, SEEK_CUR, SEEK_END, SEEK_SET,
};
use tessera_interfaces::Result;
use tessera_interfaces::disks::Extent;
use tessera_interfaces::files::{DeviceNumber, OpenFlags};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Errno, Lease};

use super::{BlockDevice, Claim, MAX_EXTENTS};
use crate::Fs;
use crate::cache::{Backing, CachedFile, EVERYTHING, Funds, Handle, Placement, Store};
use crate::context::WRITE;
use crate::copy::ZEROS;
use crate::file::access_of;

/// Each of the file's blocks is the device's block of that number.
struct Whole(Arc<BlockDevice>);

impl Backing for Whole {
    fn map(&self, blocks: Range<u64>) -> Result<(Placement, u64)> {
        Ok((Placement::Written(blocks.start), blocks.end - blocks.start))
    }

    fn reserve(&self, blocks: Range<u64>) -> Result<(Funds, u64)> {
        Ok((Funds::Free, blocks.end - blocks.start))
    }

    fn release(&self, _: u64) {}

    fn allocate(&self, blocks: Range<u64>, _: Funds, _: bool) -> Result<(u64, u64)> {
        Ok((blocks.start, blocks.end - blocks.start))
    }

    fn written(&self, _: Range<u64>, _: u64, _: bool) -> Result<()> {
        Ok(())
    }

    fn resize(&self, _: u64, _: bool) -> Result<()> {
        Err(Errno::EINVAL)
    }

    fn punch(&self, _: Range<u64>) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn preallocate(&self, _: Range<u64>) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn commit(&self, _: bool) -> Result<()> {
        self.0.flush()
    }
}

/// A device's cache, and how many have it open.
pub struct Shared {
    file: Arc<CachedFile>,
    opens: u32,
}

pub struct Opened {
    pub(super) device: Claim,
    pub(super) handle: Handle,
    pub(super) writable: bool,
}

impl Fs {
    pub(crate) fn open_block(&self, number: DeviceNumber, flags: OpenFlags) -> Result<Arc<Opened>> {
        let (device, writable) = (self.disks.find(number)?, access_of(flags) & WRITE != 0);
        let device = device.hold(flags.contains(OpenFlags::EXCLUSIVE))?;
        let new = || {
            let backing = Box::new(Whole(Arc::clone(&device)));
            Shared { file: Store::raw(self.cache, Arc::clone(&device), backing), opens: 0 }
        };
        let mut shared = device.shared.lock();
        let Shared { file, opens } = shared.get_or_insert_with(new);
        *opens += 1;
        let handle = Handle::new(file);
        drop(shared);
        Ok(Arc::new(Opened { device, handle, writable }))
    }

    /// The end of `sync`.
    pub(crate) fn sync_devices(&self) {
        for device in self.disks.all() {
            if device.cached().is_some_and(|file| file.write_back().is_ok()) {
                // `sync` reports nothing.
                let _ = device.flush();
            }
        }
    }
}

impl BlockDevice {
    fn cached(&self) -> Option<Arc<CachedFile>> {
        self.shared.lock().as_ref().map(|shared| shared.file.clone())
    }

    /// Leaves nothing in its cache that a transfer which bypasses that could disagree with.
    pub(super) fn empty_cache(&self) {
        if let Some(file) = self.cached() {
            // Those who have it open hear of a failure.
            let _ = file.write_back();
            file.invalidate(EVERYTHING, false);
        }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        let mut shared = self.device.shared.lock();
        shared.iter_mut().for_each(|shared| shared.opens -= 1);
        if let Some(last) = shared.take_if(|shared| shared.opens == 0) {
            // Under the lock, so that the next to open it reads this. A failure has been logged.
            let _ = last.file.write_back();
        }
    }
}

impl Opened {
    pub fn file(&self) -> &CachedFile {
        &self.handle.file
    }

    pub fn write(&self, from: Lease<'_>, position: &AtomicU64, direct: bool) -> Result<usize> {
        if self.device.is_read_only() {
            return Err(Errno::EPERM);
        }
        if from.is_empty() {
            return Ok(0);
        }
        let written = self.handle.write(from, position, (false, direct), u64::MAX);
        written.map_err(|errno| if errno == Errno::EFBIG { Errno::ENOSPC } else { errno })
    }

    pub fn seek(&self, position: &AtomicU64, offset: i64, whence: u32) -> Result<u64> {
        let base = match whence {
            SEEK_SET => 0,
            SEEK_CUR => position.load(Relaxed),
            SEEK_END => self.device.bytes(),
            _ => return Err(Errno::EINVAL),
        };
        let target = base.checked_add_signed(offset).filter(|&it| it <= self.device.bytes());
        target.inspect(|&target| position.store(target, Relaxed)).ok_or(Errno::EINVAL)
    }

    /// `fallocate`. Zeros are written, since no device can be asked to make them.
    pub fn allocate(&self, mode: u32, mut bytes: Range<u64>) -> Result<()> {
        if mode & !(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE) != 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        if mode & FALLOC_FL_KEEP_SIZE != 0 {
            bytes.end = bytes.end.min(self.device.bytes());
        }
        self.check_range(&bytes)?;
        match mode & !FALLOC_FL_KEEP_SIZE {
            FALLOC_FL_ZERO_RANGE => self.write_zeros(bytes),
            _ => Err(Errno::EOPNOTSUPP),
        }
    }

    pub(super) fn check_range(&self, bytes: &Range<u64>) -> Result<()> {
        let aligned = (bytes.start | bytes.end).is_multiple_of(self.device.sector().into());
        let inside = bytes.start < bytes.end && bytes.end <= self.device.bytes();
        if aligned && inside { Ok(()) } else { Err(Errno::EINVAL) }
    }

    /// For a range that has been checked.
    pub(super) fn write_zeros(&self, bytes: Range<u64>) -> Result<()> {
        const { assert!(ZEROS.len().is_multiple_of(PAGE_SIZE)) };
        if self.device.is_read_only() {
            return Err(Errno::EPERM);
        }
        self.file().write_back()?;
        let extent = |offset| Extent {
            offset,
            at: 0,
            len: (bytes.end - offset).min(ZEROS.len() as u64) as u32,
        };
        let mut extents = bytes.clone().step_by(ZEROS.len()).map(extent);
        let mut batches = core::iter::from_fn(|| {
            Some(extents.by_ref().take(MAX_EXTENTS).collect::<alloc::vec::Vec<_>>())
                .filter(|it| !it.is_empty())
        });
        let written = batches.try_for_each(|batch| self.device.write(&batch, Lease::new(&ZEROS)));
        self.file().invalidate(bytes.clone(), true);
        written
    }
}
