//! The cached files of one volume, or of one block device that is open as a file.

use alloc::boxed::Box;
use alloc::sync::Arc;

use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;

use super::group::PAGE;
use super::{Backing, Cache, CachedFile};
use crate::block::BlockDevice;

pub struct Store {
    pub(super) cache: &'static Cache,
    pub(super) device: Arc<BlockDevice>,
    /// In bytes.
    pub(super) block: u64,
    /// Its one file is the device itself.
    pub(super) is_raw: bool,
    /// Of a write-back, until it is reported.
    pub(super) failure: Mutex<Option<Errno>>,
}

impl Store {
    /// `block` is 1024, 2048 or 4096. `EINVAL` if the device's sectors are larger.
    pub fn new(cache: &'static Cache, device: Arc<BlockDevice>, block: u32) -> Result<Arc<Self>> {
        if !matches!(block, 1024 | 2048 | 4096) || block < device.sector() {
            return Err(Errno::EINVAL);
        }
        let (block, failure) = (block.into(), Mutex::default());
        Ok(Arc::new(Self { cache, device, block, is_raw: false, failure }))
    }

    /// A device's own bytes as a file, in blocks of a page.
    pub fn raw(
        cache: &'static Cache,
        device: Arc<BlockDevice>,
        backing: Box<dyn Backing>,
    ) -> Arc<CachedFile> {
        let (size, failure) = (device.bytes(), Mutex::default());
        Arc::new(Self { cache, device, block: PAGE, is_raw: true, failure })
            .file(size, size, backing)
    }

    /// A file of `size` bytes, which may grow to `max_size`.
    pub fn file(
        self: &Arc<Self>,
        size: u64,
        max_size: u64,
        backing: Box<dyn Backing>,
    ) -> Arc<CachedFile> {
        let size = size.min(i64::MAX as u64);
        CachedFile::new(self.clone(), size, max_size.clamp(size, i64::MAX as u64), backing)
    }

    /// Writes every dirty page and waits, for `sync`, `syncfs` and unmounting. It neither commits
    /// nor flushes. It fails if any write-back has since the last call.
    pub fn write_back(&self) -> Result<()> {
        self.clean();
        self.failure.lock().take().map_or(Ok(()), Err)
    }

    /// Returns whether there was anything to write.
    pub(super) fn clean(&self) -> bool {
        self.cache.clean_files(|dirty| core::ptr::eq(&*dirty.file.store, self))
    }
}
