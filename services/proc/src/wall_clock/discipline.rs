//! What `adjtimex` reads and sets. The clock can be stepped but not slewed, so a request that would
//! change its rate, or insert a leap second, is refused.

use tessera_interfaces::Result;
use tessera_interfaces::clocks::Adjustment;
use tessera_runtime::{Errno, Instant};

use crate::usage::SECOND;

const ADJ_OFFSET: u32 = 0x1;
const ADJ_FREQUENCY: u32 = 0x2;
const ADJ_MAXERROR: u32 = 0x4;
const ADJ_ESTERROR: u32 = 0x8;
const ADJ_STATUS: u32 = 0x10;
const ADJ_TIMECONST: u32 = 0x20;
const ADJ_TAI: u32 = 0x80;
const ADJ_SETOFFSET: u32 = 0x100;
const ADJ_MICRO: u32 = 0x1000;
const ADJ_NANO: u32 = 0x2000;
const ADJ_TICK: u32 = 0x4000;
/// The request is `adjtime`'s, for which the bit of `ADJ_NANO` means "only read".
const ADJ_ADJTIME: u32 = 0x8000;

const STA_PLL: u32 = 0x1;
const STA_LEAP: u32 = 0x30;
const STA_UNSYNC: u32 = 0x40;
const STA_NANO: u32 = 0x2000;
const STA_READ_ONLY: u32 = 0xff00;

const TIME_OK: u32 = 0;
const TIME_ERROR: u32 = 5;

/// In microseconds, as is the tick.
const MAX_ERROR: i64 = 16_000_000;
const TICK: i64 = 10_000;
/// What the clock is assumed to drift by at worst, in parts per million.
const TOLERANCE: i64 = 500;
const MAX_CONSTANT: i64 = 10;
const MAX_TAI_SECONDS: i64 = 100_000;

#[derive(Clone, Copy)]
pub struct Discipline {
    status: u32,
    max_error: i64,
    /// When `max_error` was right.
    since: Instant,
    estimated_error: i64,
    constant: i64,
    pub tai_seconds: u32,
}

impl Default for Discipline {
    fn default() -> Self {
        Self {
            status: STA_UNSYNC,
            max_error: MAX_ERROR,
            since: Instant(0),
            estimated_error: MAX_ERROR,
            constant: 2,
            tai_seconds: 0,
        }
    }
}

/// Whether a request does more than read.
pub fn changes(request: &Adjustment) -> Result<bool> {
    match request.modes as u32 {
        modes if modes & ADJ_ADJTIME == 0 => Ok(modes != 0),
        modes if modes & ADJ_OFFSET == 0 => Err(Errno::EINVAL),
        modes => Ok(modes & ADJ_NANO == 0 || modes & ADJ_SETOFFSET != 0),
    }
}

impl Discipline {
    /// After a step, nothing is known of the clock's error.
    pub fn lose_track(&mut self) {
        (self.max_error, self.estimated_error) = (MAX_ERROR, MAX_ERROR);
        self.status |= STA_UNSYNC;
    }

    fn at(mut self, now: Instant) -> Self {
        let seconds = now.0.saturating_sub(self.since.0) / SECOND;
        self.since = self.since.after(seconds * SECOND);
        self.max_error += seconds as i64 * TOLERANCE;
        if self.max_error > MAX_ERROR {
            (self.max_error, self.status) = (MAX_ERROR, self.status | STA_UNSYNC);
        }
        self
    }

