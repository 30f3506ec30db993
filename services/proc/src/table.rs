//! The indexes of threads and processes, and the ids that name them.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use tessera_interfaces::{PID_LIMIT, Pid, Result};
use tessera_runtime::{Errno, ThreadId};

use crate::control_groups::Hierarchy;
use crate::credentials::Credentials;
use crate::groups::Groups;
use crate::handles::Watchers;
use crate::load::Load;
use crate::names::NodeNames;
use crate::task::{Process, Thread, Traits};
use crate::timers::Deadlines;
use crate::trace::Tracees;

pub const INIT: Pid = Pid(1);
/// The id that Linux starts again from.
const FIRST_REUSED_PID: u32 = 300;

/// Indexing is for ids that the table itself holds; one from a caller goes through `get`.
#[derive(Default)]
pub struct Threads {
    slots: Vec<Option<Box<Thread>>>,
    by_tid: BTreeMap<Pid, ThreadId>,
}

impl Threads {
    pub fn get(&self, id: ThreadId) -> Result<&Thread> {
        self.slots.get(id.0 as usize).and_then(Option::as_deref).ok_or(Errno::ESRCH)
    }

    pub fn get_mut(&mut self, id: ThreadId) -> Result<&mut Thread> {
        self.slots.get_mut(id.0 as usize).and_then(Option::as_deref_mut).ok_or(Errno::ESRCH)
    }

    pub fn find(&self, tid: Pid) -> Result<&Thread> {
        self.get(*self.by_tid.get(&tid).ok_or(Errno::ESRCH)?)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Thread> {
        self.by_tid.values().map(|&id| &self[id])
    }

    pub fn insert(&mut self, thread: Thread) {
        let index = thread.id.0 as usize;
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, || None);
        }
        self.by_tid.insert(thread.tid, thread.id);
        self.slots[index] = Some(Box::new(thread));
    }

    pub fn remove(&mut self, id: ThreadId) -> Result<Box<Thread>> {
        let thread = self.slots.get_mut(id.0 as usize).and_then(Option::take);
        thread.inspect(|thread| _ = self.by_tid.remove(&thread.tid)).ok_or(Errno::ESRCH)
    }

    pub fn renumber(&mut self, id: ThreadId, tid: Pid) {
        let old = core::mem::replace(&mut self[id].tid, tid);
        self.by_tid.remove(&old);
        self.by_tid.insert(tid, id);
    }
}

#[derive(Default)]
pub struct Processes(BTreeMap<Pid, Box<Process>>);

impl Processes {
    pub fn get(&self, pid: Pid) -> Result<&Process> {
        self.0.get(&pid).map(Box::as_ref).ok_or(Errno::ESRCH)
    }

    pub fn get_mut(&mut self, pid: Pid) -> Result<&mut Process> {
        self.0.get_mut(&pid).map(Box::as_mut).ok_or(Errno::ESRCH)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Process> {
        self.0.values().map(Box::as_ref)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Process> {
        self.0.values_mut().map(Box::as_mut)
    }

    pub fn pids_from(&self, first: Pid) -> impl Iterator<Item = Pid> {
        self.0.range(first..).map(|(&pid, _)| pid)
    }

    pub fn insert(&mut self, process: Box<Process>) {
        self.0.insert(process.pid, process);
    }

    pub fn remove(&mut self, pid: Pid) {
        self.0.remove(&pid);
    }
}

macro_rules! index {
    ($($table:ty[$key:ty] = $value:ty;)*) => {$(
        impl Index<$key> for $table {
            type Output = $value;

            fn index(&self, key: $key) -> &$value {
                self.get(key).expect("the table names only what it holds")
            }
        }

        impl IndexMut<$key> for $table {
            fn index_mut(&mut self, key: $key) -> &mut $value {
                self.get_mut(key).expect("the table names only what it holds")
            }
        }
    )*};
}

index! {
    Threads[ThreadId] = Thread;
    Processes[Pid] = Process;
}

#[derive(Default)]
pub struct Table {
    pub threads: Threads,
    pub processes: Processes,
    pub groups: Groups,
    pub hierarchy: Hierarchy,
    pub deadlines: Deadlines,
    pub signal_watches: crate::signal::Watches,
    pub node: NodeNames,
    pub watchers: Watchers,
    pub tracees: Tracees,
    /// A bound on the signals in all queues, which grows until it is next worked out.
    pub queued_at_most: u64,
    /// How many threads there have been.
    pub last_serial: u64,
    pub load: Load,
    pub threads_started: u64,
    pub last_pid: u32,
}

impl Table {
    /// Whether it names no thread, process, group or session.
    pub fn is_free(&self, id: Pid) -> bool {
        self.threads.find(id).is_err()
            && self.processes.get(id).is_err()
            && !self.groups.uses(id)
            && !self.tracees.contains_key(&id)
    }

    pub fn allocate_pid(&mut self) -> Result<Pid> {
        let last = self.last_pid.max(INIT.0);
        let mut ids = (last + 1..PID_LIMIT).chain(FIRST_REUSED_PID..=last).map(Pid);
        ids.find(|&id| self.is_free(id)).inspect(|pid| self.last_pid = pid.0).ok_or(Errno::EAGAIN)
    }

    pub fn process_of(&self, thread: ThreadId) -> Result<&Process> {
        self.processes.get(self.threads.get(thread)?.process)
    }

    /// The process that `id` names, as its pid or as any of its tids.
    pub fn find_process(&self, id: Pid) -> Result<&Process> {
        self.processes.get(id).or_else(|_| self.processes.get(self.threads.find(id)?.process))
    }

    /// As [`find_process`](Self::find_process), with 0 for the caller's.
    pub fn named_process(&self, caller: ThreadId, id: i32) -> Result<&Process> {
        if id == 0 { self.process_of(caller) } else { self.find_process(Pid(id as u32)) }
    }

    pub fn named_thread(&self, caller: ThreadId, id: i32) -> Result<&Thread> {
        if id == 0 { self.threads.get(caller) } else { self.threads.find(Pid(id as u32)) }
    }

    pub fn threads_of<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Thread> {
        process.threads.iter().map(|&id| &self.threads[id])
    }

    /// The leader's traits, which stand for the process's.
    pub fn traits_of<'a>(&'a self, process: &'a Process) -> &'a Traits {
        process.last_traits.as_ref().unwrap_or_else(|| &self.threads[process.threads[0]].traits)
    }

    pub fn credentials(&self, thread: ThreadId) -> Result<&Credentials> {
        Ok(&self.threads.get(thread)?.traits.credentials)
    }
}
