//! Calls that move data from one open file to another: which pairs each accepts.

use linux_raw_sys::general::{S_IFCHR, S_IFDIR, S_IFIFO, S_IFREG, S_IFSOCK, SPLICE_F_NONBLOCK};
use tessera_interfaces::files::{CURRENT_OFFSET, IoFlags, OpenFlags};
use tessera_runtime::Errno;

use super::io::{Part, read_parts, with_parts, write_parts};
use crate::Result;
use crate::descriptors::Fd;
use crate::pump::{Pump, Side, pipe_room};
use crate::task::Task;
use crate::user::{UserPtr, only, require};

/// Beside `SPLICE_F_NONBLOCK`, they are hints.
const SPLICE_FLAGS: u32 = 0xf;

type Offset = UserPtr<i64>;

fn check_modes(from: &Side, to: &Side) -> Result<()> {
    if from.reads() && to.writes() { Ok(()) } else { Err(Errno::EBADF) }
}

fn sides(task: &Task, from: Fd, to: Fd) -> Result<(Side, Side)> {
    let (from, to) = (Side::new(task, from)?, Side::new(task, to)?);
    check_modes(&from, &to)?;
    let carries_data = |side: &Side| matches!(side.kind(), S_IFREG | S_IFCHR | S_IFIFO | S_IFSOCK);
    require(carries_data(&from) && carries_data(&to))?;
    require(to.is_pipe() || !to.flags.contains(OpenFlags::APPEND))?;
    Ok((from, to))
}

pub fn sendfile(task: &mut Task, to: Fd, from: Fd, offset: Offset, len: usize) -> Result<usize> {
    let (mut from, mut to) = sides(task, from, to)?;
    from.start_at(offset)?;
    to.start_at(UserPtr::NULL)?;
    require(len <= isize::MAX as usize)?;
    require(from.offset != CURRENT_OFFSET || to.is_pipe() && !from.is_pipe())?;
    Pump::new(from, to, false).run(task, len)
}

pub fn splice(
    task: &mut Task,
    from: Fd,
    start: Offset,
    to: Fd,
    offset: Offset,
    len: usize,
    flags: u32,
) -> Result<usize> {
    if len == 0 {
        return Ok(0);
    }
    only(flags, SPLICE_FLAGS)?;
    let (mut from, mut to) = sides(task, from, to)?;
    for (side, place) in [(&mut from, start), (&mut to, offset)] {
        let refusal = if side.is_pipe() { Errno::ESPIPE } else { Errno::EINVAL };
        side.start_at(place)
            .map_err(|errno| if errno == Errno::ESPIPE { refusal } else { errno })?;
    }
    require((from.is_pipe() || to.is_pipe()) && !from.is_same_file(&to))?;
    Pump::new(from, to, flags & SPLICE_F_NONBLOCK != 0).run(task, len)
}

pub fn tee(task: &mut Task, from: Fd, to: Fd, len: usize, flags: u32) -> Result<usize> {
    only(flags, SPLICE_FLAGS)?;
    if len == 0 {
        return Ok(0);
    }
    let (from, to) = sides(task, from, to)?;
    require(from.is_pipe() && to.is_pipe() && !from.is_same_file(&to))?;
    Pump { keep: true, ..Pump::new(from, to, flags & SPLICE_F_NONBLOCK != 0) }.run(task, len)
}

/// It copies, so later changes to the pages do not show in the pipe.
pub fn vmsplice(
    task: &mut Task,
    fd: Fd,
    vector: UserPtr<Part>,
    count: usize,
    flags: u32,
) -> Result<usize> {
    only(flags, SPLICE_FLAGS)?;
    let (pipe, nonblocking) = (Side::new(task, fd)?, flags & SPLICE_F_NONBLOCK != 0);
    let total = with_parts(vector, count, |_, total| Ok(total))?;
    if total == 0 {
        return Ok(0);
    }
    if !pipe.is_pipe() {
        return Err(Errno::EBADF);
    }
    if !pipe.writes() {
        let flags = if nonblocking { IoFlags::NO_WAIT } else { IoFlags::empty() };
        return read_parts(&pipe.file, vector, count, CURRENT_OFFSET, flags);
    }
    // Unlike a write, it returns as soon as the pipe is full.
    loop {
        pipe_room(&pipe.file, total, nonblocking)?;
        match write_parts(task, &pipe.file, vector, count, CURRENT_OFFSET, IoFlags::NO_WAIT) {
            Err(Errno::EAGAIN) => {}
            written => return written,
        }
    }
}

pub fn copy_file_range(
    task: &mut Task,
    from: Fd,
    start: Offset,
    to: Fd,
    offset: Offset,
    len: usize,
    flags: u32,
) -> Result<usize> {
    let (mut from, mut to) = (Side::new(task, from)?, Side::new(task, to)?);
    require(flags == 0)?;
    match [from.kind(), to.kind()] {
        [S_IFREG, S_IFREG] => check_modes(&from, &to)?,
        [S_IFDIR, _] | [_, S_IFDIR] => return Err(Errno::EISDIR),
        _ => return Err(Errno::EINVAL),
    }
    if to.flags.contains(OpenFlags::APPEND) {
        return Err(Errno::EBADF);
    }
    if from.stat.device != to.stat.device {
        return Err(Errno::EXDEV);
    }
    from.start_at(start).and(to.start_at(offset))?;
    from.offset.max(to.offset).checked_add(len as u64).ok_or(Errno::EOVERFLOW)?;
    let len = from.stat.size.saturating_sub(from.offset).min(len as u64);
    require(!from.is_same_file(&to) || from.offset.abs_diff(to.offset) >= len)?;
    Pump::new(from, to, false).run(task, len as usize)
}
