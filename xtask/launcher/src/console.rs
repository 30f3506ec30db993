//! The serial port: framed when a host listens, and plain otherwise.

use core::fmt::{Display, Write};

use heapless::String;
use linux_raw_sys::general::{O_NOCTTY, O_RDWR};
use tessera_launch_protocol::frame::{self, Kind, MAX_FRAME, MAX_PAYLOAD};
use tessera_launch_protocol::{ENDED, STOPPING};

use crate::Ending;
use crate::sys::{self, Fd};

/// A message of the launcher's own, cut short if it is very long.
pub fn line(message: impl Display) -> String<MAX_PAYLOAD> {
    let mut line = String::new();
    let _ = writeln!(line, "launch: {message}");
    line
}

pub struct Console {
    pub port: Fd,
    hosted: bool,
}

impl Console {
    /// Also fills the standard descriptors, which may be closed, so that later ones lie above them.
    pub fn open() -> sys::Result<Self> {
        let port = Fd::open(c"/dev/hvc0", O_RDWR | O_NOCTTY)
            .or_else(|_| Fd::open(c"/dev/console", O_RDWR))?
            .duplicate()?;
        (0..3).try_for_each(|number| port.install(number))?;
        Ok(Self { port, hosted: false })
    }

    pub fn greet_host(&mut self) -> sys::Result<()> {
        self.hosted = true;
        self.port.make_raw()?;
        self.send(Kind::Ready, &[])
    }

    pub fn send(&self, kind: Kind, payload: &[u8]) -> sys::Result<()> {
        self.port.write_all(frame::encode(kind, payload, &mut [0; MAX_FRAME]))
    }

    pub fn complain(&self, message: impl Display) {
        let line = line(message);
        // If the console fails, there is nowhere left to say so.
        let _ = match self.hosted {
            true => self.send(Kind::Stderr, line.as_bytes()),
            false => self.port.write_all(line.as_bytes()),
        };
    }

    /// Reports why the machine stops, and waits until that has left the port.
    pub fn finish(&self, ending: Ending) {
        if let (true, Ending::Exited(status)) = (self.hosted, ending) {
            let _ = self.send(Kind::Exit, &[status]);
        } else if let Ok(fresh) = Self::open() {
            // The end of the command's session hung up the older descriptors.
            match ending {
                Ending::Exited(status) => fresh.complain(format_args!("{ENDED}{status}")),
                Ending::PowerOff => fresh.complain(STOPPING[0]),
                Ending::Restart => fresh.complain(STOPPING[1]),
            }
            let _ = fresh.port.drain();
        }
        let _ = self.port.drain();
    }
}
