//! The timers behind `timerfd`, which belong to an open file and not to a process.

use alloc::sync::Arc;

use linux_raw_sys::general::{
    CLOCK_BOOTTIME, CLOCK_BOOTTIME_ALARM, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_REALTIME_ALARM,
    TFD_TIMER_ABSTIME, TFD_TIMER_CANCEL_ON_SET,
};
use tessera_interfaces::Result;
use tessera_interfaces::processes::TimerSetting;
use tessera_interfaces::readiness::{ListId, PollEvents, publish};
use tessera_interfaces::timers::TimerFileId;
use tessera_runtime::sync::Condvar;
use tessera_runtime::{Errno, Instant, ThreadId, Wait, time};

use super::{Clock, Countdown, Owner};
use crate::Proc;
use crate::table::Table;

#[derive(Default)]
pub struct Timer {
    pub countdown: Countdown,
    clock: Clock,
    /// Not yet read.
    expirations: u64,
    cancels_on_step: bool,
    /// The wall clock has been stepped, and its reader is yet to hear of that.
    cancelled: bool,
    list: Option<ListId>,
    readers: Arc<Condvar>,
}

impl Timer {
    fn set_expirations(&mut self, count: u64) {
        self.expirations = count;
        let ready = if count == 0 { PollEvents::empty() } else { PollEvents::IN };
        if let Some(list) = self.list {
            publish(list, ready, ready);
        }
        if count != 0 {
            self.readers.notify_all();
        }
    }

    fn report_cancellation(&mut self) -> Result<()> {
        let cancelled = self.cancels_on_step && core::mem::take(&mut self.cancelled);
        if cancelled { Err(Errno::ECANCELED) } else { Ok(()) }
    }
}

impl Table {
    pub(super) fn timer_file(&mut self, id: TimerFileId) -> Result<&mut Timer> {
        self.deadlines.files.get_mut(&id).ok_or(Errno::EBADF)
    }

    pub fn open_timer_file(&mut self, caller: ThreadId, clock: i32) -> Result<TimerFileId> {
        let (CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME | CLOCK_REALTIME_ALARM
        | CLOCK_BOOTTIME_ALARM) = clock as u32
        else {
            return Err(Errno::EINVAL);
        };
        let clock = self.find_timer_clock(caller, clock)?;
        self.deadlines.last_file += 1;
        let id = TimerFileId(self.deadlines.last_file);
        self.deadlines.files.insert(id, Timer { clock, ..Timer::default() });
        Ok(id)
    }

    pub fn close_timer_file(&mut self, id: TimerFileId) -> Result<()> {
        self.timer_file(id)?;
        self.arm(Owner::File(id), None);
        self.deadlines.files.remove(&id);
        Ok(())
    }

    /// Returns the old setting. `ECANCELED` leaves the timer set, as on Linux.
    pub fn set_timer_file(
        &mut self,
        id: TimerFileId,
        flags: u32,
        new: TimerSetting,
    ) -> Result<TimerSetting> {
        let (timer, absolute) = (self.timer_file(id)?, flags & TFD_TIMER_ABSTIME != 0);
        let clock = timer.clock;
        timer.cancels_on_step =
            clock == Clock::Wall && absolute && flags & TFD_TIMER_CANCEL_ON_SET != 0;
        timer.set_expirations(0);
        let outcome = if new.value == 0 { Ok(()) } else { timer.report_cancellation() };
        let old = self.reset(Owner::File(id), clock, absolute, new);
        outcome.map(|()| old)
    }

    pub fn get_timer_file(&mut self, id: TimerFileId) -> Result<TimerSetting> {
        self.timer_file(id)?;
        Ok(self.setting(Owner::File(id)))
    }

    pub fn set_expirations(&mut self, id: TimerFileId, count: u64) -> Result<()> {
        let timer = self.timer_file(id)?;
        if count == 0 {
            return Err(Errno::EINVAL);
        }
        timer.report_cancellation().map(|()| timer.set_expirations(count))
    }

    pub fn watch_timer_file(&mut self, id: TimerFileId, list: ListId) -> Result<()> {
        let timer = self.timer_file(id)?;
        timer.list = Some(list);
        timer.set_expirations(timer.expirations);
        Ok(())
    }

    pub(super) fn fire_timer_file(&mut self, id: TimerFileId) {
        if let Ok(timer) = self.timer_file(id) {
            timer.set_expirations(timer.expirations.saturating_add(1));
        }
    }

    /// Wakes those who asked to hear of a step of the wall clock.
    pub fn cancel_timer_files(&mut self) {
        for timer in self.deadlines.files.values_mut().filter(|timer| timer.cancels_on_step) {
            timer.cancelled = true;
            timer.set_expirations(timer.expirations.saturating_add(1));
        }
    }

    pub(super) fn take_expirations(&mut self, id: TimerFileId) -> Result<u64> {
        let timer = self.timer_file(id)?;
        let count = timer.expirations;
        if count != 0 {
            timer.set_expirations(0);
        }
        timer.report_cancellation()?;
        match count {
            0 => Err(Errno::EAGAIN),
            _ if timer.countdown.has_fired() => {
                Ok(count.saturating_add(self.repeat(Owner::File(id))))
            }
            _ => Ok(count),
        }
    }
}

impl Proc {
    pub(crate) fn read_timer_file(&self, id: TimerFileId, nonblocking: bool) -> Result<u64> {
        let mut table = self.table.lock();
        loop {
            table.fire_timers(time::now());
            let taken = table.take_expirations(id);
            self.review_timers(&table);
            if taken != Err(Errno::EAGAIN) || nonblocking {
                return taken;
            }
            let readers = table.timer_file(id)?.readers.clone();
            readers.wait(&mut table, Wait::Interruptible, Instant::NEVER)?;
        }
    }
}
