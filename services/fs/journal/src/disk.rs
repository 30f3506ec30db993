//! The way to a volume's bytes.

use tessera_abi::Errno;

use crate::{Error, Result};

/// Bytes, and where in the volume they go.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
}

/// A disk or a partition. Offsets and lengths are multiples of 1 KiB, and of the block size once
/// that is known. A call returns when the device has finished.
pub trait Disk: Send + Sync {
    /// In bytes.
    fn size(&self) -> u64;
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Errno>;
    /// The writes do not overlap, and may be done in any order. One often begins where the one
    /// before it ends, and is worth merging with it. There are at most 64.
    fn write(&self, batch: &[Write<'_>]) -> Result<(), Errno>;
    /// Makes every write that has returned survive a power cut, file data included.
    fn flush(&self) -> Result<(), Errno>;
}

/// A disk that is addressed in blocks, and whose failures are all `EIO`.
#[derive(Clone)]
pub(crate) struct Device {
    pub disk: alloc::sync::Arc<dyn Disk>,
    pub block_size: usize,
    pub blocks: u64,
}

impl Device {
    /// The most writes in one call.
    pub const BATCH: usize = 64;

    #[inline]
    pub fn check(&self, block: u64) -> Result<()> {
        if block < self.blocks {
            Ok(())
        } else {
            Err(Error::corrupt("a block lies outside the volume"))
        }
    }

    pub fn read(&self, first: u64, into: &mut [u8]) -> Result<()> {
        self.check(first)?;
        self.disk
            .read(first * self.block_size as u64, into)
            .map_err(|_| Error::new(Errno::EIO, "the disk failed a read"))
    }

    pub fn write<'a>(&self, blocks: impl IntoIterator<Item = (u64, &'a [u8])>) -> Result<()> {
        let mut writes = blocks
            .into_iter()
            .map(|(block, bytes)| Write { offset: block * self.block_size as u64, bytes });
        let mut batch = alloc::vec::Vec::new();
        loop {
            batch.clear();
            batch.extend(writes.by_ref().take(Self::BATCH));
            if batch.is_empty() {
                return Ok(());
            }
            self.disk
                .write(&batch)
                .map_err(|_| Error::new(Errno::EIO, "the disk failed a write"))?;
        }
    }

    pub fn flush(&self) -> Result<()> {
        self.disk.flush().map_err(|_| Error::new(Errno::EIO, "the disk failed a flush"))
    }
}
