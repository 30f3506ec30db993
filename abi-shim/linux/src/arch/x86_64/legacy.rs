//! The calls that only x86_64 has. Nearly all are older forms of common ones.

use linux_raw_sys::general::{
    ARCH_SET_FS, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, CLONE_VFORK, CLONE_VM, ITIMER_REAL, O_CREAT,
    O_TRUNC, O_WRONLY, SIGCHLD,
};
use tessera_core::app;
use tessera_interfaces::files::Timestamp;
use tessera_interfaces::processes::TimerSetting;
use tessera_runtime::{Errno, Instant, time};

use super::{Stat, check_tls};
use crate::calls::poll::{FdSet, Watch};
use crate::calls::{attribute, clone, descriptor, epoll, name, poll, process, status};
use crate::calls::{signalfd, timer};
use crate::descriptors::Fd;
use crate::location::Path;
use crate::task::Task;
use crate::timespec::{self, NANOS_PER_SECOND, Time, Timeval};
use crate::user::{UserPtr, require};
use crate::{Pid, Result};

const HERE: Fd = Fd::WORKING_DIRECTORY;
const ARCH_GET_FS: u32 = 0x1003;

/// Defines each call as a common one with some arguments fixed.
macro_rules! forward {
    ($($name:ident($($argument:ident: $ty:ty),*) -> $result:ty = $to:path, [$($value:expr),*];)*) => {$(
        pub fn $name(task: &mut Task, $($argument: $ty),*) -> Result<$result> {
            $to(task, $($value),*)
        }
    )*};
}

forward! {
    inotify_init() -> Fd = crate::calls::anonymous::inotify_init1, [0];
    eventfd(count: u32) -> Fd = crate::calls::anonymous::eventfd2, [count, 0];
    open(path: Path, flags: u32, mode: u32) -> Fd = descriptor::openat, [HERE, path, flags, mode];
    creat(path: Path, mode: u32) -> Fd = open, [path, O_CREAT | O_WRONLY | O_TRUNC, mode];
    pipe(ends: UserPtr<[u32; 2]>) -> () = descriptor::pipe2, [ends, 0];
    stat(path: Path, into: UserPtr<Stat>) -> () = status::fstatat, [HERE, path, into, 0];
    lstat(path: Path, into: UserPtr<Stat>) -> () =
        status::fstatat, [HERE, path, into, AT_SYMLINK_NOFOLLOW];
    access(path: Path, mode: u32) -> () = status::faccessat, [HERE, path, mode];
    mkdir(path: Path, mode: u32) -> () = name::mkdirat, [HERE, path, mode];
    mknod(path: Path, mode: u32, device: u32) -> () = name::mknodat, [HERE, path, mode, device];
    rmdir(path: Path) -> () = name::unlinkat, [HERE, path, AT_REMOVEDIR];
    unlink(path: Path) -> () = name::unlinkat, [HERE, path, 0];
    rename(from: Path, to: Path) -> () = name::renameat, [HERE, from, HERE, to];
    link(from: Path, to: Path) -> () = name::linkat, [HERE, from, HERE, to, 0];
    symlink(target: Path, path: Path) -> () = name::symlinkat, [target, HERE, path];
    readlink(path: Path, into: UserPtr<u8>, len: i32) -> usize =
        name::readlinkat, [HERE, path, into, len];
    chmod(path: Path, mode: u32) -> () = attribute::fchmodat, [HERE, path, mode];
    chown(path: Path, uid: u32, gid: u32) -> () = attribute::fchownat, [HERE, path, uid, gid, 0];
    lchown(path: Path, uid: u32, gid: u32) -> () =
        attribute::fchownat, [HERE, path, uid, gid, AT_SYMLINK_NOFOLLOW];
    utimes(path: Path, times: UserPtr<[Timeval; 2]>) -> () = futimesat, [HERE, path, times];
    fork() -> Pid = clone::clone, [SIGCHLD, 0, 0, 0, 0];
    vfork() -> Pid = clone::clone, [CLONE_VM | CLONE_VFORK | SIGCHLD, 0, 0, 0, 0];
    getpgrp() -> Pid = process::getpgid, [0];
}

