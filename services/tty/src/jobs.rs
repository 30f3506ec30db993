//! Job control: controlling terminals, foreground groups, and the signals that enforce them.

use alloc::vec::Vec;

use linux_raw_sys::general::{CAP_SYS_TTY_CONFIG, SIGCONT, SIGHUP, SIGTTIN, SIGTTOU};
use tessera_interfaces::files::DeviceNumber;
use tessera_interfaces::jobs::{Caller, Terminals};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::Errno;

use crate::Tty;
use crate::keepsakes::Kind;
use crate::terminal::{End, Table, Terminal};

/// The session that a terminal controls.
pub struct Session {
    /// Also its leader's id.
    pub id: Pid,
    pub foreground: Pid,
    /// Members that have given the terminal up.
    pub detached: Vec<Pid>,
}

impl Terminal {
    /// Its session, if it is the caller's controlling terminal.
    pub fn controlling(&mut self, caller: &Caller) -> Option<&mut Session> {
        (self.session.as_mut())
            .filter(|session| session.id == caller.session)
            .filter(|session| !session.detached.contains(&caller.process))
    }

    pub fn take_control(&mut self, leader: &Caller) {
        let (id, foreground) = (leader.session, leader.group);
        self.session = Some(Session { id, foreground, detached: Vec::new() });
        self.attend();
    }
}

impl Table {
    pub fn terminal_of(&mut self, caller: &Caller) -> Option<End> {
        self.iter().find_map(|found| found.controlling(caller).is_some().then_some(found.slave))
    }

    /// Whether the caller leads a session that has no terminal.
    pub fn may_acquire(&mut self, caller: &Caller) -> bool {
        caller.process == caller.session && self.terminal_of(caller).is_none()
    }
}

impl Tty {
    pub(crate) fn caller(&self) -> Result<Caller> {
        let mut caller = Caller::default();
        self.jobs.caller(&mut caller)?;
        Ok(caller)
    }

    /// The group may have gone, and then nobody is owed the signal.
    pub(crate) fn signal_group(&self, group: Pid, signals: &[u32]) {
        signals.iter().for_each(|&signal| _ = self.jobs.signal_group(group, signal));
    }

    pub(crate) fn signal_foreground(&self, session: &Option<Session>, signals: &[u32]) {
        if let Some(session) = session {
            self.signal_group(session.foreground, signals);
        }
    }

    /// Stops a background caller with `signal`. It gets `EINTR`, and tries again when continued.
    pub(crate) fn require_foreground(&self, terminal: &mut Terminal, signal: u32) -> Result<()> {
        if terminal.session.is_none() {
            return Ok(());
        }
        let caller = self.caller()?;
        if terminal.controlling(&caller).is_none_or(|session| session.foreground == caller.group) {
            Ok(())
        } else if caller.deaf_to & 1 << (signal - 1) != 0 {
            if signal == SIGTTIN { Err(Errno::EIO) } else { Ok(()) }
        } else if self.jobs.is_orphaned(caller.group)? {
            Err(Errno::EIO)
        } else {
            self.jobs.signal_group(caller.group, signal)?;
            Err(Errno::EINTR)
        }
    }

    /// `TIOCSCTTY`.
    pub(crate) fn acquire(&self, table: &mut Table, end: End, steal: bool) -> Result<()> {
        let caller = self.caller()?;
        let may_acquire = table.may_acquire(&caller);
        let terminal = table.get(end)?;
        if caller.process == caller.session && terminal.controlling(&caller).is_some() {
            return Ok(());
        }
        let may_steal = steal && caller.capabilities.has(linux_raw_sys::general::CAP_SYS_ADMIN);
        if !may_acquire || terminal.session.is_some() && !may_steal {
            return Err(Errno::EPERM);
        }
        terminal.take_control(&caller);
        terminal.keep();
        Ok(())
    }

    /// `TIOCNOTTY`.
    pub(crate) fn give_up(&self, terminal: &mut Terminal) -> Result<()> {
        let caller = self.caller()?;
        let session = terminal.controlling(&caller).ok_or(Errno::ENOTTY)?;
        if caller.process == session.id {
            self.signal_foreground(&terminal.session.take(), &[SIGHUP, SIGCONT]);
        } else {
            session.detached.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
            session.detached.push(caller.process);
        }
        Ok(())
    }

    /// `TIOCSPGRP`.
    pub(crate) fn set_foreground(&self, terminal: &mut Terminal, group: i32) -> Result<()> {
        self.require_foreground(terminal, SIGTTOU)
            .map_err(|errno| if errno == Errno::EIO { Errno::ENOTTY } else { errno })?;
        let group = Pid(group.try_into().map_err(|_| Errno::EINVAL)?);
        let session = terminal.controlling(&self.caller()?).ok_or(Errno::ENOTTY)?;
        if self.jobs.session_of(group)? != session.id {
            return Err(Errno::EPERM);
        }
        session.foreground = group;
        Ok(())
    }

    /// `TIOCVHANGUP`.
    pub(crate) fn revoke(&self, table: &mut Table, end: End) -> Result<()> {
        table.get(end)?.revoke().inspect(|session| self.hang_up(table, session));
        table.get(end).map(Terminal::keep)
    }

    /// Tells a session that its terminal has gone. Only the leader hears now; the foreground group
    /// does when the leader exits.
    pub(crate) fn hang_up(&self, table: &mut Table, session: &Session) {
        for signal in [SIGHUP, SIGCONT] {
            let _ = self.jobs.signal_process(session.id, signal);
        }
        table.bereft.retain(|&(id, _)| id != session.id);
        table.bereft.push((session.id, session.foreground));
        Kind::Bereft.keep(session.id.0.into(), &session.foreground);
    }
}

impl Terminals for Tty {
    fn hang_up_own(&self) -> Result<()> {
        let (caller, mut table) = (self.caller()?, self.table.lock());
        caller.capabilities.require(CAP_SYS_TTY_CONFIG)?;
        table.terminal_of(&caller).map_or(Ok(()), |end| self.revoke(&mut table, end))
    }

    fn controlling(&self, process: Pid, session: Pid, number: &mut DeviceNumber) -> Result<Pid> {
        let member = Caller { process, session, ..Caller::default() };
        let mut table = self.table.lock();
        let found = table
            .iter()
            .find_map(|found| Some((found.slave, found.controlling(&member)?.foreground)));
        let (slave, foreground) = found.ok_or(Errno::ENXIO)?;
        *number = crate::device::number_of(slave);
        Ok(foreground)
    }

    fn session_ended(&self, id: Pid) -> Result<()> {
        let mut table = self.table.lock();
        let bereft = table.bereft.iter().position(|&(session, _)| session == id);
        let bereft = bereft.map(|index| table.bereft.swap_remove(index).1);
        let is_its = |it: &&mut Terminal| it.session.as_ref().is_some_and(|held| held.id == id);
        match (table.iter().find(is_its), bereft) {
            (Some(terminal), _) => {
                self.signal_foreground(&terminal.session.take(), &[SIGHUP]);
                terminal.keep();
            }
            (None, Some(group)) => self.signal_group(group, &[SIGHUP, SIGCONT]),
            (None, None) => {}
        }
        bereft.inspect(|_| Kind::Bereft.forget(id.0.into()));
        Ok(())
    }
}
