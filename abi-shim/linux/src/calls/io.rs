//! Reading and writing open files.

use core::mem::MaybeUninit;

use linux_raw_sys::general::{
    RLIMIT_FSIZE, RWF_APPEND, RWF_DSYNC, RWF_HIPRI, RWF_NOWAIT, RWF_SYNC, SIGXFSZ, UIO_MAXIOV,
};
use tessera_interfaces::files::{BROKEN_PIPE, CURRENT_OFFSET, IoFlags};
use tessera_runtime::{Errno, Lease};
use zerocopy::{FromBytes, IntoBytes};

use crate::descriptors::Fd;
use crate::file::OpenFile;
use crate::socket::Socket;
use crate::task::Task;
use crate::user::{MAX_TRANSFER, UserPtr, only, require};
use crate::{FILES, Result, SIGNALS, signal};

/// A write to a pipe of up to this much is never split.
const PIPE_BUF: usize = 4096;
const RWF_NOAPPEND: u32 = 0x20;
/// Vectors this short need no allocation.
const FEW_PARTS: usize = 8;

/// `struct iovec`.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
pub struct Part {
    pub base: u64,
    pub len: usize,
}

type Buffer = UserPtr<u8>;
type Parts = UserPtr<Part>;

pub fn position(offset: i64) -> Result<u64> {
    u64::try_from(offset).map_err(|_| Errno::EINVAL)
}

/// Runs `grow` with the limit on the size of files, and raises `SIGXFSZ` if that stops it.
pub fn within_size_limit<R>(task: &Task, grow: impl FnOnce(u64) -> Result<R>) -> Result<R> {
    let limit = task.limit(RLIMIT_FSIZE);
    grow(limit).inspect_err(|&errno| {
        if errno == Errno::EFBIG && limit < i64::MAX as u64 {
            let _ = SIGNALS.raise(SIGXFSZ);
        }
    })
}

/// Writes, and raises `SIGPIPE` if nobody is left to read.
#[inline]
pub fn write_file(
    task: &Task,
    file: &OpenFile,
    from: Lease<'_>,
    offset: u64,
    flags: IoFlags,
) -> Result<usize> {
    let outcome = match task.limit(RLIMIT_FSIZE) {
        u64::MAX => file.write(from, offset, flags),
        _ => within_size_limit(task, |limit| file.write_within(from, offset, flags, limit)),
    };
    if matches!(outcome, Err(Errno::EPIPE) | Ok((_, BROKEN_PIPE)))
        && file.object().is_none_or(Socket::is_stream)
    {
        signal::raise_broken_pipe();
    }
    Ok(outcome?.0)
}

pub fn read(task: &mut Task, fd: Fd, into: Buffer, len: usize) -> Result<usize> {
    let file = task.descriptors.file(fd)?;
    file.read(into.lend_mut(len)?, CURRENT_OFFSET, IoFlags::empty())
}

pub fn write(task: &mut Task, fd: Fd, from: Buffer, len: usize) -> Result<usize> {
    let file = task.descriptors.file(fd)?;
    write_file(task, &file, from.lend(len)?, CURRENT_OFFSET, IoFlags::empty())
}

pub fn pread(task: &mut Task, fd: Fd, into: Buffer, len: usize, offset: i64) -> Result<usize> {
    let (offset, file) = (position(offset)?, task.descriptors.file(fd)?);
    file.read(into.lend_mut(len)?, offset, IoFlags::empty())
}

pub fn pwrite(task: &mut Task, fd: Fd, from: Buffer, len: usize, offset: i64) -> Result<usize> {
    let (offset, file) = (position(offset)?, task.descriptors.file(fd)?);
    write_file(task, &file, from.lend(len)?, offset, IoFlags::empty())
}

