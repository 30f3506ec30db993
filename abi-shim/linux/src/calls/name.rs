//! Calls on the tree of names: directories and links, and the task's place in it.

use linux_raw_sys::general::{
    AT_EMPTY_PATH, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, RENAME_EXCHANGE, RENAME_NOREPLACE,
    RENAME_WHITEOUT,
};
use tessera_interfaces::files::{DeviceNumber, FileId};
use tessera_runtime::Errno;

use crate::descriptors::Fd;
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
