//! Interval timers and POSIX timers, which proc keeps.

use linux_raw_sys::general::TIMER_ABSTIME;
use tessera_interfaces::processes::TimerSetting;
use tessera_interfaces::timers::SignalEvent;

use crate::task::Task;
use crate::timespec::Time;
use crate::user::{UserPtr, require};
use crate::{PROCESSES, Result, TIMERS};

/// `struct itimerspec`, or with a `UNIT` of 1000 `struct itimerval`: the interval, then the value.
pub type Place<const UNIT: u64 = 1> = UserPtr<[Time<UNIT>; 2]>;

pub fn decode<const UNIT: u64>([interval, value]: [Time<UNIT>; 2]) -> Result<TimerSetting> {
    Ok(TimerSetting { interval: interval.nanos()?, value: value.nanos()? })
}

/// Rounds up, so that a timer about to fire does not look as if it were off.
pub fn encode<const UNIT: u64>(setting: TimerSetting) -> [Time<UNIT>; 2] {
    [setting.interval, setting.value].map(|nanos| Time::from_nanos(nanos.saturating_add(UNIT - 1)))
}

/// The setting that a call to proc fills in.
pub fn fetch(call: impl FnOnce(&mut TimerSetting) -> Result<()>) -> Result<TimerSetting> {
    let mut setting = TimerSetting::default();
    call(&mut setting).map(|()| setting)
}

pub fn exchange_timer(which: u32, new: Option<TimerSetting>) -> Result<TimerSetting> {
    let TimerSetting { interval, value } = new.unwrap_or_default();
    fetch(|old| PROCESSES.interval_timer(which, new.is_some(), value, interval, old))
}

pub fn getitimer(_: &mut Task, which: u32, into: Place<1000>) -> Result<()> {
    into.write(&encode(exchange_timer(which, None)?))
}

pub fn setitimer(_: &mut Task, which: u32, new: Place<1000>, old: Place<1000>) -> Result<()> {
    let new = decode(new.read_optional()?.unwrap_or_default())?;
    old.write_optional(&encode(exchange_timer(which, Some(new))?))
}

pub fn create(
    _: &mut Task,
    clock: i32,
    event: UserPtr<SignalEvent>,
    into: UserPtr<i32>,
) -> Result<()> {
    let timer = TIMERS.create(clock, event.read_optional()?.as_slice())?;
    into.write(&timer).inspect_err(|_| _ = TIMERS.delete(timer))
}

pub fn settime(_: &mut Task, timer: i32, flags: u32, new: Place, old: Place) -> Result<()> {
    require(!new.is_null())?;
    let (new, absolute) = (decode(new.read()?)?, flags & TIMER_ABSTIME != 0);
    let setting = fetch(|old| TIMERS.set(timer, absolute, new.value, new.interval, old))?;
    old.write_optional(&encode(setting))
}

pub fn gettime(_: &mut Task, timer: i32, into: Place) -> Result<()> {
    into.write(&encode(fetch(|setting| TIMERS.get(timer, setting))?))
}

pub fn getoverrun(_: &mut Task, timer: i32) -> Result<i32> {
    TIMERS.overruns(timer)
}

pub fn delete(_: &mut Task, timer: i32) -> Result<()> {
    TIMERS.delete(timer)
}
