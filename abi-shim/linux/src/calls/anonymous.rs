//! Calls that make files with no name.

use core::mem::MaybeUninit;

use linux_raw_sys::general::{EFD_CLOEXEC, EFD_NONBLOCK, EFD_SEMAPHORE, MFD_CLOEXEC};

use crate::descriptors::Fd;
use crate::file::OpenFile;
use crate::task::Task;
use crate::user::{UserPtr, only};
use crate::{FILES, Result};

pub fn eventfd2(task: &mut Task, count: u32, flags: u32) -> Result<Fd> {
    only(flags, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE)?;
    let has = |flag| flags & flag != 0;
    let id = FILES.eventfd(task.context.0, count, has(EFD_SEMAPHORE), has(EFD_NONBLOCK))?;
    task.install(OpenFile::new(id, false), has(EFD_CLOEXEC))
}

pub fn memfd_create(task: &mut Task, name: UserPtr<u8>, flags: u32) -> Result<Fd> {
    let mut buffer = [const { MaybeUninit::uninit() }; 256];
    let id = FILES.memfd(task.context.0, name.read_bounded(&mut buffer)?, flags & !MFD_CLOEXEC)?;
    task.install(OpenFile::new(id, false), flags & MFD_CLOEXEC != 0)
}
