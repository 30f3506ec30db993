//! What has been sent and not yet acknowledged: which of it is lost, and when to send it again.
//!
//! Three segments that arrive past a gap show a loss at once, and fewer do after a short wait
//! (RFC 6675 and 8985; RFC 6582 for a peer without selective acknowledgements). Silence first gets
//! a few probes, and only then the time-out of RFC 6298, with Linux's bounds.

use alloc::vec::Vec;
use core::ops::Range;

use tessera_runtime::Instant;

use super::congestion::Congestion;
use super::segment::Position;
use crate::timers::{MILLISECOND, SECOND};

pub const FIRST_TIMEOUT: u64 = SECOND;
const MIN_TIMEOUT: u64 = 200 * MILLISECOND;
const MAX_TIMEOUT: u64 = 120 * SECOND;
/// How long an acknowledgement may be put off, here and by most peers.
pub const ACK_DELAY: u64 = 40 * MILLISECOND;
const MIN_PROBE_WAIT: u64 = 10 * MILLISECOND;
const PROBES: u8 = 3;
/// How many segments may overtake one that is not lost.
const REORDERING: usize = 3;
const MAX_BLOCKS: usize = 64;

/// `base`, doubled `times` over, up to the longest time-out.
pub fn backed_off(base: u64, times: u8) -> u64 {
    (base << times.min(16)).min(MAX_TIMEOUT)
}

/// The smoothed time of a round trip and its mean deviation, in nanoseconds. 0 is unknown.
#[derive(Clone, Copy, Default)]
pub struct RoundTrip {
    pub mean: u64,
    pub deviation: u64,
}

impl RoundTrip {
    pub fn sample(&mut self, nanos: u64) {
        let nanos = nanos.clamp(1, MAX_TIMEOUT);
        (self.mean, self.deviation) = match self.mean {
            0 => (nanos, nanos / 2),
            mean => ((7 * mean + nanos) / 8, (3 * self.deviation + mean.abs_diff(nanos)) / 4),
        };
    }

    #[inline]
    pub fn timeout(self) -> u64 {
        if self.mean == 0 { FIRST_TIMEOUT } else { self.mean + MIN_TIMEOUT.max(4 * self.deviation) }
    }
}

/// With the numbers of `tcpi_ca_state`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Open = 0,
    Recovery = 3,
    TimedOut = 4,
}

pub struct Flight {
    pub acked: Position,
    /// The end of all that has ever been sent.
    pub sent: Position,
    pub segment: usize,
    pub round_trip: RoundTrip,
    pub congestion: Congestion,
    pub mode: Mode,
    /// Time-outs since anything was acknowledged.
    pub timeouts: u8,
    /// Segments that have been sent again, ever.
    pub repeats: u32,
    selective: bool,
    /// What the peer holds past `acked`, in order. Otherwise, how many segments it seems to.
    blocks: Vec<Range<Position>>,
    duplicates: usize,
    /// The mode is open again once this is acknowledged.
    recovered: Position,
    /// Duplicates of this or less come from what a time-out sent twice.
    echoes: Position,
    /// What the peer lacks before `lost` is taken as lost, and has been sent again up to `resent`.
    lost: Position,
    resent: Position,
    /// A segment to send again whatever the window.
    urgent: Option<Position>,
    probes: u8,
    /// The end of the segment whose round trip is being timed, and when it left.
    timed: Option<(Position, Instant)>,
    /// When the wait for an acknowledgement began.
    since: Instant,
    /// When a gap that has not yet been taken as a loss will be.
    doubt_ends: Instant,
}