    /// What a request makes of it, and the nanoseconds by which that steps the clock.
    pub fn adjusted(self, request: &Adjustment, now: Instant) -> Result<(Self, Option<i128>)> {
        let (mut new, mut step) = (self.at(now), None);
        let has = |mode: u32| request.modes as u32 & mode != 0;
        if has(ADJ_SETOFFSET) {
            let ([seconds, fraction], unit) = (request.time, if has(ADJ_NANO) { 1 } else { 1000 });
            if fraction as u64 >= SECOND / unit {
                return Err(Errno::EINVAL);
            }
            step =
                Some(i128::from(seconds) * i128::from(SECOND) + i128::from(fraction as u64 * unit));
            new.lose_track();
        }
        if has(ADJ_ADJTIME) {
            let slews = request.offset != 0 && !has(ADJ_NANO);
            return if slews { Err(Errno::EOPNOTSUPP) } else { Ok((new, step)) };
        }
        if has(ADJ_TICK) && request.tick.abs_diff(TICK) > TICK as u64 / 10 {
            return Err(Errno::EINVAL);
        }
        if has(ADJ_STATUS) {
            new.status = new.status & STA_READ_ONLY | request.status as u32 & !STA_READ_ONLY;
        }
        if has(ADJ_TICK) && request.tick != TICK
            || has(ADJ_FREQUENCY) && request.frequency != 0
            || has(ADJ_OFFSET) && request.offset != 0 && new.status & STA_PLL != 0
            || new.status & STA_LEAP != 0
        {
            return Err(Errno::EOPNOTSUPP);
        }
        if has(ADJ_NANO | ADJ_MICRO) {
            new.status =
                if has(ADJ_MICRO) { new.status & !STA_NANO } else { new.status | STA_NANO };
        }
        if has(ADJ_MAXERROR) {
            new.max_error = request.max_error.clamp(0, MAX_ERROR);
        }
        if has(ADJ_ESTERROR) {
            new.estimated_error = request.estimated_error.clamp(0, MAX_ERROR);
        }
        if has(ADJ_TIMECONST) {
            let bias = if new.status & STA_NANO == 0 { 4 } else { 0 };
            new.constant = (request.constant.clamp(0, MAX_CONSTANT) + bias).min(MAX_CONSTANT);
        }
        if has(ADJ_TAI) && (0..=MAX_TAI_SECONDS).contains(&request.constant) {
            new.tai_seconds = request.constant as u32;
        }
        Ok((new, step))
    }

    /// Fills in all of `state` but its modes, and returns the `TIME_*` of the clock.
    pub fn describe(self, now: Instant, wall_clock: u64, state: &mut Adjustment) -> u32 {
        let Self { status, max_error, estimated_error, constant, tai_seconds, .. } = self.at(now);
        let unit = if status & STA_NANO == 0 { 1000 } else { 1 };
        *state = Adjustment {
            modes: state.modes,
            max_error,
            estimated_error,
            status: status.into(),
            constant,
            precision: 1,
            tolerance: TOLERANCE << 16,
            time: [wall_clock / SECOND, wall_clock % SECOND / unit].map(|part| part as i64),
            tick: TICK,
            tai: tai_seconds.into(),
            ..Adjustment::default()
        };
        if status & STA_UNSYNC == 0 { TIME_OK } else { TIME_ERROR }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_synchronised_clock_loses_track_as_its_error_grows() {
        let request =
            Adjustment { modes: (ADJ_STATUS | ADJ_MAXERROR).into(), ..Adjustment::default() };
        let (clock, step) = Discipline::default().adjusted(&request, Instant(0)).unwrap();
        let mut state = Adjustment::default();
        assert_eq!(clock.describe(Instant(10 * SECOND), 0, &mut state), TIME_OK);
        assert_eq!((state.max_error, step), (5000, None));
        assert_eq!(clock.describe(Instant(40_000 * SECOND), 0, &mut state), TIME_ERROR);
    }

    #[test]
    fn a_change_of_rate_is_refused() {
        for modes in [ADJ_FREQUENCY, ADJ_TICK, ADJ_ADJTIME | ADJ_OFFSET] {
            let (modes, tick) = (modes.into(), TICK + 1);
            let request = Adjustment { modes, frequency: 1, offset: 1, tick, ..Default::default() };
            let outcome = Discipline::default().adjusted(&request, Instant(0));
            assert_eq!(outcome.err(), Some(Errno::EOPNOTSUPP));
        }
    }
}
