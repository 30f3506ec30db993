//! Ends a run early. A guest with a disk gets the chance to unmount it first.

use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::session::{Port, READER_GONE};
use super::terminal::Modes;

/// How long the guest has to write out what it holds.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Stopper {
    /// The way to a guest that has a disk.
    guest: Option<Port>,
    terminal: Option<Modes>,
    cause: Arc<OnceLock<i32>>,
}

impl Stopper {
    /// Takes over the signals that end xtask, if there is anything to put in order first.
    pub fn install(guest: Option<Port>, terminal: Option<Modes>) -> io::Result<Self> {
        let stopper = Self { guest, terminal, cause: Arc::default() };
        if stopper.guest.is_some() || stopper.terminal.is_some() {
            let (mut signals, own) =
                (Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?, stopper.clone());
            thread::spawn(move || {
                for signal in &mut signals {
                    // `timeout` and shells send these to a process and again to its group.
                    let echo = matches!(signal, SIGHUP | SIGTERM) && own.cause.get().is_some();
                    if !echo && (signal == SIGQUIT || !own.ask(signal)) {
                        own.end(signal);
                    }
                }
            });
        }
        Ok(stopper)
    }

    /// Asks the guest to stop. That works once, and only when it is listening.
    fn ask(&self, cause: i32) -> bool {
        let Some(guest) = &self.guest else { return false };
        if self.cause.set(cause).is_err() || guest.stop().is_err() {
            return false;
        }
        self.terminal.iter().for_each(Modes::restore);
        let own = self.clone();
        thread::spawn(move || {
            thread::sleep(GRACE);
            own.end(cause)
        });
        true
    }

    fn end(&self, cause: i32) -> ! {
        self.terminal.iter().for_each(Modes::restore);
        if cause != SIGPIPE {
            let _ = signal_hook::low_level::emulate_default_handler(cause);
        }
        std::process::exit(READER_GONE.into())
    }

    /// Ends xtask as it was told to, if it was.
    pub fn finish(&self) {
        self.cause.get().inspect(|&&cause| self.end(cause));
    }

    /// Standard output, which stops the guest when its reader goes away.
    pub fn stdout(&self) -> impl Write + Send {
        Stdout(self)
    }
}

struct Stdout<'a>(&'a Stopper);

impl Write for Stdout<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match rustix::io::write(io::stdout(), bytes).map_err(io::Error::from) {
            Err(error)
                if error.kind() == ErrorKind::BrokenPipe
                    && (self.0.cause.get().is_some() || self.0.ask(SIGPIPE)) =>
            {
                Ok(bytes.len())
            }
            other => other,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
