//! The end of threads and processes, and what becomes of their children.

use core::mem::take;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::SA_NOCLDWAIT;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{SpaceId, ThreadId};

use crate::signal::Signal;
use crate::table::{INIT, Table};
use crate::task::Job;
use crate::usage;
use crate::wait::Change;

impl Table {
    /// Decides how a process ends, unless that is decided, and kills its threads but `spared`.
    pub fn end_process(&mut self, pid: Pid, ending: Change, spared: Option<ThreadId>) {
        let process = &mut self.processes[pid];
        if process.ending.is_some() {
            return;
        }
        process.ending = Some(ending);
        process.publish_account();
        process.job = Job::Running;
        for &id in &process.threads {
            if Some(id) == spared {
                // It is on its way out, and an interruption would only cut its cleaning up short.
                self.threads[id].killed = true;
            } else {
                self.threads[id].kill();
            }
        }
        self.set_change(pid, None);
    }

    pub fn begin_exit(&mut self, caller: ThreadId, code: u8, group: bool) -> Result<()> {
        let thread = self.threads.get(caller)?;
        // A thread that `exec` has killed must not take the new program with it.
        if !thread.killed && (group || self.processes[thread.process].threads.len() == 1) {
            self.end_process(thread.process, Change::Exited(code), Some(caller));
        }
        Ok(())
    }

    /// The session that loses its leader if `thread` exits now.
    pub fn session_ending_with(&self, thread: ThreadId) -> Result<Option<Pid>> {
        let process = self.process_of(thread)?;
        Ok((process.session == process.pid && process.threads.len() == 1).then_some(process.pid))
    }

    pub fn exit_thread(&mut self, caller: ThreadId, code: u8) -> Result<()> {
        let pid = self.threads.get(caller)?.process;
        self.drop_tracees(pid, caller);
        self.processes[pid].dump.take_if(|dump| dump.writer == caller);
        let mut thread = self.threads.remove(caller)?;
        thread.close_account();
        let siblings = &mut self.processes[pid].threads;
        siblings.swap_remove(thread.place);
        if let Some(&moved) = siblings.get(thread.place) {
            self.threads[moved].place = thread.place;
        }
        self.tell_watchers(thread.tid);
        let process = &mut self.processes[pid];
        usage::add(&mut process.past_usage, usage::of_thread(caller));
        if thread.tid == pid {
            process.last_traits = Some(thread.traits);
        } else if thread.traced {
            self.end_tracee(thread.tid, code);
        }
        let process = &mut self.processes[pid];
        self.hierarchy.count_tasks(process);
        let Some(&heir) = process.threads.first() else {
            self.finish_process(pid, code);
            return Ok(());
        };
        process.events.notify_all();
        let children = take(&mut process.children);
        for &child in &children {
            if self.processes[child].parent_thread == caller {
                self.change_parent_thread(child, heir);
            }
        }
        // Nothing above reads or changes this process's children.
        self.processes[pid].children = children;
        self.review_signal_watches(pid, 0);
        self.hand_on_signals(pid);
        self.complete_stop(pid);
        Ok(())
    }

    fn finish_process(&mut self, pid: Pid, code: u8) {
        let process = &mut self.processes[pid];
        let ending = *process.ending.get_or_insert(Change::Exited(code));
        let ran = take(&mut process.space) != SpaceId(0);
        assert!(pid != INIT || !ran, "process 1 has ended ({ending:?}), and the system needs it");
        process.job = Job::Running;
        let (parent, group, session) = (process.parent, process.group, process.session);
        self.disenrol(pid);
        self.cancel_timers(pid);
        if !ran {
            return self.release(pid);
        }
        self.tell_watchers(pid);
        self.give_away_children(pid);
        self.hang_up_if_orphaned(group, session, parent);
        self.settle_death(pid);
    }

    fn give_away_children(&mut self, pid: Pid) {
        let process = &mut self.processes[pid];
        let children = take(&mut process.children);
        if children.is_empty() {
            return;
        }
        process.changed_children.clear();
        let mut reaper = process.parent;
        while reaper != INIT && !self.processes[reaper].subreaper {
            reaper = self.processes[reaper].parent;
        }
        let heir = self.processes[reaper].threads[0];
        // All move first: what follows sends signals, and those may be reported to a parent.
        for &child in &children {
            self.processes[reaper].children.insert(child);
            let process = &mut self.processes[child];
            process.parent = reaper;
            process.exit_signal = Some(Signal::CHILD);
            for &id in &process.threads {
                self.threads[id].persona.parent.store(reaper.0, Relaxed);
            }
        }
        for child in children {
            self.change_parent_thread(child, heir);
            let process = &self.processes[child];
            let (group, session) = (process.group, process.session);
            match process.change {
                Some(ending) if process.is_zombie() => self.announce_death(child, ending),
                change => self.set_change(child, change),
            }
            self.hang_up_if_orphaned(group, session, pid);
        }
    }

    fn change_parent_thread(&mut self, child: Pid, heir: ThreadId) {
        let process = &mut self.processes[child];
        process.parent_thread = heir;
        if let Some(signal) = process.parent_death_signal {
            self.signal_from_kernel(child, signal);
        }
    }

    /// Tells the parent, and leaves a zombie unless the parent has asked for none.
    pub fn announce_death(&mut self, pid: Pid, ending: Change) {
        let process = &self.processes[pid];
        let parent = &self.processes[process.parent];
        let mut signal = process.exit_signal;
        let mut unwanted = false;
        if signal == Some(Signal::CHILD) {
            let ignored = parent.dispositions.ignored() & Signal::CHILD.bit() != 0;
            unwanted = ignored || parent.dispositions.has_flag(Signal::CHILD, SA_NOCLDWAIT);
            signal = signal.filter(|_| !ignored);
        }
        self.set_change(pid, Some(ending));
        if let Some(signal) = signal {
            self.signal_parent(pid, signal, ending);
        }
        if unwanted {
            self.release(pid);
        }
    }

    /// Forgets a process that has no threads.
    pub fn release(&mut self, pid: Pid) {
        let process = &mut self.processes[pid];
        self.groups.leave(pid, process.group);
        self.hierarchy.set_count(&mut process.membership, 0);
        let parent = process.parent;
        if let Ok(parent) = self.processes.get_mut(parent) {
            parent.children.remove(&pid);
            parent.changed_children.remove(&pid);
            // Another waiter may have nothing left to wait for.
            parent.events.notify_all();
        }
        self.processes.remove(pid);
        self.tell_watchers(pid);
    }
}
