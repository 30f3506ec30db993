//! The `epoll` calls.

use alloc::sync::Arc;

use linux_raw_sys::general::{
    EPOLL_CLOEXEC, EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLERR, EPOLLET, EPOLLEXCLUSIVE,
    EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLWAKEUP, epoll_event,
};
use tessera_interfaces::files::Anonymous;
use tessera_runtime::{Errno, Instant, time};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Result;
use crate::descriptors::Fd;
use crate::epoll::Epoll;
use crate::file::OpenFile;
use crate::signal::{SignalSet, restart};
use crate::task::Task;
use crate::timespec::{Timespec, after_millis};
use crate::user::{UserPtr, only, require};

/// `struct epoll_event`, which only x86_64 packs.
#[repr(C, packed)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Event {
    events: u32,
    padding: [u8; size_of::<epoll_event>() - 12],
    data: u64,
}

pub fn create1(task: &mut Task, flags: u32) -> Result<Fd> {
    only(flags, EPOLL_CLOEXEC)?;
    let file = OpenFile::for_object(task, Anonymous::EventPoll, Epoll::default(), false)?;
    task.install(file, flags != 0)
}

pub fn control(
    task: &mut Task,
    set: Fd,
    operation: u32,
    fd: Fd,
    place: UserPtr<Event>,
) -> Result<()> {
    const WITH_EXCLUSIVE: u32 = EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET;
    let event = (operation != EPOLL_CTL_DEL).then(|| place.read()).transpose()?;
    let (events, data) =
        event.map_or((0, 0), |event| (event.events | EPOLLERR | EPOLLHUP, event.data));
    let (set, file) = (task.descriptors.file(set)?, task.descriptors.file(fd)?);
    let list = file.poll_list()?.ok_or(Errno::EPERM)?;
    file.introduce_caller();
    let epoll = set.object::<Epoll>().filter(|_| !Arc::ptr_eq(&set, &file)).ok_or(Errno::EINVAL)?;
    if events & EPOLLEXCLUSIVE != 0 {
        require(operation == EPOLL_CTL_ADD && file.object::<Epoll>().is_none())?;
        only(events, EPOLLEXCLUSIVE | WITH_EXCLUSIVE)?;
    }
    match operation {
        EPOLL_CTL_ADD => epoll.add(&file, list, fd, events, data),
        EPOLL_CTL_MOD => epoll.modify(list, fd, events, data),
        EPOLL_CTL_DEL => epoll.delete(list, fd),
        _ => Err(Errno::EINVAL),
    }
}

fn wait(task: &Task, set: Fd, into: UserPtr<Event>, most: i32, deadline: Instant) -> Result<usize> {
    require((1..=i32::MAX / size_of::<Event>() as i32).contains(&most))?;
    into.cast::<u8>().checked_len(most as usize * size_of::<Event>())?;
    let file = task.descriptors.file(set)?;
    let epoll = file.object::<Epoll>().ok_or(Errno::EINVAL)?;
    loop {
        let report =
            |index, events, data| into.at(index).write(&Event { events, padding: [0; _], data });
        let count = epoll.harvest(most as usize, report)?;
        if count != 0 || deadline <= time::now() {
            return Ok(count);
        }
        if task.interrupted() {
            return Err(restart::NEVER);
        }
        epoll.sleep(deadline);
    }
}

pub fn pwait(
    task: &mut Task,
    set: Fd,
    into: UserPtr<Event>,
    most: i32,
    millis: i32,
    mask: UserPtr<SignalSet>,
    mask_size: usize,
) -> Result<usize> {
    task.with_mask(mask, mask_size, |task| wait(task, set, into, most, after_millis(millis)))
}

pub fn pwait2(
    task: &mut Task,
    set: Fd,
    into: UserPtr<Event>,
    most: i32,
    timeout: UserPtr<Timespec>,
    mask: UserPtr<SignalSet>,
    mask_size: usize,
) -> Result<usize> {
    let deadline = timeout.deadline()?;
    task.with_mask(mask, mask_size, |task| wait(task, set, into, most, deadline))
}
