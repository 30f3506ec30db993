//! Poll lists: for each polled file, its readiness token and those who wait for it to change.
//!
//! A list's lock is taken under servers' own locks, so nothing calls a service while holding one.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tessera_core::app;
use tessera_interfaces::files::{FileId, Reason};
use tessera_interfaces::readiness::{ListId, ListRecord, PollEvents, Readiness};
use tessera_runtime::abi::layout::TOKEN_SPAN;
use tessera_runtime::abi::token::{Record, Table};
use tessera_runtime::sync::{Mutex, Once};
use tessera_runtime::{Errno, ThreadId, thread, token};

use crate::{FILES, Result, Shim, room};

const CAPACITY: usize = TOKEN_SPAN as usize / Table::Events.record_size();
const CHUNK: usize = 256;
/// What a file whose server has ended is ready for. Every call on it fails at once.
const STALE: PollEvents =
    PollEvents::READABLE.union(PollEvents::WRITABLE).union(PollEvents::ERR).union(PollEvents::HUP);

/// Something that watches a file for as long as it likes: an entry of an `epoll` set.
pub trait Observer: Send + Sync {
    /// One of the events that it asked for has happened. It runs under the list's lock, and returns
    /// whether that has woken a thread.
    fn hear(self: Arc<Self>) -> bool;
    /// The file has been closed.
    fn bereave(self: Arc<Self>);
}

pub enum Listener {
    /// It sleeps in `poll` or `select`.
    Thread(ThreadId),
    Observer(Arc<dyn Observer>),
    /// Of these, only the first to wake a thread hears of an event.
    Exclusive(Arc<dyn Observer>),
    /// The file has `O_ASYNC`, which was set through this descriptor.
    Owner(FileId, u32),
}

impl Listener {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Thread(a), Self::Thread(b)) => a == b,
            (Self::Owner(..), Self::Owner(..)) => true,
            (Self::Observer(a) | Self::Exclusive(a), Self::Observer(b) | Self::Exclusive(b)) => {
                Arc::ptr_eq(a, b)
            }
            _ => false,
        }
    }
}

type Listeners = Mutex<Vec<(PollEvents, Listener)>>;

static LISTS: [Once<Vec<Listeners>>; CAPACITY / CHUNK] = [const { Once::new() }; _];
/// Freed ids, with room for all of them; and the highest that has been used.
static FREE: Mutex<(Vec<ListId>, u32)> = Mutex::new((Vec::new(), 0));

#[derive(Clone, Copy)]
pub struct PollList {
    pub id: ListId,
    record: &'static ListRecord,
    listeners: &'static Listeners,
}

impl PollList {
    /// A list for a file that is ready for nothing. It must be [freed](Self::free).
    pub fn allocate() -> Result<Self> {
        let (freed, highest) = &mut *FREE.lock();
        if let Some(id) = freed.pop() {
            return Self::get(id).ok_or(Errno::ENOMEM);
        }
        let index = *highest + 1;
        let chunk = LISTS.get(index as usize / CHUNK).ok_or(Errno::ENOMEM)?;
        if chunk.get().is_none() {
            room::reserve(freed, index as usize + CHUNK)?;
            let mut lists = room::buffer(CHUNK)?;
            lists.resize_with(CHUNK, Listeners::default);
            chunk.get_or_init(|| lists);
        }
        app::extend_token(ListRecord::TABLE, index)?;
        *highest = index;
        Self::get(ListId(index)).ok_or(Errno::ENOMEM)
    }

    #[inline]
    pub fn get(id: ListId) -> Option<Self> {
        let index = id.0 as usize;
        let listeners = LISTS.get(index / CHUNK)?.get()?.get(index % CHUNK)?;
        Some(Self { id, record: token::record(id.0)?, listeners })
    }

    /// Its server must have stopped writing to it.
    pub fn free(self) {
        let listeners = core::mem::take(&mut *self.listeners.lock());
        self.record.wanted.store(0, Relaxed);
        self.record.ready.store(0, Relaxed);
        for (_, listener) in listeners {
            if let Listener::Observer(observer) | Listener::Exclusive(observer) = listener {
                observer.bereave();
            }
        }
        FREE.lock().0.push(self.id);
    }

    /// For a file whose server had ended before it was first polled.
    pub fn make_stale(self) {
        self.record.ready.store(STALE.bits().into(), SeqCst);
    }

    #[inline]
    pub fn ready(self) -> PollEvents {
        PollEvents::from_bits_truncate(self.record.ready.load(SeqCst) as u16)
    }

    /// Whatever [`ready`](Self::ready) does not show after this, the listener will hear of.
    pub fn listen(self, events: PollEvents, listener: Listener) -> Result<()> {
        let mut listeners = self.listeners.lock();
        room::reserve(&mut listeners, 1)?;
        listeners.push((events, listener));
        self.record.wanted.fetch_or(events.bits().into(), SeqCst);
        Ok(())
    }

    /// Changes what a listener hears of or, with `None`, removes it.
    pub fn amend(self, listener: &Listener, events: Option<PollEvents>) {
        let (mut listeners, mut wanted) = (self.listeners.lock(), PollEvents::empty());
        listeners.retain_mut(|(asked, other)| {
            match (other.is(listener), events) {
                (true, None) => return false,
                (true, Some(events)) => *asked = events,
                (false, _) => {}
            }
            wanted |= *asked;
            true
        });
        self.record.wanted.store(wanted.bits().into(), SeqCst);
    }
}

/// Gives `new` to the lists whose word is `chosen`, and yields them.
fn rewrite(chosen: impl Fn(u32) -> bool, new: u32) -> impl Iterator<Item = PollList> {
    let highest = FREE.lock().1;
    (1..=highest).filter_map(|id| PollList::get(ListId(id))).filter(move |list| {
        list.record.ready.fetch_update(SeqCst, SeqCst, |ready| chosen(ready).then_some(new)).is_ok()
    })
}

/// The lists that `domain` last wrote to are ready for nothing, until it writes to them again.
pub fn pause(domain: u32) {
    rewrite(|ready| ready >> 16 == domain, ListRecord::paused(domain)).for_each(drop);
}

/// Wakes those who wait on the lists that it has not.
pub fn orphan_paused(shim: &Shim, domain: u32) {
    rewrite(|ready| ready == ListRecord::paused(domain), STALE.bits().into())
        .for_each(|list| _ = shim.announce(list.id, STALE));
}

/// Wakes those who wait on any list of `domain`'s.
pub fn orphan(shim: &Shim, domain: u32) {
    pause(domain);
    orphan_paused(shim, domain);
}

impl Readiness for Shim {
    fn announce(&self, list: ListId, events: PollEvents) -> Result<()> {
        let (list, mut claimed) = (PollList::get(list).ok_or(Errno::EINVAL)?, false);
        let mut owned = None;
        for (_, listener) in
            list.listeners.lock().iter().filter(|(asked, _)| asked.intersects(events))
        {
            match listener {
                Listener::Thread(sleeper) => thread::notify(*sleeper),
                Listener::Observer(observer) => _ = observer.clone().hear(),
                Listener::Exclusive(observer) => claimed = claimed || observer.clone().hear(),
                Listener::Owner(file, descriptor) => owned = Some((*file, *descriptor)),
            }
        }
        let Some((file, descriptor)) = owned else { return Ok(()) };
        let input = events.intersects(PollEvents::IN | PollEvents::HUP);
        FILES.signal_owner(file, descriptor, if input { Reason::Input } else { Reason::Output })
    }
}
