//! Sorts what arrives on the serial port into the command's output and the kernel's messages.

use std::fs::File;
use std::io::{self, Write};

use tessera_abi::bundle::PANIC_PREFIX;
use tessera_launch_protocol::frame::{Decoder, Item, Kind};

use super::trace::Unsupported;
use crate::options::Kernel;

/// Linux goes on without part of its root, but the run would mean nothing.
const LINUX_FAILURES: [&str; 2] = ["Kernel panic - ", "Initramfs unpacking failed"];

/// What the rest of the run needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The guest can take a frame of input.
    WantsInput,
    Exited(u8),
    Panicked,
}

pub struct Console<'a> {
    stdout: &'a mut (dyn Write + Send),
    messages: Messages<'a>,
    decoder: Decoder,
}

struct Messages<'a> {
    kernel: Kernel,
    /// Whether Tessera and Linux both print here.
    has_both: bool,
    stderr: &'a mut (dyn Write + Send),
    log: Option<File>,
    line: Vec<u8>,
    /// Whether the command has started and not yet ended.
    running: bool,
    /// What Linux said while it was not, which is only of interest if the run fails.
    held: Vec<u8>,
    /// Under `--trace`.
    unsupported: Option<Unsupported>,
}

impl<'a> Console<'a> {
    pub fn new(
        kernel: Kernel,
        stdout: &'a mut (dyn Write + Send),
        stderr: &'a mut (dyn Write + Send),
        log: Option<File>,
    ) -> Self {
        let messages = Messages {
            kernel,
            has_both: false,
            stderr,
            log,
            line: Vec::new(),
            running: false,
            held: Vec::new(),
            unsupported: None,
        };
        Self { stdout, messages, decoder: Decoder::default() }
    }

    /// Makes it end with a list of what a trace shows to be unsupported.
    pub fn summarise_trace(&mut self) {
        self.messages.unsupported = Some(Unsupported::default());
    }

    /// Makes it take each line that lacks Linux's time stamp for Tessera's.
    pub fn hear_both(&mut self) {
        self.messages.has_both = true;
    }

    pub fn take(&mut self, bytes: &[u8], mut tell: impl FnMut(Event)) -> io::Result<()> {
        for &byte in bytes {
            match self.decoder.push(byte) {
                Some(Item::Text(b'\n')) => self.messages.end_line(&mut tell)?,
                Some(Item::Text(b'\r')) | None => {}
                Some(Item::Text(byte)) => self.messages.line.push(byte),
                Some(Item::Frame(Kind::Stdout, bytes)) => {
                    self.stdout.write_all(bytes)?;
                    self.stdout.flush()?;
                }
                Some(Item::Frame(Kind::Stderr, bytes)) => self.messages.stderr.write_all(bytes)?,
                Some(Item::Frame(Kind::Ready | Kind::More, _)) => {
                    self.messages.running = true;
                    tell(Event::WantsInput);
                }
                Some(Item::Frame(Kind::Exit, &[status])) => {
                    self.messages.running = false;
                    tell(Event::Exited(status));
                }
                Some(Item::Frame(..)) => {}
            }
        }
        Ok(())
    }

    /// Ends an unfinished line, and returns the messages that were held back.
    pub fn finish(mut self, mut tell: impl FnMut(Event)) -> io::Result<Vec<u8>> {
        if !self.messages.line.is_empty() {
            self.messages.end_line(&mut tell)?;
        }
        if let Some(unsupported) = self.messages.unsupported.take() {
            self.messages.line = format!("xtask: {unsupported}").into();
            self.messages.end_line(tell)?;
        }
        Ok(self.messages.held)
    }
}

impl Messages<'_> {
    fn end_line(&mut self, mut tell: impl FnMut(Event)) -> io::Result<()> {
        let mut line = std::mem::take(&mut self.line);
        line.push(b'\n');
        let text = String::from_utf8_lossy(&line);
        let by_stamp = if text.starts_with('[') { Kernel::Linux } else { Kernel::Tessera };
        let kernel = if self.has_both { by_stamp } else { self.kernel };
        if match kernel {
            Kernel::Tessera => text.starts_with(PANIC_PREFIX),
            Kernel::Linux => LINUX_FAILURES.iter().any(|failure| text.contains(failure)),
        } {
            tell(Event::Panicked);
        }
        if let Some(unsupported) = &mut self.unsupported {
            unsupported.note(&text);
        }
        if let Some(log) = &mut self.log {
            log.write_all(&line)?;
        }
        match kernel == Kernel::Linux && !self.running {
            true => self.held.write_all(&line),
            false => self.stderr.write_all(&line),
        }
    }
}

#[cfg(test)]
mod tests {
    use tessera_launch_protocol::frame::{MAX_FRAME, encode};

    use super::*;

    /// Standard output, standard error, what was held back, and the events.
    fn sort(kernel: Kernel, parts: &[&[u8]]) -> ([String; 3], Vec<Event>) {
        let (mut stdout, mut stderr, mut events) = (Vec::new(), Vec::new(), Vec::new());
        let mut console = Console::new(kernel, &mut stdout, &mut stderr, None);
        console.take(&parts.concat(), |event| events.push(event)).unwrap();
        let held = console.finish(|event| events.push(event)).unwrap();
        ([stdout, stderr, held].map(|bytes| String::from_utf8(bytes).unwrap()), events)
    }

    fn frame(kind: Kind, payload: &[u8]) -> Vec<u8> {
        encode(kind, payload, &mut [0; MAX_FRAME]).to_vec()
    }

    #[test]
    fn linux_is_heard_only_while_the_command_runs() {
        let (ready, exit) = (frame(Kind::Ready, b""), frame(Kind::Exit, &[7]));
        let output = frame(Kind::Stdout, b"a\r\n");
        let (text, events) =
            sort(Kernel::Linux, &[b"boot\r\n", &ready, b"oom\r\n", &output, &exit, b"off"]);
        assert_eq!(text, ["a\r\n", "oom\n", "boot\noff\n"]);
        assert_eq!(events, [Event::WantsInput, Event::Exited(7)]);
    }

    #[test]
    fn a_panic_is_the_kernel_saying_so_and_not_the_command() {
        let quoted = frame(Kind::Stderr, b"tessera: panic\n");
        assert_eq!(sort(Kernel::Tessera, &[&quoted]).1, []);
        let (text, events) =
            sort(Kernel::Tessera, &[&quoted[..4], b"tessera: panic: no\r\n  in main"]);
        assert_eq!(text, ["", "tessera: panic: no\n  in main\n", ""]);
        assert_eq!(events, [Event::Panicked]);
    }
}
