//! What timers of all kinds share: an expiry on a clock, and a period.

use tessera_interfaces::processes::TimerSetting;
use tessera_runtime::Instant;

use super::{Clock, Owner};
use crate::table::Table;

#[derive(Clone, Copy, Default)]
pub struct Countdown {
    pub clock: Clock,
    /// `None` when it is off. It stays as it was from when the timer fires until it repeats.
    pub expiry: Option<u64>,
    pub interval: u64,
    /// Its place in the queue, while it runs.
    pub check: Option<Instant>,
}

impl Countdown {
    pub fn has_fired(&self) -> bool {
        self.expiry.is_some() && self.check.is_none()
    }

    /// The first expiry after `now` that keeps its phase, and how many lie between it and the last.
    pub fn next_period(&self, now: u64) -> Option<(u64, u64)> {
        let last = self.expiry?;
        let missed = now.saturating_sub(last).checked_div(self.interval)?;
        Some(((last + missed * self.interval).saturating_add(self.interval), missed))
    }

    pub fn left(&self, now: u64) -> u64 {
        match self.expiry {
            Some(expiry) if now < expiry => expiry - now,
            // It is due, and must not look as if it were off.
            Some(_) if self.check.is_some() => 1,
            _ => self.next_period(now).map_or(0, |(expiry, _)| expiry - now),
        }
    }
}

impl Table {
    pub(super) fn setting(&mut self, owner: Owner) -> TimerSetting {
        let countdown = *self.countdown(owner);
        let now = countdown.expiry.and_then(|_| self.read_clock(countdown.clock));
        TimerSetting {
            interval: countdown.interval,
            value: now.map_or(0, |now| countdown.left(now)),
        }
    }

    /// Starts or stops a timer on `clock`. Returns the old setting.
    pub(super) fn reset(
        &mut self,
        owner: Owner,
        clock: Clock,
        absolute: bool,
        new: TimerSetting,
    ) -> TimerSetting {
        let old = self.setting(owner);
        // A length of time stays the same when the wall clock is stepped.
        let clock = if clock == Clock::Wall && !absolute { Clock::Monotonic } else { clock };
        let start = match new.value {
            0 => None,
            _ if absolute => Some(0),
            _ => self.read_clock(clock),
        };
        self.arm_anew(
            owner,
            clock,
            new.interval,
            start.map(|start| start.saturating_add(new.value)),
        );
        old
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_timer_counts_the_periods_that_it_skips_and_keeps_its_phase() {
        let timer = Countdown { expiry: Some(100), interval: 30, ..Countdown::default() };
        assert_eq!(
            [100, 129, 130, 200].map(|now| timer.next_period(now).unwrap()),
            [(130, 0), (130, 0), (160, 1), (220, 3)]
        );
        assert_eq!([90, 100, 200].map(|now| timer.left(now)), [10, 30, 20]);
        assert_eq!(Countdown { interval: u64::MAX, ..timer }.next_period(200), Some((u64::MAX, 0)));
        assert_eq!(Countdown { interval: 0, ..timer }.left(200), 0);
    }
}
