//! Connections within the machine, for Unix sockets and for TCP over loopback. There are no
//! packets: a send copies into the other end's queue, and a receive copies out of it.

mod listener;
mod receive;
mod send;

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::net::SOCK_SEQPACKET;
use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::{Credentials, MessageFlags, Parcel};
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, Wait, time};

pub use self::listener::{Arrival, Listener};
use crate::base::{Base, Shut};
use crate::options::Opt;
use crate::queue::Queue;
use crate::socket::{Measure, Outgoing};
use crate::wait::Patience;

/// What Linux shows as the sender of a message that carries no credentials.
const NOBODY: Credentials = Credentials { pid: 0, uid: 65534, gid: 65534 };

/// What travels with a Unix socket's data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tag {
    pub sender: Credentials,
    pub parcel: Parcel,
}

impl Tag {
    #[inline]
    pub fn new(message: &Outgoing<'_>, from: &Base, to: &Base) -> Self {
        let wanted = message.declared
            || from.options.has(Opt::PassCredentials)
            || to.options.has(Opt::PassCredentials)
            || to.unaccepted.load(Relaxed);
        Self { sender: if wanted { message.sender } else { NOBODY }, parcel: message.parcel }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rules {
    Tcp,
    UnixBytes,
    UnixPackets,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// TCP: the listener has no room for it yet.
    Waiting,
    Open,
    /// TCP: it never opened.
    Refused,
    /// TCP: it was reset.
    Broken,
}

/// The last byte of urgent data, which stays in the queue until the reader passes it.
#[derive(Clone, Copy)]
struct Urgent {
    /// How many bytes come before it.
    offset: usize,
    /// It has been received with `MSG_OOB`.
    taken: bool,
}

/// One end, and what has been sent to it.
struct Half {
    base: Arc<Base>,
    inbox: Queue<Tag>,
    urgent: Option<Urgent>,
    shut: Shut,
    /// The other end has said that it will send no more.
    finished: bool,
    closed: bool,
}

struct Link {
    halves: [Half; 2],
    rules: Rules,
    phase: Phase,
}

struct Connection {
    link: Mutex<Link>,
    readable: [Condvar; 2],
    writable: [Condvar; 2],
}

#[derive(Clone)]
pub struct End {
    connection: Arc<Connection>,
    second: bool,
}

impl Half {
    /// Whether the next byte is urgent data that an ordinary receive passes over.
    #[inline]
    fn hides_next_byte(&self) -> bool {
        self.urgent.is_some_and(|urgent| urgent.offset == 0)
            && !self.base.options.has(Opt::UrgentInline)
    }

    /// Drops `len` bytes, and returns the parcel that came with them.
    #[inline]
    fn consume(&mut self, len: usize) -> Parcel {
        let mut parcel = Parcel::NONE;
        self.inbox.consume(len, |tag| parcel = parcel.max(core::mem::take(&mut tag.parcel)));
        self.urgent = self
            .urgent
            .and_then(|urgent| Some(Urgent { offset: urgent.offset.checked_sub(len)?, ..urgent }));
        parcel
    }

    fn parcels(&self) -> impl Iterator<Item = Parcel> {
        self.inbox.records().iter().map(|record| record.tag.parcel)
    }

    /// TCP: the bytes past what its receive buffer holds, which count as still the sender's.
    fn overflow(&self) -> usize {
        self.inbox.bytes().saturating_sub(self.base.options.size(Opt::ReceiveBuffer))
    }
}

impl Link {
    /// The most that `side` may have queued at the other end.
    #[inline]
    fn capacity(&self, side: usize) -> usize {
        let (own, other) = (&self.halves[side], &self.halves[side ^ 1]);
        let mut capacity = own.base.options.size(Opt::SendBuffer);
        if self.rules == Rules::Tcp {
            capacity += other.base.options.size(Opt::ReceiveBuffer);
        }
        other.inbox.affordable(capacity)
    }

    /// Whether `side` has enough room to be worth waking for.
    #[inline]
    fn has_room(&self, side: usize) -> bool {
        let (used, capacity) = (self.halves[side ^ 1].inbox.cost(), self.capacity(side));
        if self.rules == Rules::Tcp { used * 3 <= capacity * 2 } else { used * 4 <= capacity }
    }

    fn ready(&self, side: usize) -> PollEvents {
        if self.phase == Phase::Waiting {
            return PollEvents::empty();
        }
        let own = &self.halves[side];
        let (mut readable, mut writable) = (!own.inbox.is_empty(), PollEvents::WRITABLE);
        if self.rules == Rules::Tcp {
            let enough = own.base.options.size(Opt::LowWater) + usize::from(own.hides_next_byte());
            readable = own.inbox.bytes() >= enough || !self.has_room(side ^ 1);
        } else {
            writable |= PollEvents::WRBAND;
        }
        let mut events = own.shut.events();
        if readable {
            events |= PollEvents::READABLE;
        }
        if self.has_room(side) || self.rules == Rules::Tcp && own.shut.contains(Shut::WRITE) {
            events |= writable;
        }
        events.set(PollEvents::PRI, own.urgent.is_some_and(|urgent| !urgent.taken));
        events
    }

    #[inline]
    fn publish(&self, side: usize, renewed: PollEvents) {
        self.halves[side].base.publish(renewed, || self.ready(side));
    }

    /// Gives `side`'s pending error, unless the call has moved something already.
    #[cold]
    fn take_error(&self, side: usize, has_moved: bool) -> Result<()> {
        if has_moved {
            return Ok(());
        }
        self.halves[side].base.take_error().inspect_err(|_| self.publish(side, PollEvents::empty()))
    }

    /// TCP: ends the connection at once, and tells `side` so.
    fn reset(&mut self, side: usize) {
        let other = &self.halves[side];
        let errno = match self.phase {
            Phase::Waiting => Some(Errno::ECONNREFUSED),
            _ if self.is_over() => None,
            _ => Some(if other.finished { Errno::EPIPE } else { Errno::ECONNRESET }),
        };
        errno.into_iter().for_each(|errno| other.base.set_error(errno));
        self.phase = match self.phase {
            Phase::Waiting | Phase::Refused => Phase::Refused,
            _ => Phase::Broken,
        };
        self.halves.iter_mut().for_each(|half| half.shut = Shut::all());
    }

    /// TCP: whether nothing is left of the connection but data to read.
    fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Refused | Phase::Broken)
            || self.halves.iter().all(|half| half.finished)
    }

