//! What arrives for a connection: segments, and ICMP's news.

use smoltcp::wire::{TcpControl, TcpSeqNumber};
use tessera_interfaces::readiness::PollEvents;
use tessera_runtime::Errno;

use super::{Control, Stage};
use crate::base::Shut;
use crate::ip::Failure;
use crate::options::Opt;
use crate::tcp::flight::ACK_DELAY;
use crate::tcp::segment::{Position, Segment};
use crate::timers::MILLISECOND;

/// At the start and after a loss the peer's window is small, and every acknowledgement helps it.
pub const EAGER_SEGMENTS: u8 = 32;
/// Otherwise one does for a whole batch, up to this much.
const MOST_UNACKNOWLEDGED: Position = 32 << 10;
/// Linux's default `tcp_invalid_ratelimit`.
const CHALLENGE_INTERVAL: u64 = 500 * MILLISECOND;

impl Control {
    /// RFC 9293, 3.10.7, with the checks of RFC 5961.
    pub fn hear(&mut self, segment: &Segment<'_>) {
        match self.stage {
            Stage::Open | Stage::TimeWait => {}
            Stage::Calling => return self.hear_calling(segment),
            Stage::Answering => return self.hear_answering(segment, || true),
            Stage::Closed => return self.outlet.refuse(segment),
        }
        let expected = self.expected();
        let at = self.inbound.origin.position(segment.seq_number, expected);
        let end = at + segment.segment_len() as Position;
        // A probe may have gone one byte past the window.
        let in_window = end >= expected && at <= self.inbound.offered.max(expected) + 1;
        match (segment.control, segment.ack_number) {
            (TcpControl::Rst, _) if at == expected || at == self.inbound.acknowledged => {
                self.reset()
            }
            (TcpControl::Rst, _) if !in_window => {}
            (TcpControl::Rst | TcpControl::Syn, _) => self.challenge(),
            (_, None) => {}
            _ if !in_window && at == end => self.challenge(),
            _ if !in_window => self.acknowledge(),
            (_, Some(ack)) => {
                let ack = self.outbound.origin.position(ack, self.flight.acked);
                let oldest = self.flight.acked - self.outbound.widest_window as Position;
                if !(oldest..=self.flight.sent).contains(&ack) {
                    return self.challenge();
                }
                (self.heard_at, self.unanswered) = (self.now, 0);
                if ack >= self.flight.acked && self.stage == Stage::Open {
                    self.hear_ack(segment, at, ack);
                }
                if at != end {
                    self.hear_data(segment, at);
                }
                if self.stage == Stage::Open && self.is_finished() && self.is_delivered() {
                    self.conclude();
                }
            }
        }
    }

    /// Whether a SYN starts a new connection between the ends that this one has left (RFC 6191).
    pub fn yields_to(&self, segment: &Segment<'_>) -> bool {
        self.stage == Stage::TimeWait
            && (segment.control, segment.ack_number) == (TcpControl::Syn, None)
            && self.inbound.origin.position(segment.seq_number, self.expected()) > self.expected()
    }

    fn conclude(&mut self) {
        if self.inbound.acknowledged != self.expected() {
            self.acknowledge();
        }
        self.enter(if self.closed_first { Stage::TimeWait } else { Stage::Closed });
    }

    fn reset(&mut self) {
        self.end(match self.stage {
            Stage::TimeWait => None,
            _ if self.is_finished() && !self.shut.contains(Shut::WRITE) => Some(Errno::EPIPE),
            _ => Some(Errno::ECONNRESET),
        });
    }

    pub(super) fn may_challenge(&mut self) -> bool {
        let allowed = self.inbound.next_challenge <= self.now;
        if allowed {
            self.inbound.next_challenge = self.now.after(CHALLENGE_INTERVAL);
        }
        allowed
    }

    /// Tells the peer where things stand, though not so often that two ends could keep each other busy.
    fn challenge(&mut self) {
        if self.may_challenge() {
            self.acknowledge();
        }
    }

    /// The peer's window is `window` from what it has acknowledged, says its segment at `from`.
    #[inline]
    pub(super) fn set_limit(&mut self, window: usize, from: Position) {
        let out = &mut self.outbound;
        (out.limit, out.limit_from) = (self.flight.acked + window as Position, from);
        out.widest_window = out.widest_window.max(window);
    }

