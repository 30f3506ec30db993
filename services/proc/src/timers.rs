//! Interval timers and `RLIMIT_CPU`, which one thread of proc's own watches.

use alloc::collections::BTreeSet;

use linux_raw_sys::general::{ITIMER_PROF, ITIMER_REAL, ITIMER_VIRTUAL, RLIMIT_CPU};
use tessera_interfaces::processes::TimerSetting;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, Instant, Wait, info, time};

use crate::Proc;
use crate::limits::UNLIMITED;
use crate::signal::Signal;
use crate::table::Table;
use crate::usage::SECOND;

/// The core has no timers on CPU time, so those are looked at when they could first be due, and no
/// more often than Linux's tick would.
const CPU_POLL_NANOS: u64 = 4_000_000;
/// What is left of a timer that is due but has not fired.
const ALMOST_DUE_NANOS: u64 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Real,
    Virtual,
    Profiling,
    CpuLimit,
}

impl Kind {
    pub fn of_interval_timer(which: u32) -> Result<Self> {
        match which {
            ITIMER_REAL => Ok(Self::Real),
            ITIMER_VIRTUAL => Ok(Self::Virtual),
            ITIMER_PROF => Ok(Self::Profiling),
            _ => Err(Errno::EINVAL),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Timer {
    /// On the clock of its kind.
    expiry: u64,
    interval: u64,
    /// Its place in [`Deadlines`], while it runs.
    check: Option<Instant>,
}

impl Timer {
    /// The first expiry after `now` that keeps its phase.
    fn next_expiry(&self, now: u64) -> u64 {
        let periods = now.saturating_sub(self.expiry) / self.interval + 1;
        self.expiry.saturating_add(periods.saturating_mul(self.interval))
    }
}

/// A process's, by [`Kind`].
#[derive(Default)]
pub struct Timers([Timer; 4]);

#[derive(Default)]
pub struct Deadlines {
    queue: BTreeSet<(Instant, Pid, Kind)>,
    /// When the timer thread will look next; `None` until it first has.
    wake: Option<Instant>,
}

impl Deadlines {
    fn earliest(&self) -> Instant {
        self.queue.first().map_or(Instant::NEVER, |first| first.0)
    }
}

impl Table {
    fn clock(&self, pid: Pid, kind: Kind) -> u64 {
        match kind {
            Kind::Real => time::now().0,
            _ => self.usage_of(&self.processes[pid]).cpu_time,
        }
    }

    fn timer(&mut self, pid: Pid, kind: Kind) -> &mut Timer {
        &mut self.processes[pid].timers.0[kind as usize]
    }

    fn disarm(&mut self, pid: Pid, kind: Kind) {
        if let Some(check) = self.timer(pid, kind).check.take() {
            self.deadlines.queue.remove(&(check, pid, kind));
        }
    }

    fn arm(&mut self, pid: Pid, kind: Kind, expiry: u64) {
        self.disarm(pid, kind);
        let check = if kind == Kind::Real {
            Instant(expiry)
        } else {
            let soonest = expiry.saturating_sub(self.clock(pid, kind)) / u64::from(info().cpus);
            time::now().after(soonest.max(CPU_POLL_NANOS))
        };
        let timer = self.timer(pid, kind);
        (timer.expiry, timer.check) = (expiry, Some(check));
        self.deadlines.queue.insert((check, pid, kind));
    }

    /// Returns the old setting.
    pub fn interval_timer(
        &mut self,
        pid: Pid,
        kind: Kind,
        new: Option<TimerSetting>,
    ) -> TimerSetting {
        let now = self.clock(pid, kind);
        let Timer { expiry, interval, check } = *self.timer(pid, kind);
        let value = check.map_or(0, |_| expiry.saturating_sub(now).max(ALMOST_DUE_NANOS));
        if let Some(new) = new {
            let off = new.value == 0;
            self.timer(pid, kind).interval =
                if off && kind == Kind::Real { 0 } else { new.interval };
            if off {
                self.disarm(pid, kind);
            } else {
                self.arm(pid, kind, now.saturating_add(new.value));
            }
        }
        TimerSetting { interval, value }
    }

    /// The real timer starts again only once its signal is taken, as on Linux, so that a tiny
    /// interval cannot keep the timer thread busy.
    pub fn alarm_taken(&mut self, pid: Pid) {
        let timer = *self.timer(pid, Kind::Real);
        if timer.check.is_none() && timer.interval != 0 {
            self.arm(pid, Kind::Real, timer.next_expiry(time::now().0));
        }
    }

    pub fn watch_cpu_limit(&mut self, pid: Pid) {
        let process = &self.processes[pid];
        let seconds = process.limits[RLIMIT_CPU].soft;
        if seconds == UNLIMITED || process.is_zombie() {
            self.disarm(pid, Kind::CpuLimit);
        } else {
            self.arm(pid, Kind::CpuLimit, seconds.saturating_mul(SECOND));
        }
    }

    pub fn cancel_timers(&mut self, pid: Pid) {
        let timers = core::mem::take(&mut self.processes[pid].timers);
        let kinds = [Kind::Real, Kind::Virtual, Kind::Profiling, Kind::CpuLimit];
        for (timer, kind) in timers.0.iter().zip(kinds) {
            if let Some(check) = timer.check {
                self.deadlines.queue.remove(&(check, pid, kind));
            }
        }
    }

    /// Looks at every timer whose check is due by `now`.
    pub fn fire_timers(&mut self, now: Instant) {
        while let Some(&(_, pid, kind)) = self.deadlines.queue.first().filter(|due| due.0 <= now) {
            self.disarm(pid, kind);
            let (clock, timer) = (self.clock(pid, kind), *self.timer(pid, kind));
            let signal = match kind {
                Kind::Real => Signal::ALARM,
                _ if clock < timer.expiry => {
                    self.arm(pid, kind, timer.expiry);
                    continue;
                }
                Kind::CpuLimit => self.pass_cpu_limit(pid, clock),
                Kind::Virtual | Kind::Profiling => {
                    if timer.interval != 0 {
                        self.arm(pid, kind, timer.next_expiry(clock));
                    }
                    if kind == Kind::Virtual { Signal::VIRTUAL_ALARM } else { Signal::PROFILE }
                }
            };
            self.signal_from_kernel(pid, signal);
        }
    }

    /// Linux raises the soft limit by a second each time, until it meets the hard one.
    fn pass_cpu_limit(&mut self, pid: Pid, used: u64) -> Signal {
        let limit = &mut self.processes[pid].limits[RLIMIT_CPU];
        if used / SECOND >= limit.hard {
            return Signal::KILL;
        }
        limit.soft += 1;
        self.watch_cpu_limit(pid);
        Signal::CPU_LIMIT
    }
}

impl Proc {
    pub(crate) fn run_timers(&self) {
        let mut table = self.table.lock();
        loop {
            table.fire_timers(time::now());
            let wake = table.deadlines.earliest();
            table.deadlines.wake = Some(wake);
            let _ = self.timers_changed.wait(&mut table, Wait::Uninterruptible, wake);
        }
    }

    /// Follows anything that may have armed a timer.
    pub(crate) fn review_timers(&self, table: &Table) {
        if table.deadlines.wake.is_some_and(|wake| table.deadlines.earliest() < wake) {
            self.timers_changed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_timer_skips_periods_and_keeps_its_phase() {
        let timer = Timer { expiry: 100, interval: 30, check: None };
        assert_eq!([100, 129, 130, 200].map(|now| timer.next_expiry(now)), [130, 130, 160, 220]);
        assert_eq!(Timer { interval: u64::MAX, ..timer }.next_expiry(200), u64::MAX);
    }
}
