//! Clocks, sleeps and interval timers.

use linux_raw_sys::general::{
    CLOCK_BOOTTIME, CLOCK_BOOTTIME_ALARM, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE,
    CLOCK_MONOTONIC_RAW, CLOCK_PROCESS_CPUTIME_ID, CLOCK_REALTIME, CLOCK_REALTIME_ALARM,
    CLOCK_REALTIME_COARSE, CLOCK_TAI, CLOCK_THREAD_CPUTIME_ID, TIMER_ABSTIME,
};
use tessera_interfaces::processes::TimerSetting;
use tessera_runtime::{Errno, Instant, Wait, info, thread, time};

use crate::task::Task;
use crate::timespec::{Timespec, Timeval};
use crate::user::UserPtr;
use crate::{PROCESSES, Result};

/// How often, at most, a sleep on a CPU clock looks at it.
const CPU_CLOCK_POLL_NANOS: u64 = 1_000_000;

/// `struct itimerval`: the interval, then the value.
type TimerPlace = UserPtr<[Timeval; 2]>;

#[derive(Clone, Copy)]
enum Clock {
    Wall,
    Monotonic,
    Cpu { id: i32, thread: bool },
}

impl Clock {
    fn decode(id: i32) -> Result<Self> {
        match id as u32 {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => {
                Ok(Self::Wall)
            }
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE => Ok(Self::Monotonic),
            CLOCK_BOOTTIME | CLOCK_BOOTTIME_ALARM => Ok(Self::Monotonic),
            CLOCK_PROCESS_CPUTIME_ID => Ok(Self::Cpu { id: 0, thread: false }),
            CLOCK_THREAD_CPUTIME_ID => Ok(Self::Cpu { id: 0, thread: true }),
            // `clock_getcpuclockid` puts an inverted id above a thread bit and two bits of kind, of
            // which 3 means a device's clock.
            _ if id < 0 && id & 3 != 3 => Ok(Self::Cpu { id: !(id >> 3), thread: id & 4 != 0 }),
            _ => Err(Errno::EINVAL),
        }
    }

    fn read(self) -> Result<u64> {
        match self {
            Self::Wall => Ok(time::wall_clock()),
            Self::Monotonic => Ok(time::now().0),
            Self::Cpu { id, thread } => PROCESSES.cpu_time(id, thread),
        }
    }

    /// Sleeps until the clock shows `end`.
    fn sleep(self, end: u64) -> Result<()> {
        while let Some(left @ 1..) = end.checked_sub(self.read()?) {
            let nap = match self {
                // Every core may be advancing it.
                Self::Cpu { .. } => (left / u64::from(info().cpus)).max(CPU_CLOCK_POLL_NANOS),
                _ => left,
            };
            thread::sleep_until(Wait::Interruptible, time::now().after(nap))?;
        }
        Ok(())
    }
}

pub fn clock_gettime(_: &mut Task, clock: i32, into: UserPtr<Timespec>) -> Result<()> {
    into.write(&Timespec::from_nanos(Clock::decode(clock)?.read()?))
}

pub fn clock_getres(_: &mut Task, clock: i32, into: UserPtr<Timespec>) -> Result<()> {
    Clock::decode(clock)?.read()?;
    into.write_optional(&Timespec::from_nanos(1))
}

pub fn gettimeofday(_: &mut Task, into: UserPtr<Timeval>, zone: UserPtr<[i32; 2]>) -> Result<()> {
    into.write_optional(&Timeval::from_nanos(time::wall_clock()))?;
    zone.write_optional(&[0; 2])
}

pub fn nanosleep(task: &mut Task, time: UserPtr<Timespec>, left: UserPtr<Timespec>) -> Result<()> {
    clock_nanosleep(task, CLOCK_MONOTONIC as i32, 0, time, left)
}

pub fn clock_nanosleep(
    task: &mut Task,
    id: i32,
    flags: u32,
    time: UserPtr<Timespec>,
    left: UserPtr<Timespec>,
) -> Result<()> {
    let clock = Clock::decode(id)?;
    match (id as u32, clock) {
        (CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_REALTIME_COARSE, _)
        | (CLOCK_THREAD_CPUTIME_ID, _) => return Err(Errno::EOPNOTSUPP),
        (_, Clock::Cpu { id, thread: true }) if id == 0 || id as u32 == task.tid().0 => {
            return Err(Errno::EINVAL);
        }
        _ => {}
    }
    let absolute = flags & TIMER_ABSTIME != 0;
    // This deadline is on `clock`, whichever that is.
    let end = task.deadline(|| {
        let start = if absolute { 0 } else { clock.read()? };
        Ok(Instant(start).after(time.read()?.nanos()?))
    })?;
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

pub fn exchange_timer(which: u32, new: Option<TimerSetting>) -> Result<TimerSetting> {
    let (setting, mut old) = (new.unwrap_or_default(), TimerSetting::default());
    PROCESSES.interval_timer(which, new.is_some(), setting.value, setting.interval, &mut old)?;
    Ok(old)
}

/// Rounds up, so that a timer about to fire does not look as if it were off.
fn encode_timer(setting: TimerSetting) -> [Timeval; 2] {
    [setting.interval, setting.value].map(|nanos| Timeval::from_nanos(nanos.saturating_add(999)))
}

pub fn getitimer(_: &mut Task, which: u32, into: TimerPlace) -> Result<()> {
    into.write(&encode_timer(exchange_timer(which, None)?))
}

pub fn setitimer(_: &mut Task, which: u32, new: TimerPlace, old: TimerPlace) -> Result<()> {
    let [interval, value] = new.read_optional()?.unwrap_or_default();
    let new = TimerSetting { interval: interval.nanos()?, value: value.nanos()? };
    old.write_optional(&encode_timer(exchange_timer(which, Some(new))?))
}
