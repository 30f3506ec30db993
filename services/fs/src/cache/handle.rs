//! A cached file as one open file sees it.

use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use linux_raw_sys::general::{
    POSIX_FADV_DONTNEED, POSIX_FADV_NOREUSE, POSIX_FADV_NORMAL, POSIX_FADV_RANDOM,
    POSIX_FADV_SEQUENTIAL, POSIX_FADV_WILLNEED,
};
use tessera_interfaces::Result;
use tessera_runtime::{Errno, Lease, LeaseMut};

use super::CachedFile;
use super::group::PAGE;

/// How a program has said that it will read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    Normal,
    Random,
    Sequential,
}

pub struct Handle {
    pub file: Arc<CachedFile>,
    /// How many failures of write-back it has heard of. It changes under the file's lock.
    heard: AtomicU32,
    pattern: AtomicU8,
}

impl Handle {
    pub fn new(file: &CachedFile) -> Self {
        let heard = file.state.lock().errors.sample().into();
        Self { file: file.shared(), heard, pattern: AtomicU8::new(Pattern::Normal as u8) }
    }

    #[inline(never)]
    pub fn read(&self, into: LeaseMut<'_>, position: &AtomicU64, direct: bool) -> Result<usize> {
        if direct {
            return self.file.read_direct(into, position);
        }
        let pattern = match self.pattern.load(Relaxed) {
            0 => Pattern::Normal,
            1 => Pattern::Random,
            _ => Pattern::Sequential,
        };
        self.file.read_cached(into, position, pattern)
    }

    /// As `Data::write`.
    #[inline(never)]
    pub fn write(
        &self,
        from: Lease<'_>,
        position: &AtomicU64,
        (append, direct): (bool, bool),
        limit: u64,
    ) -> Result<usize> {
        match direct {
            true => self.file.write_direct(from, position, append, limit),
            false => self.file.write_cached(from, position, append, limit),
        }
    }

    /// `fsync`, or with `data_only` `fdatasync`, for a range.
    pub fn sync(&self, bytes: Range<u64>, data_only: bool) -> Result<()> {
        self.write_back(bytes);
        let committed = self.file.backing.commit(data_only);
        self.check().and(committed)
    }

    /// Writes a range and waits. A failure is kept for [`check`](Self::check).
    fn write_back(&self, bytes: Range<u64>) {
        let _ = self.file.write_range(bytes);
    }

    /// Fails once if write-back has since the last time.
    fn check(&self) -> Result<()> {
        let mut state = self.file.state.lock();
        let mut heard = self.heard.load(Relaxed);
        let news = state.errors.report(&mut heard);
        self.heard.store(heard, Relaxed);
        news.map_or(Ok(()), Err)
    }

    /// `sync_file_range`. Once writing has been asked for, it always waits.
    pub fn sync_range(&self, bytes: Range<u64>, flags: u32) -> Result<()> {
        /// `SYNC_FILE_RANGE_WRITE`. The other flags ask to wait.
        const WRITE: u32 = 2;
        match flags & WRITE {
            0 => self.file.await_writes(bytes),
            _ => self.write_back(bytes),
        }
        if flags & !WRITE == 0 { Ok(()) } else { self.check() }
    }

    /// `posix_fadvise`.
    pub fn advise(&self, bytes: Range<u64>, advice: u32) -> Result<()> {
        let expect = |pattern: Pattern| self.pattern.store(pattern as u8, Relaxed);
        match advice {
            POSIX_FADV_NORMAL => expect(Pattern::Normal),
            POSIX_FADV_RANDOM => expect(Pattern::Random),
            POSIX_FADV_SEQUENTIAL => expect(Pattern::Sequential),
            POSIX_FADV_NOREUSE => {}
            POSIX_FADV_WILLNEED => self.file.read_ahead(bytes),
            POSIX_FADV_DONTNEED => {
                self.write_back(bytes.clone());
                let to_end = bytes.end >= self.file.size();
                let end = if to_end { bytes.end } else { bytes.end / PAGE * PAGE };
                self.file.invalidate(bytes.start.next_multiple_of(PAGE)..end, false);
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }
}
