//! One terminal's state, and the table of them all.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::device::DeviceHandle;
use tessera_interfaces::readiness::{PollEvents, Watchers};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::sync::{Condvar, MutexGuard};
use tessera_runtime::{Errno, Instant, Wait, budget, info};
use zerocopy::FromZeros;

use crate::discipline::Discipline;
use crate::jobs::Session;
use crate::keepsakes::{Kind, Record};
use crate::termios::Termios;

/// Linux's default `kernel.pty.max`.
const MAX_PTYS: usize = 4096;
/// About what one terminal allocates.
const BUFFERS: usize = 64 << 10;
const CONSOLE_SLOT: usize = 0;

/// One side of a terminal. Its generation tells it from earlier users of the same slot.
#[derive(Clone, Copy)]
pub struct End {
    slot: usize,
    generation: u32,
    /// How many hang-ups came before it was opened.
    epoch: u16,
    pub master: bool,
}

impl End {
    pub fn is_console(self) -> bool {
        self.slot == CONSOLE_SLOT
    }

    pub fn slot(self) -> usize {
        self.slot
    }

    pub fn generation(self) -> u32 {
        self.generation
    }

    /// The N of `/dev/pts/N`.
    pub fn pty_number(self) -> Option<u32> {
        (self.slot as u32).checked_sub(1)
    }
}

impl From<DeviceHandle> for End {
    fn from(DeviceHandle(word): DeviceHandle) -> Self {
        let slot = word as u16 as usize >> 1;
        Self {
            slot,
            generation: (word >> 32) as u32,
            epoch: (word >> 16) as u16,
            master: word & 1 == 1 && slot != CONSOLE_SLOT,
        }
    }
}

impl From<End> for DeviceHandle {
    fn from(end: End) -> Self {
        Self(
            u64::from(end.generation) << 32
                | u64::from(end.epoch) << 16
                | (end.slot as u64) << 1
                | u64::from(end.master),
        )
    }
}

pub struct Terminal {
    /// The side that programs run on.
    pub slave: End,
    /// The user who opened the master.
    pub creator: u32,
    pub discipline: Discipline,
    /// The bits of the settings that cannot be changed.
    pub fixed: Termios,
    /// The input and output speeds that `BOTHER` stands for.
    pub speeds: [u32; 2],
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
    /// `TIOCEXCL`: only an administrator can open the slave.
    pub exclusive: bool,
    /// `TIOCPKT`: each read of the master starts with a status byte.
    pub packets: bool,
    /// `tcflow` has stopped the master's writes.
    pub master_suspended: bool,
    /// A program has read, polled or set it up. Until then the console's input stays in the UART, so
    /// that none is cooked by settings that its reader never chose.
    pub attended: bool,
    pub watchers: Watchers<End>,
    /// What init has of it.
    pub kept: Option<Record>,
    changed: Arc<Condvar>,
}

impl Terminal {
    /// Wakes all who wait on either side.
    pub fn notify(&mut self) {
        self.changed.notify_all();
        self.watchers.publish(PollEvents::all(), |&end| self.ready(end));
    }

    /// Publishes a change that can end no wait.
    pub fn settle(&self) {
        self.watchers.publish(PollEvents::empty(), |&end| self.ready(end));
    }

    pub fn has_hung_up(&self, end: End) -> bool {
        self.hung_up || !end.master && end.epoch != self.slave.epoch
    }

    /// Hangs up on all who have the slave open, and starts afresh for those who open it later.
    pub fn revoke(&mut self) -> Option<Session> {
        self.slave.epoch = self.slave.epoch.wrapping_add(1);
        self.discipline.flush_input();
        self.discipline.set_termios(Termios::default());
        self.notify();
        self.session.take()
    }

    /// What the master is yet to hear of, in packet mode.
    pub fn status(&self) -> u8 {
        if self.packets { self.discipline.output.status } else { 0 }
    }

    pub fn ready(&self, end: End) -> PollEvents {
        if self.has_hung_up(end) {
            return PollEvents::READABLE | PollEvents::WRITABLE | PollEvents::ERR | PollEvents::HUP;
        }
        let (discipline, mut events) = (&self.discipline, PollEvents::empty());
        if end.master {
            events.set(PollEvents::READABLE, discipline.output.ready() > 0 || self.status() != 0);
            events.set(PollEvents::PRI, self.status() != 0);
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
    /// What was opened with each ticket.
    pub opens: BTreeMap<u64, End>,
    /// Sessions whose terminal has hung up, with the group that was in the foreground.
    pub bereft: Vec<(Pid, Pid)>,
}

impl Table {
    /// A new terminal in the lowest free slot, so the first is the console. Returns its slave.
    pub fn create(&mut self, creator: u32) -> Result<End> {
        /// Handles from another life then name nothing, even if its keepsakes were lost; but for the console's.
        const GENERATIONS_IN_A_LIFE: u32 = 1 << 20;
        let slot = self.slots.iter().position(Option::is_none).unwrap_or(self.slots.len());
        self.generations = self.generations.wrapping_add(1);
        let first = info().loads.load(Relaxed).wrapping_mul(GENERATIONS_IN_A_LIFE);
        let generation =
            if slot == CONSOLE_SLOT { 0 } else { first.wrapping_add(self.generations) };
        self.install(End { slot, generation, epoch: 0, master: false }, creator).map(|it| it.slave)
    }

    /// It is made if there is none.
    pub fn console(&mut self) -> Result<End> {
        self.numbered(None).map(|it| it.slave).or_else(|_| self.create(0))
    }

    /// Puts a new terminal in its slave's slot.
    pub fn install(&mut self, slave: End, creator: u32) -> Result<&mut Terminal> {
        if slave.slot > MAX_PTYS {
            return Err(Errno::ENOSPC);
        }
        budget::admit_stored(BUFFERS)?;
        if let Some(more) = (slave.slot + 1).checked_sub(self.slots.len()) {
            self.slots.try_reserve(more).map_err(|_| Errno::ENOMEM)?;
            self.slots.resize_with(slave.slot + 1, || None);
        }
        Ok(self.slots[slave.slot].insert(Terminal {
            slave,
            creator,
            fixed: Termios::new_zeroed(),
            speeds: [0; 2],
            exclusive: false,
            packets: false,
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
            kept: None,
            changed: Arc::default(),
        }))
    }

    pub fn remove(&mut self, end: End) {
        self.slots[end.slot] = None;
        Kind::Terminal.forget(end.slot as u64);
    }

    pub fn get(&mut self, end: End) -> Result<&mut Terminal> {
        let terminal = self.slots.get_mut(end.slot).and_then(Option::as_mut);
        terminal
            .filter(|found| found.slave.generation == end.generation)
            .filter(|found| !(end.master && found.hung_up))
            .ok_or(Errno::EBADF)
    }

    /// The terminal whose slave can be opened as `/dev/pts/N` or, for `None`, the console.
    pub fn numbered(&mut self, pty: Option<u32>) -> Result<&mut Terminal> {
        let slot = self.slots.get_mut(pty.map_or(CONSOLE_SLOT, |number| number as usize + 1));
        slot.and_then(Option::as_mut).filter(|terminal| !terminal.hung_up).ok_or(Errno::ENXIO)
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
