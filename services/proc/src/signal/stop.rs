//! Stopping and continuing a process.

use linux_raw_sys::general::SA_NOCLDSTOP;
use tessera_interfaces::Pid;
use tessera_runtime::ThreadId;

use super::Signal;
use crate::table::Table;
use crate::task::Job;
use crate::wait::Change;

impl Table {
    /// `first` has taken the signal; the other threads are called in to stop too.
    pub(super) fn begin_stop(&mut self, pid: Pid, first: ThreadId, signal: Signal) {
        let process = &self.processes[pid];
        // Nobody would continue an orphaned group, so the terminal's stops pass it by.
        if signal != Signal::STOP && self.is_orphaned(process.group) {
            return;
        }
        for &id in &process.threads {
            let thread = &mut self.threads[id];
            // A traced thread may be running in a process that is stopped already.
            thread.stopped &= !thread.traced;
            if id != first {
                thread.interrupt();
            }
        }
        let process = &mut self.processes[pid];
        process.stopped_by = Some(signal);
        if process.job != Job::Stopped {
            process.job = Job::Stopping(signal);
        }
        self.tell_seized(pid);
    }

    /// Tells the parent, if the last thread has now stopped.
    pub fn complete_stop(&mut self, pid: Pid) {
        let process = &self.processes[pid];
        if let Job::Stopping(signal) = process.job
            && self.threads_of(process).all(|thread| thread.stopped)
        {
            self.processes[pid].job = Job::Stopped;
            self.report_job(pid, Change::Stopped(signal));
        }
    }

    pub(super) fn resume(&mut self, pid: Pid) {
        self.tell_seized(pid);
        let process = &mut self.processes[pid];
        if core::mem::take(&mut process.job) == Job::Running {
            return;
        }
        process.threads.iter().for_each(|&id| self.threads[id].stopped = false);
        process.events.notify_all();
        self.report_job(pid, Change::Continued);
    }

    fn report_job(&mut self, pid: Pid, change: Change) {
        self.set_change(pid, Some(change));
        let Ok(parent) = self.processes.get(self.processes[pid].parent) else { return };
        if !Signal::CHILD.is_in(parent.dispositions.ignored())
            && !parent.dispositions.has_flag(Signal::CHILD, SA_NOCLDSTOP)
        {
            self.signal_parent(pid, Signal::CHILD, change);
        }
    }
}
