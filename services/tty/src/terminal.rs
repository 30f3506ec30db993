//! One terminal's state, and the table of them all.

use alloc::sync::Arc;
use alloc::vec::Vec;

use tessera_interfaces::device::DeviceHandle;
use tessera_interfaces::readiness::{PollEvents, Watchers};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::sync::{Condvar, MutexGuard};
use tessera_runtime::{Errno, Instant, Wait};

use crate::discipline::Discipline;
use crate::jobs::Session;

/// Linux's default `kernel.pty.max`.
const MAX_PTYS: usize = 4096;
const CONSOLE_SLOT: usize = 0;

/// One side of a terminal. Its generation tells it from earlier users of the same slot.
#[derive(Clone, Copy)]
pub struct End {
    slot: usize,
    generation: u32,
    pub master: bool,
}

impl End {
    pub fn is_console(self) -> bool {
        self.slot == CONSOLE_SLOT
    }

    /// The N of `/dev/pts/N`.
    pub fn pty_number(self) -> Option<u32> {
        (self.slot as u32).checked_sub(1)
    }
}

impl From<DeviceHandle> for End {
    fn from(DeviceHandle(word): DeviceHandle) -> Self {
        let slot = word as u32 as usize >> 1;
        Self {
            slot,
            generation: (word >> 32) as u32,
            master: word & 1 == 1 && slot != CONSOLE_SLOT,
        }
    }
}

impl From<End> for DeviceHandle {
    fn from(end: End) -> Self {
        Self(u64::from(end.generation) << 32 | (end.slot as u64) << 1 | u64::from(end.master))
    }
}

pub struct Terminal {
    /// The side that programs run on.
    pub slave: End,
    pub discipline: Discipline,
    /// Linux's `struct winsize`.
    pub window: [u16; 4],
    pub session: Option<Session>,
    pub open_slaves: u32,
    /// The slave was open and is no longer.
    pub deserted: bool,
    /// The master has closed.
    pub hung_up: bool,
    /// The slave cannot be opened yet.
    pub locked: bool,
    /// `tcflow` has stopped the master's writes.
    pub master_suspended: bool,
    /// A program has read, polled or set it up. Until then the console's input stays in the UART, so
    /// that none is cooked by settings that its reader never chose.
    pub attended: bool,
    /// Each with whether it watches the master.
    pub watchers: Watchers<bool>,
    changed: Arc<Condvar>,
}

impl Terminal {
    /// Wakes all who wait on either side.
    pub fn notify(&mut self) {
        self.changed.notify_all();
        self.watchers.publish(PollEvents::all(), |&master| self.ready(master));
    }

    /// Publishes a change that can end no wait.
    pub fn settle(&self) {
        self.watchers.publish(PollEvents::empty(), |&master| self.ready(master));
    }

    pub fn ready(&self, master: bool) -> PollEvents {
        if self.hung_up {
            return PollEvents::READABLE | PollEvents::WRITABLE | PollEvents::ERR | PollEvents::HUP;
        }
        let (discipline, mut events) = (&self.discipline, PollEvents::empty());
        if master {
            events.set(PollEvents::READABLE, discipline.output.ready() > 0);
            events.set(PollEvents::WRITABLE, discipline.room() > 0 && !self.master_suspended);
            events.set(PollEvents::HUP, self.deserted);
        } else {
            events.set(PollEvents::READABLE, discipline.is_readable());
            events.set(PollEvents::WRITABLE, discipline.output.room() > 0);
        }
        events
    }

    pub fn attend(&mut self) {
        if !core::mem::replace(&mut self.attended, true) {
            self.changed.notify_all();
        }
    }
}

#[derive(Default)]
pub struct Table {
    /// The console, and then the pseudo-terminals by number.
    slots: Vec<Option<Terminal>>,
    generations: u32,
    /// Sessions whose terminal has hung up, with the group that was in the foreground.
    pub bereft: Vec<(Pid, Pid)>,
}

impl Table {
    /// A new terminal in the lowest free slot, so the first is the console. Returns its slave.
    pub fn create(&mut self) -> Result<End> {
        let slot = self.slots.iter().position(Option::is_none).unwrap_or(self.slots.len());
        if slot > MAX_PTYS {
            return Err(Errno::ENOSPC);
        }
        if slot == self.slots.len() {
            self.slots.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
            self.slots.push(None);
        }
        self.generations = self.generations.wrapping_add(1);
        let slave = End { slot, generation: self.generations, master: false };
        self.slots[slot] = Some(Terminal {
            slave,
            discipline: Discipline::new()?,
            window: [0; 4],
            session: None,
            open_slaves: 0,
            deserted: false,
            hung_up: false,
            locked: !slave.is_console(),
            master_suspended: false,
            attended: false,
            watchers: Watchers::default(),
            changed: Arc::default(),
        });
        Ok(slave)
    }

    pub fn remove(&mut self, end: End) {
        self.slots[end.slot] = None;
    }

    pub fn get(&mut self, end: End) -> Result<&mut Terminal> {
        let terminal = self.slots.get_mut(end.slot).and_then(Option::as_mut);
        terminal
            .filter(|found| found.slave.generation == end.generation)
            .filter(|found| !(end.master && found.hung_up))
            .ok_or(Errno::EBADF)
    }

    pub fn iter(&mut self) -> impl Iterator<Item = &mut Terminal> {
        self.slots.iter_mut().flatten()
    }

    /// Releases the table until the terminal may have changed.
    pub fn wait(table: &mut MutexGuard<'_, Self>, end: End, deadline: Instant) -> Result<()> {
        let changed = table.get(end)?.changed.clone();
        changed.wait(table, Wait::Interruptible, deadline)
    }
}
