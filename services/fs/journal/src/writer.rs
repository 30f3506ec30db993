//! The half of a commit that waits for the disk.

use alloc::sync::Arc;
use core::time::Duration;

use tessera_abi::Errno;

use crate::disk::Device;
use crate::jbd2::Log;
use crate::{Error, Format, Journal, Progress, Result, Sealed};

/// Writes a store's sealed transactions. Any failure aborts the store.
pub struct Writer {
    device: Device,
    progress: Arc<Progress>,
    log: Option<Log>,
    time: Duration,
}

impl Writer {
    pub(crate) const ABORTED: Error = Error::new(Errno::EIO, "the journal has aborted");

    pub(crate) fn new(
        device: Device,
        progress: Arc<Progress>,
        journal: Option<(Journal, Format)>,
        most_waiting: usize,
    ) -> Result<Self> {
        let log = journal.map(|(journal, format)| Log::new(journal, format, most_waiting));
        Ok(Self { device, progress, log: log.transpose()?, time: Duration::ZERO })
    }

    pub(crate) fn largest_transaction(&self) -> usize {
        self.log.as_ref().map_or(usize::MAX, Log::largest_transaction)
    }

    /// Tells the time, since 1970, for the commit blocks that follow.
    pub fn set_time(&mut self, now: Duration) {
        // A replay takes a commit that goes back in time as a sign of a stale log.
        self.time = self.time.max(now);
    }

    /// Makes the transaction survive a power cut, and with it every write to the disk that
    /// returned before the call. Transactions must come in the order of their sealing.
    pub fn commit(&mut self, mut sealed: Sealed) -> Result<()> {
        self.or_abort(|this| {
            let before = this.progress.committed();
            if sealed.tid.0 != before.0 + 1 {
                return Err(Error::new(Errno::EIO, "a transaction was committed out of turn"));
            }
            if let Some(log) = &mut this.log {
                if log.is_too_full_for(&sealed) {
                    log.checkpoint(true)?;
                    this.progress.set_checkpointed(before);
                }
                log.append(&mut sealed, this.time)?;
            } else {
                this.device.write(sealed.blocks.iter().map(|(number, data)| (*number, &**data)))?;
                this.device.flush()?;
                this.progress.set_checkpointed(sealed.tid);
            }
            this.progress.set_committed(sealed.tid);
            Ok(())
        })
    }

    /// Flushes the disk, for an `fsync` that has nothing to commit.
    pub fn flush(&mut self) -> Result<()> {
        self.or_abort(|this| this.device.flush())
    }

    /// Puts everything that is committed in its own place, and marks the journal as empty. Commits
    /// may follow.
    pub fn empty(&mut self) -> Result<()> {
        self.or_abort(|this| {
            this.log.as_mut().map_or(Ok(()), |log| log.checkpoint(false))?;
            this.progress.set_checkpointed(this.progress.committed());
            Ok(())
        })
    }

    fn or_abort(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.progress.is_aborted() {
            return Err(Self::ABORTED);
        }
        work(self).inspect_err(|_| self.progress.abort())
    }
}
