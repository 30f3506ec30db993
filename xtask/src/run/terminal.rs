//! The host's terminal, while the guest's command has one.

use std::io::{self, PipeReader, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Result;
use rustix::fs;
use rustix::termios::{self, OptionalActions, Termios};
use signal_hook::consts::{SIGINT, SIGWINCH};
use signal_hook::iterator::Signals;

use super::session::Port;
use crate::image::WindowSize;

pub fn size() -> WindowSize {
    let size = termios::tcgetwinsize(io::stdin()).or_else(|_| termios::tcgetwinsize(io::stdout()));
    let size = size.ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map(|size| WindowSize { rows: size.ws_row, columns: size.ws_col }).unwrap_or_default()
}

/// Whether standard input is `/dev/null`.
pub fn input_is_null() -> bool {
    let files = fs::fstat(io::stdin()).ok().zip(fs::stat("/dev/null").ok());
    files.is_some_and(|(input, null)| (input.st_dev, input.st_ino) == (null.st_dev, null.st_ino))
}

/// Ctrl-] three times. It ends the run even if the guest has stopped listening.
const ESCAPE: [u8; 3] = [0x1d; 3];

/// The terminal's usual modes, until they have been put back for good.
#[derive(Clone)]
pub struct Modes(Arc<Mutex<Option<Termios>>>);

impl Modes {
    fn usual(&self) -> MutexGuard<'_, Option<Termios>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn make_raw(&self) -> io::Result<()> {
        let usual = self.usual();
        let Some(mut raw) = usual.clone() else { return Ok(()) };
        raw.make_raw();
        Ok(termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?)
    }

    pub fn restore(&self) {
        let mut usual = self.usual();
        if let Some(usual) = usual.take() {
            // This fails if the terminal is gone.
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &usual);
        }
    }
}

/// Restores the terminal when it is dropped.
pub struct Restorer(pub Modes);

impl Drop for Restorer {
    fn drop(&mut self) {
        self.0.restore();
    }
}

/// Standard input when it is a terminal. It turns raw at the first read, which comes once the guest
/// is ready, so Ctrl-C still ends a boot that hangs.
pub struct Keyboard {
    modes: Modes,
    /// Where changes of size go.
    port: Option<Port>,
    keys: Option<PipeReader>,
}

/// Standard input, as a [`Keyboard`] if it is a terminal.
pub fn input(port: Option<Port>) -> Result<(Box<dyn Read + Send>, Option<Restorer>)> {
    if !termios::isatty(io::stdin()) {
        return Ok((Box::new(io::stdin()), None));
    }
    let modes = Modes(Arc::new(Mutex::new(Some(termios::tcgetattr(io::stdin())?))));
    Ok((Box::new(Keyboard { modes: modes.clone(), port, keys: None }), Some(Restorer(modes))))
}

impl Keyboard {
    fn start(&self) -> io::Result<PipeReader> {
        let (mut signals, port) = (Signals::new([SIGWINCH])?, self.port.clone());
        thread::spawn(move || {
            // The size may have changed during the boot.
            for _ in [SIGWINCH].into_iter().chain(&mut signals) {
                // This fails once the guest is gone.
                let _ = port.as_ref().map(|port| port.resize(size()));
            }
        });
        self.modes.make_raw()?;

        // Read ahead of the guest, to see the escape.
        let (reader, mut writer) = io::pipe()?;
        thread::spawn(move || -> io::Result<()> {
            let (mut buffer, mut last) = ([0; 1024], [0; ESCAPE.len()]);
            while let len @ 1.. = io::stdin().read(&mut buffer)? {
                for &key in &buffer[..len] {
                    last = [last[1], last[2], key];
                    if last == ESCAPE {
                        signal_hook::low_level::raise(SIGINT)?;
                    }
                }
                writer.write_all(&buffer[..len])?;
            }
            Ok(())
        });
        Ok(reader)
    }
}

impl Read for Keyboard {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.keys {
            Some(keys) => keys.read(buffer),
            None => self.start().and_then(|keys| self.keys.insert(keys).read(buffer)),
        }
    }
}

/// Standard error, with the carriage returns that a raw terminal no longer adds.
pub struct Stderr {
    pub raw: bool,
}

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.raw {
            return io::stderr().write(bytes);
        }
        let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
        io::stderr().write_all(&lines.join(&b"\r\n"[..])).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
