//! How many pages and inodes one tmpfs has, and may have.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::account::{Charge, Kind};

use crate::cache::Cache;

pub const UNLIMITED: u64 = u64::MAX;
/// About what an inode takes, with its contents' index and a name.
const INODE_BYTES: usize = 640;

pub struct Quota {
    used: AtomicU64,
    limit: AtomicU64,
}

impl Quota {
    fn new(limit: u64) -> Self {
        Self { used: AtomicU64::new(0), limit: limit.into() }
    }

    #[inline]
    pub fn take(&self, count: u64) -> Result<()> {
        let within = |used| Some(used + count).filter(|&sum| sum <= self.limit());
        self.used.try_update(Relaxed, Relaxed, within).map(drop).map_err(|_| Errno::ENOSPC)
    }

    /// Notes that a holder of `old` now has `new`, whatever the limit.
    #[inline]
    pub fn adjust(&self, old: u64, new: u64) {
        if old != new {
            self.used.fetch_add(new.wrapping_sub(old), Relaxed);
        }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    #[inline]
    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }

    /// The total and what is free, as `statfs` gives them.
    pub fn figures(&self) -> (u64, u64) {
        match self.limit() {
            UNLIMITED => (0, 0),
            limit => (limit, limit.saturating_sub(self.used())),
        }
    }
}

pub struct Space {
    pub cache: &'static Cache,
    pub pages: Quota,
    pub inodes: Quota,
}

impl Space {
    pub fn new(cache: &'static Cache, limit: u64) -> Arc<Self> {
        Arc::new(Self { cache, pages: Quota::new(limit), inodes: Quota::new(limit) })
    }

    pub fn take_inode(self: &Arc<Self>) -> Result<InodeShare> {
        let _charge = Charge::new(Kind::Files, INODE_BYTES)?;
        self.inodes.take(1).map(|()| InodeShare { space: self.clone(), _charge })
    }
}

/// One inode's part of the quota, which it keeps as long as it lives.
pub struct InodeShare {
    space: Arc<Space>,
    _charge: Charge,
}

impl Drop for InodeShare {
    fn drop(&mut self) {
        self.space.inodes.adjust(1, 0);
    }
}
