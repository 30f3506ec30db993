//! Calls that make, copy, change and close descriptors.

use linux_raw_sys::general::{
    F_ADD_SEALS, F_DUPFD, F_DUPFD_CLOEXEC, F_GET_SEALS, F_GETFD, F_GETFL, F_GETLK, F_GETPIPE_SZ,
    F_SETFD, F_SETFL, F_SETLK, F_SETLKW, F_SETPIPE_SZ, FD_CLOEXEC, O_CLOEXEC, O_DIRECT,
    O_DIRECTORY, O_LARGEFILE, O_NOFOLLOW, O_NONBLOCK,
};
use tessera_interfaces::files::{FileId, OpenFlags, RecordLock};
use tessera_runtime::Errno;

use crate::descriptors::{Descriptor, Fd};
use crate::file::OpenFile;
use crate::location::Path;
use crate::task::Task;
use crate::user::{UserPtr, only, require};
use crate::{FILES, Result};

const CLOSE_RANGE_UNSHARE: u32 = 2;
const CLOSE_RANGE_CLOEXEC: u32 = 4;

/// The flags whose bits differ between architectures.
const VARYING_FLAGS: [(u32, OpenFlags); 4] = [
    (O_DIRECT, OpenFlags::DIRECT),
    (O_LARGEFILE, OpenFlags::LARGE_FILE),
    (O_DIRECTORY, OpenFlags::DIRECTORY),
    (O_NOFOLLOW, OpenFlags::NO_FOLLOW),
];

/// Moves each set `from` bit to its `to` bit.
fn move_bits(flags: u32, moves: [(u32, u32); 4]) -> u32 {
    let kept = moves.iter().fold(flags, |kept, (from, _)| kept & !from);
    moves.iter().filter(|(from, _)| flags & from != 0).fold(kept, |moved, (_, to)| moved | to)
}

fn decode_flags(flags: u32) -> OpenFlags {
    let generic = move_bits(flags, VARYING_FLAGS.map(|(own, generic)| (own, generic.bits())));
    OpenFlags::from_bits_truncate(generic) - OpenFlags::EXECUTE
}

fn encode_flags(flags: OpenFlags) -> u32 {
    move_bits(flags.bits(), VARYING_FLAGS.map(|(own, generic)| (generic.bits(), own)))
}

pub fn openat(task: &mut Task, directory: Fd, path: Path, bits: u32, mode: u32) -> Result<Fd> {
    let mut flags = decode_flags(bits) | OpenFlags::LARGE_FILE;
    let path_only = flags.contains(OpenFlags::PATH);
    if path_only {
        flags &= OpenFlags::PATH | OpenFlags::DIRECTORY | OpenFlags::NO_FOLLOW;
    }
    // An open that fails for want of a descriptor must not have changed the file.
    if flags.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE) {
        task.descriptors.check_room(task.descriptor_limit())?;
    }
    let id =
        task.locate(directory, path, 0, |at, path| FILES.open(at, path, flags, mode & 0o7777))?;
    task.install(OpenFile::new(id, path_only), bits & O_CLOEXEC != 0)
}

pub fn pipe2(task: &mut Task, ends: UserPtr<[u32; 2]>, flags: u32) -> Result<()> {
    only(flags, O_CLOEXEC | O_NONBLOCK)?;
    let (reader, writer) = FILES.pipe(task.context.0, decode_flags(flags))?;
    let [reader, writer] = [reader, FileId(writer)].map(|id| OpenFile::new(id, false));
    let close_on_exec = flags & O_CLOEXEC != 0;
    let undo = |fd| _ = task.descriptors.close(fd);
    let reader = task.install(reader, close_on_exec)?;
    let writer = task.install(writer, close_on_exec).inspect_err(|_| undo(reader))?;
    ends.write(&[reader.0, writer.0]).inspect_err(|_| [reader, writer].into_iter().for_each(undo))
}

pub fn close(task: &mut Task, fd: Fd) -> Result<()> {
    task.descriptors.close(fd)
}

pub fn close_range(task: &mut Task, first: u32, last: u32, flags: u32) -> Result<()> {
    only(flags, CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC)?;
    require(first <= last)?;
    if flags & CLOSE_RANGE_UNSHARE != 0 {
        task.unshare_descriptors()?;
    }
    task.descriptors.close_if(first..=last, |descriptor| {
        descriptor.close_on_exec = true;
        flags & CLOSE_RANGE_CLOEXEC == 0
    });
    Ok(())
}

pub fn dup(task: &mut Task, fd: Fd) -> Result<Fd> {
    task.install(task.descriptors.any_file(fd)?, false)
}

pub fn dup3(task: &mut Task, old: Fd, new: Fd, flags: u32) -> Result<Fd> {
    only(flags, O_CLOEXEC)?;
    require(old != new)?;
    if new.0 >= task.descriptor_limit() {
        return Err(Errno::EBADF);
    }
    let file = task.descriptors.any_file(old)?;
    task.descriptors.replace(new, Descriptor { file, close_on_exec: flags != 0 })?;
    Ok(new)
}

pub fn fcntl(task: &mut Task, fd: Fd, command: u32, argument: u64) -> Result<u32> {
    let (descriptors, value) = (&task.descriptors, argument as u32);
    match command {
        F_DUPFD | F_DUPFD_CLOEXEC => {
            let file = descriptors.any_file(fd)?;
            require(value < task.descriptor_limit())?;
            let copy = Descriptor { file, close_on_exec: command == F_DUPFD_CLOEXEC };
            Ok(descriptors.insert(copy, value, task.descriptor_limit())?.0)
        }
        F_GETFD => descriptors.with(fd, |descriptor| descriptor.close_on_exec.into()),
        F_SETFD => descriptors.with(fd, |descriptor| {
            descriptor.close_on_exec = value & FD_CLOEXEC != 0;
            0
        }),
        F_GETFL => FILES.flags(descriptors.any_file(fd)?.id).map(encode_flags),
        F_SETFL => descriptors.file(fd)?.set_flags(decode_flags(value)).map(|()| 0),
        F_GETPIPE_SZ => FILES.pipe_size(descriptors.file(fd)?.id, 0),
        F_SETPIPE_SZ => FILES.pipe_size(descriptors.file(fd)?.id, value.max(1)),
        F_GET_SEALS => FILES.seals(descriptors.file(fd)?.id),
        F_ADD_SEALS => FILES.add_seals(descriptors.file(fd)?.id, value).map(|()| 0),
        F_GETLK | F_SETLK | F_SETLKW => {
            lock_record(task, fd, command, UserPtr::new(argument)).map(|()| 0)
        }
        _ => descriptors.file(fd).and(Err(Errno::EINVAL)),
    }
}

fn lock_record(task: &Task, fd: Fd, command: u32, place: UserPtr<RecordLock>) -> Result<()> {
    let file = task.descriptors.file(fd)?;
    let lock = place.read()?;
    let mut found = lock;
    if command != F_GETLK {
        task.descriptors.note_record_locks(task.pid());
    }
    FILES.lock_record(file.id, task.pid(), command, &lock, &mut found)?;
    if command == F_GETLK { place.write(&found) } else { Ok(()) }
}

pub fn flock(task: &mut Task, fd: Fd, operation: u32) -> Result<()> {
    FILES.lock_file(task.descriptors.file(fd)?.id, operation)
}
