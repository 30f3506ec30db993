//! Reading clocks, setting the wall clock, and sleeping.

use linux_raw_sys::general::{
    CAP_WAKE_ALARM, CLOCK_BOOTTIME, CLOCK_BOOTTIME_ALARM, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE,
    CLOCK_MONOTONIC_RAW, CLOCK_REALTIME, CLOCK_REALTIME_ALARM, CLOCK_REALTIME_COARSE, CLOCK_TAI,
    CLOCK_THREAD_CPUTIME_ID, TIMER_ABSTIME,
};
use tessera_interfaces::clocks::{Adjustment, Clocks, Zone};
use tessera_runtime::{Errno, Instant, Peer, Wait, info, thread, time};

use crate::Result;
use crate::task::Task;
use crate::timespec::{Timespec, Timeval};
use crate::user::UserPtr;

pub static CLOCKS: Peer<dyn Clocks> = Peer::new();

/// How often, at most, a sleep on a CPU clock looks at it.
const CPU_CLOCK_POLL_NANOS: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Clock {
    Wall,
    Monotonic,
    Atomic,
    /// A CPU clock, if proc knows it.
    Other(i32),
}

impl Clock {
    fn decode(id: i32) -> Self {
        match id as u32 {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM => Self::Wall,
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE => Self::Monotonic,
            CLOCK_BOOTTIME | CLOCK_BOOTTIME_ALARM => Self::Monotonic,
            CLOCK_TAI => Self::Atomic,
            _ => Self::Other(id),
        }
    }

    fn read(self) -> Result<u64> {
        match self {
            Self::Wall => Ok(time::wall_clock()),
            Self::Monotonic => Ok(time::now().0),
            Self::Atomic => CLOCKS.read(CLOCK_TAI as i32),
            Self::Other(id) => CLOCKS.read(id),
        }
    }

    /// Sleeps until the clock shows `end`.
    fn sleep(self, end: u64) -> Result<()> {
        while let Some(left @ 1..) = end.checked_sub(self.read()?) {
            let nap = match self {
                // Every core may be advancing it.
                Self::Other(_) => (left / u64::from(info().cpus)).max(CPU_CLOCK_POLL_NANOS),
                _ => left,
            };
            thread::sleep_until(Wait::Interruptible, time::now().after(nap))?;
        }
        Ok(())
    }
}

pub fn clock_gettime(_: &mut Task, clock: i32, into: UserPtr<Timespec>) -> Result<()> {
    into.write(&Timespec::from_nanos(Clock::decode(clock).read()?))
}

pub fn clock_getres(_: &mut Task, clock: i32, into: UserPtr<Timespec>) -> Result<()> {
    Clock::decode(clock).read()?;
    into.write_optional(&Timespec::from_nanos(1))
}

pub fn gettimeofday(_: &mut Task, into: UserPtr<Timeval>, place: UserPtr<Zone>) -> Result<()> {
    into.write_optional(&Timeval::from_nanos(time::wall_clock()))?;
    if place.is_null() {
        return Ok(());
    }
    let mut zone = Zone::default();
    CLOCKS.zone(&mut zone)?;
    place.write(&zone)
}

pub fn clock_settime(_: &mut Task, clock: i32, time: UserPtr<Timespec>) -> Result<()> {
    match clock {
        _ if clock as u32 == CLOCK_REALTIME => CLOCKS.set(time.read()?.nanos()?),
        // Linux gives a CPU clock a way to be set, which refuses everyone.
        ..0 => time.read().and_then(|_| CLOCKS.read(clock)).and(Err(Errno::EPERM)),
        _ => Err(Errno::EINVAL),
    }
}

pub fn settimeofday(_: &mut Task, time: UserPtr<Timeval>, zone: UserPtr<Zone>) -> Result<()> {
    let time = time.read_optional()?.map(Timeval::nanos).transpose()?;
    if let Some(zone) = zone.read_optional()? {
        CLOCKS.set_zone(&zone, time.is_none())?;
    }
    time.map_or(Ok(()), |time| CLOCKS.set(time))
}

pub fn adjtimex(task: &mut Task, place: UserPtr<Adjustment>) -> Result<u32> {
    clock_adjtime(task, CLOCK_REALTIME as i32, place)
}

pub fn clock_adjtime(_: &mut Task, clock: i32, place: UserPtr<Adjustment>) -> Result<u32> {
    let (request, mut state) = (place.read()?, Adjustment::default());
    if clock as u32 != CLOCK_REALTIME {
        return Clock::decode(clock).read().and(Err(Errno::EOPNOTSUPP));
    }
    let condition = CLOCKS.adjust(&request, &mut state)?;
    place.write(&state).map(|()| condition)
}

pub fn nanosleep(task: &mut Task, time: UserPtr<Timespec>, left: UserPtr<Timespec>) -> Result<()> {
    clock_nanosleep(task, CLOCK_MONOTONIC as i32, 0, time, left)
}

fn check_sleep_on(task: &Task, id: i32) -> Result<()> {
    // `pthread_getcpuclockid` puts an inverted id above this bit and two more.
    const OF_THREAD: i32 = 4;
    match id as u32 {
        CLOCK_MONOTONIC_RAW
        | CLOCK_MONOTONIC_COARSE
        | CLOCK_REALTIME_COARSE
        | CLOCK_THREAD_CPUTIME_ID => Err(Errno::EOPNOTSUPP),
        CLOCK_REALTIME_ALARM | CLOCK_BOOTTIME_ALARM if !task.is_capable(CAP_WAKE_ALARM) => {
            Err(Errno::EPERM)
        }
        _ if id < 0 && id & OF_THREAD != 0 && [0, task.tid().0].contains(&(!(id >> 3) as u32)) => {
            Err(Errno::EINVAL)
        }
        _ => Ok(()),
    }
}

pub fn clock_nanosleep(
    task: &mut Task,
    id: i32,
    flags: u32,
    time: UserPtr<Timespec>,
    left: UserPtr<Timespec>,
) -> Result<()> {
    check_sleep_on(task, id)?;
    let absolute = flags & TIMER_ABSTIME != 0;
    let clock = match Clock::decode(id) {
        // A length of time stays the same when the wall clock is stepped.
        Clock::Wall | Clock::Atomic if !absolute => Clock::Monotonic,
        clock => clock,
    };
    // This deadline is on `clock`, whichever that is.
    let end = task.deadline(|| {
        let start = if absolute { 0 } else { clock.read()? };
        Ok(Instant(start).after(time.read()?.nanos()?))
    })?;
    let _watch = matches!(clock, Clock::Wall | Clock::Atomic).then(|| task.watch_wall_clock());
    match clock.sleep(end.0) {
        Err(Errno::EINTR) => {
            let remaining = end.0.saturating_sub(clock.read()?);
            if remaining == 0 {
                return Ok(());
            }
            if !absolute {
                left.write_optional(&Timespec::from_nanos(remaining))?;
            }
            Err(task.resume_until(end))
        }
        outcome => outcome,
    }
}
