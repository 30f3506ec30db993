//! Reading and writing either side of a terminal, and waiting to.

use core::mem::MaybeUninit;

use linux_raw_sys::general::{SIGTTIN, SIGTTOU, TOSTOP, VMIN, VTIME};
use tessera_interfaces::Result;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::transfer::Retries;
use tessera_runtime::{Errno, Faults, Instant, Lease, LeaseMut, time};

use crate::Tty;
use crate::terminal::{End, Table, Terminal};

/// A write passes through the stack in pieces this long, and as on Linux only those are atomic.
const CHUNK: usize = 2048;
/// The unit of `VTIME`.
const TENTH_NANOS: u64 = 100_000_000;

/// Runs a transfer that counts its bytes. An error after the first of them is not reported.
fn counting(transfer: impl FnOnce(&mut usize) -> Result<()>) -> Result<usize> {
    let mut done = 0;
    let result = transfer(&mut done);
    if done > 0 { Ok(done) } else { result.map(|()| 0) }
}

fn fault_in(
    table: &mut MutexGuard<'_, Table>,
    retries: &mut Retries,
    into: &mut LeaseMut<'_>,
    at: usize,
) -> Result<()> {
    MutexGuard::unlocked(table, || retries.fault(at, || into.slice(at, 1).fault_in()))
}

impl Tty {
    pub(crate) fn read_slave(
        &self,
        end: End,
        mut into: LeaseMut<'_>,
        nonblocking: bool,
    ) -> Result<usize> {
        let mut table = self.table.lock();
        let terminal = table.get(end)?;
        self.require_foreground(terminal, SIGTTIN)?;
        terminal.attend();
        // In canonical mode one line is enough, however short, and there is no timer.
        let (minimum, patience) = match &terminal.discipline {
            discipline if discipline.is_canonical() => (1, 0),
            raw => (raw.termios().value(VMIN).into(), raw.termios().value(VTIME).into()),
        };
        let timer = || time::now().after(TENTH_NANOS * patience);
        let mut deadline = if minimum == 0 { timer() } else { Instant::NEVER };
        let mut retries = Retries::default();
        counting(|done| {
            while *done < into.len() {
                let terminal = table.get(end)?;
                if terminal.has_hung_up(end) {
                    break;
                } else if let Some(bytes) = terminal.discipline.peek() {
                    let copied = into.slice(*done, usize::MAX).write(bytes, Faults::Refuse);
                    if copied == 0 && !bytes.is_empty() {
                        fault_in(&mut table, &mut retries, &mut into, *done)?;
                        continue;
                    }
                    *done += copied;
                    let was_full = terminal.discipline.room() == 0;
                    let line_ended = terminal.discipline.consume(copied);
                    if was_full {
                        terminal.notify();
                    } else {
                        terminal.settle();
                    }
                    if line_ended {
                        break;
                    }
                    if patience > 0 {
                        deadline = timer();
                    }
                } else if *done >= usize::max(minimum, 1) || (minimum, patience) == (0, 0) {
                    break;
                } else if nonblocking {
                    return Err(Errno::EAGAIN);
                } else {
                    match Table::wait(&mut table, end, deadline) {
                        Err(Errno::ETIMEDOUT) => break,
                        woken => woken?,
                    }
                }
            }
            Ok(())
        })
    }

    pub(crate) fn read_master(
        &self,
        end: End,
        mut into: LeaseMut<'_>,
        nonblocking: bool,
    ) -> Result<usize> {
        let (mut table, mut retries) = (self.table.lock(), Retries::default());
        counting(|done| {
            while *done < into.len() {
                let terminal = table.get(end)?;
                let (status, headed) = (terminal.status(), terminal.packets && *done == 0);
                let output = &mut terminal.discipline.output;
                if headed && (status != 0 || output.ready() > 0) {
                    // A status comes alone, and data after a zero.
                    *done = into.write(&[status], Faults::Refuse);
                    if *done == 0 {
                        fault_in(&mut table, &mut retries, &mut into, 0)?;
                    } else if status != 0 {
                        output.status = 0;
                        terminal.settle();
                        break;
                    }
                } else if output.ready() > 0 {
                    let was_full = output.room() == 0;
                    let copied = into.slice(*done, usize::MAX).write(output.peek(), Faults::Refuse);
                    output.consume(copied);
                    *done += copied;
                    if copied == 0 {
                        fault_in(&mut table, &mut retries, &mut into, *done)?;
                    } else if was_full {
                        terminal.notify();
                    } else {
                        terminal.settle();
                    }
                } else if terminal.deserted {
                    return Err(Errno::EIO);
                } else if nonblocking || *done > 0 {
                    return Err(Errno::EAGAIN);
                } else {
                    Table::wait(&mut table, end, Instant::NEVER)?;
                }
            }
            Ok(())
        })
    }

    pub(crate) fn write_slave(
        &self,
        end: End,
        from: Lease<'_>,
        nonblocking: bool,
    ) -> Result<usize> {
        let mut table = self.table.lock();
        let terminal = table.get(end)?;
        if terminal.discipline.termios().local(TOSTOP) {
            self.require_foreground(terminal, SIGTTOU)?;
        }
        drop(table);
        self.send(end, from, nonblocking, |terminal, bytes| match terminal.has_hung_up(end) {
            true => Err(Errno::EIO),
            false => Ok(terminal.discipline.write(bytes)),
        })
    }

    /// Input from a master or from the UART.
    pub(crate) fn type_in(&self, end: End, from: Lease<'_>, nonblocking: bool) -> Result<usize> {
        self.send(end, from, nonblocking, |terminal, bytes| {
            if terminal.master_suspended {
                return Ok(0);
            }
            let raise = |signal| self.signal_foreground(&terminal.session, &[signal]);
            Ok(terminal.discipline.receive(bytes, raise))
        })
    }

    /// Offers all of `from` to `take`, which says how much it had room for.
    fn send(
        &self,
        end: End,
        from: Lease<'_>,
        nonblocking: bool,
        mut take: impl FnMut(&mut Terminal, &[u8]) -> Result<usize>,
    ) -> Result<usize> {
        let mut buffer = [MaybeUninit::uninit(); CHUNK];
        counting(|done| {
            while *done < from.len() {
                let mut bytes = &*from.slice(*done, CHUNK).read_uninit(&mut buffer, Faults::Take);
                if bytes.is_empty() {
                    return Err(Errno::EFAULT);
                }
                let mut table = self.table.lock();
                while !bytes.is_empty() {
                    let terminal = table.get(end)?;
                    let room = terminal.discipline.output.room();
                    let taken = take(terminal, bytes)?;
                    (*done, bytes) = (*done + taken, &bytes[taken..]);
                    // A refused byte may still have restarted the output.
                    let changed = taken > 0 || terminal.discipline.output.room() != room;
                    if changed {
                        terminal.notify();
                        if end.is_console() && terminal.discipline.output.ready() > 0 {
                            MutexGuard::unlocked(&mut table, || self.transmit(end))?;
                        }
                    } else if nonblocking {
                        return Err(Errno::EAGAIN);
                    } else {
                        Table::wait(&mut table, end, Instant::NEVER)?;
                    }
                }
            }
            Ok(())
        })
    }
}