impl Flight {
    pub fn new(segment: usize, selective: bool) -> Self {
        Self {
            acked: 0,
            sent: 0,
            segment,
            round_trip: RoundTrip::default(),
            congestion: Congestion::new(segment),
            mode: Mode::Open,
            timeouts: 0,
            repeats: 0,
            selective,
            blocks: Vec::new(),
            duplicates: 0,
            recovered: 0,
            echoes: -1,
            lost: 0,
            resent: 0,
            urgent: None,
            probes: 0,
            timed: None,
            since: Instant(0),
            doubt_ends: Instant::NEVER,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        (self.sent - self.acked) as usize
    }

    /// How much of `range` the peer has said that it holds.
    fn held(&self, range: Range<Position>) -> usize {
        let overlap =
            |block: &Range<Position>| block.end.min(range.end) - block.start.max(range.start);
        self.blocks.iter().map(|block| overlap(block).max(0) as usize).sum()
    }

    /// How much has arrived past a gap.
    #[inline]
    pub fn overtaken(&self) -> usize {
        self.held(self.acked..self.sent) + self.duplicates * self.segment
    }

    /// How much is lost and has not been sent again.
    #[inline]
    pub fn missing(&self) -> usize {
        (self.lost - self.resent).max(0) as usize - self.held(self.resent..self.lost)
    }

    /// Whether the congestion window has room for another segment.
    #[inline]
    pub fn has_room(&self) -> bool {
        let travelling = self.len().saturating_sub(self.overtaken() + self.missing());
        travelling + self.segment <= self.congestion.window || travelling == 0
    }

    /// A byte that should be sent again now.
    #[inline]
    pub fn next_repeat(&mut self) -> Option<Position> {
        if let Some(at) = self.urgent.take().filter(|at| (self.acked..self.sent).contains(at)) {
            return Some(at);
        }
        let past = |at, block: &Range<Position>| if block.contains(&at) { block.end } else { at };
        let at = self.blocks.iter().fold(self.resent, past);
        (at < self.lost && self.has_room()).then_some(at)
    }

    #[inline]
    pub fn note_sent(&mut self, range: Range<Position>, now: Instant) {
        if self.len() == 0 && now > self.since.after(self.round_trip.timeout()) {
            self.congestion.restart(self.segment);
        }
        if range.start == self.acked {
            self.since = now;
        }
        if range.start < self.sent {
            // Karn's rule: an acknowledgement could now be for either copy, or have been held up.
            (self.timed, self.repeats) = (None, self.repeats.wrapping_add(1));
            if range.start < self.lost {
                self.resent = self.resent.max(range.end);
            }
        } else if self.timed.is_none() {
            self.timed = Some((range.end, now));
        }
        self.sent = self.sent.max(range.end);
    }

    /// Takes in a selective acknowledgement. It comes before [`note_ack`](Self::note_ack).
    pub fn note_block(&mut self, mut new: Range<Position>) {
        if !self.selective || new.is_empty() || new.start <= self.acked || new.end > self.sent {
            return;
        }
        let first = self.blocks.partition_point(|block| block.end < new.start);
        let after = self.blocks.partition_point(|block| block.start <= new.end);
        if first < after {
            new = new.start.min(self.blocks[first].start)..new.end.max(self.blocks[after - 1].end);
        } else if self.blocks.len() == MAX_BLOCKS {
            return;
        }
        self.blocks.splice(first..after, [new]);
    }

    /// Takes in an acknowledgement up to `ack`, which is in the flight. It is `bare` if its segment
    /// has no other reason to have been sent.
    #[inline]
    pub fn note_ack(&mut self, ack: Position, bare: bool, now: Instant) {
        if ack > self.acked {
            self.advance(ack, now);
        } else if bare && !self.selective && ack > self.echoes && self.len() != 0 {
            self.duplicates = (self.duplicates + 1).min(self.len().div_ceil(self.segment));
        }
        if self.duplicates == 0 && self.blocks.is_empty() {
            self.doubt_ends = Instant::NEVER;
        } else if self.mode != Mode::Open {
            self.lost = self.blocks.last().map_or(self.lost, |last| self.lost.max(last.start));
        } else if self.overtaken() >= REORDERING * self.segment {
            self.recover();
        } else {
            // A duplicate says less than a block does.
            let wait = self.round_trip.mean / if self.selective { 4 } else { 1 };
            self.doubt_ends = self.doubt_ends.min(now.after(wait.max(MILLISECOND)));
        }
    }

    fn advance(&mut self, ack: Position, now: Instant) {
        let (bytes, was_limited) =
            ((ack - self.acked) as usize, 2 * self.len() >= self.congestion.window);
        if let Some((_, left)) = self.timed.take_if(|(end, _)| *end <= ack) {
            self.round_trip.sample(now.0.saturating_sub(left.0));
        }
        (self.acked, self.since, self.timeouts, self.probes) = (ack, now, 0, 0);
        (self.lost, self.resent) = (self.lost.max(ack), self.resent.max(ack));
        // A block that the acknowledgement reaches and does not pass has been given up by the peer.
        self.blocks.retain(|block| block.start > ack);
        if self.mode != Mode::Recovery && was_limited {
            self.congestion.grow(bytes, self.segment, now, self.round_trip.mean);
        }
        if self.mode == Mode::Recovery && ack < self.recovered {
            self.duplicates = self.duplicates.saturating_sub(bytes.div_ceil(self.segment) - 1);
            self.lose_first();
        } else if ack >= self.recovered {
            (self.mode, self.duplicates) = (Mode::Open, 0);
        }
    }

    /// Takes the first segment as lost, and sends it at once unless it has been sent again already.
    fn lose_first(&mut self) {
        self.lost = self.lost.max(self.sent.min(self.acked + self.segment as Position));
        self.urgent = (self.resent == self.acked).then_some(self.acked);
    }

    fn recover(&mut self) {
        self.congestion.shrink(self.segment);
        (self.mode, self.recovered, self.doubt_ends) = (Mode::Recovery, self.sent, Instant::NEVER);
        self.lost = self.blocks.last().map_or(self.lost, |last| self.lost.max(last.start));
        self.lose_first();
    }

    /// Takes everything as lost for a reason that is not congestion.
    pub fn lose_all(&mut self) {
        (self.mode, self.recovered, self.echoes) = (Mode::TimedOut, self.sent, self.sent);
        (self.lost, self.resent, self.urgent) = (self.sent, self.acked, Some(self.acked));
        (self.blocks, self.duplicates, self.doubt_ends) = (Vec::new(), 0, Instant::NEVER);
    }

    pub fn timeout(&self) -> u64 {
        backed_off(self.round_trip.timeout(), self.timeouts)
    }

    /// How long silence may last before a probe, if one would come before the time-out.
    #[inline]
    fn probe_wait(&self) -> Option<u64> {
        let lone = self.mode == Mode::Open && self.len() <= self.segment;
        let wait =
            (2 * self.round_trip.mean).max(MIN_PROBE_WAIT) + if lone { ACK_DELAY } else { 0 };
        let allowed = self.probes < PROBES && self.timeouts == 0 && self.round_trip.mean != 0;
        Some(wait << self.probes).filter(|&wait| allowed && wait < self.round_trip.timeout())
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        if self.len() == 0 {
            return Instant::NEVER;
        }
        self.doubt_ends.min(self.since.after(self.probe_wait().unwrap_or_else(|| self.timeout())))
    }

    /// Acts on the deadline, which has passed.
    pub fn expire(&mut self, now: Instant) {
        if self.doubt_ends <= now {
            self.recover();
        } else if self.probe_wait().is_none() {
            if self.mode == Mode::Open {
                self.congestion.shrink(self.segment);
            }
            self.congestion.collapse(self.segment);
            self.timeouts = self.timeouts.saturating_add(1);
            self.lose_all();
        } else if self.mode == Mode::Open {
            // The last segment draws an acknowledgement that shows what else is missing.
            let last = self.acked.max(self.sent - self.segment as Position);
            (self.urgent, self.probes) = (Some(last), self.probes + 1);
        } else {
            (self.resent, self.probes) = (self.acked, self.probes + 1);
            self.lose_first();
        }
        self.since = now;
    }
}