/// Runs `body` on a checked vector and its total length.
pub fn with_parts(
    vector: Parts,
    count: usize,
    body: impl FnOnce(&[Part], usize) -> Result<usize>,
) -> Result<usize> {
    require(count <= UIO_MAXIOV as usize)?;
    let (mut few, mut many) = ([Part::default(); FEW_PARTS], alloc::vec::Vec::new());
    if count > FEW_PARTS {
        many = crate::user::zeroed(count)?;
    }
    let parts = few.get_mut(..count).unwrap_or(&mut many);
    vector.read_slice(parts)?;
    require(parts.iter().all(|part| part.len <= isize::MAX as usize))?;
    let mut total = 0;
    for part in parts.iter_mut() {
        part.len = Buffer::new(part.base).checked_len(part.len)?.min(MAX_TRANSFER - total);
        total += part.len;
    }
    body(parts, total)
}

/// Moves each part in turn, until one is short. `transfer` also gets how much came before.
pub fn each_part(
    parts: &[Part],
    offset: u64,
    mut transfer: impl FnMut(&Part, u64, usize) -> Result<usize>,
) -> Result<usize> {
    let mut done = 0;
    for part in parts.iter().filter(|part| part.len != 0) {
        // `CURRENT_OFFSET` is the largest offset, so it stays what it is.
        match transfer(part, offset.saturating_add(done as u64), done) {
            Ok(moved) if moved < part.len => return Ok(done + moved),
            Ok(moved) => done += moved,
            Err(errno) if done == 0 => return Err(errno),
            Err(_) => break,
        }
    }
    Ok(done)
}

pub fn read_parts(
    file: &OpenFile,
    vector: Parts,
    count: usize,
    offset: u64,
    flags: IoFlags,
) -> Result<usize> {
    with_parts(vector, count, |parts, total| {
        if total == 0 {
            return file.read(Buffer::NULL.lend_mut(0)?, offset, flags);
        }
        if let (Some(socket), CURRENT_OFFSET) = (file.object::<Socket>(), offset) {
            return socket.read_vector((parts, total), file.message_flags(flags));
        }
        each_part(parts, offset, |part, offset, done| {
            let flags = if done == 0 { flags } else { IoFlags::NO_WAIT };
            file.read(Buffer::new(part.base).lend_mut(part.len)?, offset, flags)
        })
    })
}

pub fn write_parts(
    task: &Task,
    file: &OpenFile,
    vector: Parts,
    count: usize,
    offset: u64,
    flags: IoFlags,
) -> Result<usize> {
    with_parts(vector, count, |parts, total| {
        if let (Some(socket), CURRENT_OFFSET, 1..) = (file.object::<Socket>(), offset, total) {
            return socket.write_vector((parts, total), file.message_flags(flags));
        }
        if total <= PIPE_BUF && !parts.iter().any(|part| part.len == total) {
            return write_gathered(task, file, parts, total, offset, flags);
        }
        if total == 0 {
            return write_file(task, file, Lease::new(&[]), offset, flags);
        }
        each_part(parts, offset, |part, offset, _| {
            write_file(task, file, Buffer::new(part.base).lend(part.len)?, offset, flags)
        })
    })
}

/// Joins small parts into one write, which no other writer's data can then come between.
#[inline(never)]
fn write_gathered(
    task: &Task,
    file: &OpenFile,
    parts: &[Part],
    total: usize,
    offset: u64,
    flags: IoFlags,
) -> Result<usize> {
    let mut buffer = [const { MaybeUninit::uninit() }; PIPE_BUF];
    let joined = buffer[..total].write_copy_of_slice(&[0; PIPE_BUF][..total]);
    let len = each_part(parts, 0, |part, _, done| {
        Buffer::new(part.base).read_slice(&mut joined[done..][..part.len]).map(|()| part.len)
    })?;
    write_file(task, file, Lease::new(&joined[..len]), offset, flags)
}

pub fn readv(task: &mut Task, fd: Fd, vector: Parts, count: usize) -> Result<usize> {
    read_parts(&*task.descriptors.file(fd)?, vector, count, CURRENT_OFFSET, IoFlags::empty())
}

