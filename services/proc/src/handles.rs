//! Finding processes and threads by handle, and telling those who poll one of its end.

use alloc::vec::Vec;

use tessera_interfaces::process_handles::{Handle, Subject};
use tessera_interfaces::readiness::{ListId, PollEvents, publish};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, ThreadId};

use crate::credentials::Acting;
use crate::table::Table;

pub struct Watcher {
    handle: Handle,
    thread: bool,
    list: ListId,
}

/// Few processes are polled, and fewer by more than one file.
pub type Watchers = alloc::collections::BTreeMap<Pid, Vec<Watcher>>;

impl Table {
    pub fn handle_of(&self, id: Pid) -> Result<Handle> {
        let serial = match self.processes.get(id) {
            Ok(process) => process.serial,
            Err(_) => self.threads.find(id)?.serial,
        };
        Ok(Handle::new(id, serial))
    }

    pub fn open_handle(&self, id: Pid, thread: bool) -> Result<Handle> {
        let handle = self.handle_of(id)?;
        if thread || self.processes.get(id).is_ok() { Ok(handle) } else { Err(Errno::EINVAL) }
    }

    /// The handle's id, if that has not passed to another.
    pub fn resolve(&self, handle: Handle) -> Result<Pid> {
        if self.handle_of(handle.id())? == handle { Ok(handle.id()) } else { Err(Errno::ESRCH) }
    }

    pub fn inspect(&self, caller: ThreadId, handle: Handle) -> Result<Subject> {
        let thread = self.threads.find(self.resolve(handle)?)?;
        let (process, target) = (&self.processes[thread.process], &thread.traits.credentials);
        if !self.may_inspect(self.threads.get(caller)?, Acting::AsItself, process, target) {
            return Err(Errno::EPERM);
        }
        let handlers = process.shared_handlers.unwrap_or(process.serial);
        Ok(Subject { thread: thread.id, space: process.space, handlers })
    }

    pub fn watch(&mut self, handle: Handle, thread: bool, list: ListId, on: bool) -> Result<()> {
        let watchers = self.watchers.entry(handle.id()).or_default();
        watchers.retain(|watcher| watcher.list != list);
        let room = if on { watchers.try_reserve(1).or(Err(Errno::ENOMEM)) } else { Ok(()) };
        if on && room.is_ok() {
            watchers.push(Watcher { handle, thread, list });
            self.tell_watchers(handle.id());
        } else if watchers.is_empty() {
            self.watchers.remove(&handle.id());
        }
        room
    }

    /// The thread or process `id` has exited, or has been reaped.
    pub fn tell_watchers(&self, id: Pid) {
        for &Watcher { handle, thread, list } in self.watchers.get(&id).into_iter().flatten() {
            let exited = match thread {
                true => self.threads.find(id).is_err(),
                false => self.processes.get(id).is_ok_and(|process| process.is_zombie()),
            };
            let ready = match self.resolve(handle) {
                Ok(_) if exited => PollEvents::READABLE,
                Ok(_) => PollEvents::empty(),
                Err(_) => PollEvents::READABLE | PollEvents::HUP,
            };
            publish(list, ready, PollEvents::empty());
        }
    }
}
