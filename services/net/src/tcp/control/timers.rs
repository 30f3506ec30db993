//! A connection's deadlines, and what happens when they pass.

use smoltcp::wire::TcpControl;
use tessera_runtime::{Errno, Instant, budget};

use super::{Control, Stage};
use crate::base::Shut;
use crate::options::Opt;
use crate::tcp::segment::Segment;
use crate::timers::{MILLISECOND, SECOND};

/// Linux's defaults for `tcp_retries2`, and in effect for `tcp_orphan_retries`.
const RETRIES: u8 = 15;
pub const ORPHAN_RETRIES: u8 = 8;
const TIME_WAIT: u64 = 60 * SECOND;
/// Linux's default `tcp_fin_timeout`, and the most that `TCP_LINGER2` may be.
const FIN_SECONDS: [i32; 2] = [60, 120];
const REMINDERS: u8 = 4;
const MIN_REMINDER_WAIT: u64 = 4 * MILLISECOND;
/// For how long after a gap a pause in the data is taken as another loss.
const LOSSY_FOR: u64 = SECOND;

impl Control {
    /// When `TCP_USER_TIMEOUT` ends a wait that began at `start`.
    #[inline]
    pub(super) fn patience_ends(&self, start: Instant) -> Instant {
        match self.base.options.size(Opt::UserTimeout) {
            0 => Instant::NEVER,
            millis => start.after(millis as u64 * MILLISECOND),
        }
    }

    /// Whether the peer has anything to acknowledge, now or once its window opens.
    #[inline]
    fn is_waiting(&self) -> bool {
        self.flight.len() != 0 || self.outbound.persist_at != Instant::NEVER
    }

    /// When it is given up, however the peer answers probes.
    #[inline]
    fn final_deadline(&self) -> Instant {
        if self.is_waiting() {
            return self.patience_ends(self.outbound.progress_at);
        }
        if !self.orphaned || !self.is_delivered() {
            return Instant::NEVER;
        }
        let seconds = match self.base.options.get(Opt::FinTimeout) {
            0 => FIN_SECONDS[0],
            chosen => chosen.clamp(0, FIN_SECONDS[1]),
        };
        self.since.max(self.outbound.progress_at).after(seconds as u64 * SECOND)
    }

    #[inline]
    fn keep_alive_deadline(&self) -> Instant {
        let options = &self.base.options;
        match self.unanswered {
            _ if !options.has(Opt::KeepAlive) || self.is_waiting() => Instant::NEVER,
            0 => self.heard_at.after(options.size(Opt::KeepIdle) as u64 * SECOND),
            _ => self.asked_at.after(options.size(Opt::KeepInterval) as u64 * SECOND),
        }
    }

    #[inline]
    fn reminder_deadline(&self) -> Instant {
        let inbound = &self.inbound;
        let is_lossy = inbound.gap_at.is_some_and(|at| inbound.data_at < at.after(LOSSY_FOR));
        if !is_lossy || self.terms.selective || inbound.reminders == REMINDERS || self.is_finished()
        {
            return Instant::NEVER;
        }
        let wait = (2 * self.flight.round_trip.mean).max(MIN_REMINDER_WAIT);
        let wait = if self.has_gap() { wait } else { 4 * wait };
        inbound.data_at.after(wait << (2 * inbound.reminders))
    }

    /// A peer without selective acknowledgements repeats a segment only after three duplicates or a
    /// time-out, which may be a second, and with a small window it never gets three. So when it
    /// falls silent after a loss, it is sent them. A change of window first makes it count afresh.
    fn remind(&mut self) {
        let same = self.stamp(TcpControl::None, self.acceptable_position());
        if let Some(window_len) = same.window_len.checked_sub(1) {
            self.outlet.send(&Segment { window_len, ..same });
            (0..4).for_each(|_| self.outlet.send(&same));
        }
        self.inbound.reminders += 1;
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        match self.stage {
            Stage::Calling | Stage::Answering => self.opening_deadline(),
            Stage::Open => self
                .flight
                .deadline()
                .min(self.inbound.ack_at)
                .min(self.outbound.push_at)
                .min(self.outbound.persist_at)
                .min(self.final_deadline())
                .min(self.keep_alive_deadline())
                .min(self.reminder_deadline())
                .min(self.idle_deadline()),
            Stage::TimeWait => self.since.after(TIME_WAIT),
            Stage::Closed => Instant::NEVER,
        }
    }

    /// Acts on the deadlines that have passed. What that makes due is sent by `transmit`.
    pub fn expire(&mut self) {
        self.outlet.refresh();
        match self.stage {
            _ if self.deadline() > self.now => {}
            Stage::Calling | Stage::Answering => self.expire_opening(),
            Stage::Open => self.expire_open(),
            Stage::TimeWait | Stage::Closed => self.end(None),
        }
    }

    fn expire_open(&mut self) {
        let (now, retries) = (self.now, if self.orphaned { ORPHAN_RETRIES } else { RETRIES });
        let counts = !self.base.options.has(Opt::UserTimeout);
        if self.orphaned
            && self.flight.timeouts.max(self.outbound.persists) != 0
            && budget::admit(0).is_err()
        {
            // Sockets that somebody holds have more use for its memory.
            return self.abort(None);
        }
        if self.flight.deadline() <= now {
            self.flight.expire(now);
        }
        if self.final_deadline() <= now || counts && self.flight.timeouts > retries {
            return self.time_out();
        }
        if self.outbound.persist_at <= now {
            // An orphan cannot wait for ever, even for a peer that answers.
            let probes = if self.orphaned { self.outbound.persists } else { self.unanswered };
            if counts && probes >= retries {
                return self.abort(Some(self.lateness()));
            }
            self.outbound.persists = self.outbound.persists.saturating_add(1);
            self.outbound.persist_at = Instant::NEVER;
            self.probe();
        } else if self.keep_alive_deadline() <= now {
            let is_dead = match counts {
                true => i32::from(self.unanswered) >= self.base.options.get(Opt::KeepCount),
                false => self.unanswered != 0 && self.patience_ends(self.heard_at) <= now,
            };
            if is_dead {
                return self.abort(Some(self.lateness()));
            }
            self.probe();
        }
        if self.outbound.push_at <= now {
            self.outbound.push_at = Instant::NEVER;
            self.push();
        }
        if self.inbound.ack_at <= now && !self.shut.contains(Shut::READ) {
            // No reply came, so waiting for one was a mistake.
            self.base.options.store(Opt::QuickAck, 1);
        }
        if self.reminder_deadline() <= now {
            self.remind();
        }
    }

    /// Sends a segment that is too old to be accepted, which the peer must answer.
    fn probe(&mut self) {
        self.send_bare(TcpControl::None, self.flight.acked - 1);
        (self.unanswered, self.asked_at) = (self.unanswered.saturating_add(1), self.now);
    }

    /// The error for a peer that has not answered.
    fn lateness(&self) -> Errno {
        self.soft_error.or(self.outlet.blocked).unwrap_or(Errno::ETIMEDOUT)
    }

    pub(super) fn time_out(&mut self) {
        self.end(Some(self.lateness()));
    }
}
