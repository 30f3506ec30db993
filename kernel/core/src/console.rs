//! The serial console: the core's own messages, and raw bytes for the holder of the console grant.

use core::fmt::{self, Write};

use tessera_abi::bundle::FLAG_HOSTED;
use tessera_abi::{Error, Instant, Wait};
use tessera_hal::{self as hal, SpinLock};

use crate::wait::{self, Key};
use crate::{Result, lifecycle, sched, time};

/// The most bytes that one call moves.
pub const BURST: usize = 256;
/// About as long as half of a 16-byte FIFO takes to drain at 115200 baud.
const DRAIN_NANOS: u64 = 700_000;

static UART: SpinLock<()> = SpinLock::new(());

/// Whether xtask is at the other end, and not a terminal.
pub fn is_hosted() -> bool {
    hal::ram::boot_flags() & FLAG_HOSTED != 0
}

/// Writes text without taking the lock. It sends only ASCII, which is how xtask tells it from a
/// command's output.
pub struct Text;

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let put = |byte| {
            while !hal::console::try_write(byte) {
                hal::relax();
            }
        };
        for character in text.chars() {
            if character == '\n' && !is_hosted() {
                put(b'\r');
            }
            put(if character.is_ascii() { character as u8 } else { b'?' });
        }
        Ok(())
    }
}

pub fn log(source: &str, message: impl fmt::Display) {
    let _uart = UART.lock();
    let _ = writeln!(Text, "{source}: {message}");
}

/// Sends as much as the UART has room for, sleeping until that is something.
pub fn write(bytes: &[u8]) -> usize {
    loop {
        let uart = UART.lock();
        let written = bytes.iter().take_while(|&&byte| hal::console::try_write(byte)).count();
        drop(uart);
        if written != 0 || bytes.is_empty() {
            return written;
        }
        let _ = sched::sleep(Wait::Uninterruptible, time::now().after(DRAIN_NANOS), || false);
    }
}

/// Waits for input, and returns how much it has put in `into`.
pub fn read(into: &mut [u8]) -> Result<usize> {
    let mut len = 0;
    while len == 0 && !into.is_empty() {
        let outcome = wait::wait(Key::CONSOLE, wait::ANY, Wait::Killable, Instant::NEVER, || {
            lifecycle::check_caller_lives()?;
            let _uart = UART.lock();
            len = into
                .iter_mut()
                .map_while(|place| hal::console::try_read().map(|byte| *place = byte))
                .count();
            if len != 0 {
                return Err(Error::Busy);
            }
            hal::console::watch_input();
            Ok(())
        });
        wait::unless_changed(outcome)?;
    }
    Ok(len)
}

pub fn input_arrived() {
    wait::wake(Key::CONSOLE, usize::MAX, wait::ANY);
}