pub fn dup2(task: &mut Task, old: Fd, new: Fd) -> Result<Fd> {
    if old == new {
        task.descriptors.with(old, |_| new)
    } else {
        descriptor::dup3(task, old, new, 0)
    }
}

pub fn utime(task: &mut Task, path: Path, times: UserPtr<[i64; 2]>) -> Result<()> {
    let times =
        times.read_optional()?.map(|both| both.map(|seconds| Timestamp { seconds, nanos: 0 }));
    attribute::set_times(task, HERE, path, times, 0)
}

pub fn futimesat(
    task: &mut Task,
    directory: Fd,
    path: Path,
    times: UserPtr<[Timeval; 2]>,
) -> Result<()> {
    let times = times.read_optional()?;
    require(times.iter().flatten().all(|Time([_, micros])| (0..1_000_000).contains(micros)))?;
    let convert = |Time([seconds, micros]): Timeval| Timestamp { seconds, nanos: micros * 1000 };
    attribute::set_times(task, directory, path, times.map(|both| both.map(convert)), 0)
}

pub fn poll(task: &mut Task, watches: UserPtr<Watch>, count: u32, millis: i32) -> Result<usize> {
    let deadline = task.deadline(|| Ok(timespec::after_millis(millis)))?;
    poll::poll_until(task, watches, count, deadline)
}

pub fn epoll_create(task: &mut Task, size: i32) -> Result<Fd> {
    require(size > 0).and_then(|()| epoll::create1(task, 0))
}

pub fn epoll_wait(
    task: &mut Task,
    set: Fd,
    into: UserPtr<epoll::Event>,
    most: i32,
    millis: i32,
) -> Result<usize> {
    epoll::pwait(task, set, into, most, millis, UserPtr::NULL, 0)
}

pub fn select(
    task: &mut Task,
    count: i32,
    read: FdSet,
    write: FdSet,
    except: FdSet,
    timeout: UserPtr<Timeval>,
) -> Result<usize> {
    // Unlike other calls, this one carries whole seconds out of the microseconds.
    let deadline = task.deadline(|| {
        let Some(Time([seconds, micros])) = timeout.read_optional()? else {
            return Ok(Instant::NEVER);
        };
        let carried: Timeval =
            Time([seconds.saturating_add(micros / 1_000_000), micros % 1_000_000]);
        Ok(time::now().after(carried.nanos()?))
    })?;
    let outcome = poll::select_until(task, count, [read, write, except], deadline);
    timeout.report_left(deadline);
    outcome
}

pub fn alarm(_: &mut Task, seconds: u32) -> Result<u64> {
    let new = TimerSetting { interval: 0, value: u64::from(seconds) * NANOS_PER_SECOND };
    let left = timer::exchange_timer(ITIMER_REAL, Some(new))?.value;
    // The nearest second, but never 0 for an alarm that was set.
    Ok((left.saturating_add(NANOS_PER_SECOND / 2) / NANOS_PER_SECOND).max((left != 0).into()))
}

pub fn signalfd(task: &mut Task, fd: Fd, set: UserPtr<u64>, size: usize) -> Result<Fd> {
    signalfd::signalfd4(task, fd, set, size, 0)
}

pub fn time(_: &mut Task, into: UserPtr<u64>) -> Result<u64> {
    let seconds = time::wall_clock() / NANOS_PER_SECOND;
    into.write_optional(&seconds).map(|()| seconds)
}

pub fn arch_prctl(_: &mut Task, option: u32, argument: u64) -> Result<()> {
    match option {
        ARCH_SET_FS => check_tls(argument).map(|()| app::set_tls(argument)),
        ARCH_GET_FS => UserPtr::new(argument).write(&app::tls()),
        _ => Err(Errno::EINVAL),
    }
}

pub fn getdents(task: &mut Task, fd: Fd, into: UserPtr<u8>, len: u32) -> Result<usize> {
    crate::FILES.read_legacy_directory(task.descriptors.file(fd)?.id, into.lend_mut(len as usize)?)
}
