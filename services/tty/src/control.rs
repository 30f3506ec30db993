//! `ioctl`. Most commands act on the terminal as a whole, whichever side they come from.

use linux_raw_sys::general::{
    CAP_SYS_ADMIN, SIGINT, SIGQUIT, SIGTSTP, SIGTTOU, SIGWINCH, TCIFLUSH, TCIOFF, TCIOFLUSH, TCION,
    TCOFLUSH, TCOOFF, TCOON, VSTART, VSTOP,
};
use linux_raw_sys::ioctl::{
    FIONREAD, TCFLSH, TCSBRK, TCSBRKP, TCXONC, TIOCCBRK, TIOCEXCL, TIOCGDEV, TIOCGETD, TIOCGEXCL,
    TIOCGPGRP, TIOCGPKT, TIOCGPTLCK, TIOCGPTN, TIOCGSID, TIOCGWINSZ, TIOCNOTTY, TIOCNXCL, TIOCOUTQ,
    TIOCPKT, TIOCSBRK, TIOCSCTTY, TIOCSETD, TIOCSIG, TIOCSPGRP, TIOCSPTLCK, TIOCSTI, TIOCSWINSZ,
    TIOCVHANGUP,
};
use tessera_interfaces::Result;
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::{FromBytes, IntoBytes};

use crate::Tty;
use crate::device::number_of;
use crate::discipline::Flow;
use crate::terminal::{End, Terminal};

pub fn argument<T: FromBytes + IntoBytes>(input: Lease<'_>) -> Result<T> {
    let mut value = T::new_zeroed();
    input.read_exact(value.as_mut_bytes())?;
    Ok(value)
}

impl Tty {
    /// Copies happen outside the lock: arguments before it is taken, and answers after.
    pub(crate) fn control(
        &self,
        end: End,
        command: u32,
        value: u64,
        input: Lease<'_>,
        mut output: LeaseMut<'_>,
    ) -> Result<()> {
        if self.table.lock().get(end)?.has_hung_up(end) {
            return Err(if command == TIOCSPGRP { Errno::ENOTTY } else { Errno::EIO });
        }
        match command {
            TIOCGWINSZ => output.write_all(self.look(end, |t| t.window)?.as_bytes()),
            TIOCGPGRP | TIOCGSID | FIONREAD | TIOCOUTQ | TIOCGPTN | TIOCGPTLCK | TIOCGPKT
            | TIOCGEXCL | TIOCGETD | TIOCGDEV => {
                let number = self.look(end, |terminal| self.number(terminal, end, command))??;
                output.write_all(number.as_bytes())
            }
            TIOCSWINSZ => {
                let window = argument(input)?;
                self.change(end, |terminal| {
                    if core::mem::replace(&mut terminal.window, window) != window {
                        self.signal_foreground(&terminal.session, &[SIGWINCH]);
                    }
                    Ok(())
                })
            }
            TIOCSPGRP => {
                let group = argument(input)?;
                self.look(end, |terminal| self.set_foreground(terminal, group))?
            }
            TIOCSPTLCK if end.master => {
                let locked = argument::<i32>(input)? != 0;
                self.look(end, |terminal| terminal.locked = locked)
            }
            TIOCPKT if end.master => {
                let on = argument::<i32>(input)? != 0;
                self.change(end, |terminal| {
                    if !core::mem::replace(&mut terminal.packets, on) {
                        terminal.discipline.output.status = 0;
                    }
                    Ok(())
                })
            }
            TIOCSIG if end.master => match value as u32 {
                signal @ (SIGINT | SIGQUIT | SIGTSTP) => {
                    self.look(end, |terminal| self.signal_foreground(&terminal.session, &[signal]))
                }
                _ => Err(Errno::EINVAL),
            },
            TIOCEXCL | TIOCNXCL => {
                self.look(end, |terminal| terminal.exclusive = command == TIOCEXCL)
            }
            TIOCSTI => {
                // As on a Linux without `legacy_tiocsti`.
                self.require_administrator().map_err(|_| Errno::EIO)?;
                let byte = argument(input)?;
                self.change(end, |terminal| {
                    self.inject(terminal, !end.master, byte);
                    Ok(())
                })
            }
            // N_TTY is the only line discipline.
            TIOCSETD if argument::<i32>(input)? == 0 => Ok(()),
            TIOCSETD => Err(Errno::EINVAL),
            TIOCVHANGUP => {
                self.require_administrator()?;
                self.revoke(&mut self.table.lock(), end)
            }
            TIOCSCTTY => self.acquire(&mut self.table.lock(), end, value as u32 == 1),
            TIOCNOTTY if !end.master => self.look(end, |terminal| self.give_up(terminal))?,
            TCFLSH | TCXONC | TCSBRK | TCSBRKP | TIOCSBRK | TIOCCBRK => {
                self.change(end, |terminal| {
                    if !end.master {
                        self.require_foreground(terminal, SIGTTOU)?;
                    }
                    match command {
                        TCFLSH => flush(terminal, end, value as u32),
                        TCXONC => self.set_flow(terminal, end, value as u32),
                        // Neither kind of terminal can send a break, and `change` drains the output.
                        _ => Ok(()),
                    }
                })
            }
            _ => self.configure(end, command, input, output),
        }
    }

