//! `/proc/PID/mem`, in which an offset is an address.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_runtime::{Errno, SpaceId};

use super::process::summary_of;
use crate::Fs;
use crate::synthetic::Ids;

/// The permission and the space come from one answer, so no `exec` can come between them.
pub fn space(fs: &Fs, ids: Ids) -> Result<SpaceId> {
    let summary = summary_of(fs, ids)?;
    if summary.inspectable != 0 { Ok(summary.space) } else { Err(Errno::EACCES) }
}

/// Runs a copy of `len` bytes at `position`. A space that has ended is an empty file.
pub fn reach_memory(
    position: &AtomicU64,
    len: usize,
    copy: impl FnOnce(u64) -> Result<usize>,
) -> Result<usize> {
    match copy(position.load(Relaxed)) {
        Err(Errno::ESRCH) => Ok(0),
        Ok(0) if len != 0 => Err(Errno::EIO),
        copied => copied.inspect(|&copied| _ = position.fetch_add(copied as u64, Relaxed)),
    }
}
