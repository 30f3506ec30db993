//! Calls that describe files and file systems.

use linux_raw_sys::general::{
    AT_EACCESS, AT_EMPTY_PATH, AT_NO_AUTOMOUNT, AT_STATX_SYNC_TYPE, AT_SYMLINK_NOFOLLOW, S_IFMT,
    STATX__RESERVED, STATX_BASIC_STATS, STATX_BTIME, STATX_MNT_ID, STATX_MNT_ID_UNIQUE,
};
use tessera_interfaces::files::{At, DeviceNumber, ExtraStat, FileId, Stat, StatFs, Timestamp};
use zerocopy::{Immutable, IntoBytes};

use crate::descriptors::Fd;
use crate::location::{Path, follows};
use crate::task::Task;
use crate::user::{UserPtr, only, require};
use crate::{FILES, Result, arch};

/// `struct statx`. Its times are 64 bits of seconds, 32 of nanoseconds and 32 of zeros, which on a
/// little-endian CPU is a [`Timestamp`].
#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
pub struct Statx {
    mask: u32,
    block_size: u32,
    attributes: u64,
    links: u32,
    uid: u32,
    gid: u32,
    mode: u32,
    inode: u64,
    size: u64,
    blocks: u64,
    attributes_mask: u64,
    accessed: Timestamp,
    born: Timestamp,
    changed: Timestamp,
    modified: Timestamp,
    rdev: DeviceNumber,
    device: DeviceNumber,
    mount: u64,
    spare: [u64; 13],
}

const _: () = assert!(size_of::<Statx>() == size_of::<linux_raw_sys::general::statx>());

/// A device number as `struct stat` holds it.
pub fn encode_device(DeviceNumber { major, minor }: DeviceNumber) -> u64 {
    (minor & 0xff | major << 8 | (minor & !0xff) << 12).into()
}

/// The `S_IF*` type of a file.
pub fn kind(stat: &Stat) -> u32 {
    stat.mode & S_IFMT
}

pub fn of_file(task: &Task, file: FileId) -> Result<Stat> {
    let mut stat = Stat::default();
    FILES.stat(task.at(file), b"", false, &mut stat)?;
    Ok(stat)
}

/// Runs `body` on the file that a call of the `fstatat` kind names.
#[inline]
fn locate(
    task: &Task,
    directory: Fd,
    path: Path,
    flags: u32,
    body: impl FnOnce(At, &[u8]) -> Result<()>,
) -> Result<()> {
    only(flags, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH | AT_STATX_SYNC_TYPE)?;
    if path.is_null() && flags & AT_EMPTY_PATH != 0 && directory != Fd::WORKING_DIRECTORY {
        return body(task.at(task.descriptors.any_file(directory)?.id), b"");
    }
    task.locate(directory, path, flags, body)
}

pub fn fstat(task: &mut Task, fd: Fd, into: UserPtr<arch::Stat>) -> Result<()> {
    into.write(&of_file(task, task.descriptors.any_file(fd)?.id)?.into())
}

pub fn fstatat(
    task: &mut Task,
    directory: Fd,
    path: Path,
    into: UserPtr<arch::Stat>,
    flags: u32,
) -> Result<()> {
    let mut stat = Stat::default();
    locate(task, directory, path, flags, |at, path| {
        FILES.stat(at, path, follows(flags), &mut stat)
    })?;
    into.write(&stat.into())
}

pub fn statx(
    task: &mut Task,
    directory: Fd,
    path: Path,
    flags: u32,
    mask: u32,
    into: UserPtr<Statx>,
) -> Result<()> {
    require(mask & STATX__RESERVED == 0 && flags & AT_STATX_SYNC_TYPE != AT_STATX_SYNC_TYPE)?;
    let (mut stat, mut extra) = (Stat::default(), ExtraStat::default());
    locate(task, directory, path, flags, |at, path| {
        FILES.stat_extra(at, path, follows(flags), &mut stat, &mut extra)
    })?;
    let birth = if extra.has_birth != 0 { mask & STATX_BTIME } else { 0 };
    // No mount's id is ever used again.
    let mount = if mask & STATX_MNT_ID_UNIQUE != 0 { STATX_MNT_ID_UNIQUE } else { STATX_MNT_ID };
    into.write(&Statx {
        mask: STATX_BASIC_STATS | birth | mount,
        attributes: extra.attributes.into(),
        attributes_mask: extra.known_attributes.into(),
        born: if birth != 0 { extra.born } else { Timestamp::default() },
        block_size: stat.block_size,
        links: stat.links,
        uid: stat.uid,
        gid: stat.gid,
        mode: stat.mode & 0xffff,
        inode: stat.inode,
        size: stat.size,
        blocks: stat.blocks,
        accessed: stat.accessed,
        changed: stat.changed,
        modified: stat.modified,
        rdev: stat.rdev,
        device: stat.device,
        mount: stat.mount.into(),
        ..Statx::default()
    })
}

pub fn statfs(task: &mut Task, path: Path, into: UserPtr<StatFs>) -> Result<()> {
    let mut stat = StatFs::default();
    task.locate_path(path, |at, path| FILES.stat_fs(at, path, &mut stat))?;
    into.write(&stat)
}

pub fn fstatfs(task: &mut Task, fd: Fd, into: UserPtr<StatFs>) -> Result<()> {
    let mut stat = StatFs::default();
    FILES.stat_fs(task.at(task.descriptors.any_file(fd)?.id), b"", &mut stat)?;
    into.write(&stat)
}

pub fn faccessat(task: &mut Task, directory: Fd, path: Path, mode: u32) -> Result<()> {
    faccessat2(task, directory, path, mode, 0)
}

pub fn faccessat2(task: &mut Task, directory: Fd, path: Path, mode: u32, flags: u32) -> Result<()> {
    only(mode, 0o7)?;
    only(flags, AT_EACCESS | AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
    task.locate(directory, path, flags, |at, path| {
        FILES.access(at, path, mode, follows(flags), flags & AT_EACCESS != 0)
    })
}
