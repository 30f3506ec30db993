//! POSIX timers. Each has at most one signal queued, which counts the expirations that it stands for.

use linux_raw_sys::general::{
    RLIMIT_SIGPENDING, SI_TIMER, SIGEV_NONE, SIGEV_SIGNAL, SIGEV_THREAD, SIGEV_THREAD_ID,
};
use tessera_interfaces::processes::TimerSetting;
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::timers::SignalEvent;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, ThreadId, time};

use super::{Clock, Countdown, Owner, TICK_NANOS};
use crate::signal::Signal;
use crate::table::Table;

/// Of all processes together, whatever their limits say.
const MAX_TIMERS: usize = 65536;

pub struct Timer {
    pub countdown: Countdown,
    clock: Clock,
    /// `None` for a timer that is only read.
    signal: Option<Signal>,
    thread: Option<Pid>,
    value: u64,
    /// As its last signal gave them.
    overruns: i32,
}

/// The first word of a timer's `siginfo` holds `si_timerid`, and above it `si_overrun`.
fn timer_of(info: &SignalInfo) -> Option<i32> {
    (info.code == SI_TIMER).then_some(info.fields[0] as i32)
}

impl Table {
    pub(super) fn posix_timer(&mut self, pid: Pid, id: i32) -> Result<&mut Timer> {
        self.processes[pid].timers.posix.get_mut(&id).ok_or(Errno::EINVAL)
    }

    fn recipient(&self, pid: Pid, event: &SignalEvent) -> Result<(Option<Signal>, Option<Pid>)> {
        let thread = match event.method {
            SIGEV_NONE => return Ok((None, None)),
            // The C library sees to the thread.
            SIGEV_SIGNAL | SIGEV_THREAD => None,
            SIGEV_THREAD_ID => {
                let thread = self.threads.find(Pid(event.thread)).ok();
                Some(thread.filter(|thread| thread.process == pid).ok_or(Errno::EINVAL)?.tid)
            }
            _ => return Err(Errno::EINVAL),
        };
        Ok((Some(Signal::new(event.signal)?), thread))
    }

    pub fn create_timer(
        &mut self,
        caller: ThreadId,
        clock: i32,
        event: Option<&SignalEvent>,
    ) -> Result<i32> {
        let (pid, clock) =
            (self.threads.get(caller)?.process, self.find_timer_clock(caller, clock)?);
        let (signal, thread) =
            event.map_or(Ok((Some(Signal::ALARM), None)), |event| self.recipient(pid, event))?;
        let process = &mut self.processes[pid];
        let timers = &mut process.timers;
        if timers.posix.len() as u64 >= process.limits[RLIMIT_SIGPENDING].soft
            || self.deadlines.posix_count >= MAX_TIMERS
        {
            return Err(Errno::EAGAIN);
        }
        let mut ids = (timers.next_id..=i32::MAX).chain(0..timers.next_id);
        let id = ids.find(|id| !timers.posix.contains_key(id)).ok_or(Errno::EAGAIN)?;
        timers.next_id = id.checked_add(1).unwrap_or(0);
        let (countdown, value) = (Countdown::default(), event.map_or(id as u64, |e| e.value));
        timers.posix.insert(id, Timer { countdown, clock, signal, thread, value, overruns: 0 });
        self.deadlines.posix_count += 1;
        Ok(id)
    }

    /// Returns the old setting.
    pub fn set_timer(
        &mut self,
        pid: Pid,
        id: i32,
        absolute: bool,
        new: TimerSetting,
    ) -> Result<TimerSetting> {
        let clock = self.posix_timer(pid, id)?.clock;
        self.read_clock(clock).ok_or(Errno::ESRCH)?;
        self.posix_timer(pid, id)?.overruns = 0;
        let new = if new.value == 0 { TimerSetting::default() } else { new };
        Ok(self.reset(Owner::Posix(pid, id), clock, absolute, new))
    }

    pub fn get_timer(&mut self, pid: Pid, id: i32) -> Result<TimerSetting> {
        self.posix_timer(pid, id)?;
        Ok(self.setting(Owner::Posix(pid, id)))
    }

    pub fn timer_overruns(&mut self, pid: Pid, id: i32) -> Result<i32> {
        Ok(self.posix_timer(pid, id)?.overruns)
    }

    /// A signal that it has queued stays.
    pub fn delete_timer(&mut self, pid: Pid, id: i32) -> Result<()> {
        self.posix_timer(pid, id)?;
        self.arm(Owner::Posix(pid, id), None);
        self.processes[pid].timers.posix.remove(&id);
        self.deadlines.posix_count -= 1;
        Ok(())
    }

    pub(super) fn delete_posix_timers(&mut self, pid: Pid) {
        while let Some((&id, _)) = self.processes[pid].timers.posix.first_key_value() {
            let _ = self.delete_timer(pid, id);
        }
    }

    /// A new program gets neither its process's POSIX timers nor their signals.
    pub fn forget_posix_timers(&mut self, caller: ThreadId) {
        let thread = &mut self.threads[caller];
        let pid = thread.process;
        let process = &mut self.processes[pid];
        if process.timers.next_id != 0 {
            for pending in [&mut thread.pending, &mut process.pending] {
                pending.retain(|info| timer_of(info).is_none());
            }
            thread.publish_pending(&process.pending);
            self.delete_posix_timers(pid);
            self.review_signal_watches(pid, 0);
        }
    }

    pub(super) fn fire_posix_timer(&mut self, pid: Pid, id: i32) {
        let Ok(&mut Timer { signal: Some(signal), thread, value, countdown, .. }) =
            self.posix_timer(pid, id)
        else {
            return;
        };
        let only = match thread.map(|tid| self.threads.find(tid)) {
            None => None,
            Some(Ok(thread)) if thread.process == pid => Some(thread.id),
            Some(_) => return,
        };
        let is_queued = |table: &Self| {
            let pending = only.map_or(&table.processes[pid].pending, |t| &table.threads[t].pending);
            pending.iter().any(|info| timer_of(info) == Some(id))
        };
        if is_queued(self) {
            return;
        }
        let fields = [id as u64, value, 0, 0];
        let info = SignalInfo { fields, ..signal.sent_by(SI_TIMER, Pid(0), 0) };
        let owner = Owner::Posix(pid, id);
        if self.send(pid, only, signal, &info).is_err() {
            // There was no room for the signal.
            self.schedule(owner, Some(time::now().after(TICK_NANOS)));
        } else if countdown.interval != 0 && !is_queued(self) {
            // The signal is ignored, so nobody will start the next period by taking it.
            self.repeat_unread(owner);
        }
    }

    /// Starts the next period of the timer that sent a signal, and fills in its `si_overrun`.
    #[inline]
    pub fn signal_taken(&mut self, pid: Pid, signal: Signal, info: &mut SignalInfo) {
        if signal == Signal::ALARM {
            self.alarm_taken(pid);
        }
        if let Some(id) = timer_of(info) {
            self.timer_signal_taken(pid, id, info);
        }
        self.review_signal_watches(pid, 0);
    }

    #[inline(never)]
    fn timer_signal_taken(&mut self, pid: Pid, id: i32, info: &mut SignalInfo) {
        if self.posix_timer(pid, id).is_ok_and(|timer| timer.countdown.has_fired()) {
            let overruns = self.repeat(Owner::Posix(pid, id)).min(i32::MAX as u64);
            info.fields[0] |= overruns << 32;
            let _ = self.posix_timer(pid, id).map(|timer| timer.overruns = overruns as i32);
        }
    }
}
