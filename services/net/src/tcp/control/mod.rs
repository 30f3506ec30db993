//! One connection's protocol state. Everything here runs under the connection's lock.

mod buffers;
mod info;
mod input;
mod opening;
mod output;
mod timers;

use alloc::boxed::Box;
use alloc::sync::Arc;

use smoltcp::wire::TcpControl;
use tessera_interfaces::readiness::PollEvents;
use tessera_runtime::{Errno, Instant};

use self::buffers::Sizes;
pub use self::info::{Info, Shown};
pub use self::opening::greeting;
use super::congestion::Algorithm;
use super::flight::Flight;
use super::rings::Rings;
use super::segment::{Origin, Outlet, Position, Terms};
use crate::base::{Base, Shut};
use crate::options::Opt;

/// The shift of the windows that this end offers.
const SCALE: u8 = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// SYN-SENT.
    Calling,
    /// SYN-RECEIVED.
    Answering,
    /// From ESTABLISHED until both FINs have been acknowledged.
    Open,
    TimeWait,
    Closed,
}

/// The stream from the peer.
struct Inbound {
    origin: Origin,
    /// The next byte for the application, and the end of what has come without a gap.
    read: Position,
    received: Position,
    /// Where the peer's FIN is, once it has been seen.
    fin: Option<Position>,
    /// What the peer has been told: how far it has got, and the end of its window.
    acknowledged: Position,
    offered: Position,
    /// When it must next be told.
    ack_at: Instant,
    /// How many more segments get an acknowledgement each.
    eager: u8,
    data_at: Instant,
    gap_at: Option<Instant>,
    /// How often the peer has been reminded of a gap since its last data.
    reminders: u8,
    /// No acknowledgement answers a doubtful segment before this.
    next_challenge: Instant,
}

/// The stream to the peer.
struct Outbound {
    origin: Origin,
    /// The end of what the application has written, which is where a FIN goes.
    written: Position,
    /// The end of the peer's window, and where the segment that gave it was in the peer's stream.
    limit: Position,
    limit_from: Position,
    widest_window: usize,
    /// The end of the last segment that was not full.
    short_end: Position,
    /// The last write said that more would follow.
    more: bool,
    /// What comes before this is not held back to fill a segment; what is held will be at `push_at`.
    pushed: Position,
    push_at: Instant,
    /// When a closed window is next probed, and how often it has been.
    persist_at: Instant,
    persists: u8,
    /// When the peer last acknowledged something new, or had nothing to acknowledge.
    progress_at: Instant,
    data_at: Instant,
}

pub struct Control {
    pub base: Arc<Base>,
    pub outlet: Outlet,
    /// When the lock was taken.
    pub now: Instant,
    pub stage: Stage,
    pub shut: Shut,
    /// The handshake was completed, whatever has happened since.
    pub opened: bool,
    /// Its socket has been closed.
    pub orphaned: bool,
    /// What has happened since its readiness was last published.
    pub news: PollEvents,
    terms: Terms,
    inbound: Inbound,
    outbound: Outbound,
    flight: Flight,
    /// None while it has no data.
    rings: Option<Box<Rings>>,
    sizes: Sizes,
    /// It sent its FIN before it had the peer's, so it is the end that waits afterwards.
    closed_first: bool,
    /// When the stage began; when it was orphaned, if that is later.
    since: Instant,
    heard_at: Instant,
    /// SYNs or probes that have had no answer, and when the last of them left.
    unanswered: u8,
    asked_at: Instant,
    /// What ICMP last said, which is reported in place of a time-out.
    soft_error: Option<Errno>,
}

