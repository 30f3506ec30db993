//! An `epoll` set. Each entry listens on its file's poll list and queues itself when it hears of an
//! event, so a wait costs by the files that are ready, and calls no service.
//!
//! Locks nest in this order: the nesting graph, a set's entries (the outer set's first), a poll
//! list, and the queue of a set that listens to it.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use linux_raw_sys::general::{EPOLLET, EPOLLEXCLUSIVE, EPOLLONESHOT};
use tessera_core::app;
use tessera_interfaces::readiness::{self, ListId, PollEvents};
use tessera_runtime::account::{Charge, Kind};
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, Instant, Wait};

use crate::descriptors::Fd;
use crate::file::{Object, OpenFile};
use crate::poll_list::{Listener, Observer, PollList};
use crate::user::require;
use crate::{Result, room};

/// The most sets in a chain of one inside another, as on Linux.
const MAX_CHAIN: usize = 5;

/// Which set holds which, by address. It bounds the recursion of announcing an event.
static NESTING: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

/// A file, known by its poll list, and the descriptor that it was added under.
type Key = (u32, u32);

#[derive(Default)]
struct Set {
    /// Held while the queue is harvested too, so that only one thread takes from it.
    entries: Mutex<BTreeMap<Key, Arc<Entry>>>,
    queue: Mutex<Queue>,
    filled: Condvar,
}

#[derive(Default)]
struct Queue {
    /// Entries that may be ready. It has room for all of the set's.
    entries: VecDeque<Arc<Entry>>,
    sleepers: u32,
    /// The set's own poll list.
    list: ListId,
}

struct Entry {
    set: Arc<Set>,
    fd: Fd,
    list: PollList,
    inner: Option<Arc<Set>>,
    /// `EPOLL*`. A one-shot entry that has fired keeps only the bits that are not events.
    events: AtomicU32,
    data: AtomicU64,
    /// It changes under the queue's lock.
    queued: AtomicBool,
    _charge: Charge,
}

fn events_of(bits: u32) -> PollEvents {
    PollEvents::from_bits_truncate(bits as u16)
}

impl Queue {
    fn publish(&self, renewed: PollEvents) {
        if self.list != ListId::NONE {
            let ready =
                if self.entries.is_empty() { PollEvents::empty() } else { PollEvents::READABLE };
            readiness::publish(self.list, ready, renewed);
        }
    }
}

impl Entry {
    fn key(&self) -> Key {
        (self.list.id.0, self.fd.0)
    }

    /// What it has to report.
    fn pending(&self) -> PollEvents {
        self.inner.iter().for_each(|inner| inner.prune());
        self.list.ready() & events_of(self.events.load(SeqCst))
    }

    /// Returns whether a thread was waiting.
    fn enqueue(self: Arc<Self>, renewed: PollEvents) -> bool {
        let mut queue = self.set.queue.lock();
        if !self.queued.swap(true, Relaxed) {
            queue.entries.push_back(self.clone());
        }
        queue.publish(renewed);
        let awaited = queue.sleepers != 0;
        drop(queue);
        self.set.filled.notify_all();
        awaited
    }

    /// It has been taken out of the set's entries, and off its poll list.
    fn retire(self: &Arc<Self>) {
        let mut queue = self.set.queue.lock();
        if self.queued.load(Relaxed) {
            queue.entries.retain(|other| !Arc::ptr_eq(other, self));
            queue.publish(PollEvents::empty());
        }
    }

    fn remove(self: &Arc<Self>) {
        self.list.amend(&Listener::Observer(self.clone()), None);
        self.retire();
    }

    fn edge(&self) -> Option<(usize, usize)> {
        Some((Arc::as_ptr(&self.set) as usize, Arc::as_ptr(self.inner.as_ref()?) as usize))
    }
}

impl Observer for Entry {
    fn hear(self: Arc<Self>) -> bool {
        !events_of(self.events.load(SeqCst)).is_empty() && self.enqueue(PollEvents::READABLE)
    }

    fn bereave(self: Arc<Self>) {
        let mut entries = self.set.entries.lock();
        if entries.get(&self.key()).is_some_and(|found| Arc::ptr_eq(found, &self)) {
            entries.remove(&self.key());
            self.retire();
            drop(entries);
            forget_nesting(&self);
        }
    }
}

fn forget_nesting(entry: &Entry) {
    if let Some(edge) = entry.edge() {
        let mut edges = NESTING.lock();
        edges.iter().position(|&other| other == edge).map(|index| edges.swap_remove(index));
    }
}

/// How many sets the longest chain from `start` has, following each edge from its first end, or
/// `None` if one leads to `shunned`.
fn chain(
    edges: impl Iterator<Item = (usize, usize)> + Clone,
    start: usize,
    shunned: usize,
) -> Option<usize> {
    let (mut level, mut length) = (vec![start], 0);
    while !level.is_empty() {
        level.binary_search(&shunned).err()?;
        let next = edges.clone().filter(|(from, _)| level.binary_search(from).is_ok());
        level = next.map(|(_, to)| to).collect();
        level.sort_unstable();
        level.dedup();
        length += 1;
    }
    Some(length)
}

impl Set {
    fn dequeue(&self) -> Option<Arc<Entry>> {
        self.queue.lock().entries.pop_front().inspect(|entry| entry.queued.store(false, Relaxed))
    }

    /// Drops entries that are no longer ready from the head of the queue, so that the set's own
    /// readiness is exact.
    fn prune(&self) {
        let _entries = self.entries.lock();
        let head = || self.queue.lock().entries.front().cloned();
        while head().is_some_and(|entry| entry.pending().is_empty()) {
            // An event between the look and the removal found the entry queued, so look again.
            if let Some(entry) = self.dequeue().filter(|entry| !entry.pending().is_empty()) {
                entry.enqueue(PollEvents::empty());
            }
        }
        self.queue.lock().publish(PollEvents::empty());
    }
}

