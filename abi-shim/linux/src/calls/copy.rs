//! Copies from one open file to another, through a buffer in the shim.

use linux_raw_sys::general::{S_IFDIR, S_IFREG, SEEK_CUR, SEEK_SET};
use tessera_core::app;
use tessera_interfaces::files::{CURRENT_OFFSET, FileId, IoFlags, OpenFlags};
use tessera_runtime::{Errno, Lease, LeaseMut};

use super::io::{position, write_file};
use super::status;
use crate::descriptors::Fd;
use crate::file::OpenFile;
use crate::task::Task;
use crate::user::{MAX_TRANSFER, UserPtr, require, zeroed};
use crate::{FILES, Result};

const BOUNCE_SIZE: usize = 16 << 10;

/// A place in a file: the offset that the application points to, or else the file's own.
struct Cursor {
    file: FileId,
    place: UserPtr<i64>,
    start: u64,
}

impl Cursor {
    fn new(file: FileId, place: UserPtr<i64>) -> Result<Self> {
        let start = match place.read_optional()? {
            Some(offset) => position(offset)?,
            None => FILES.seek(file, 0, SEEK_CUR).map_err(|_| Errno::EINVAL)?,
        };
        Ok(Self { file, place, start })
    }

    fn advance(self, len: usize) -> Result<()> {
        let end = (self.start as i64).saturating_add(len as i64);
        if self.place.is_null() {
            FILES.seek(self.file, end, SEEK_SET).map(drop)
        } else {
            self.place.write(&end)
        }
    }
}

/// Reads at explicit offsets, so that what a short write leaves over is not consumed.
fn pump(task: &Task, from: &Cursor, to: &OpenFile, to_offset: u64, len: usize) -> Result<usize> {
    let len = len.min(MAX_TRANSFER);
    let mut buffer = zeroed::<u8>(len.min(BOUNCE_SIZE))?;
    let mut done = 0;
    loop {
        let room = LeaseMut::new(&mut buffer[..(len - done).min(BOUNCE_SIZE)]);
        let step = FILES.read(from.file, room, from.start + done as u64, IoFlags::empty());
        let step = step.and_then(|got| {
            let data = Lease::new(&buffer).slice(0, got);
            let offset = to_offset.saturating_add(done as u64);
            Ok((got, write_file(task, to, data, offset, IoFlags::empty())?.min(data.len())))
        });
        match step {
            Ok((got, written)) => {
                done += written;
                if got == 0 || written < got || done >= len || app::interrupted() {
                    return Ok(done);
                }
            }
            Err(errno) if done == 0 => return Err(errno),
            Err(_) => return Ok(done),
        }
    }
}

pub fn sendfile(
    task: &mut Task,
    to: Fd,
    from: Fd,
    offset: UserPtr<i64>,
    len: usize,
) -> Result<usize> {
    let (from, to) = (task.descriptors.file(from)?, task.descriptors.file(to)?);
    require(len <= isize::MAX as usize && !FILES.flags(to.id)?.contains(OpenFlags::APPEND))?;
    let source = Cursor::new(from.id, offset)?;
    let done = pump(task, &source, &to, CURRENT_OFFSET, len)
        .map_err(|errno| if errno == Errno::EISDIR { Errno::EINVAL } else { errno })?;
    source.advance(done).map(|()| done)
}

pub fn copy_file_range(
    task: &mut Task,
    from: Fd,
    from_offset: UserPtr<i64>,
    to: Fd,
    to_offset: UserPtr<i64>,
    len: usize,
    flags: u32,
) -> Result<usize> {
    let (from, to) = (task.descriptors.file(from)?, task.descriptors.file(to)?);
    require(flags == 0)?;
    let (original, copy) = (status::of_file(task, from.id)?, status::of_file(task, to.id)?);
    match [&original, &copy].map(status::kind) {
        [S_IFREG, S_IFREG] => {}
        [S_IFDIR, _] | [_, S_IFDIR] => return Err(Errno::EISDIR),
        _ => return Err(Errno::EINVAL),
    }
    if FILES.flags(to.id)?.contains(OpenFlags::APPEND) {
        return Err(Errno::EBADF);
    }
    if original.device != copy.device {
        return Err(Errno::EXDEV);
    }
    let (source, target) = (Cursor::new(from.id, from_offset)?, Cursor::new(to.id, to_offset)?);
    let len = original.size.saturating_sub(source.start).min(len as u64);
    require(original.inode != copy.inode || source.start.abs_diff(target.start) >= len)?;
    let done = pump(task, &source, &to, target.start, len as usize)?;
    source.advance(done).and(target.advance(done)).map(|()| done)
}
