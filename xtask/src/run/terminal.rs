//! The host's terminal, while the guest's command has one.

use std::io::{self, IsTerminal, Write};
use std::thread;

use anyhow::Result;
use rustix::fs;
use rustix::termios::{self, OptionalActions, Termios};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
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

/// Raw mode, until this is dropped or a signal ends xtask.
pub struct Raw(Termios);

impl Raw {
    /// Also passes changes of size on to `port`. Does nothing if input is not a terminal.
    pub fn enter(port: Port) -> Result<Option<Self>> {
        if !io::stdin().is_terminal() {
            return Ok(None);
        }
        let usual = termios::tcgetattr(io::stdin())?;
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH])?;
        let (mut raw, saved) = (usual.clone(), usual.clone());
        thread::spawn(move || {
            for signal in &mut signals {
                if signal == SIGWINCH {
                    // This fails once the guest is gone.
                    let _ = port.resize(size());
                } else {
                    drop(Self(saved.clone()));
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            }
        });
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(Some(Self(usual)))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // This fails if the terminal is gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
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
