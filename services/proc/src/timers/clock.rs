//! The clocks that a timer can follow, and Linux's numbers for them.

use linux_raw_sys::general as linux;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, Instant, ThreadId, info, time};

use super::TICK_NANOS;
use crate::table::Table;
use crate::usage;

// `clock_getcpuclockid` puts an inverted id above a thread bit and two bits of kind.
const KIND_MASK: i32 = 3;
const USER_TIME: i32 = 1;
const DEVICE: i32 = 3;
const OF_THREAD: i32 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    #[default]
    Monotonic,
    Wall,
    Atomic,
    /// Time on a core.
    Cpu {
        id: Pid,
        thread: bool,
        user_only: bool,
    },
}

impl Table {
    pub fn find_clock(&self, caller: ThreadId, number: i32) -> Result<Clock> {
        let (id, thread) = match number as u32 {
            linux::CLOCK_REALTIME | linux::CLOCK_REALTIME_COARSE | linux::CLOCK_REALTIME_ALARM => {
                return Ok(Clock::Wall);
            }
            linux::CLOCK_MONOTONIC
            | linux::CLOCK_MONOTONIC_RAW
            | linux::CLOCK_MONOTONIC_COARSE
            | linux::CLOCK_BOOTTIME
            | linux::CLOCK_BOOTTIME_ALARM => return Ok(Clock::Monotonic),
            linux::CLOCK_TAI => return Ok(Clock::Atomic),
            linux::CLOCK_PROCESS_CPUTIME_ID => (0, false),
            linux::CLOCK_THREAD_CPUTIME_ID => (0, true),
            _ if number < 0 && number & KIND_MASK != DEVICE => {
                (!(number >> 3), number & OF_THREAD != 0)
            }
            _ => return Err(Errno::EINVAL),
        };
        let own = self.threads.get(caller)?;
        let id = if thread {
            let target = self.named_thread(caller, id).ok();
            target.filter(|target| target.process == own.process).map(|target| target.tid)
        } else if id == 0 || id as u32 == own.tid.0 {
            Some(own.process)
        } else {
            self.processes.get(Pid(id as u32)).ok().map(|process| process.pid)
        };
        let user_only = number < 0 && number & KIND_MASK == USER_TIME;
        Ok(Clock::Cpu { id: id.ok_or(Errno::EINVAL)?, thread, user_only })
    }

    /// As [`find_clock`](Self::find_clock), for a clock that the caller may set a timer on.
    pub(super) fn find_timer_clock(&self, caller: ThreadId, number: i32) -> Result<Clock> {
        match number as u32 {
            linux::CLOCK_MONOTONIC_RAW
            | linux::CLOCK_MONOTONIC_COARSE
            | linux::CLOCK_REALTIME_COARSE => return Err(Errno::EOPNOTSUPP),
            linux::CLOCK_REALTIME_ALARM | linux::CLOCK_BOOTTIME_ALARM => {
                self.credentials(caller)?.require(linux::CAP_WAKE_ALARM)?;
            }
            _ => {}
        }
        self.find_clock(caller, number)
    }

    /// `None` once its thread or process is gone.
    pub fn read_clock(&self, clock: Clock) -> Option<u64> {
        Some(match clock {
            Clock::Monotonic => time::now().0,
            Clock::Wall => time::wall_clock(),
            Clock::Atomic => time::wall_clock() + self.deadlines.tai_offset,
            Clock::Cpu { id, thread, user_only } => {
                let usage = if thread {
                    usage::of_thread(self.threads.find(id).ok()?.id)
                } else {
                    self.usage_of(self.processes.get(id).ok()?)
                };
                usage.cpu_time.saturating_sub(if user_only { usage.system_time } else { 0 })
            }
        })
    }

    /// The first moment at which `clock` could show `value`, unless it is stepped.
    pub(super) fn soonest(&self, clock: Clock, value: u64) -> Option<Instant> {
        Some(match clock {
            Clock::Monotonic => Instant(value),
            Clock::Wall => time::at_wall_clock(value),
            Clock::Atomic => time::at_wall_clock(value.saturating_sub(self.deadlines.tai_offset)),
            Clock::Cpu { thread, .. } => {
                let cores = if thread { 1 } else { info().cpus.into() };
                match value.saturating_sub(self.read_clock(clock)?) {
                    0 => time::now(),
                    left => time::now().after((left / cores).max(TICK_NANOS)),
                }
            }
        })
    }
}
