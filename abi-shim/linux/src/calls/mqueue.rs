//! POSIX message queues: descriptors for queues that sysv keeps.

use alloc::format;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use linux_raw_sys::general::{
    _NSIG, O_ACCMODE, O_CREAT, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY, RLIMIT_MSGQUEUE, SIGEV_NONE,
    SIGEV_SIGNAL, SIGEV_THREAD,
};
use tessera_interfaces::files::{Anonymous, IoFlags, OpenFlags};
use tessera_interfaces::message_queues::{
    MessageQueues, Notice, Opening, PRIORITIES, QueueId, QueueStatus,
};
use tessera_interfaces::readiness::ListId;
use tessera_interfaces::timers::SignalEvent;
use tessera_runtime::{Errno, Lease, LeaseMut, Peer};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::sysv::FILE_SYSTEM;
use crate::context::Context;
use crate::descriptors::Fd;
use crate::file::{Object, OpenFile};
use crate::location::Path;
use crate::task::Task;
use crate::timespec::Timespec;
use crate::user::{MAX_TRANSFER, UserPtr, reach, require};
use crate::{FILES, Pid, Result};

static QUEUES: Peer<dyn MessageQueues> = Peer::new();

/// `struct mq_attr`.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Attributes {
    flags: u64,
    capacity: u64,
    message_size: u64,
    messages: u64,
    reserved: [u64; 4],
}

struct Queue {
    id: QueueId,
    /// `O_RDONLY`, `O_WRONLY` or `O_RDWR`.
    access: u32,
    list: AtomicU32,
    /// How far its description has been read.
    offset: AtomicUsize,
}

impl Queue {
    fn status(&self) -> Result<QueueStatus> {
        let mut status = QueueStatus::default();
        QUEUES.status(self.id, &mut status).map(|()| status)
    }

    fn open_for(&self, access: u32) -> Result<QueueId> {
        if self.access == access || self.access == O_RDWR { Ok(self.id) } else { Err(Errno::EBADF) }
    }
}

impl Object for Queue {
    /// Reading describes the queue: see mq_overview(7).
    fn read(&self, mut into: LeaseMut<'_>, _: bool) -> Result<usize> {
        self.open_for(O_RDONLY)?;
        let QueueStatus { bytes, notice: Notice { method, signal, process, .. }, .. } =
            self.status()?;
        let text = format!(
            "QSIZE:{bytes:<10} NOTIFY:{method:<5} SIGNO:{signal:<5} NOTIFY_PID:{:<6}\n",
            process.0
        );
        let rest = text.as_bytes().get(self.offset.load(Relaxed)..).unwrap_or_default();
        let len = rest.len().min(into.len());
        into.write_all(&rest[..len])?;
        self.offset.fetch_add(len, Relaxed);
        Ok(len)
    }

    fn publisher(&self) -> u32 {
        crate::poll_list::server_of::<dyn MessageQueues>()
    }

    fn watch(&self, list: ListId) -> Result<()> {
        QUEUES.watch(self.id, list).map(|()| self.list.store(list.0, Relaxed))
    }

    fn closed_by(&self, process: Pid) {
        let _ = QUEUES.cancel_notice(self.id, process);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let _ = QUEUES.close(self.id, ListId(*self.list.get_mut()));
    }
}

fn with_queue<R>(
    task: &Task,
    fd: Fd,
    body: impl FnOnce(&Arc<OpenFile>, &Queue) -> Result<R>,
) -> Result<R> {
    let file = task.descriptors.file(fd)?;
    body(&file, file.object().ok_or(Errno::EBADF)?)
}

