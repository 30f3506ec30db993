//! Calls that make files with no name, and those that only such files take.

use core::mem::MaybeUninit;

use linux_raw_sys::general::{
    EFD_CLOEXEC, EFD_NONBLOCK, EFD_SEMAPHORE, IN_CLOEXEC, IN_NONBLOCK, MFD_CLOEXEC,
};

use crate::descriptors::Fd;
use crate::file::OpenFile;
use crate::location::Path;
use crate::task::Task;
use crate::user::{UserPtr, only};
use crate::{FILES, Result};

pub fn eventfd2(task: &mut Task, count: u32, flags: u32) -> Result<Fd> {
    only(flags, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE)?;
    let has = |flag| flags & flag != 0;
    let id = FILES.eventfd(count, has(EFD_SEMAPHORE), has(EFD_NONBLOCK))?;
    task.install(OpenFile::new(id, false), has(EFD_CLOEXEC))
}

pub fn memfd_create(task: &mut Task, name: UserPtr<u8>, flags: u32) -> Result<Fd> {
    let mut buffer = [const { MaybeUninit::uninit() }; 256];
    let id = FILES.memfd(task.context.0, name.read_bounded(&mut buffer)?, flags & !MFD_CLOEXEC)?;
    task.install(OpenFile::new(id, false), flags & MFD_CLOEXEC != 0)
}

pub fn inotify_init1(task: &mut Task, flags: u32) -> Result<Fd> {
    only(flags, IN_CLOEXEC | IN_NONBLOCK)?;
    let id = FILES.inotify(task.context.0, flags & IN_NONBLOCK != 0)?;
    task.install(OpenFile::new(id, false), flags & IN_CLOEXEC != 0)
}

pub fn inotify_add_watch(task: &mut Task, fd: Fd, path: Path, mask: u32) -> Result<u32> {
    let file = task.descriptors.file(fd)?;
    task.locate_path(path, |at, path| FILES.add_watch(file.id, at, path, mask))
}

pub fn inotify_rm_watch(task: &mut Task, fd: Fd, watch: u32) -> Result<()> {
    FILES.remove_watch(task.descriptors.file(fd)?.id, watch)
}