impl Control {
    /// A connection that has yet to send its SYN, numbered just before `origin`.
    pub fn new(base: Arc<Base>, mut outlet: Outlet, origin: Origin) -> Self {
        let (now, never) = (outlet.ip.timers.now(), Instant::NEVER);
        outlet.configure(&base.options);
        Self {
            now,
            stage: Stage::Calling,
            shut: Shut::empty(),
            opened: false,
            orphaned: false,
            news: PollEvents::empty(),
            terms: Terms::OFFERED,
            inbound: Inbound {
                origin: Origin::default(),
                read: 0,
                received: 0,
                fin: None,
                acknowledged: 0,
                offered: 0,
                ack_at: never,
                eager: input::EAGER_SEGMENTS,
                data_at: now,
                gap_at: None,
                reminders: 0,
                next_challenge: now,
            },
            outbound: Outbound {
                origin,
                written: 0,
                limit: 0,
                limit_from: -1,
                widest_window: 0,
                short_end: 0,
                more: false,
                pushed: 0,
                push_at: never,
                persist_at: never,
                persists: 0,
                progress_at: now,
                data_at: now,
            },
            flight: Flight::new(Terms::OFFERED.segment.into(), false),
            rings: None,
            sizes: Sizes::new(&base.options),
            closed_first: false,
            since: now,
            heard_at: now,
            unanswered: 0,
            asked_at: now,
            soft_error: None,
            base,
            outlet,
        }
    }

    #[inline]
    pub fn unread(&self) -> usize {
        (self.inbound.received - self.inbound.read) as usize
    }

    /// How much has been written and not acknowledged.
    #[inline]
    pub fn queued(&self) -> usize {
        (self.outbound.written - self.flight.acked).max(0) as usize
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        (self.outbound.written - self.flight.sent).max(0) as usize
    }

    /// Whether the peer's FIN has come, and all that goes before it.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.inbound.fin == Some(self.inbound.received)
    }

    /// Whether the peer has acknowledged this end's FIN.
    #[inline]
    pub fn is_delivered(&self) -> bool {
        self.flight.acked > self.outbound.written
    }

    pub fn is_opening(&self) -> bool {
        matches!(self.stage, Stage::Calling | Stage::Answering)
    }

    /// The position after all that has come in order, where a FIN counts as one.
    #[inline]
    fn expected(&self) -> Position {
        self.inbound.received + Position::from(self.is_finished())
    }

    /// The shift of the windows that it offers.
    #[inline]
    fn own_scale(&self) -> u8 {
        self.terms.scale.map_or(0, |_| SCALE)
    }

    pub fn ready(&self) -> PollEvents {
        let mut events = self.shut.events();
        if self.is_readable() {
            events |= PollEvents::READABLE;
        }
        if self.shut.contains(Shut::WRITE) || self.is_writable() {
            events |= PollEvents::WRITABLE;
        }
        events
    }

    /// Takes up its socket's options, after a change to them.
    pub fn configure(&mut self) {
        let options = &self.base.options;
        self.outlet.configure(options);
        self.flight.congestion.algorithm = Algorithm::ALL[options.size(Opt::Congestion)].0;
        if options.has(Opt::QuickAck) && self.inbound.ack_at != Instant::NEVER {
            self.inbound.ack_at = self.now;
        }
    }

    /// Lets go of what is being held back to fill a segment.
    pub fn push(&mut self) {
        self.outbound.pushed = self.outbound.written;
    }

    pub fn shut_down(&mut self, how: Shut) {
        self.closed_first |= how.contains(Shut::WRITE) && !self.is_finished();
        if how.contains(Shut::WRITE) && self.queued() == 0 {
            self.outbound.progress_at = self.now;
        }
        (self.shut, self.news) = (self.shut | how, PollEvents::all());
    }

    /// Its socket has been closed. What was left unread makes that a reset (RFC 2525, 2.17).
    pub fn orphan(&mut self) {
        if self.unread() != 0 || self.is_opening() {
            self.abort(None);
        } else if self.stage == Stage::Open {
            self.shut_down(Shut::all());
            self.since = self.now;
        }
        self.orphaned = true;
    }

    fn enter(&mut self, stage: Stage) {
        (self.stage, self.since, self.news) = (stage, self.now, PollEvents::all());
    }

    /// Ends it without a word to the peer. What has been received can still be read.
    pub fn end(&mut self, error: Option<Errno>) {
        error.into_iter().for_each(|errno| self.base.set_error(errno));
        (self.shut, self.outbound.written) =
            (Shut::all(), self.outbound.written.min(self.flight.acked));
        self.enter(Stage::Closed);
    }

    /// Ends it with a reset, if the peer knows of it.
    pub fn abort(&mut self, error: Option<Errno>) {
        if matches!(self.stage, Stage::Answering | Stage::Open) {
            self.send_bare(TcpControl::Rst, self.acceptable_position());
        }
        if self.stage != Stage::TimeWait {
            self.end(error);
        }
    }
}
