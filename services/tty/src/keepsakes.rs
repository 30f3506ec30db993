//! What outlasts a restart: each terminal but for the bytes in its queues, and who has it open or polls it.
//!
//! A call keeps its changes last, under the table's lock. If a fault comes first, fs makes the call again.

use alloc::vec::Vec;

use tessera_interfaces::device::DeviceHandle;
use tessera_interfaces::readiness::{self, ListId};
use tessera_interfaces::recovery::{MAX_KEEPSAKE, Shelf};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Tty;
use crate::discipline::Flow;
use crate::jobs::Session;
use crate::terminal::{End, Table, Terminal};
use crate::termios::Termios;

static SHELF: Shelf = Shelf::of::<Tty>();

/// The top bits of a key, in the order in which they are restored.
#[derive(Clone, Copy)]
pub enum Kind {
    /// By slot: a [`Record`], and the processes that have given the terminal up.
    Terminal,
    /// By ticket: a handle.
    Open,
    /// By poll list: a handle.
    Watch,
    /// By session: the group that was in the foreground when its terminal hung up.
    Bereft,
}

const KIND_SHIFT: u32 = 62;

impl Kind {
    const ALL: [Self; 4] = [Self::Terminal, Self::Open, Self::Watch, Self::Bereft];

    pub fn keep(self, name: u64, value: &(impl IntoBytes + Immutable + ?Sized)) {
        SHELF.put((self as u64) << KIND_SHIFT | name & !(!0 << KIND_SHIFT), value.as_bytes());
    }

    pub fn forget(self, name: u64) {
        self.keep(name, &());
    }
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable)]
pub struct Record {
    slave: u64,
    termios: Termios,
    fixed: Termios,
    speeds: [u32; 2],
    window: [u16; 4],
    creator: u32,
    session: Pid,
    foreground: Pid,
    detached: u16,
    has_session: u8,
    is_suspended: u8,
    /// A byte for each of [`Terminal::switches`].
    switches: [u8; 8],
}

impl Terminal {
    fn switches(&mut self) -> [&mut bool; 7] {
        let Self {
            deserted, hung_up, locked, exclusive, packets, master_suspended, attended, ..
        } = self;
        [deserted, hung_up, locked, exclusive, packets, master_suspended, attended]
    }

    /// Costs a call only if something has changed.
    pub fn keep(&mut self) {
        const MOST_DETACHED: usize = (MAX_KEEPSAKE - size_of::<Record>()) / size_of::<Pid>();
        let mut switches = [0; 8];
        switches.iter_mut().zip(self.switches()).for_each(|(byte, on)| *byte = (*on).into());
        let session = self.session.as_ref();
        let detached = session.and_then(|it| it.detached.rchunks(MOST_DETACHED).next());
        let record = Record {
            slave: DeviceHandle::from(self.slave).0,
            termios: *self.discipline.termios(),
            fixed: self.fixed,
            speeds: self.speeds,
            window: self.window,
            creator: self.creator,
            session: session.map_or(Pid(0), |it| it.id),
            foreground: session.map_or(Pid(0), |it| it.foreground),
            detached: session.map_or(0, |it| it.detached.len() as u16),
            has_session: session.is_some().into(),
            is_suspended: self.discipline.output.is_suspended().into(),
            switches,
        };
        if self.kept.replace(record) != Some(record) {
            let value = [record.as_bytes(), detached.unwrap_or_default().as_bytes()].concat();
            Kind::Terminal.keep(self.slave.slot() as u64, &value[..]);
        }
    }

    fn resume(&mut self, record: &Record, detached: Vec<Pid>) {
        self.discipline.set_termios(record.termios);
        if record.is_suspended != 0 {
            self.discipline.output.change_flow(Flow::Running, Flow::Suspended);
        }
        // None of that is news to a master in packet mode.
        self.discipline.output.status = 0;
        (self.fixed, self.speeds, self.window) = (record.fixed, record.speeds, record.window);
        let (id, foreground) = (record.session, record.foreground);
        self.session = (record.has_session != 0).then_some(Session { id, foreground, detached });
        self.switches().into_iter().zip(record.switches).for_each(|(on, byte)| *on = byte != 0);
        self.kept = Some(*record);
    }
}

fn decode<T: FromBytes>(value: &[u8]) -> Result<T> {
    T::read_from_bytes(value).map_err(|_| Errno::EINVAL)
}

impl Table {
    pub fn restore(&mut self) {
        SHELF.restore(|key, value| {
            self.adopt(Kind::ALL[(key >> KIND_SHIFT) as usize], key & !(!0 << KIND_SHIFT), value)
        });
        // A fault in the opening of a master leaves a terminal that nobody has.
        let mut unused: Vec<_> = self.iter().map(|it| it.slave).collect();
        let mut used: Vec<_> = self.opens.values().map(|end| end.slot()).collect();
        used.sort_unstable();
        unused.retain(|end| !end.is_console() && used.binary_search(&end.slot()).is_err());
        unused.into_iter().for_each(|end| self.remove(end));
    }

    fn adopt(&mut self, kind: Kind, name: u64, value: &[u8]) -> Result<()> {
        let end = || decode(value).map(|handle| End::from(DeviceHandle(handle)));
        match kind {
            Kind::Terminal => {
                let (record, rest) = Record::read_from_prefix(value).map_err(|_| Errno::EINVAL)?;
                let detached = rest.chunks(size_of::<Pid>()).map(decode).collect::<Result<_>>()?;
                let slave = End::from(DeviceHandle(record.slave));
                if slave.master || slave.slot() as u64 != name {
                    return Err(Errno::EINVAL);
                }
                self.install(slave, record.creator)?.resume(&record, detached);
            }
            Kind::Open => {
                let end = end()?;
                let terminal = self.get(end).map_err(|_| Errno::ESTALE)?;
                if !end.master {
                    (terminal.open_slaves, terminal.deserted) = (terminal.open_slaves + 1, false);
                }
                self.opens.insert(name, end);
            }
            Kind::Watch => {
                let (end, list) = (end()?, ListId(name as u32));
                let terminal = self.get(end).ok().filter(|_| readiness::was_mine(list));
                let terminal = terminal.ok_or(Errno::ESTALE)?;
                terminal.watchers.set(list, true, end, terminal.ready(end))?;
            }
            Kind::Bereft => self.bereft.push((Pid(name as u32), decode(value)?)),
        }
        Ok(())
    }
}
