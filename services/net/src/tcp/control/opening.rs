//! The handshake, which needs no buffers.

use core::sync::atomic::Ordering::Relaxed;

use smoltcp::wire::TcpControl;
use tessera_runtime::{Errno, Instant};

use super::buffers::Sizes;
use super::{Control, SCALE, Stage};
use crate::options::{Opt, Options};
use crate::tcp::flight::{FIRST_TIMEOUT, Flight, backed_off};
use crate::tcp::segment::{BLANK, MIN_SEGMENT, Origin, Outlet, Segment, Terms};
use crate::timers::SECOND;

/// Linux's default `tcp_synack_retries`.
const ANSWER_RETRIES: u8 = 5;

/// The window in a SYN, which is never shifted.
fn initial_window(options: &Options) -> u16 {
    Sizes::new(options).receive as u16
}

/// A SYN for the stream from `own`, which answers the one for `peer` if there was one.
pub fn greeting(
    outlet: &Outlet,
    options: &Options,
    terms: Terms,
    own: Origin,
    peer: Option<Origin>,
) -> Segment<'static> {
    Segment {
        control: TcpControl::Syn,
        seq_number: own.number(-1),
        ack_number: peer.map(|peer| peer.number(0)),
        window_len: initial_window(options),
        window_scale: terms.scale.map(|_| SCALE),
        max_seg_size: Some(outlet.largest_segment(options) as u16),
        sack_permitted: terms.selective,
        ..BLANK
    }
}

impl Control {
    /// Sends its SYN, or sends it again.
    pub fn greet(&mut self) {
        let peer = (self.stage == Stage::Answering).then_some(self.inbound.origin);
        let syn =
            greeting(&self.outlet, &self.base.options, self.terms, self.outbound.origin, peer);
        self.outlet.send(&syn);
        (self.unanswered, self.asked_at) = (self.unanswered.saturating_add(1), self.now);
    }

    /// Takes in what the peer's SYN said.
    pub fn agree(&mut self, origin: Origin, terms: Terms) {
        (self.stage, self.terms, self.inbound.origin) = (Stage::Answering, terms, origin);
        self.inbound.offered = initial_window(&self.base.options).into();
        self.flight = Flight::new(self.segment_size(), terms.selective);
        self.configure();
    }

    /// The most data that a segment to the peer may hold.
    #[inline]
    pub(super) fn segment_size(&self) -> usize {
        self.outlet
            .largest_segment(&self.base.options)
            .min(self.terms.segment.into())
            .max(MIN_SEGMENT)
    }

    fn establish(&mut self) {
        if self.unanswered == 1 {
            self.flight.round_trip.sample(self.now.0.saturating_sub(self.asked_at.0));
        }
        (self.opened, self.unanswered, self.soft_error) = (true, 0, None);
        self.heard_at = self.now;
        self.enter(Stage::Open);
    }

    /// RFC 9293, 3.10.7.3.
    pub(super) fn hear_calling(&mut self, segment: &Segment<'_>) {
        let answers = segment.ack_number.map(|ack| ack == self.outbound.origin.number(0));
        match (segment.control, answers) {
            (_, Some(false)) => self.outlet.refuse(segment),
            (TcpControl::Rst, Some(true)) => self.end(Some(Errno::ECONNREFUSED)),
            (TcpControl::Syn, _) => {
                let terms = Terms::of(segment, &self.outlet.ends);
                self.agree(Origin::with(segment.seq_number, -1), terms);
                self.set_limit(segment.window_len.into(), -1);
                if answers.is_none() {
                    // Both ends have called at once.
                    return self.greet();
                }
                self.establish();
                self.inbound.ack_at = self.now;
            }
            _ => {}
        }
    }

    /// Until when only data opens it, under `TCP_DEFER_ACCEPT`.
    fn defer_ends(&self) -> Instant {
        self.since.after(self.base.options.get(Opt::DeferAccept).max(0) as u64 * SECOND)
    }

    /// RFC 9293, 3.10.7.4. `may_open` is asked last, and says whether a listener has room.
    pub fn hear_answering(&mut self, segment: &Segment<'_>, may_open: impl FnOnce() -> bool) {
        let at = self.inbound.origin.position(segment.seq_number, 0);
        let answers = segment.ack_number.map(|ack| ack == self.outbound.origin.number(0));
        match (segment.control, answers) {
            (TcpControl::Rst, _) if at == 0 => self.end(Some(Errno::ECONNREFUSED)),
            (TcpControl::Rst, _) => {}
            (_, Some(false)) => self.outlet.refuse(segment),
            (TcpControl::Syn, None) if at == -1 && self.may_challenge() => {
                // The peer's repeats do not use up this end's.
                let asked = (self.unanswered.max(2), self.asked_at);
                self.greet();
                (self.unanswered, self.asked_at) = asked;
            }
            (TcpControl::Syn, Some(true)) if at == -1 && !self.is_passive() => {
                self.establish();
                self.inbound.ack_at = self.now;
            }
            (TcpControl::Syn, _) | (_, None) => {}
            _ if !(0..=self.inbound.offered).contains(&at) => {}
            _ if segment.segment_len() == 0
                && self.is_passive()
                && self.now < self.defer_ends() => {}
            _ if may_open() => {
                self.establish();
                self.hear(segment);
            }
            _ => {}
        }
    }

    /// Whether it came from a listener, and nobody has accepted it.
    fn is_passive(&self) -> bool {
        self.base.unaccepted.load(Relaxed)
    }

    pub(super) fn opening_deadline(&self) -> Instant {
        let wait = backed_off(FIRST_TIMEOUT, self.unanswered.saturating_sub(1));
        self.asked_at.after(wait).min(self.patience_ends(self.since))
    }

    pub(super) fn expire_opening(&mut self) {
        let retries = match self.is_passive() {
            true if self.asked_at < self.defer_ends() => u8::MAX,
            true => ANSWER_RETRIES,
            false => self.base.options.get(Opt::SynCount) as u8,
        };
        if self.unanswered > retries || self.patience_ends(self.since) <= self.now {
            self.time_out();
        } else {
            self.greet();
        }
    }
}
