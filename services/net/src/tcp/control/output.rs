//! What a connection sends, and when it holds back.

use smoltcp::wire::TcpControl;
use tessera_runtime::Instant;

use super::{Control, Stage};
use crate::base::Shut;
use crate::options::Opt;
use crate::tcp::flight::backed_off;
use crate::tcp::segment::{BLANK, Position, Segment};
use crate::timers::MILLISECOND;

/// How long `TCP_CORK` and `MSG_MORE` may hold data back.
const CORK_LIMIT: u64 = 200 * MILLISECOND;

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

    /// Sends a segment that starts at `at`, and returns whether it could.
    #[inline]
    fn send_from(&mut self, at: Position) -> bool {
        let (written, segment) = (self.outbound.written, self.flight.segment as Position);
        // A window that has closed on what is in flight is probed with its first byte.
        let end = (at + segment).min(written).min(self.outbound.limit.max(self.flight.acked + 1));
        let is_last = self.shut.contains(Shut::WRITE) && (at == written || end == written);
        if is_last && at == written {
            self.send_bare(TcpControl::Fin, at);
        } else if end > at {
            let usual = if end == written { TcpControl::Psh } else { TcpControl::None };
            let header = self.stamp(if is_last { TcpControl::Fin } else { usual }, at);
            let Some(rings) = &mut self.rings else { return false };
            self.outlet.send_data(&header, (end - at) as usize, |data| rings.fetch(at, data));
            self.outbound.data_at = self.now;
            if end == written && end - at < segment {
                self.outbound.short_end = end;
            }
        } else {
            return false;
        }
        self.flight.note_sent(at..end.max(at) + Position::from(is_last), self.now);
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
        if segment < self.flight.segment {
            self.flight.segment = segment;
            if self.flight.len() != 0 {
                self.flight.lose_all();
            }
        }
    }
}
