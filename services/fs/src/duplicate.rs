//! Copying from one stored file to another, straight from frame to frame.

use core::sync::atomic::AtomicU64;

use linux_raw_sys::general::{IN_ACCESS, IN_MODIFY};
use tessera_interfaces::Result;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease};

use crate::Fs;
use crate::attributes::MAX_SIZE;
use crate::context::{READ, WRITE};
use crate::file::{Backing, OpenFile};

/// The most in one call, which holds the source's lock throughout.
const STEP: usize = 1 << 20;

/// Its holder alone may lock two files' contents, so two opposite copies cannot deadlock.
static TWO_FILES: Mutex<()> = Mutex::new(());

impl Fs {
    /// Each file comes with an offset.
    pub(crate) fn copy_between(
        &self,
        (from, start): (&OpenFile, u64),
        (to, offset): (&OpenFile, u64),
        len: usize,
        limit: u64,
    ) -> Result<usize> {
        from.require(READ).and(to.require(WRITE))?;
        let stored = matches!((&from.backing, &to.backing), (Backing::Stored, Backing::Stored));
        let distinct = from.place.inode.number != to.place.inode.number;
        let turn = TWO_FILES.try_lock().filter(|_| stored && distinct).ok_or(Errno::EXDEV)?;
        to.place.mount.check_writable()?;
        let (target, position, limit) = (to.data()?, AtomicU64::new(offset), limit.min(MAX_SIZE));
        let write = |bytes: Lease<'_>| target.write(bytes, &position, false, limit);
        let done = from.data()?.lend(start, len.min(STEP), &write)?;
        drop(turn);
        if done != 0 {
            from.mark_read();
            to.mark_written();
            self.report_use(from, IN_ACCESS);
            self.report_use(to, IN_MODIFY);
        }
        to.finish_write(done)
    }
}