    pub(crate) fn require_administrator(&self) -> Result<()> {
        self.caller()?.capabilities.require(CAP_SYS_ADMIN)
    }

    /// Gives one side a byte, as if from the other.
    fn inject(&self, terminal: &mut Terminal, to_slave: bool, byte: u8) {
        let (discipline, session) = (&mut terminal.discipline, &terminal.session);
        if to_slave {
            discipline.receive(&[byte], |signal| self.signal_foreground(session, &[signal]));
        } else {
            discipline.output.send_urgently(byte);
        }
    }

    pub(crate) fn look<R>(&self, end: End, f: impl FnOnce(&mut Terminal) -> R) -> Result<R> {
        let mut table = self.table.lock();
        let terminal = table.get(end)?;
        let outcome = f(terminal);
        terminal.keep();
        Ok(outcome)
    }

    /// Output is mapped as it is written, so draining it after a change is as good as before.
    pub(crate) fn change(
        &self,
        end: End,
        f: impl FnOnce(&mut Terminal) -> Result<()>,
    ) -> Result<()> {
        self.look(end, |terminal| f(terminal).map(|()| terminal.notify()))??;
        self.transmit(end)
    }

    fn number(&self, terminal: &mut Terminal, end: End, command: u32) -> Result<u32> {
        let ready = terminal.discipline.output.ready() as u32;
        match command {
            TIOCGPGRP | TIOCGSID => {
                if !end.master {
                    terminal.controlling(&self.caller()?).ok_or(Errno::ENOTTY)?;
                }
                match (command, &terminal.session) {
                    (TIOCGPGRP, held) => Ok(held.as_ref().map_or(0, |held| held.foreground.0)),
                    (_, held) => held.as_ref().map(|held| held.id.0).ok_or(Errno::ENOTTY),
                }
            }
            FIONREAD if end.master => Ok(ready),
            FIONREAD => {
                terminal.attend();
                Ok(terminal.discipline.unread() as u32)
            }
            // What a pseudo-terminal is given counts as sent.
            TIOCOUTQ => Ok(if end.is_console() { ready } else { 0 }),
            TIOCGPTN if end.master => end.pty_number().ok_or(Errno::ENOTTY),
            TIOCGPKT if end.master => Ok(terminal.packets.into()),
            TIOCGEXCL => Ok(terminal.exclusive.into()),
            TIOCGETD => Ok(0),
            TIOCGDEV => {
                let number = number_of(end);
                Ok(number.minor & 0xff | number.major << 8 | (number.minor & !0xff) << 12)
            }
            TIOCGPTLCK if end.master => Ok(terminal.locked.into()),
            _ => Err(Errno::ENOTTY),
        }
    }

    fn set_flow(&self, terminal: &mut Terminal, end: End, action: u32) -> Result<()> {
        let role = if action == TCIOFF { VSTOP } else { VSTART };
        let discipline = &mut terminal.discipline;
        let key = discipline.termios().character(role);
        match (action, key) {
            (TCOOFF | TCOON, _) if end.master => terminal.master_suspended = action == TCOOFF,
            (TCOOFF, _) => {
                discipline.output.change_flow(Flow::Running, Flow::Suspended);
                discipline.output.change_flow(Flow::Paused, Flow::Suspended);
            }
            (TCOON, _) => discipline.output.change_flow(Flow::Suspended, Flow::Running),
            (TCIOFF | TCION, Some(key)) => self.inject(terminal, end.master, key),
            (TCIOFF | TCION, None) => {}
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }
}

fn flush(terminal: &mut Terminal, end: End, queues: u32) -> Result<()> {
    let (received, written) = match queues {
        TCIFLUSH => (true, false),
        TCOFLUSH => (false, true),
        TCIOFLUSH => (true, true),
        _ => return Err(Errno::EINVAL),
    };
    let discipline = &mut terminal.discipline;
    // What a master writes reaches the slave at once, so it never has any left to flush.
    match (end.master, received) {
        (true, true) => discipline.output.consume(discipline.output.ready()),
        (false, true) => discipline.flush_input(),
        (_, false) => {}
    }
    if written && !end.master {
        discipline.output.discard_unsent();
    }
    Ok(())
}
