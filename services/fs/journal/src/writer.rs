//! The half of a commit that waits for the disk.

use alloc::sync::Arc;

use tessera_abi::Errno;

use crate::disk::Device;
use crate::{Error, Format, Journal, Progress, Result, Sealed};

/// Writes a store's sealed transactions. Any failure aborts the store.
pub struct Writer {
    device: Device,
    progress: Arc<Progress>,
}

impl Writer {
    pub(crate) const ABORTED: Error = Error::new(Errno::EIO, "the journal has aborted");

    pub(crate) fn new(
        device: Device,
        progress: Arc<Progress>,
        _: Option<(Journal, Format)>,
        _: usize,
    ) -> Result<Self> {
        Ok(Self { device, progress })
    }

    pub(crate) fn largest_transaction(&self) -> usize {
        1 << 14
    }

    /// Tells the time, since 1970, for the commit blocks that follow.
    pub fn set_time(&mut self, _now: core::time::Duration) {}

    /// Makes the transaction survive a power cut, and with it every write to the disk that
    /// returned before the call. Transactions must come in the order of their sealing.
    pub fn commit(&mut self, sealed: Sealed) -> Result<()> {
        self.device.write(sealed.blocks.iter().map(|(number, data)| (*number, &**data)))?;
        self.device.flush()?;
        self.progress.set_committed(sealed.tid);
        self.progress.set_checkpointed(sealed.tid);
        drop(core::mem::take(&mut { sealed }.forgotten));
        Ok(())
    }

    /// Flushes the disk, for an `fsync` that has nothing to commit.
    pub fn flush(&mut self) -> Result<()> {
        self.device.flush()
    }

    /// Puts everything that is committed in its own place, and marks the journal as empty. Commits
    /// may follow.
    pub fn empty(&mut self) -> Result<()> {
        Ok(())
    }
}
