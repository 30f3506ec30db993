//! Keeping the poll lists of `signalfd`s in step with the signals that are pending.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use tessera_interfaces::readiness::{ListId, PollEvents, publish};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::Errno;

use crate::table::Table;

#[derive(Default)]
struct Watch {
    set: u64,
    /// Those that have polled the file.
    processes: Vec<Pid>,
}

#[derive(Default)]
pub struct Watches {
    by_list: BTreeMap<u32, Watch>,
    by_process: BTreeSet<(Pid, u32)>,
}

impl Watches {
    fn lists_of(&self, pid: Pid) -> impl Iterator<Item = u32> {
        self.by_process.range((pid, 0)..=(pid, u32::MAX)).map(|&(_, list)| list)
    }
}

impl Table {
    pub fn watch_signals(&mut self, pid: Pid, ListId(list): ListId, set: u64) -> Result<()> {
        let watch = self.signal_watches.by_list.entry(list).or_default();
        watch.set = set;
        watch.processes.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
        if self.signal_watches.by_process.insert((pid, list)) {
            watch.processes.push(pid);
        }
        self.publish_watch(list, 0);
        Ok(())
    }

    pub fn unwatch_signals(&mut self, ListId(list): ListId) {
        for pid in self.signal_watches.by_list.remove(&list).unwrap_or_default().processes {
            self.signal_watches.by_process.remove(&(pid, list));
        }
    }

    /// For a process that has ended.
    pub fn stop_watching_signals(&mut self, pid: Pid) {
        while let Some(list) = { self.signal_watches.lists_of(pid).next() } {
            self.signal_watches.by_process.remove(&(pid, list));
            if let Some(watch) = self.signal_watches.by_list.get_mut(&list) {
                watch.processes.retain(|&other| other != pid);
            }
            self.publish_watch(list, 0);
        }
    }

    /// Follows every change to a process's pending signals. `arrived` is the set of new ones.
    #[inline]
    pub fn review_signal_watches(&self, pid: Pid, arrived: u64) {
        if !self.signal_watches.by_process.is_empty() {
            self.signal_watches.lists_of(pid).for_each(|list| self.publish_watch(list, arrived));
        }
    }

    #[inline(never)]
    fn publish_watch(&self, list: u32, arrived: u64) {
        let Watch { set, processes } = &self.signal_watches.by_list[&list];
        let pending = processes.iter().map(|&pid| &self.processes[pid]).fold(0, |all, process| {
            let of_threads = self.threads_of(process).map(|thread| thread.pending.set());
            of_threads.fold(all | process.pending.set(), |all, more| all | more)
        });
        let readable =
            |signals: u64| if signals & set == 0 { PollEvents::empty() } else { PollEvents::IN };
        publish(ListId(list), readable(pending), readable(arrived));
    }
}
