//! System V's message queues.

use alloc::collections::VecDeque;
use alloc::sync::Arc;

use linux_raw_sys::general::CAP_SYS_RESOURCE;
use tessera_interfaces::sysv::{IPC_NOWAIT, MAX_MESSAGE, MAX_QUEUES, QUEUE_CAPACITY};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::sync::{Condvar, MutexGuard};
use tessera_runtime::{Errno, Instant, Lease, LeaseMut, Wait};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::control::Kind;
use crate::permissions::{READ, User, WRITE};
use crate::registry::{Entry, Registry};
use crate::room;
use crate::{Sysv, timestamp};

const MSG_NOERROR: u32 = 0o10000;
const MSG_EXCEPT: u32 = 0o20000;
const MSG_COPY: u32 = 0o40000;

const TYPE_SIZE: usize = size_of::<i64>();

/// Its type, and then its text.
struct Message(room::Array<u8>);

impl Message {
    fn kind(&self) -> i64 {
        self.0.first_chunk().map_or(0, |&bytes| i64::from_ne_bytes(bytes))
    }

    fn len(&self) -> u64 {
        (self.0.len() - TYPE_SIZE) as u64
    }
}

/// The rest of `struct msqid64_ds`.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Details {
    sent: u64,
    received: u64,
    changed: u64,
    bytes: u64,
    count: u64,
    /// In bytes, and also in messages.
    capacity: u64,
    sender: Pid,
    receiver: Pid,
    unused: [u64; 2],
}

/// `struct msginfo`.
#[repr(C)]
#[derive(IntoBytes, Immutable)]
pub struct Info {
    pool: i32,
    map: i32,
    longest: i32,
    capacity: i32,
    queues: i32,
    segment_size: i32,
    total: i32,
    segments: i32,
}

#[derive(Default)]
struct Sleepers {
    senders: Condvar,
    receivers: Condvar,
}

#[derive(Default)]
pub struct Queue {
    messages: VecDeque<Message>,
    details: Details,
    sleepers: Arc<Sleepers>,
}

impl Queue {
    fn choose(&self, kind: i64, flags: u32) -> Option<usize> {
        let mut kinds = self.messages.iter().map(Message::kind);
        match kind {
            _ if flags & MSG_COPY != 0 => (0..self.messages.len()).nth(kind.try_into().ok()?),
            0 => kinds.next().and(Some(0)),
            1.. => kinds.position(|other| (other == kind) == (flags & MSG_EXCEPT == 0)),
            _ => kinds.zip(0..).min().filter(|&(lowest, _)| -lowest >= kind).map(|(_, at)| at),
        }
    }

    fn wake_all(&self) {
        self.sleepers.senders.notify_all();
        self.sleepers.receivers.notify_all();
    }
}

impl Kind for Queue {
    const STAT_AT_INDEX: u32 = 11;
    type Details = Details;
    type Limits = Info;
    type Totals = Info;
    /// Linux uses only three of these, and derives the others.
    const LIMITS: Info = Info {
        longest: MAX_MESSAGE as i32,
        capacity: QUEUE_CAPACITY as i32,
        queues: MAX_QUEUES as i32,
        pool: (MAX_QUEUES * QUEUE_CAPACITY as usize / 1024) as i32,
        map: QUEUE_CAPACITY as i32,
        segment_size: 16,
        total: QUEUE_CAPACITY as i32,
        segments: u16::MAX as i32,
    };

    fn totals(_: &Sysv, all: &Registry<Self>) -> Info {
        let queues = || all.iter().map(|entry| &entry.object);
        Info {
            pool: all.len() as i32,
            map: queues().map(|queue| queue.messages.len() as i32).sum(),
            total: queues().map(|queue| queue.details.bytes as i32).sum(),
            ..Self::LIMITS
        }
    }

    fn describe(_: &Sysv, Entry { changed, object, .. }: &Entry<Self>) -> Result<Details> {
        Ok(Details { changed: *changed, count: object.messages.len() as u64, ..object.details })
    }

