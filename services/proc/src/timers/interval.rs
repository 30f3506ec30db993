//! A process's three interval timers, and its `RLIMIT_CPU`.

use linux_raw_sys::general::{ITIMER_PROF, ITIMER_REAL, ITIMER_VIRTUAL, RLIMIT_CPU};
use tessera_interfaces::processes::TimerSetting;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::Errno;

use super::{Clock, Owner};
use crate::limits::UNLIMITED;
use crate::signal::Signal;
use crate::table::Table;
use crate::usage::SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Real,
    Virtual,
    Profiling,
    CpuLimit,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::Real, Self::Virtual, Self::Profiling, Self::CpuLimit];

    pub fn of_interval_timer(which: u32) -> Result<Self> {
        match which {
            ITIMER_REAL => Ok(Self::Real),
            ITIMER_VIRTUAL => Ok(Self::Virtual),
            ITIMER_PROF => Ok(Self::Profiling),
            _ => Err(Errno::EINVAL),
        }
    }

    fn clock(self, pid: Pid) -> Clock {
        match self {
            Self::Real => Clock::Monotonic,
            _ => Clock::Cpu { id: pid, thread: false, user_only: self == Self::Virtual },
        }
    }
}

impl Table {
    /// Returns the old setting.
    pub fn interval_timer(
        &mut self,
        pid: Pid,
        kind: Kind,
        new: Option<TimerSetting>,
    ) -> TimerSetting {
        let owner = Owner::Interval(pid, kind);
        let fired = self.countdown(owner).has_fired();
        let old = match new {
            None => self.setting(owner),
            Some(TimerSetting { value: 0, .. }) if kind == Kind::Real => {
                self.reset(owner, kind.clock(pid), false, TimerSetting::default())
            }
            Some(new) => self.reset(owner, kind.clock(pid), false, new),
        };
        TimerSetting { value: if fired { 0 } else { old.value }, ..old }
    }

    pub(super) fn alarm_taken(&mut self, pid: Pid) {
        let owner = Owner::Interval(pid, Kind::Real);
        if self.countdown(owner).has_fired() {
            self.repeat(owner);
        }
    }

    pub fn watch_cpu_limit(&mut self, pid: Pid) {
        let (process, kind) = (&self.processes[pid], Kind::CpuLimit);
        let seconds = process.limits[RLIMIT_CPU].soft;
        let value = if seconds == UNLIMITED || process.is_zombie() {
            if process.timers.intervals[kind as usize].check.is_none() {
                return;
            }
            0
        } else {
            seconds.saturating_mul(SECOND).max(1)
        };
        let setting = TimerSetting { value, interval: 0 };
        self.reset(Owner::Interval(pid, kind), kind.clock(pid), true, setting);
    }

    pub(super) fn fire_interval_timer(&mut self, pid: Pid, kind: Kind) {
        let signal = match kind {
            Kind::Real => Signal::ALARM,
            Kind::CpuLimit => self.pass_cpu_limit(pid),
            Kind::Virtual | Kind::Profiling => {
                self.repeat_unread(Owner::Interval(pid, kind));
                if kind == Kind::Virtual { Signal::VIRTUAL_ALARM } else { Signal::PROFILE }
            }
        };
        self.signal_from_kernel(pid, signal);
    }

    /// Linux raises the soft limit by a second each time, until it meets the hard one.
    fn pass_cpu_limit(&mut self, pid: Pid) -> Signal {
        let used = self.read_clock(Kind::CpuLimit.clock(pid)).unwrap_or(0);
        let limit = &mut self.processes[pid].limits[RLIMIT_CPU];
        if used / SECOND >= limit.hard {
            return Signal::KILL;
        }
        limit.soft += 1;
        self.watch_cpu_limit(pid);
        Signal::CPU_LIMIT
    }
}