    fn shut_down(&mut self, side: usize, how: Shut) {
        self.halves[side].shut |= how;
        let told = if self.rules == Rules::Tcp { how & Shut::WRITE } else { how };
        let other = &mut self.halves[side ^ 1];
        other.shut |= told.mirrored();
        other.finished |= how.contains(Shut::WRITE);
    }
}

impl End {
    pub fn pair(bases: [Arc<Base>; 2], phase: Phase) -> [Self; 2] {
        let rules = match bases[0].class {
            class if class.is_tcp() => Rules::Tcp,
            class if class.kind == SOCK_SEQPACKET => Rules::UnixPackets,
            _ => Rules::UnixBytes,
        };
        let halves = bases.map(|base| {
            let (inbox, shut) = Default::default();
            Half { base, inbox, urgent: None, shut, finished: false, closed: false }
        });
        let (link, (readable, writable)) = (Link { halves, rules, phase }, Default::default());
        let connection = Arc::new(Connection { link: Mutex::new(link), readable, writable });
        [false, true].map(|second| Self { connection: connection.clone(), second })
    }

    #[inline]
    fn side(&self) -> usize {
        self.second.into()
    }

    /// Makes a change that anyone at either end may be waiting for. The ends at which it alters the
    /// connection's state hear of it as a new event.
    fn change<R>(&self, body: impl FnOnce(&mut Link) -> R) -> R {
        let Connection { link, readable, writable } = &*self.connection;
        let mut link = link.lock();
        let states = |link: &Link| link.halves.each_ref().map(|half| (half.shut, link.phase));
        let (before, outcome, after) = (states(&link), body(&mut link), states(&link));
        for side in 0..2 {
            let changed = before[side] != after[side];
            link.publish(side, if changed { PollEvents::all() } else { PollEvents::empty() });
        }
        drop(link);
        readable.iter().chain(writable).for_each(Condvar::notify_all);
        outcome
    }

