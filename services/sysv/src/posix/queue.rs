//! The messages of one POSIX queue, and the calls on it.

use alloc::collections::VecDeque;
use alloc::sync::Arc;

use tessera_interfaces::message_queues::{MessageQueues, Notice, Opening, QueueId, QueueStatus};
use tessera_interfaces::readiness::{ListId, PollEvents, Watchers};
use tessera_interfaces::sysv::{Caller, Ids};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::sync::Condvar;
use tessera_runtime::{Errno, Instant, Lease, LeaseMut, Wait};

use crate::Sysv;
use crate::room;

#[derive(Default)]
pub struct Queue {
    status: QueueStatus,
    /// With their priorities: the highest first, and then the oldest.
    messages: VecDeque<(u32, room::Array<u8>)>,
    /// How many threads wait for a message. Only one that none of them will take is announced.
    receivers: usize,
    /// Senders wait only while it is full, and receivers only while it is empty.
    changed: Arc<Condvar>,
    watchers: Watchers,
}

impl Queue {
    pub fn new(capacity: u64, message_size: u64) -> Self {
        let status = QueueStatus { capacity, message_size, ..QueueStatus::default() };
        Self { status, ..Self::default() }
    }

    fn ready(&self) -> PollEvents {
        let mut events = PollEvents::empty();
        events.set(PollEvents::READABLE, !self.messages.is_empty());
        events.set(PollEvents::WRITABLE, (self.messages.len() as u64) < self.status.capacity);
        events
    }

    /// Follows a message's coming or going. Returns what to notify once the lock is released.
    fn publish(&self, renewed: PollEvents) -> Arc<Condvar> {
        self.watchers.publish(renewed, |()| self.ready());
        self.changed.clone()
    }
}

impl MessageQueues for Sysv {
    fn open(&self, ids: Ids, caller: Caller, name: &[u8], opening: &Opening) -> Result<QueueId> {
        self.posix.lock().open(&self.user(ids, caller), name, opening)
    }

    fn close(&self, id: QueueId, list: ListId) -> Result<()> {
        let mut all = self.posix.lock();
        all.get(id)?.watchers.set(list, false, (), PollEvents::empty())?;
        all.release(id)
    }

    fn unlink(&self, ids: Ids, caller: Caller, name: &[u8]) -> Result<()> {
        self.posix.lock().unlink(&self.user(ids, caller), name)
    }

    fn send(
        &self,
        id: QueueId,
        from: Lease<'_>,
        priority: u32,
        nonblocking: bool,
        deadline: Instant,
    ) -> Result<()> {
        if from.len() as u64 > self.posix.lock().get(id)?.status.message_size {
            return Err(Errno::EMSGSIZE);
        }
        let (message, mut all) = (room::read(from)?, self.posix.lock());
        let queue = loop {
            let queue = all.get(id)?;
            if queue.ready().contains(PollEvents::OUT) {
                break queue;
            }
            if nonblocking {
                return Err(Errno::EAGAIN);
            }
            queue.changed.clone().wait(&mut all, Wait::Interruptible, deadline)?;
        };
        queue.messages.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
        let is_news = queue.messages.len() == queue.receivers;
        let notice =
            if is_news { core::mem::take(&mut queue.status.notice) } else { Notice::default() };
        queue.status.bytes += message.len() as u64;
        let place = queue.messages.partition_point(|&(other, _)| other >= priority);
        queue.messages.insert(place, (priority, message));
        let changed = queue.publish(PollEvents::READABLE);
        drop(all);
        changed.notify_all();
        if notice.signal != 0 {
            // The message has been sent, whatever becomes of this.
            let _ = self.callers.announce_message(notice.process, notice.signal, notice.value);
        }
        Ok(())
    }

    fn receive(
        &self,
        id: QueueId,
        mut into: LeaseMut<'_>,
        nonblocking: bool,
        deadline: Instant,
    ) -> Result<(usize, u32)> {
        let mut all = self.posix.lock();
        let mut waited = if nonblocking { Err(Errno::EAGAIN) } else { Ok(()) };
        loop {
            let queue = all.get(id)?;
            if (into.len() as u64) < queue.status.message_size {
                return Err(Errno::EMSGSIZE);
            }
            if let Some((priority, message)) = queue.messages.pop_front() {
                queue.status.bytes -= message.len() as u64;
                let changed = queue.publish(PollEvents::WRITABLE);
                drop(all);
                changed.notify_all();
                return into.write_all(&message).map(|()| (message.len(), priority));
            }
            waited?;
            queue.receivers += 1;
            waited = queue.changed.clone().wait(&mut all, Wait::Interruptible, deadline);
            all.get(id)?.receivers -= 1;
        }
    }

    fn status(&self, id: QueueId, status: &mut QueueStatus) -> Result<()> {
        let mut all = self.posix.lock();
        let queue = all.get(id)?;
        *status = QueueStatus { messages: queue.messages.len() as u64, ..queue.status };
        Ok(())
    }

    fn request_notice(&self, id: QueueId, new: &Notice) -> Result<()> {
        let mut all = self.posix.lock();
        let notice = &mut all.get(id)?.status.notice;
        (notice.process == Pid(0)).then(|| *notice = *new).ok_or(Errno::EBUSY)
    }

    fn cancel_notice(&self, id: QueueId, process: Pid) -> Result<()> {
        let mut all = self.posix.lock();
        let notice = &mut all.get(id)?.status.notice;
        if notice.process == process {
            *notice = Notice::default();
        }
        Ok(())
    }

    fn watch(&self, id: QueueId, list: ListId) -> Result<()> {
        let mut all = self.posix.lock();
        let queue = all.get(id)?;
        queue.watchers.set(list, true, (), queue.ready()).map(drop)
    }
}
