//! What passes between the two halves of a commit.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use crate::Block;

/// Names a transaction of one mount. They count from 1, so the default is always committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tid(pub u64);

/// How far the writer has got. It can be asked without any lock.
#[derive(Default)]
pub struct Progress {
    committed: AtomicU64,
    checkpointed: AtomicU64,
    aborted: AtomicBool,
}

impl Progress {
    /// The last transaction that will survive a power cut. Blocks that it freed may be reused.
    #[inline]
    pub fn committed(&self) -> Tid {
        Tid(self.committed.load(Acquire))
    }

    #[inline]
    pub fn is_committed(&self, tid: Tid) -> bool {
        tid <= self.committed()
    }

    /// Gives up for good: from now on changes fail with `EROFS` and commits with `EIO`. The disk
    /// keeps what was committed.
    pub fn abort(&self) {
        self.aborted.store(true, Release);
    }

    #[inline]
    pub fn is_aborted(&self) -> bool {
        self.aborted.load(Acquire)
    }

    /// The last transaction whose blocks are in their own places, and will never be replayed.
    pub(crate) fn checkpointed(&self) -> Tid {
        Tid(self.checkpointed.load(Acquire))
    }

    pub(crate) fn set_committed(&self, tid: Tid) {
        self.committed.store(tid.0, Release);
    }

    pub(crate) fn set_checkpointed(&self, tid: Tid) {
        self.checkpointed.store(tid.0, Release);
    }
}

/// A transaction that takes no more changes. To drop it uncommitted aborts the store, since later
/// transactions build on it.
#[must_use = "it is not on the disk until `Writer::commit` has had it"]
pub struct Sealed {
    pub(crate) tid: Tid,
    /// Sorted by number.
    pub(crate) blocks: Vec<(u64, Block)>,
    /// Freed blocks, of which the journal may hold copies. None of them is in `blocks`.
    pub(crate) forgotten: Vec<u64>,
    pub(crate) progress: Arc<Progress>,
}

impl Sealed {
    pub fn tid(&self) -> Tid {
        self.tid
    }
}

impl Drop for Sealed {
    fn drop(&mut self) {
        if !self.progress.is_committed(self.tid) {
            self.progress.abort();
        }
    }
}