    #[inline]
    fn hear_ack(&mut self, segment: &Segment<'_>, at: Position, ack: Position) {
        let window = usize::from(segment.window_len) << self.terms.scale.unwrap_or(0);
        let (limit, is_new) = (ack + window as Position, ack > self.flight.acked);
        for &(start, end) in segment.sack_ranges.iter().flatten() {
            let position = |number| self.outbound.origin.position(TcpSeqNumber(number as i32), ack);
            self.flight.note_block(position(start)..position(end));
        }
        let bare = segment.segment_len() == 0 && limit == self.outbound.limit && window != 0;
        self.flight.note_ack(ack, bare, self.now);
        if is_new || at > self.outbound.limit_from || limit > self.outbound.limit || window == 0 {
            self.set_limit(window, at);
        }
        if window == 0 {
            // It is there, and only lacks room.
            self.flight.timeouts = self.flight.timeouts.min(super::timers::ORPHAN_RETRIES);
        }
        if is_new {
            (self.outbound.progress_at, self.soft_error) = (self.now, None);
            if self.is_delivered() {
                self.news = PollEvents::all();
            }
        }
    }

    #[inline]
    fn hear_data(&mut self, segment: &Segment<'_>, at: Position) {
        let (before, end) = (self.inbound.received, at + segment.payload.len() as Position);
        let (was_finished, had_gap) = (self.is_finished(), self.has_gap());
        if end > before && self.shut.is_all() && !was_finished {
            // Nobody will ever read it (RFC 1122, 4.2.2.13).
            return self.abort(Some(Errno::ECONNRESET));
        }
        let (start, stop) = (at.max(before), self.inbound.fin.map_or(end, |fin| fin.min(end)));
        if start < stop {
            self.store(start, &segment.payload[(start - at) as usize..(stop - at) as usize]);
        }
        let inbound = &mut self.inbound;
        if segment.control == TcpControl::Fin && (inbound.received..=inbound.offered).contains(&end)
        {
            inbound.fin.get_or_insert(end);
        }
        // A FIN that came early and lies within the data was not the peer's.
        inbound.fin = inbound.fin.filter(|&fin| fin >= inbound.received);
        (inbound.data_at, inbound.reminders) = (self.now, 0);
        if inbound.received > before {
            self.news |= PollEvents::READABLE;
        }
        if self.is_finished() && !was_finished {
            self.shut_down(Shut::READ);
            self.inbound.ack_at = self.now;
        } else if had_gap || at != before || self.inbound.received != end {
            (self.inbound.eager, self.inbound.gap_at) = (EAGER_SEGMENTS, Some(self.now));
            self.acknowledge();
        } else {
            self.owe_ack();
        }
    }

    #[inline]
    pub(super) fn has_gap(&self) -> bool {
        self.rings.as_ref().is_some_and(|rings| rings.island.is_some())
    }

    /// Decides when to acknowledge data that has come in order. It waits only where a reply is likely.
    #[inline]
    fn owe_ack(&mut self) {
        let inbound = &mut self.inbound;
        let owed = inbound.received - inbound.acknowledged;
        if !self.base.options.has(Opt::QuickAck) && owed <= self.flight.segment as Position {
            inbound.ack_at = inbound.ack_at.min(self.now.after(ACK_DELAY));
        } else if inbound.eager != 0 || owed >= MOST_UNACKNOWLEDGED {
            inbound.eager = inbound.eager.saturating_sub(1);
            self.acknowledge();
        } else {
            inbound.ack_at = self.now;
        }
    }

    /// Believes ICMP only about a segment that is in flight (RFC 5927, 4.1).
    pub fn hear_failure(&mut self, failure: &Failure<'_>, number: TcpSeqNumber) {
        let at = self.outbound.origin.position(number, self.flight.acked);
        let believed = match self.stage {
            Stage::Calling | Stage::Answering => at == -1,
            Stage::Open => (self.flight.acked..=self.flight.sent).contains(&at),
            _ => false,
        };
        match failure.errno {
            _ if !believed => {}
            Errno::EMSGSIZE => {
                self.outlet.ip.learn_mtu(self.outlet.ends.remote.ip(), failure.detail)
            }
            errno if self.is_opening() => self.end(Some(errno)),
            errno => self.soft_error = Some(errno),
        }
    }
}
