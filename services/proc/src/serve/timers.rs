//! Timers and signal watches, for the shim.

use tessera_interfaces::processes::TimerSetting;
use tessera_interfaces::readiness::ListId;
use tessera_interfaces::timers::{SignalEvent, TimerFileId, Timers};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::thread::current;

use crate::Proc;
use crate::table::Table;

impl Proc {
    /// As [`with_timers`](Self::with_timers), for the caller's process.
    fn with_own_timers<R>(&self, change: impl FnOnce(&mut Table, Pid) -> Result<R>) -> Result<R> {
        self.with_timers(|table| change(table, table.threads.get(current())?.process))
    }
}

impl Timers for Proc {
    fn create(&self, clock: i32, event: &[SignalEvent]) -> Result<i32> {
        self.table.lock().create_timer(current(), clock, event.first())
    }

    fn set(
        &self,
        timer: i32,
        absolute: bool,
        value: u64,
        interval: u64,
        old: &mut TimerSetting,
    ) -> Result<()> {
        let new = TimerSetting { interval, value };
        *old = self.with_own_timers(|table, pid| table.set_timer(pid, timer, absolute, new))?;
        Ok(())
    }

    fn get(&self, timer: i32, setting: &mut TimerSetting) -> Result<()> {
        *setting = self.with_own_timers(|table, pid| table.get_timer(pid, timer))?;
        Ok(())
    }

    fn overruns(&self, timer: i32) -> Result<i32> {
        self.with_own_timers(|table, pid| table.timer_overruns(pid, timer))
    }

    fn delete(&self, timer: i32) -> Result<()> {
        self.with_own_timers(|table, pid| table.delete_timer(pid, timer))
    }

    fn open_file(&self, clock: i32) -> Result<TimerFileId> {
        self.table.lock().open_timer_file(current(), clock)
    }

    fn close_file(&self, file: TimerFileId) -> Result<()> {
        self.table.lock().close_timer_file(file)
    }

    fn set_file(
        &self,
        file: TimerFileId,
        flags: u32,
        value: u64,
        interval: u64,
        old: &mut TimerSetting,
    ) -> Result<()> {
        let new = TimerSetting { interval, value };
        *old = self.with_timers(|table| table.set_timer_file(file, flags, new))?;
        Ok(())
    }

    fn get_file(&self, file: TimerFileId, setting: &mut TimerSetting) -> Result<()> {
        *setting = self.with_timers(|table| table.get_timer_file(file))?;
        Ok(())
    }

    fn read_file(&self, file: TimerFileId, nonblocking: bool) -> Result<u64> {
        self.read_timer_file(file, nonblocking)
    }

    fn set_expirations(&self, file: TimerFileId, count: u64) -> Result<()> {
        self.table.lock().set_expirations(file, count)
    }

    fn watch_file(&self, file: TimerFileId, list: ListId) -> Result<()> {
        self.table.lock().watch_timer_file(file, list)
    }

    fn watch_signals(&self, list: ListId, set: u64) -> Result<()> {
        let mut table = self.table.lock();
        let pid = table.threads.get(current())?.process;
        table.watch_signals(pid, list, set)
    }

    fn unwatch_signals(&self, list: ListId) -> Result<()> {
        self.table.lock().unwatch_signals(list);
        Ok(())
    }
}
