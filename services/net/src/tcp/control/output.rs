//! What a connection sends, and when it holds back.

use core::ops::Range;

use smoltcp::wire::{IPV4_HEADER_LEN, TCP_HEADER_LEN, TcpControl, TcpPacket};
use tessera_runtime::Instant;

use super::{Control, Stage};
use crate::base::Shut;
use crate::options::Opt;
use crate::tcp::flight::backed_off;
use crate::tcp::rings::{HEADERS, Sink};
use crate::tcp::segment::{BLANK, Origin, Outlet, Position, Segment};
use crate::timers::MILLISECOND;

/// How long `TCP_CORK` and `MSG_MORE` may hold data back.
const CORK_LIMIT: u64 = 200 * MILLISECOND;

/// Has smoltcp write a segment straight into the link's batch, and gives it the connection's numbers.
struct Sender<'a> {
    outlet: &'a mut Outlet,
    origin: Origin,
    /// Has the acknowledgement and the window.
    bare: &'a Segment<'a>,
    fin: Option<Position>,
}

impl Sink for Sender<'_> {
    #[inline]
    fn take<R>(&mut self, range: Range<Position>, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let len = (range.end - range.start) as usize;
        self.outlet.send_with(TCP_HEADER_LEN + len, |packet| {
            let start = packet.len() - len - HEADERS;
            let result = fill(&mut packet[start..]);
            let mut header = TcpPacket::new_unchecked(&mut packet[start + IPV4_HEADER_LEN..]);
            header.set_seq_number(self.origin.number(range.start));
            header.set_ack_number(self.bare.ack_number.unwrap_or_default());
            header.set_window_len(self.bare.window_len);
            header.set_fin(self.fin == Some(range.end));
            result
        })
    }
}

impl Control {
    /// A segment without data, with the acknowledgement and the window that are due. It must be sent.
    #[inline]
    pub(super) fn stamp(&mut self, control: TcpControl, at: Position) -> Segment<'static> {
        let (expected, scale) = (self.expected(), self.own_scale());
        let window = self.window() >> scale;
        let inbound = &mut self.inbound;
        (inbound.acknowledged, inbound.ack_at) = (expected, Instant::NEVER);
        inbound.offered = inbound.offered.max(inbound.received + (window << scale) as Position);
        Segment {
            control,
            seq_number: self.outbound.origin.number(at),
            ack_number: Some(inbound.origin.number(expected)),
            window_len: window as u16,
            ..BLANK
        }
    }

    pub(super) fn send_bare(&mut self, control: TcpControl, at: Position) {
        let mut segment = self.stamp(control, at);
        let island = self.rings.as_ref().and_then(|rings| rings.island.clone());
        let number = |position| self.inbound.origin.number(position).0 as u32;
        segment.sack_ranges[0] = island
            .filter(|_| self.terms.selective)
            .map(|island| (number(island.start), number(island.end)));
        self.outlet.send(&segment);
    }

    /// Where a segment without data goes: after all that was sent, unless the peer's window has shrunk.
    pub(super) fn acceptable_position(&self) -> Position {
        let fin = Position::from(self.flight.sent > self.outbound.written);
        self.flight.sent.min(self.outbound.limit + fin).max(self.flight.acked)
    }

    pub(super) fn acknowledge(&mut self) {
        self.send_bare(TcpControl::None, self.acceptable_position());
    }

    /// Sends the segment that holds `at`, and returns whether it could.
    #[inline]
    fn send_from(&mut self, at: Position) -> bool {
        let fin = self.shut.contains(Shut::WRITE).then_some(self.outbound.written);
        let mut range = at..at;
        if fin == Some(at) {
            self.send_bare(TcpControl::Fin, at);
        } else {
            let (before, ack_at) = (self.inbound.acknowledged, self.inbound.ack_at);
            let bare = &self.stamp(TcpControl::None, at);
            let Some(rings) = &mut self.rings else { return false };
            rings.allow(self.flight.acked, self.outbound.limit);
            let origin = self.outbound.origin;
            let Some(sent) =
                rings.emit(at, &mut Sender { outlet: &mut self.outlet, origin, bare, fin })
            else {
                (self.inbound.acknowledged, self.inbound.ack_at) = (before, ack_at);
                return false;
            };
            (range, self.outbound.data_at) = (sent, self.now);
            if range.end == self.outbound.written
                && range.end - range.start < self.flight.segment as Position
            {
                self.outbound.short_end = range.end;
            }
        }
        range.end += Position::from(fin == Some(range.end));
        self.flight.note_sent(range, self.now);
        true
    }

    /// Whether the next new segment should go now (RFC 9293, 3.7.4 and 3.8.6.2.1).
    #[inline]
    fn may_send_new(&mut self) -> bool {
        let (unsent, closing) = (self.unsent(), self.shut.contains(Shut::WRITE));
        let (out, flight, options) = (&mut self.outbound, &self.flight, &self.base.options);
        if unsent == 0 {
            return closing && flight.sent == out.written;
        }
        let window = (out.limit - flight.sent).max(0) as usize;
        if window < unsent.min(flight.segment) && (window == 0 || flight.len() != 0) {
            return false;
        }
        if unsent < flight.segment && !closing && flight.sent >= out.pushed {
            if out.more || options.has(Opt::Cork) {
                out.push_at = out.push_at.min(self.now.after(CORK_LIMIT));
                return false;
            }
            // Nagle's rule, in the form that waits only for another short segment.
            if out.short_end > flight.acked && !options.has(Opt::NoDelay) {
                return false;
            }
        }
        flight.has_room()
    }

    /// Sends all that is due.
    #[inline]
    pub fn transmit(&mut self) {
        if self.stage != Stage::Open {
            return;
        }
        if self.flight.acked
            < self.outbound.written + Position::from(self.shut.contains(Shut::WRITE))
        {
            self.follow_path();
            while let Some(at) = self.flight.next_repeat()
                && self.send_from(at)
            {}
            while self.may_send_new() && self.send_from(self.flight.sent) {}
        }
        let (unsent, out) = (self.unsent(), &mut self.outbound);
        if unsent == 0 {
            out.push_at = Instant::NEVER;
        }
        if unsent == 0 || self.flight.len() != 0 || out.limit > self.flight.sent {
            (out.persist_at, out.persists) = (Instant::NEVER, 0);
        } else if out.persist_at == Instant::NEVER {
            out.persist_at = self.now.after(backed_off(self.flight.timeout(), out.persists));
        }
        if self.inbound.ack_at <= self.now || self.has_window_news() {
            self.acknowledge();
        }
    }

    /// Cuts segments smaller if the path no longer takes them. Those in flight did not arrive.
    #[inline]
    fn follow_path(&mut self) {
        self.outlet.refresh();
        let segment = self.segment_size();
        if segment < self.flight.segment && self.resegment(segment).is_ok() {
            self.flight.segment = segment;
            if self.flight.len() != 0 {
                self.flight.lose_all();
            }
        }
    }
}