    fn update(&mut self, user: &User, new: Details) -> Result<()> {
        if new.capacity > QUEUE_CAPACITY && !user.has(CAP_SYS_RESOURCE) {
            return Err(Errno::EPERM);
        }
        self.details.capacity = new.capacity;
        // There may be room now, or no longer the permission to wait.
        self.wake_all();
        Ok(())
    }

    fn remove(_: &Sysv, all: &mut Registry<Self>, id: i32) -> Result<()> {
        all.remove(id).map(|queue| queue.wake_all())
    }
}

fn sleep(all: &mut MutexGuard<'_, Registry<Queue>>, id: i32, on: &Condvar) -> Result<()> {
    let outcome = on.wait(all, Wait::Interruptible, Instant::NEVER);
    all.find(id).or(Err(Errno::EIDRM)).and(outcome)
}

impl Sysv {
    pub(crate) fn msgget(&self, user: &User, key: i32, flags: u32) -> Result<i32> {
        let mut all = self.queues.lock();
        let details = Details { capacity: QUEUE_CAPACITY, ..Details::default() };
        match all.look_up(user, key, flags, |_| true)? {
            Some(id) => Ok(id),
            None => all.create(user, key, flags, MAX_QUEUES, |_| {
                Ok(Queue { details, ..Queue::default() })
            }),
        }
    }

    pub(crate) fn msgsnd(&self, user: &User, id: i32, from: Lease<'_>, flags: u32) -> Result<()> {
        if !(TYPE_SIZE..=TYPE_SIZE + MAX_MESSAGE).contains(&from.len()) {
            return Err(Errno::EINVAL);
        }
        let message = Some(Message(room::read(from)?)).filter(|message| message.kind() > 0);
        let (message, mut all) = (message.ok_or(Errno::EINVAL)?, self.queues.lock());
        loop {
            let Queue { messages, details, sleepers } = &mut all.open(user, id, WRITE)?.object;
            let (bytes, sleepers) = (details.bytes + message.len(), sleepers.clone());
            if bytes.max(messages.len() as u64 + 1) <= details.capacity {
                messages.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
                messages.push_back(message);
                (details.bytes, details.sender, details.sent) = (bytes, user.process, timestamp());
                drop(all);
                sleepers.receivers.notify_all();
                return Ok(());
            }
            if flags & IPC_NOWAIT != 0 {
                return Err(Errno::EAGAIN);
            }
            sleep(&mut all, id, &sleepers.senders)?;
        }
    }

    /// As on Linux, a message is lost if it cannot be written out.
    pub(crate) fn msgrcv(
        &self,
        user: &User,
        id: i32,
        mut into: LeaseMut<'_>,
        kind: i64,
        flags: u32,
    ) -> Result<usize> {
        let space = into.len().checked_sub(TYPE_SIZE).ok_or(Errno::EINVAL)?;
        let copies = flags & MSG_COPY != 0;
        if copies && flags & (MSG_EXCEPT | IPC_NOWAIT) != IPC_NOWAIT {
            return Err(Errno::EINVAL);
        }
        let mut all = self.queues.lock();
        let message = loop {
            let queue = &mut all.open(user, id, READ)?.object;
            let sleepers = queue.sleepers.clone();
            match queue.choose(kind, flags) {
                Some(at) if queue.messages[at].len() > space as u64 && flags & MSG_NOERROR == 0 => {
                    return Err(Errno::E2BIG);
                }
                Some(at) if copies => {
                    let copy = room::copy_of(&queue.messages[at].0)?;
                    drop(all);
                    break Message(copy);
                }
                Some(at) => {
                    let message = queue.messages.remove(at).ok_or(Errno::ENOMSG)?;
                    queue.details.bytes -= message.len();
                    (queue.details.receiver, queue.details.received) = (user.process, timestamp());
                    drop(all);
                    sleepers.senders.notify_all();
                    break message;
                }
                None if flags & IPC_NOWAIT != 0 => return Err(Errno::ENOMSG),
                None => sleep(&mut all, id, &sleepers.receivers)?,
            }
        };
        let len = space.min(message.len() as usize);
        into.write_all(&message.0[..TYPE_SIZE + len]).map(|()| len)
    }
}