/// The open file of a set.
#[derive(Default)]
pub struct Epoll(Arc<Set>);

impl Epoll {
    /// `list` is that of `file`.
    pub fn add(
        &self,
        file: &OpenFile,
        list: PollList,
        fd: Fd,
        events: u32,
        data: u64,
    ) -> Result<()> {
        let entry = Arc::new(Entry {
            set: self.0.clone(),
            fd,
            list,
            inner: file.object::<Self>().map(|inner| inner.0.clone()),
            events: events.into(),
            data: data.into(),
            queued: false.into(),
            // The rest is for its places in the set, the queue and the poll list.
            _charge: Charge::new(Kind::Files, 2 * size_of::<Entry>())?,
        });
        let Some((outer, inner)) = entry.edge() else { return self.insert(entry) };
        let mut edges = NESTING.lock();
        let below = chain(edges.iter().copied(), inner, outer);
        let above = chain(edges.iter().map(|&(from, to)| (to, from)), outer, inner);
        below.zip(above).filter(|(below, above)| below + above <= MAX_CHAIN).ok_or(Errno::ELOOP)?;
        room::reserve(&mut edges, 1)?;
        self.insert(entry).map(|()| edges.push((outer, inner)))
    }

    fn insert(&self, entry: Arc<Entry>) -> Result<()> {
        let mut entries = self.0.entries.lock();
        if entries.contains_key(&entry.key()) {
            return Err(Errno::EEXIST);
        }
        room::admit_bulk(0).or(Err(Errno::ENOSPC))?;
        let mut queue = self.0.queue.lock();
        let more = entries.len() + 1 - queue.entries.len();
        queue.entries.try_reserve(more).map_err(|_| Errno::ENOMEM)?;
        drop(queue);
        let events = entry.events.load(Relaxed);
        let listener =
            if events & EPOLLEXCLUSIVE != 0 { Listener::Exclusive } else { Listener::Observer };
        entry.list.listen(events_of(events), listener(entry.clone()))?;
        entries.insert(entry.key(), entry.clone());
        if !entry.pending().is_empty() {
            entry.enqueue(PollEvents::READABLE);
        }
        Ok(())
    }

    pub fn modify(&self, list: PollList, fd: Fd, events: u32, data: u64) -> Result<()> {
        let entries = self.0.entries.lock();
        let entry = entries.get(&(list.id.0, fd.0)).ok_or(Errno::ENOENT)?;
        require(entry.events.load(Relaxed) & EPOLLEXCLUSIVE == 0)?;
        entry.data.store(data, Relaxed);
        entry.events.store(events, SeqCst);
        list.amend(&Listener::Observer(entry.clone()), Some(events_of(events)));
        if !entry.pending().is_empty() {
            entry.clone().enqueue(PollEvents::READABLE);
        }
        Ok(())
    }

    pub fn delete(&self, list: PollList, fd: Fd) -> Result<()> {
        let mut entries = self.0.entries.lock();
        let entry = entries.remove(&(list.id.0, fd.0)).ok_or(Errno::ENOENT)?;
        entry.remove();
        drop(entries);
        forget_nesting(&entry);
        Ok(())
    }

    /// Passes up to `most` ready entries to `report`, with an index, their events and their data.
    /// Returns how many. One that `report` refuses stays ready.
    pub fn harvest(
        &self,
        most: usize,
        mut report: impl FnMut(usize, u32, u64) -> Result<()>,
    ) -> Result<usize> {
        let _entries = self.0.entries.lock();
        let (queued, mut count, mut outcome) = (self.0.queue.lock().entries.len(), 0, Ok(()));
        for entry in core::iter::from_fn(|| self.0.dequeue()).take(queued) {
            let (pending, flags) = (entry.pending(), entry.events.load(Relaxed));
            if pending.is_empty() {
                continue;
            }
            outcome = report(count, pending.bits().into(), entry.data.load(Relaxed));
            if outcome.is_err() || flags & (EPOLLET | EPOLLONESHOT) == 0 {
                entry.enqueue(PollEvents::empty());
            } else if flags & EPOLLONESHOT != 0 {
                entry.events.store(flags & !u32::from(u16::MAX), SeqCst);
            }
            count += usize::from(outcome.is_ok());
            if outcome.is_err() || count == most {
                break;
            }
            app::preemption_point();
        }
        self.0.queue.lock().publish(PollEvents::empty());
        if count == 0 { outcome.map(|()| 0) } else { Ok(count) }
    }

    /// Sleeps until an entry may be ready, or the thread is interrupted, or the deadline.
    pub fn sleep(&self, deadline: Instant) {
        let mut queue = self.0.queue.lock();
        if queue.entries.is_empty() {
            queue.sleepers += 1;
            let _ = self.0.filled.wait(&mut queue, Wait::Interruptible, deadline);
            queue.sleepers -= 1;
        }
    }
}

impl Object for Epoll {
    fn publisher(&self) -> u32 {
        tessera_runtime::info().id
    }

    fn watch(&self, list: ListId) -> Result<()> {
        let mut queue = self.0.queue.lock();
        queue.list = list;
        queue.publish(PollEvents::empty());
        Ok(())
    }

    fn refresh(&self) {
        self.0.prune();
    }
}

impl Drop for Epoll {
    fn drop(&mut self) {
        self.0.queue.lock().list = ListId::NONE;
        let entries = core::mem::take(&mut *self.0.entries.lock());
        for entry in entries.into_values() {
            entry.list.amend(&Listener::Observer(entry.clone()), None);
            forget_nesting(&entry);
            app::preemption_point();
        }
        self.0.queue.lock().entries.clear();
    }
}