    pub fn refresh(&self) {
        self.change(|_| ());
    }

    /// TCP: completes a connection that was waiting. Returns whether it still was.
    pub fn establish(&self) -> bool {
        self.change(|link| {
            let waiting = link.phase == Phase::Waiting;
            if waiting {
                link.phase = Phase::Open;
            }
            waiting
        })
    }

    /// TCP: its phase, in which every way of being over counts as broken.
    pub fn phase(&self) -> Phase {
        let link = self.connection.link.lock();
        if link.is_over() { Phase::Broken } else { link.phase }
    }

    /// TCP: whether a listener took it, whatever has happened since.
    pub fn was_answered(&self) -> bool {
        !matches!(self.connection.link.lock().phase, Phase::Waiting | Phase::Refused)
    }

    /// TCP: parts a closed end from its socket, which lives on.
    pub fn detach(&self) {
        let own = &mut self.connection.link.lock().halves[self.side()];
        own.base = own.base.offspring();
    }

    /// TCP: whether this end has sent its last byte, and whether the other has.
    pub fn finished(&self) -> (bool, bool) {
        let halves = &self.connection.link.lock().halves;
        (halves[self.side() ^ 1].finished, halves[self.side()].finished)
    }

    /// TCP: waits until the listener has taken the connection or refused it.
    pub fn await_answer(&self, base: &Base, flags: MessageFlags) -> Result<()> {
        let mut patience = Patience::new(&base.options.send_timeout, flags);
        let mut link = self.connection.link.lock();
        while link.phase == Phase::Waiting {
            patience.wait(&self.connection.writable[self.side()], &mut link)?;
        }
        Ok(())
    }

    pub fn shut_down(&self, how: Shut) {
        self.change(|link| link.shut_down(self.side(), how));
    }

    /// Closes this end. TCP resets the connection if it is `abrupt`, or if data is left unread.
    pub fn close(&self, abrupt: bool) {
        let side = self.side();
        self.change(|link| {
            let own = &mut link.halves[side];
            own.base.discard(own.parcels());
            let lost = abrupt || !own.inbox.is_empty();
            (own.inbox, own.urgent, own.closed) = (Queue::default(), None, true);
            if link.rules == Rules::Tcp && (lost || link.phase == Phase::Waiting) {
                return link.reset(side ^ 1);
            }
            if lost {
                link.halves[side ^ 1].base.set_error(Errno::ECONNRESET);
            }
            link.shut_down(side, Shut::all());
        });
    }

    /// TCP: after `close`, waits up to `seconds` for the other end to make room for all that was sent.
    pub fn linger(&self, seconds: u32) {
        let deadline = time::now().after(u64::from(seconds) * 1_000_000_000);
        let (mut link, room) =
            (self.connection.link.lock(), &self.connection.writable[self.side()]);
        while link.phase == Phase::Open
            && link.halves[self.side() ^ 1].overflow() != 0
            && room.wait(&mut link, Wait::Interruptible, deadline).is_ok()
        {}
    }

    pub fn measure(&self, what: Measure) -> usize {
        let link = self.connection.link.lock();
        let (own, other) = (&link.halves[self.side()], &link.halves[self.side() ^ 1]);
        let hidden = own.urgent.filter(|_| !own.base.options.has(Opt::UrgentInline));
        match (what, link.rules) {
            (Measure::Unread, Rules::Tcp) => {
                hidden.map_or(own.inbox.bytes() - own.overflow(), |urgent| urgent.offset)
            }
            (Measure::Unread, _) => {
                own.inbox.bytes() - usize::from(own.urgent.is_some_and(|urgent| urgent.taken))
            }
            (Measure::Unsent, Rules::Tcp) => other.overflow(),
            (Measure::Unsent, _) => other.inbox.cost(),
            (Measure::AtMark, _) => own.urgent.is_some_and(|urgent| urgent.offset == 0).into(),
        }
    }

    pub fn parcels(&self, visit: &mut dyn FnMut(Parcel)) {
        self.connection.link.lock().halves[self.side()].parcels().for_each(visit);
    }
}
