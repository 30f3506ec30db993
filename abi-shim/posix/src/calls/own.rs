//! Calls that need more than the shim's handler does, because the library has no tokens; and root's ids.

use linux_raw_sys::general::{CLOCK_MONOTONIC, F_SETLK, F_SETLKW};
use tessera_interfaces::processes::Limit;
use tessera_runtime::Errno;

use super::{clock, fcntl, process, resource, signal};
use crate::descriptors::Fd;
use crate::task::Task;
use crate::timespec::Timespec;
use crate::user::UserPtr;
use crate::{Result, STEWARD, app, wall_clock};

pub fn clock_gettime(task: &mut Task, id: i32, into: UserPtr<Timespec>) -> Result<()> {
    if id != CLOCK_MONOTONIC as i32 {
        wall_clock::refresh();
    }
    clock::clock_gettime(task, id, into)
}

pub fn getppid(task: &mut Task) -> Result<u32> {
    task.refresh().and_then(|()| process::getppid(task))
}

pub fn prlimit(
    task: &mut Task,
    id: i32,
    which: u32,
    new: UserPtr<Limit>,
    old: UserPtr<Limit>,
) -> Result<()> {
    resource::prlimit(task, id, which, new, old).and_then(|()| task.refresh())
}

pub fn sigpending(task: &mut Task, into: UserPtr<u8>, size: usize) -> Result<()> {
    task.set_mask(task.mask());
    signal::sigpending(task, into, size)
}

pub fn fcntl(task: &mut Task, fd: Fd, command: u32, argument: u64) -> Result<i64> {
    if matches!(command, F_SETLK | F_SETLKW) {
        STEWARD.note_record_locks()?;
    }
    fcntl::fcntl(task, fd, command, argument)
}

/// A generator of the library's own would repeat itself after a fork.
pub fn getrandom(_: &mut Task, into: UserPtr<u8>, len: usize) -> Result<usize> {
    let mut done = 0;
    while done < len && (done == 0 || !app::interrupted()) {
        done += STEWARD.random(into.at(done).lend_mut(len - done)?)?;
    }
    Ok(done)
}

/// Every program is root: nothing would hold one to other ids.
pub fn get_id(_: &mut Task) -> Result<u32> {
    Ok(0)
}

pub fn set_id(_: &mut Task, id: u32) -> Result<()> {
    if id == 0 { Ok(()) } else { Err(Errno::EPERM) }
}
