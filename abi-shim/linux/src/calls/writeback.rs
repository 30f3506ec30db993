//! Calls about a file's cache.

use linux_raw_sys::general::{
    POSIX_FADV_NOREUSE, POSIX_FADV_WILLNEED, S_IFBLK, S_IFDIR, S_IFIFO, S_IFREG,
};
use tessera_interfaces::files::OpenFlags;
use tessera_runtime::Errno;

use super::status;
use crate::descriptors::Fd;
use crate::task::Task;
use crate::user::{only, require};
use crate::{FILES, Result};

/// `SYNC_FILE_RANGE_WAIT_BEFORE`, `SYNC_FILE_RANGE_WRITE` and `SYNC_FILE_RANGE_WAIT_AFTER`.
const RANGE_FLAGS: u32 = 7;

fn kind(task: &Task, fd: Fd) -> Result<u32> {
    Ok(status::kind(&status::of_file(task, task.descriptors.file(fd)?.id)?))
}

pub fn fsync(task: &mut Task, fd: Fd) -> Result<()> {
    FILES.sync(task.descriptors.file(fd)?.id)
}

pub fn fdatasync(task: &mut Task, fd: Fd) -> Result<()> {
    FILES.sync_data(task.descriptors.file(fd)?.id)
}

pub fn sync(_: &mut Task) -> Result<()> {
    FILES.sync_all()
}

pub fn syncfs(task: &mut Task, fd: Fd) -> Result<()> {
    FILES.sync_volume(task.descriptors.file(fd)?.id)
}

pub fn sync_file_range(task: &mut Task, fd: Fd, offset: i64, len: i64, flags: u32) -> Result<()> {
    let kind = kind(task, fd)?;
    only(flags, RANGE_FLAGS)?;
    require(offset >= 0 && len >= 0 && offset.checked_add(len).is_some())?;
    if !matches!(kind, S_IFREG | S_IFBLK | S_IFDIR) {
        return Err(Errno::ESPIPE);
    }
    FILES.sync_range(task.descriptors.file(fd)?.id, offset as u64, end_of(offset, len), flags)
}

/// A length of 0 reaches the end of the file.
fn end_of(offset: i64, len: i64) -> u64 {
    (if len == 0 { i64::MAX } else { offset.saturating_add(len) }).max(0) as u64
}

pub fn readahead(task: &mut Task, fd: Fd, offset: i64, len: i64) -> Result<()> {
    if FILES.flags(task.descriptors.file(fd)?.id)?.contains(OpenFlags::WRITE_ONLY) {
        return Err(Errno::EBADF);
    }
    require(matches!(kind(task, fd)?, S_IFREG | S_IFBLK))?;
    fadvise(task, fd, offset, len, POSIX_FADV_WILLNEED)
}

pub fn fadvise(task: &mut Task, fd: Fd, offset: i64, len: i64, advice: u32) -> Result<()> {
    if kind(task, fd)? == S_IFIFO {
        return Err(Errno::ESPIPE);
    }
    require(len >= 0 && advice <= POSIX_FADV_NOREUSE)?;
    FILES.advise(task.descriptors.file(fd)?.id, offset.max(0) as u64, end_of(offset, len), advice)
}
