//! Poll lists: for each polled file, its readiness token and those who wait for it to change.
//!
//! A list's lock is taken under servers' own locks, so nothing calls a service while holding one.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tessera_core::app;
use tessera_guards::Guard;
use tessera_interfaces::files::{FileId, Reason};
use tessera_interfaces::readiness::{ListId, ListRecord, PollEvents, Readiness};
use tessera_interfaces::recovery;
use tessera_runtime::abi::layout::{MAX_DOMAINS, PAGE_SIZE, TOKEN_SPAN};
use tessera_runtime::abi::token::{Record, Table};
use tessera_runtime::rpc::Interface;
use tessera_runtime::sync::{Mutex, Once};
use tessera_runtime::{Errno, ThreadId, thread, token};

use crate::{FILES, Result, Shim, room};

const CAPACITY: usize = TOKEN_SPAN as usize / Table::Events.record_size();
/// The lists on one page of the token, which only one server can write.
const CHUNK: usize = PAGE_SIZE / Table::Events.record_size();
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

/// What the shim knows of a list, whatever its server writes in the token.
#[derive(Default)]
struct State {
    listeners: Mutex<Vec<(PollEvents, Listener)>>,
    is_in_use: AtomicBool,
}

struct Chunk {
    publisher: u32,
    lists: Vec<State>,
}

static LISTS: [Once<Chunk>; CAPACITY / CHUNK] = [const { Once::new() }; _];
/// Each domain's free ids, with room for all that it has; and the highest that any has.
static FREE: Mutex<([Vec<ListId>; MAX_DOMAINS], u32)> = Mutex::new(([const { Vec::new() }; _], 0));

/// The domain that serves `I` to the shim, for [`PollList::allocate`].
pub fn server_of<I: Interface + ?Sized>() -> u32 {
    recovery::domain_of::<I>().unwrap_or(0)
}

#[derive(Clone, Copy)]
pub struct PollList {
    pub id: ListId,
    record: &'static ListRecord,
    state: &'static State,
}

impl PollList {
    /// A list for a file that is ready for nothing, which the domain `publisher` can write to. It
    /// must be [freed](Self::free).
    pub fn allocate(publisher: u32) -> Result<Self> {
        let (free, highest) = &mut *FREE.lock();
        let free = free.get_mut(publisher as usize).ok_or(Errno::EIO)?;
        if free.is_empty() {
            let first = (*highest as usize).next_multiple_of(CHUNK);
            let chunk = LISTS.get(first / CHUNK).ok_or(Errno::ENOMEM)?;
            let own = LISTS.iter().map_while(Once::get).filter(|it| it.publisher == publisher);
            room::reserve(free, (own.count() + 1) * CHUNK)?;
            let mut lists = room::buffer(CHUNK)?;
            lists.resize_with(CHUNK, State::default);
            let last = (first + CHUNK - 1) as u32;
            app::extend_token(ListRecord::TABLE, last, publisher)?;
            chunk.get_or_init(|| Chunk { publisher, lists });
            free.extend((first as u32..=last).rev().map(ListId).filter(|&id| id != ListId::NONE));
            *highest = last;
        }
        let list = free.pop().and_then(Self::get).ok_or(Errno::ENOMEM)?;
        list.record.ready.store(0, Relaxed);
        list.state.is_in_use.store(true, SeqCst);
        Ok(list)
    }

    #[inline]
    pub fn get(id: ListId) -> Option<Self> {
        let index = id.0 as usize;
        let state = LISTS.get(index / CHUNK)?.get()?.lists.get(index % CHUNK)?;
        Some(Self { id, record: token::record(id.0)?, state })
    }

    /// Its server must have stopped writing to it.
    pub fn free(self) {
        self.state.is_in_use.store(false, SeqCst);
        let listeners = core::mem::take(&mut *self.state.listeners.lock());
        self.record.wanted.store(0, Relaxed);
        self.record.ready.store(0, Relaxed);
        for (_, listener) in listeners {
            if let Listener::Observer(observer) | Listener::Exclusive(observer) = listener {
                observer.bereave();
            }
        }
        if let Some(chunk) = LISTS[self.id.0 as usize / CHUNK].get() {
            FREE.lock().0[chunk.publisher as usize].push(self.id);
        }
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
        let mut listeners = self.state.listeners.lock();
        room::reserve(&mut listeners, 1)?;
        listeners.push((events, listener));
        self.record.wanted.fetch_or(events.bits().into(), SeqCst);
        Ok(())
    }

    /// Changes what a listener hears of or, with `None`, removes it.
    pub fn amend(self, listener: &Listener, events: Option<PollEvents>) {
        let (mut listeners, mut wanted) = (self.state.listeners.lock(), PollEvents::empty());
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

/// The lists of the open files that `domain` serves.
fn lists_of(domain: u32) -> impl Iterator<Item = PollList> {
    let chunks = LISTS.iter().map_while(Once::get).zip((0..).step_by(CHUNK));
    (chunks.filter(move |(chunk, _)| chunk.publisher == domain))
        .flat_map(|(_, first)| first..first + CHUNK as u32)
        .filter_map(|id| PollList::get(ListId(id)))
        .filter(|list| list.state.is_in_use.load(SeqCst))
        .filter(move |list| {
            Guard::ListOwners.is_on()
                || (list.record.ready.load(SeqCst) >> 16) as u8 == domain as u8
        })
}

/// `domain`'s lists are ready for nothing until it writes to them again, but for the orphans of earlier lives.
pub fn pause(domain: u32) {
    let (stale, paused) = (STALE.bits().into(), ListRecord::paused(domain));
    for list in lists_of(domain) {
        let _ =
            list.record.ready.fetch_update(SeqCst, SeqCst, |it| (it != stale).then_some(paused));
    }
}

/// Wakes those who wait on the lists that it has not written to since.
pub fn orphan_paused(shim: &Shim, domain: u32) {
    let (stale, paused) = (STALE.bits().into(), ListRecord::paused(domain));
    for list in lists_of(domain) {
        if list.record.ready.compare_exchange(paused, stale, SeqCst, SeqCst).is_ok() {
            let _ = shim.announce(list.id, STALE);
        }
    }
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
            list.state.listeners.lock().iter().filter(|(asked, _)| asked.intersects(events))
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
