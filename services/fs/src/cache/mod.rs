//! The page cache of files on disks.
//!
//! A mounted volume makes one [`Store`], and a [`CachedFile`] for each regular file, which its node
//! returns from `Node::data`. That is all it takes: opening, `O_DIRECT`, `O_SYNC`, `fsync`, advice
//! and mappings find the cache through [`Data::cached`].

mod backing;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;

use tessera_interfaces::Result;
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::{Errno, Frame, Lease, LeaseMut};

pub use self::backing::{Backing, Funds, Placement};
use crate::block::BlockDevice;
use crate::filesystem::Data;

/// All files' pages: `Fs::cache`.
pub struct Cache;

/// The files of one volume.
pub struct Store;

impl Store {
    /// `block` is 1024, 2048 or 4096. `EINVAL` if the device's sectors are larger.
    pub fn new(cache: &'static Cache, device: Arc<BlockDevice>, block: u32) -> Result<Arc<Self>> {
        Err(Errno::ENOSYS)
    }

    /// A file of `size` bytes, which may grow to `max_size`.
    pub fn file(
        self: &Arc<Self>,
        size: u64,
        max_size: u64,
        backing: Box<dyn Backing>,
    ) -> Arc<CachedFile> {
        Arc::new(CachedFile)
    }

    /// Writes every dirty page and waits, for `sync`, `syncfs` and unmounting. It neither commits
    /// nor flushes. It fails if any write-back has since the last call.
    pub fn write_back(&self) -> Result<()> {
        Err(Errno::ENOSYS)
    }
}

/// Its clean pages go when it is dropped. While it is dirty the cache keeps it alive.
pub struct CachedFile;

impl CachedFile {
    pub fn size(&self) -> u64 {
        0
    }

    /// How many blocks have reservations, which `stat` counts as allocated.
    pub fn reserved(&self) -> u64 {
        0
    }

    /// How many pages it has in memory.
    pub fn resident(&self) -> u64 {
        0
    }

    /// Whether it has pages that are dirty or being written.
    pub fn is_dirty(&self) -> bool {
        false
    }

    /// Writes its dirty pages and waits. It neither commits nor flushes.
    pub fn write_back(&self) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    /// Drops every page and reservation of a file that is being deleted, once write-back that has
    /// begun is over. Hold no lock that its backing needs.
    pub fn discard(&self) {}
}

impl Data for CachedFile {
    fn read(&self, _: LeaseMut<'_>, _: &AtomicU64) -> Result<usize> {
        Err(Errno::ENOSYS)
    }
    fn write(&self, _: Lease<'_>, _: &AtomicU64, _: bool, _: u64) -> Result<usize> {
        Err(Errno::ENOSYS)
    }
    fn resize(&self, _: u64, _: u64) -> Result<()> {
        Err(Errno::ENOSYS)
    }
    fn lend(&self, _: u64, _: usize, _: &dyn Fn(Lease<'_>) -> Result<usize>) -> Result<usize> {
        Err(Errno::ENOSYS)
    }
    fn find(&self, _: u64, _: bool) -> Result<u64> {
        Err(Errno::ENOSYS)
    }
    fn seals(&self) -> u32 {
        0
    }
    fn add_seals(&self, _: u32) -> Result<()> {
        Err(Errno::ENOSYS)
    }
    fn allocate(&self, _: u64, _: u64, _: bool) -> Result<()> {
        Err(Errno::ENOSYS)
    }
    fn punch(&self, _: u64, _: u64) -> Result<()> {
        Err(Errno::ENOSYS)
    }
    fn object(&self) -> Result<ObjectId> {
        Err(Errno::ENOSYS)
    }
    fn pages(&self, _: u64, _: &mut [Frame]) -> Result<usize> {
        Err(Errno::ENOSYS)
    }
    fn key(&self) -> u64 {
        0
    }
}
