//! Telling a tracer of its tracees' stops and ends. A process's parent hears of its end only once
//! tracers have heard of the end of each of its threads.

use linux_raw_sys::general::{SA_NOCLDSTOP, WEXITED, WNOWAIT};
use tessera_interfaces::Pid;
use tessera_interfaces::processes::Waited;

use crate::signal::Signal;
use crate::table::Table;
use crate::wait::{Change, Query};

impl Table {
    pub(super) fn tell_tracer(&mut self, tid: Pid, change: Change) {
        let tracee = &self.tracees[&tid];
        let tracer = &self.processes[tracee.link.tracer];
        tracer.events.notify_all();
        let deaf = tracer.dispositions.ignored() & Signal::CHILD.bit() != 0
            || !change.is_end() && tracer.dispositions.has_flag(Signal::CHILD, SA_NOCLDSTOP);
        if !deaf {
            self.signal_change(tracer.pid, tracee.process, tid, Signal::CHILD, change);
        }
    }

    /// A traced thread that leads no process has exited.
    pub fn end_tracee(&mut self, tid: Pid, code: u8) {
        let end = self.processes[self.tracees[&tid].process].ending.unwrap_or(Change::Exited(code));
        self.tracee(tid).end = Some(end);
        self.tell_tracer(tid, end);
    }

    /// Tells whoever is next to hear of it, if the process has ended.
    pub fn settle_death(&mut self, pid: Pid) {
        let process = &self.processes[pid];
        match (process.ending.filter(|_| process.is_zombie()), process.traced_threads) {
            (Some(ending), 0) => self.announce_death(pid, ending),
            (Some(ending), 1) if self.tracees.contains_key(&pid) => self.tell_tracer(pid, ending),
            _ => {}
        }
    }

    fn news_of(&self, tid: Pid) -> Option<Change> {
        let tracee = &self.tracees[&tid];
        let process = &self.processes[tracee.process];
        match self.stop_of(tid) {
            Some(stop) => (!stop.reported).then_some(Change::Trapped(stop.status)),
            None if tid != process.pid => tracee.end,
            None => process.ending.filter(|_| process.is_zombie() && process.traced_threads == 1),
        }
    }

    /// The tracees of the process `waiter` that a wait is for.
    pub fn awaited_tracees<'a>(
        &'a self,
        waiter: Pid,
        query: &'a Query,
    ) -> impl Iterator<Item = Pid> {
        self.processes[waiter].tracees.iter().copied().filter(move |tid| {
            let tracee = &self.tracees[tid];
            query.selects(*tid, self.processes[tracee.process].group, tracee.link.thread)
        })
    }

    /// As [`collect`](Self::collect), from among the waiter's tracees.
    pub fn collect_tracee(&mut self, waiter: Pid, query: &Query) -> Option<Waited> {
        let (tid, change) = self.awaited_tracees(waiter, query).find_map(|tid| {
            let wanted = |change: &Change| !change.is_end() || query.has(WEXITED);
            Some((tid, self.news_of(tid).filter(wanted)?))
        })?;
        let process = &self.processes[self.tracees[&tid].process];
        let (waited, is_child) = (self.waited(process, tid, change), process.parent == waiter);
        if query.has(WNOWAIT) {
            return Some(waited);
        }
        if !change.is_end() {
            self.tracee(tid).stop.iter_mut().for_each(|stop| stop.reported = true);
        } else if tid == process.pid && is_child {
            self.unlink(tid);
            self.reap(tid, waited.usage);
        } else {
            self.detach(tid);
        }
        Some(waited)
    }
}
