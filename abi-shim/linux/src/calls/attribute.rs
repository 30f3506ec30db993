//! Calls that change a file's mode, owner, size and times.

use linux_raw_sys::general::{AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, UTIME_NOW, UTIME_OMIT};
use tessera_interfaces::files::Timestamp;

use super::io;
use crate::descriptors::Fd;
use crate::location::{Path, follows};
use crate::task::Task;
use crate::timespec::NANOS_PER_SECOND;
use crate::user::{UserPtr, only, require};
use crate::{FILES, Result};

const PATH_FLAGS: u32 = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
const MODE_BITS: u32 = 0o7777;

pub fn fchmod(task: &mut Task, fd: Fd, mode: u32) -> Result<()> {
    FILES.set_mode(task.at(task.descriptors.file(fd)?.id), b"", false, mode & MODE_BITS)
}

pub fn fchmodat(task: &mut Task, directory: Fd, path: Path, mode: u32) -> Result<()> {
    fchmodat2(task, directory, path, mode, 0)
}

pub fn fchmodat2(task: &mut Task, directory: Fd, path: Path, mode: u32, flags: u32) -> Result<()> {
    only(flags, PATH_FLAGS)?;
    task.locate(directory, path, flags, |at, path| {
        FILES.set_mode(at, path, follows(flags), mode & MODE_BITS)
    })
}

pub fn fchown(task: &mut Task, fd: Fd, uid: u32, gid: u32) -> Result<()> {
    FILES.set_owner(task.at(task.descriptors.file(fd)?.id), b"", false, uid, gid)
}

pub fn fchownat(
    task: &mut Task,
    directory: Fd,
    path: Path,
    uid: u32,
    gid: u32,
    flags: u32,
) -> Result<()> {
    only(flags, PATH_FLAGS)?;
    task.locate(directory, path, flags, |at, path| {
        FILES.set_owner(at, path, follows(flags), uid, gid)
    })
}

pub fn truncate(task: &mut Task, path: Path, size: i64) -> Result<()> {
    let size = io::position(size)?;
    io::within_size_limit(task, |limit| {
        task.locate_path(path, |at, path| FILES.truncate(at, path, size, limit))
    })
}

pub fn utimensat(
    task: &mut Task,
    directory: Fd,
    path: Path,
    times: UserPtr<[Timestamp; 2]>,
    flags: u32,
) -> Result<()> {
    set_times(task, directory, path, times.read_optional()?, flags)
}

/// With no times, sets both to now; with no path, acts on `directory` itself.
pub fn set_times(
    task: &Task,
    directory: Fd,
    path: Path,
    times: Option<[Timestamp; 2]>,
    flags: u32,
) -> Result<()> {
    let (now, omit) = (i64::from(UTIME_NOW), i64::from(UTIME_OMIT));
    let times = times.unwrap_or([Timestamp { seconds: 0, nanos: now }; 2]);
    if times.iter().all(|time| time.nanos == omit) {
        return Ok(());
    }
    let valid = |nanos| (nanos as u64) < NANOS_PER_SECOND || nanos == now || nanos == omit;
    require(times.iter().all(|time| valid(time.nanos)))?;
    if path.is_null() && directory != Fd::WORKING_DIRECTORY {
        require(flags == 0)?;
        return FILES.set_times(task.at(task.descriptors.file(directory)?.id), b"", false, &times);
    }
    only(flags, PATH_FLAGS)?;
    task.locate(directory, path, flags, |at, path| {
        FILES.set_times(at, path, follows(flags), &times)
    })
}
