//! The page cache of files on disks.
//!
//! A mounted volume makes one [`Store`], and a [`CachedFile`] for each regular file, which its node
//! returns from `Node::data`. That is all it takes: opening, `O_DIRECT`, `O_SYNC`, `fsync`, advice
//! and mappings find the cache through `Data::cached`.
//!
//! Locks nest in this order: a file's turn to change, its state, and then the dirty list, the
//! reclaim queue or mem. Only the first is held while frames are allocated or the disk is awaited,
//! and neither reclaim nor write-back needs it. None is held across a fault.

mod backing;
mod batch;
mod budgets;
mod direct;
mod file;
mod fill;
mod flusher;
#[cfg_attr(test, path = "../tests/frames.rs")]
pub(crate) mod frames;
mod group;
mod handle;
mod mapped;
mod read;
mod reclaim;
mod shape;
mod state;
mod store;
mod write;

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_runtime::sync::Mutex;

pub use self::backing::{Backing, Funds, Placement};
pub use self::file::CachedFile;
use self::flusher::Flusher;
pub use self::handle::Handle;
use self::reclaim::Queue;
pub use self::store::Store;
use crate::FrameSource;

/// A range of bytes that covers any file.
pub const EVERYTHING: core::ops::Range<u64> = 0..1 << 63;

#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    #[inline]
    fn subtract(&self, count: u64) {
        self.0.fetch_sub(count, Relaxed);
    }
}

/// In pages.
#[derive(Default)]
pub struct Figures {
    pub resident: Count,
    /// Those of them that belong to block devices opened as files.
    pub buffers: Count,
    pub dirty: Count,
    pub writing: Count,
    reading: Count,
    /// Not pages: how many faults have had to wait for the disk.
    pub major_faults: Count,
}

impl Figures {
    /// How many cannot be freed now, but can be soon.
    fn in_transit(&self) -> u64 {
        self.dirty.get() + self.writing.get() + self.reading.get()
    }
}

/// All files' pages.
pub struct Cache {
    pub frames: FrameSource,
    ram_pages: u64,
    pub figures: Figures,
    queue: Mutex<Queue>,
    flusher: Flusher,
}

impl Cache {
    pub fn new(frames: FrameSource, ram_pages: u64) -> Self {
        let (figures, queue) = Default::default();
        Self { frames, ram_pages, figures, queue, flusher: Flusher::new(ram_pages) }
    }
}
