//! The console's far side: moving bytes between its line discipline and the core's UART.

use tessera_interfaces::Result;
use tessera_runtime::native::console;
use tessera_runtime::{Instant, Lease};

use crate::Tty;
use crate::terminal::{End, Table};

const CHUNK: usize = 2048;

impl Tty {
    /// The reader thread. It takes no more from the UART until the last bytes have found room.
    pub(crate) fn read_console(&self, end: End) -> Result<()> {
        let mut table = self.table.lock();
        while !table.get(end)?.attended {
            Table::wait(&mut table, end, Instant::NEVER)?;
        }
        drop(table);
        let mut bytes = [0; CHUNK];
        loop {
            let len = console::read(&mut bytes)?;
            self.type_in(end, Lease::new(&bytes[..len]), false)?;
        }
    }

    /// If `end` is the console, sends all of its output that may go. Call it with no lock held.
    pub(crate) fn transmit(&self, end: End) -> Result<()> {
        if end.is_console() { self.write_console(end) } else { Ok(()) }
    }

    #[inline(never)]
    fn write_console(&self, end: End) -> Result<()> {
        let _order = self.uart.lock();
        let mut bytes = [0; CHUNK];
        loop {
            let mut table = self.table.lock();
            let terminal = table.get(end)?;
            let output = &mut terminal.discipline.output;
            let len = output.peek().len().min(CHUNK);
            if len == 0 {
                return Ok(());
            }
            let was_full = output.room() == 0;
            bytes[..len].copy_from_slice(&output.peek()[..len]);
            output.consume(len);
            if was_full {
                terminal.notify();
            }
            drop(table);
            console::write(&bytes[..len])?;
        }
    }
}
