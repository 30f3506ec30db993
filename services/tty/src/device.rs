//! The `Device` interface: tty's nodes, and opening, closing and polling them.

use alloc::format;

use linux_raw_sys::general::CAP_SYS_ADMIN;
use tessera_interfaces::Result;
use tessera_interfaces::device::{Device, DeviceHandle, Node};
use tessera_interfaces::files::{DeviceNumber, OpenFlags};
use tessera_interfaces::readiness::{ListId, PollEvents};
use tessera_runtime::{Errno, Lease, LeaseMut, budget};

use crate::Tty;
use crate::keepsakes::Kind;
use crate::terminal::{End, Table};

const TTY: DeviceNumber = DeviceNumber { major: 5, minor: 0 };
const CONSOLE: DeviceNumber = DeviceNumber { major: 5, minor: 1 };
const PTMX: DeviceNumber = DeviceNumber { major: 5, minor: 2 };
const PTS_MAJOR: u32 = 136;
const TTY_GROUP: u32 = 5;

fn node(name: &str, number: DeviceNumber, mode: u32, gid: u32) -> Node {
    let mut node = Node { number, mode, gid, ..Node::default() };
    node.name[..name.len()].copy_from_slice(name.as_bytes());
    node
}

pub fn number_of(slave: End) -> DeviceNumber {
    slave.pty_number().map_or(CONSOLE, |minor| DeviceNumber { major: PTS_MAJOR, minor })
}

/// The slaves that have a node.
fn slaves(table: &mut Table) -> impl Iterator<Item = End> {
    table.iter().filter(|terminal| !terminal.hung_up).map(|terminal| terminal.slave)
}

impl Tty {
    fn open_in(&self, table: &mut Table, number: DeviceNumber, flags: OpenFlags) -> Result<End> {
        if number == PTMX {
            let mut end = table.create(self.caller()?.euid)?;
            table.get(end)?.keep();
            end.master = true;
            return Ok(end);
        }
        let end = match number {
            TTY => table.terminal_of(&self.caller()?).ok_or(Errno::ENXIO)?,
            CONSOLE => table.numbered(None)?.slave,
            DeviceNumber { major: PTS_MAJOR, minor } => table.numbered(Some(minor))?.slave,
            _ => return Err(Errno::ENXIO),
        };
        // As on Linux, opening `/dev/console` never makes it the controlling terminal.
        let offered = number.major == PTS_MAJOR
            && !flags.intersects(OpenFlags::NO_CTTY | OpenFlags::WRITE_ONLY);
        let caller = offered.then(|| self.caller()).transpose()?;
        let leader = caller.filter(|caller| table.may_acquire(caller));
        let terminal = table.get(end)?;
        if terminal.locked {
            return Err(Errno::EIO);
        }
        if terminal.exclusive && !self.caller()?.capabilities.has(CAP_SYS_ADMIN) {
            return Err(Errno::EBUSY);
        }
        if let (Some(leader), None) = (leader, &terminal.session) {
            terminal.take_control(&leader);
        }
        terminal.open_slaves += 1;
        terminal.deserted = false;
        terminal.settle();
        terminal.keep();
        Ok(end)
    }

    fn close_in(&self, table: &mut Table, end: End) -> Result<()> {
        let terminal = table.get(end)?;
        let mut session = None;
        if end.master {
            terminal.hung_up = true;
            terminal.discipline.flush_input();
            session = terminal.session.take();
        } else {
            terminal.open_slaves = terminal.open_slaves.checked_sub(1).ok_or(Errno::EBADF)?;
            terminal.deserted = terminal.open_slaves == 0;
            terminal.exclusive &= !(terminal.deserted && end.is_console());
        }
        terminal.notify();
        let (slave, is_unused) = (terminal.slave, terminal.hung_up && terminal.open_slaves == 0);
        if let Some(session) = session {
            self.hang_up(table, &session);
        }
        if is_unused {
            table.remove(end);
        } else {
            table.get(slave)?.keep();
        }
        Ok(())
    }
}

impl Device for Tty {
    fn nodes(&self, skip: u32, into: &mut [Node]) -> Result<usize> {
        let fixed = [
            node("console", CONSOLE, 0o600, 0),
            node("tty", TTY, 0o666, TTY_GROUP),
            node("ptmx", PTMX, 0o666, TTY_GROUP),
        ];
        let mut table = self.table.lock();
        let ptys = (slaves(&mut table).filter(|slave| !slave.is_console()).map(number_of))
            .map(|number| node(&format!("pts/{}", number.minor), number, 0o620, TTY_GROUP));
        let nodes = fixed.into_iter().chain(ptys).skip(skip as usize);
        Ok(into.iter_mut().zip(nodes).map(|(entry, node)| *entry = node).count())
    }

    fn open(&self, number: DeviceNumber, flags: OpenFlags) -> Result<DeviceHandle> {
        self.open_in(&mut self.table.lock(), number, flags).map(Into::into)
    }

    fn open_lasting(
        &self,
        number: DeviceNumber,
        flags: OpenFlags,
        ticket: u64,
    ) -> Result<DeviceHandle> {
        let mut table = self.table.lock();
        if let Some(&end) = table.opens.get(&ticket) {
            return Ok(end.into());
        }
        budget::admit(0)?;
        let end = self.open_in(&mut table, number, flags)?;
        table.opens.insert(ticket, end);
        Kind::Open.keep(ticket, &DeviceHandle::from(end).0);
        Ok(end.into())
    }

    fn origin(&self, number: DeviceNumber) -> Result<(u32, u32)> {
        let mut table = self.table.lock();
        let terminal = table.numbered(Some(number.minor))?;
        let origin = (terminal.slave.generation(), terminal.creator);
        if number.major == PTS_MAJOR { Ok(origin) } else { Err(Errno::ENXIO) }
    }

    fn close(&self, handle: DeviceHandle) -> Result<()> {
        self.close_in(&mut self.table.lock(), handle.into())
    }

    fn close_lasting(&self, ticket: u64) -> Result<()> {
        let mut table = self.table.lock();
        let Some(end) = table.opens.remove(&ticket) else { return Ok(()) };
        let outcome = self.close_in(&mut table, end);
        Kind::Open.forget(ticket);
        outcome
    }

    fn read(&self, handle: DeviceHandle, into: LeaseMut<'_>, nonblocking: bool) -> Result<usize> {
        match End::from(handle) {
            end if end.master => self.read_master(end, into, nonblocking),
            end => self.read_slave(end, into, nonblocking),
        }
    }

    fn write(&self, handle: DeviceHandle, from: Lease<'_>, nonblocking: bool) -> Result<usize> {
        match End::from(handle) {
            end if end.master => self.type_in(end, from, nonblocking),
            end => self.write_slave(end, from, nonblocking),
        }
    }

    fn watch(&self, handle: DeviceHandle, list: ListId, on: bool) -> Result<PollEvents> {
        let (end, mut table) = (End::from(handle), self.table.lock());
        let terminal = table.get(end)?;
        terminal.attend();
        let ready = terminal.ready(end);
        terminal.keep();
        terminal.watchers.set(list, on, end, ready).inspect(|_| match list {
            ListId::NONE => {}
            _ if on => Kind::Watch.keep(list.0.into(), &handle.0),
            _ => Kind::Watch.forget(list.0.into()),
        })
    }

    fn ioctl(
        &self,
        handle: DeviceHandle,
        command: u32,
        argument: u64,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<u64> {
        self.control(handle.into(), command, argument, input, output).map(|()| 0)
    }
}
