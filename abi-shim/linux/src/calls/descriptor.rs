//! Calls that make, copy and close descriptors.

use linux_raw_sys::general::{
    O_CLOEXEC, O_DIRECT, O_DIRECTORY, O_LARGEFILE, O_NOFOLLOW, O_NONBLOCK,
};
use tessera_interfaces::files::{At, FileId, OpenFlags, Resolve};
use tessera_runtime::Errno;
use tessera_runtime::abi::layout::PAGE_SIZE;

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

pub fn decode_flags(flags: u32) -> OpenFlags {
    let generic = move_bits(flags, VARYING_FLAGS.map(|(own, generic)| (own, generic.bits())));
    OpenFlags::from_bits_truncate(generic) - OpenFlags::EXECUTE
}

pub fn encode_flags(flags: OpenFlags) -> u32 {
    move_bits(flags.bits(), VARYING_FLAGS.map(|(own, generic)| (generic.bits(), own)))
}

/// The flags that `O_PATH` goes with.
const PATH_FLAGS: OpenFlags =
    OpenFlags::PATH.union(OpenFlags::DIRECTORY).union(OpenFlags::NO_FOLLOW);

/// Gives a descriptor to the file that `open` makes with the `O_*` flags in `bits`.
#[inline]
fn open_with(task: &Task, bits: u32, open: impl FnOnce(OpenFlags) -> Result<FileId>) -> Result<Fd> {
    let mut flags = decode_flags(bits) | OpenFlags::LARGE_FILE;
    let path_only = flags.contains(OpenFlags::PATH);
    if path_only {
        flags &= PATH_FLAGS;
    }
    // An open that fails for want of a descriptor must not have changed the file.
    if flags.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE) {
        task.descriptors.check_room(task.descriptor_limit())?;
    }
    task.install(OpenFile::new(open(flags)?, path_only), bits & O_CLOEXEC != 0)
}

pub fn openat(task: &mut Task, directory: Fd, path: Path, bits: u32, mode: u32) -> Result<Fd> {
    open_with(task, bits, |flags| {
        task.locate(directory, path, 0, |at, path| FILES.open(at, path, flags, mode & 0o7777))
    })
}

/// `how` is a `struct open_how`, which later versions may extend.
pub fn openat2(
    task: &mut Task,
    directory: Fd,
    path: Path,
    how: UserPtr<[u64; 3]>,
    size: usize,
) -> Result<Fd> {
    let extra = size.checked_sub(size_of::<[u64; 3]>()).ok_or(Errno::EINVAL)?;
    if size > PAGE_SIZE || how.at(1).cast::<u8>().read_vec(extra)?.iter().any(|&byte| byte != 0) {
        return Err(Errno::E2BIG);
    }
    let [bits, mode, resolve] = how.read()?;
    let resolve = u8::try_from(resolve).ok().and_then(Resolve::from_bits).ok_or(Errno::EINVAL)?;
    let flags = decode_flags(bits as u32);
    let creates = flags.intersects(OpenFlags::CREATE | OpenFlags::TMPFILE);
    require(u64::from(encode_flags(flags)) == bits & !u64::from(O_CLOEXEC))?;
    require(mode <= if creates { 0o7777 } else { 0 })?;
    require(!flags.contains(OpenFlags::PATH) || PATH_FLAGS.contains(flags))?;
    require(!resolve.contains(Resolve::BENEATH | Resolve::IN_ROOT))?;
    if resolve.contains(Resolve::CACHED) && (creates || flags.contains(OpenFlags::TRUNCATE)) {
        return Err(Errno::EAGAIN);
    }
    // Even an absolute path starts from a directory that is the root.
    let rooted = resolve.contains(Resolve::IN_ROOT) && directory != Fd::WORKING_DIRECTORY;
    let root = rooted.then(|| task.descriptors.any_file(directory)).transpose()?;
    open_with(task, bits as u32, |flags| {
        task.locate(directory, path, 0, |at, path| {
            let at = root.as_ref().map_or(at, |root| At { directory: root.id, ..at });
            FILES.open_restricted(at, path, flags, mode as u32, resolve)
        })
    })
}

pub fn pipe2(task: &mut Task, ends: UserPtr<[u32; 2]>, flags: u32) -> Result<()> {
    only(flags, O_CLOEXEC | O_DIRECT | O_NONBLOCK)?;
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
