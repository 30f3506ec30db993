//! Calls on the tree of names: directories, links and mounts, and the task's place in it.

use core::mem::MaybeUninit;

use linux_raw_sys::general::{
    AT_EMPTY_PATH, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, MS_MGC_MSK, MS_MGC_VAL, RENAME_EXCHANGE,
    RENAME_NOREPLACE, RENAME_WHITEOUT,
};
use tessera_interfaces::files::{DeviceNumber, FileId, OpenFlags};
use tessera_runtime::Errno;

use crate::descriptors::Fd;
use crate::file::OpenFile;
use crate::location::Path;
use crate::task::Task;
use crate::user::{PATH_MAX, UserPtr, only, require};
use crate::{FILES, Result};

pub fn getcwd(task: &mut Task, into: UserPtr<u8>, len: usize) -> Result<usize> {
    let room = len.min(PATH_MAX).saturating_sub(1);
    let written = FILES.path_of(task.at(FileId::NONE), into.lend_mut(room)?).map_err(|errno| {
        if errno == Errno::ERANGE && len >= PATH_MAX { Errno::ENAMETOOLONG } else { errno }
    })?;
    into.at(written).write(&0)?;
    Ok(written + 1)
}

pub fn chdir(task: &mut Task, path: Path) -> Result<()> {
    task.locate_path(path, |at, path| FILES.chdir(at, path))
}

pub fn fchdir(task: &mut Task, fd: Fd) -> Result<()> {
    FILES.chdir(task.at(task.descriptors.any_file(fd)?.id), b"")
}

pub fn chroot(task: &mut Task, path: Path) -> Result<()> {
    task.locate_path(path, |at, path| FILES.chroot(at, path))
}

pub fn umask(task: &mut Task, mask: u32) -> Result<u32> {
    FILES.umask(task.context.0, mask & 0o777)
}

pub fn mkdirat(task: &mut Task, directory: Fd, path: Path, mode: u32) -> Result<()> {
    task.locate(directory, path, 0, |at, path| FILES.make_directory(at, path, mode & 0o1777))
}

pub fn mknodat(task: &mut Task, directory: Fd, path: Path, mode: u32, device: u32) -> Result<()> {
    let device =
        DeviceNumber { major: device >> 8 & 0xfff, minor: device & 0xff | device >> 12 & 0xfff00 };
    task.locate(directory, path, 0, |at, path| FILES.make_node(at, path, mode & 0xffff, device))
}

pub fn unlinkat(task: &mut Task, directory: Fd, path: Path, flags: u32) -> Result<()> {
    only(flags, AT_REMOVEDIR)?;
    task.locate(directory, path, 0, |at, path| FILES.unlink(at, path, flags != 0))
}

pub fn symlinkat(task: &mut Task, target: Path, directory: Fd, path: Path) -> Result<()> {
    task.locate_path(target, |_, target| {
        task.locate(directory, path, 0, |at, path| FILES.make_symlink(at, path, target))
    })
}

pub fn readlinkat(
    task: &mut Task,
    directory: Fd,
    path: Path,
    into: UserPtr<u8>,
    len: i32,
) -> Result<usize> {
    require(len > 0)?;
    task.locate(directory, path, AT_EMPTY_PATH, |at, path| {
        match FILES.read_link(at, path, into.lend_mut((len as usize).min(PATH_MAX))?) {
            Err(Errno::EINVAL) if path.is_empty() => Err(Errno::ENOENT),
            outcome => outcome,
        }
    })
}

pub fn linkat(
    task: &mut Task,
    from: Fd,
    from_path: Path,
    to: Fd,
    to_path: Path,
    flags: u32,
) -> Result<()> {
    only(flags, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
    task.locate(from, from_path, flags, |from, from_path| {
        task.locate(to, to_path, 0, |to, to_path| {
            FILES.link(from, from_path, to, to_path, flags & AT_SYMLINK_FOLLOW != 0)
        })
    })
}

pub fn renameat(task: &mut Task, from: Fd, from_path: Path, to: Fd, to_path: Path) -> Result<()> {
    renameat2(task, from, from_path, to, to_path, 0)
}

pub fn renameat2(
    task: &mut Task,
    from: Fd,
    from_path: Path,
    to: Fd,
    to_path: Path,
    flags: u32,
) -> Result<()> {
    require(flags == RENAME_EXCHANGE || flags & !(RENAME_NOREPLACE | RENAME_WHITEOUT) == 0)?;
    task.locate(from, from_path, 0, |from, from_path| {
        task.locate(to, to_path, 0, |to, to_path| FILES.rename(from, from_path, to, to_path, flags))
    })
}

/// A string that is invalid if it does not fit.
pub fn bounded_string(string: UserPtr<u8>, into: &mut [MaybeUninit<u8>]) -> Result<&[u8]> {
    string.read_string(into).map_err(|errno| require(errno == Errno::EFAULT).err().unwrap_or(errno))
}

fn optional_string(string: UserPtr<u8>, into: &mut [MaybeUninit<u8>]) -> Result<&[u8]> {
    if string.is_null() { Ok(&[]) } else { bounded_string(string, into) }
}

pub fn mount(
    task: &mut Task,
    source: Path,
    target: Path,
    kind: UserPtr<u8>,
    mut flags: u64,
    options: UserPtr<u8>,
) -> Result<()> {
    if flags & u64::from(MS_MGC_MSK) == u64::from(MS_MGC_VAL) {
        flags &= !u64::from(MS_MGC_MSK);
    }
    // No file system has a source yet, but a bad pointer is still an error.
    if !source.is_null() {
        source.with_path(|_| Ok(()))?;
    }
    let (mut kind_buffer, mut options_buffer) =
        ([const { MaybeUninit::uninit() }; 64], [const { MaybeUninit::uninit() }; 1024]);
    let kind = optional_string(kind, &mut kind_buffer)?;
    let options = optional_string(options, &mut options_buffer)?;
    task.locate_path(target, |at, path| FILES.mount(at, path, kind, flags, options))
}

pub fn umount2(task: &mut Task, path: Path, flags: u32) -> Result<()> {
    /// `MNT_FORCE`, `MNT_DETACH`, `MNT_EXPIRE` and `UMOUNT_NOFOLLOW`.
    const KNOWN: u32 = 0xf;
    only(flags, KNOWN)?;
    task.locate_path(path, |at, path| FILES.unmount(at, path, flags))
}

/// Linux's `sync` cannot fail.
pub fn sync(task: &mut Task) -> Result<()> {
    if let Ok(root) = FILES.open(task.at(FileId::NONE), b"/", OpenFlags::DIRECTORY, 0) {
        let _ = FILES.sync(OpenFile::new(root, false).id);
    }
    Ok(())
}
