//! Linux's two structures for a length of time, and deadlines made from them.

use tessera_runtime::{Instant, time};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Result;
use crate::task::Task;
use crate::user::{UserPtr, require};
use crate::wall_clock::WallClockWatch;

pub const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Seconds, and a fraction in units of `UNIT` nanoseconds.
#[repr(transparent)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Time<const UNIT: u64>(pub [i64; 2]);

pub type Timespec = Time<1>;
pub type Timeval = Time<1000>;

impl<const UNIT: u64> Time<UNIT> {
    pub fn from_nanos(nanos: u64) -> Self {
        Self([(nanos / NANOS_PER_SECOND) as i64, (nanos % NANOS_PER_SECOND / UNIT) as i64])
    }

    /// A time too long to count is for ever.
    pub fn nanos(self) -> Result<u64> {
        let Self([seconds, fraction]) = self;
        require(seconds >= 0 && (fraction as u64) < NANOS_PER_SECOND / UNIT)?;
        Ok((seconds as u64).saturating_mul(NANOS_PER_SECOND).saturating_add(fraction as u64 * UNIT))
    }
}

impl<const UNIT: u64> UserPtr<Time<UNIT>> {
    /// When a timeout that starts now ends. A null one never does.
    pub fn deadline(self) -> Result<Instant> {
        let Some(timeout) = self.read_optional()? else { return Ok(Instant::NEVER) };
        Ok(time::now().after(timeout.nanos()?))
    }

    /// When the `wall` clock, or else the monotonic one, will show this time. A null one never comes.
    pub fn moment(self, task: &Task, wall: bool) -> Result<Moment> {
        let Some(moment) = self.read_optional()? else { return Ok((Instant::NEVER, None)) };
        let (nanos, watch) = (moment.nanos()?, wall.then(|| task.watch_wall_clock()));
        Ok((if wall { time::at_wall_clock(nanos) } else { Instant(nanos) }, watch))
    }

    /// Leaves in a timeout what remains of it, unless it is read-only, which Linux allows.
    pub fn report_left(self, deadline: Instant) {
        let _ = self.write_optional(&Time::from_nanos(deadline.0.saturating_sub(time::now().0)));
    }
}

/// When a timeout that starts now ends. A negative one never does.
pub fn after_millis(millis: i32) -> Instant {
    u64::try_from(millis).map_or(Instant::NEVER, |millis| time::now().after(millis * 1_000_000))
}

/// A deadline, and what must be kept while waiting for it.
pub type Moment = (Instant, Option<WallClockWatch>);