pub fn writev(task: &mut Task, fd: Fd, vector: Parts, count: usize) -> Result<usize> {
    write_parts(task, &*task.descriptors.file(fd)?, vector, count, CURRENT_OFFSET, IoFlags::empty())
}

pub fn preadv(task: &mut Task, fd: Fd, vector: Parts, count: usize, offset: i64) -> Result<usize> {
    position(offset).and_then(|_| preadv2(task, fd, vector, count, offset, 0, 0))
}

pub fn pwritev(task: &mut Task, fd: Fd, vector: Parts, count: usize, offset: i64) -> Result<usize> {
    position(offset).and_then(|_| pwritev2(task, fd, vector, count, offset, 0, 0))
}

/// The offset, where -1 is the file's own, and the `RWF_*` flags of `preadv2` and `pwritev2`.
fn decode_options(offset: i64, flags: u32) -> Result<(u64, IoFlags)> {
    let offset = if offset == -1 { CURRENT_OFFSET } else { position(offset)? };
    let known = RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND | RWF_NOAPPEND;
    only(flags, known).map_err(|_| Errno::EOPNOTSUPP)?;
    let mut options = IoFlags::empty();
    options.set(IoFlags::NO_WAIT, flags & RWF_NOWAIT != 0);
    options.set(IoFlags::APPEND, flags & RWF_APPEND != 0);
    options.set(IoFlags::NO_APPEND, flags & RWF_NOAPPEND != 0);
    require(!options.contains(IoFlags::APPEND | IoFlags::NO_APPEND))?;
    Ok((offset, options))
}

pub fn preadv2(
    task: &mut Task,
    fd: Fd,
    vector: Parts,
    count: usize,
    offset: i64,
    _offset_high: u64,
    flags: u32,
) -> Result<usize> {
    let (offset, flags) = decode_options(offset, flags)?;
    read_parts(&*task.descriptors.file(fd)?, vector, count, offset, flags)
}

pub fn pwritev2(
    task: &mut Task,
    fd: Fd,
    vector: Parts,
    count: usize,
    offset: i64,
    _offset_high: u64,
    flags: u32,
) -> Result<usize> {
    let ((offset, io_flags), file) = (decode_options(offset, flags)?, task.descriptors.file(fd)?);
    let written = write_parts(task, &file, vector, count, offset, io_flags)?;
    if flags & (RWF_DSYNC | RWF_SYNC) != 0 {
        let synced =
            if flags & RWF_SYNC != 0 { FILES.sync(file.id) } else { FILES.sync_data(file.id) };
        // `EINVAL` says that the file has nothing to make durable.
        synced.or_else(|errno| require(errno == Errno::EINVAL).or(Err(errno)))?;
    }
    Ok(written)
}

pub fn lseek(task: &mut Task, fd: Fd, offset: i64, whence: u32) -> Result<u64> {
    FILES.seek(task.descriptors.file(fd)?.id, offset, whence)
}

pub fn getdents64(task: &mut Task, fd: Fd, into: Buffer, len: u32) -> Result<usize> {
    FILES.read_directory(task.descriptors.file(fd)?.id, into.lend_mut(len as usize)?)
}

pub fn ftruncate(task: &mut Task, fd: Fd, size: i64) -> Result<()> {
    let (size, file) = (position(size)?, task.descriptors.file(fd)?);
    within_size_limit(task, |limit| FILES.truncate_file(file.id, size, limit))
}

pub fn fallocate(task: &mut Task, fd: Fd, mode: u32, offset: i64, len: i64) -> Result<()> {
    let file = task.descriptors.file(fd)?;
    require(offset >= 0 && len > 0)?;
    offset.checked_add(len).ok_or(Errno::EFBIG)?;
    within_size_limit(task, |limit| FILES.allocate(file.id, mode, offset as u64, len as u64, limit))
}