pub fn open(
    task: &mut Task,
    name: Path,
    flags: u32,
    mode: u32,
    attributes: UserPtr<Attributes>,
) -> Result<Fd> {
    let attributes = attributes.read_optional()?;
    let Attributes { capacity, message_size, .. } = attributes.unwrap_or_default();
    task.descriptors.check_room(task.descriptor_limit())?;
    // A umask can be read only by setting it, which other threads must not see.
    let umask = match flags & O_CREAT {
        0 => 0,
        _ => FILES.umask(Context::copy_of(task.context.0)?.0, 0)?,
    };
    let opening = Opening {
        flags,
        mode: mode & !umask,
        sized: attributes.is_some().into(),
        real_user: task.persona.uids[0].load(Relaxed),
        limit: task.limit(RLIMIT_MSGQUEUE),
        capacity: capacity as i64,
        message_size: message_size as i64,
    };
    let (ids, caller) = (task.ipc_ids(FILE_SYSTEM), task.ipc_caller());
    let id = name.with_path(|name| QUEUES.open(ids, caller, name, &opening))?;
    let queue = Queue { id, access: flags & O_ACCMODE, list: 0.into(), offset: 0.into() };
    let file = OpenFile::for_object(task, Anonymous::MessageQueue, queue, flags & O_NONBLOCK != 0)?;
    task.install(file, true)
}

pub fn unlink(task: &mut Task, name: Path) -> Result<()> {
    name.with_path(|name| QUEUES.unlink(task.ipc_ids(FILE_SYSTEM), task.ipc_caller(), name))
}

pub fn timedsend(
    task: &mut Task,
    fd: Fd,
    from: u64,
    len: usize,
    priority: u32,
    timeout: UserPtr<Timespec>,
) -> Result<()> {
    let (deadline, _watch) = timeout.moment(task, true)?;
    require(priority < PRIORITIES)?;
    with_queue(task, fd, |file, queue| {
        let (id, from) =
            (queue.open_for(O_WRONLY)?, Lease::application(from, len.min(MAX_TRANSFER)));
        QUEUES.send(id, from, priority, file.nonblocking(IoFlags::empty()), deadline)
    })
}

pub fn timedreceive(
    task: &mut Task,
    fd: Fd,
    into: u64,
    len: usize,
    place: UserPtr<u32>,
    timeout: UserPtr<Timespec>,
) -> Result<usize> {
    let (deadline, _watch) = timeout.moment(task, true)?;
    let (len, priority) = with_queue(task, fd, |file, queue| {
        let into = LeaseMut::application(into, reach(into, len));
        QUEUES.receive(
            queue.open_for(O_RDONLY)?,
            into,
            file.nonblocking(IoFlags::empty()),
            deadline,
        )
    })?;
    place.write_optional(&priority).map(|()| len)
}

pub fn notify(task: &mut Task, fd: Fd, event: UserPtr<SignalEvent>) -> Result<()> {
    let process = task.pid();
    let Some(SignalEvent { value, signal, method, .. }) = event.read_optional()? else {
        return with_queue(task, fd, |_, queue| QUEUES.cancel_notice(queue.id, process));
    };
    let signal = match method {
        SIGEV_SIGNAL if signal <= _NSIG => signal,
        SIGEV_NONE => 0,
        // That one is told through a netlink socket.
        SIGEV_THREAD => return Err(Errno::EOPNOTSUPP),
        _ => return Err(Errno::EINVAL),
    };
    // Like a record lock, the request ends when the process closes any descriptor for the queue.
    task.descriptors.note_record_locks(process);
    let notice = Notice { value, signal, method, process, padding: 0 };
    with_queue(task, fd, |_, queue| QUEUES.request_notice(queue.id, &notice))
}

pub fn getsetattr(
    task: &mut Task,
    fd: Fd,
    new: UserPtr<Attributes>,
    old: UserPtr<Attributes>,
) -> Result<()> {
    let new = new.read_optional()?.map(|new| new.flags);
    require(new.is_none_or(|flags| flags & !u64::from(O_NONBLOCK) == 0))?;
    with_queue(task, fd, |file, queue| {
        let QueueStatus { capacity, message_size, messages, .. } = queue.status()?;
        let flags = if file.nonblocking(IoFlags::empty()) { O_NONBLOCK.into() } else { 0 };
        if let Some(new) = new {
            let mut all = FILES.flags(file.id)?;
            all.set(OpenFlags::NONBLOCK, new != 0);
            file.set_flags(all, fd.0)?;
        }
        old.write_optional(&Attributes {
            flags,
            capacity,
            message_size,
            messages,
            reserved: [0; _],
        })
    })
}
