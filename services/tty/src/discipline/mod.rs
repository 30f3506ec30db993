//! The line discipline, Linux's N_TTY: what becomes of typed bytes before a program reads them.
//! It never waits and makes no calls.

mod editing;
#[cfg(test)]
mod fuzz;
mod output;
#[cfg(test)]
mod tests;

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use linux_raw_sys::general::{
    ECHO, ICANON, ICRNL, IEXTEN, IGNCR, INLCR, ISIG, ISTRIP, IUCLC, IXANY, IXON, NOFLSH, PARMRK,
    SIGINT, SIGQUIT, SIGTSTP, VINTR, VMIN, VQUIT, VSTART, VSTOP, VSUSP, VTIME,
};
use tessera_interfaces::Result;
use tessera_runtime::Errno;

use self::output::status;
pub use self::output::{Flow, Output};
use crate::termios::Termios;

/// Past this much unread input, the sender waits.
const INPUT_LIMIT: usize = 16 << 10;
/// The longest line, with its terminator.
const MAX_LINE: usize = 4096;

pub struct Discipline {
    termios: Termios,
    pub output: Output,
    /// What a program can read.
    input: VecDeque<u8>,
    /// In canonical mode, the lengths of the lines in `input`. An empty one is an end of file.
    lines: VecDeque<u16>,
    /// The line that is being typed.
    line: Vec<u8>,
    literal_next: bool,
    /// Whether `ECHOPRT` has opened a run of erased characters.
    erasing: bool,
}

impl Discipline {
    pub fn new() -> Result<Self> {
        let (mut input, mut line) = (VecDeque::new(), Vec::new());
        input.try_reserve_exact(INPUT_LIMIT + MAX_LINE).map_err(|_| Errno::ENOMEM)?;
        line.try_reserve_exact(MAX_LINE).map_err(|_| Errno::ENOMEM)?;
        let (termios, output, lines) = (Termios::default(), Output::new()?, VecDeque::new());
        Ok(Self { termios, output, input, lines, line, literal_next: false, erasing: false })
    }

    pub fn termios(&self) -> &Termios {
        &self.termios
    }

    pub fn is_canonical(&self) -> bool {
        self.termios.local(ICANON)
    }

    pub fn set_termios(&mut self, termios: Termios) {
        let old = core::mem::replace(&mut self.termios, termios);
        if old.local(ICANON) != self.is_canonical() {
            (self.literal_next, self.erasing) = (false, false);
            self.lines.clear();
            self.input.extend(self.line.drain(..));
            if self.is_canonical() && !self.input.is_empty() {
                self.lines.push_back(self.input.len() as u16);
            }
        }
        match (old.has_usual_flow_keys(), termios.has_usual_flow_keys()) {
            (false, true) => self.output.note(status::KEYS, status::NO_KEYS),
            (true, false) => self.output.note(status::NO_KEYS, status::KEYS),
            _ => {}
        }
        if old.input(IXON) && !termios.input(IXON) {
            self.output.change_flow(Flow::Paused, Flow::Running);
        }
    }

    pub fn flush_input(&mut self) {
        self.output.status |= status::FLUSHED_INPUT;
        self.input.clear();
        self.lines.clear();
        self.line.clear();
        (self.literal_next, self.erasing) = (false, false);
    }

    /// How many more bytes it can receive, at least.
    pub fn room(&self) -> usize {
        INPUT_LIMIT.saturating_sub(self.input.len() + self.lines.len())
    }

    /// How many bytes reads could return now.
    pub fn unread(&self) -> usize {
        self.input.len()
    }

    /// The bytes that a read takes next, which may not be all. They are empty for an end of file.
    pub fn peek(&self) -> Option<&[u8]> {
        let front = self.input.as_slices().0;
        if self.is_canonical() {
            self.lines.front().map(|&len| &front[..front.len().min(len.into())])
        } else {
            Some(front).filter(|front| !front.is_empty())
        }
    }

    /// Drops bytes that [`peek`](Self::peek) showed. Returns whether that ended a line.
    pub fn consume(&mut self, len: usize) -> bool {
        self.input.drain(..len);
        let Some(left) = self.lines.front_mut() else { return false };
        *left -= len as u16;
        *left == 0 && self.lines.pop_front().is_some()
    }

    /// For `poll`.
    pub fn is_readable(&self) -> bool {
        let wanted = if self.termios.value(VTIME) == 0 { self.termios.value(VMIN) } else { 1 };
        self.peek().is_some() && (self.is_canonical() || self.input.len() >= wanted.into())
    }

    /// Takes a program's output as far as there is room, and returns how much.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        self.output.write(&self.termios, bytes)
    }

    /// Takes typed bytes as far as there is room, and returns how many.
    pub fn receive(&mut self, bytes: &[u8], mut raise: impl FnMut(u32)) -> usize {
        if !self.termios.input(ISTRIP | IUCLC | IGNCR | ICRNL | INLCR | IXON | PARMRK)
            && !self.termios.local(ICANON | ISIG | ECHO)
        {
            let len = bytes.len().min(self.room());
            self.input.extend(&bytes[..len]);
            return len;
        }
        for (done, &byte) in bytes.iter().enumerate() {
            if self.room() == 0 {
                // A program that is stuck writing reads nothing, so Ctrl-Q must not wait its turn.
                let starts = |&byte: &u8| self.termios.is(VSTART, byte);
                if self.termios.input(IXON) && bytes[done..].iter().any(starts) {
                    self.output.change_flow(Flow::Paused, Flow::Running);
                }
                return done;
            }
            if let Some(signal) = self.receive_byte(byte) {
                raise(signal);
            }
        }
        bytes.len()
    }

    fn receive_byte(&mut self, mut byte: u8) -> Option<u32> {
        let termios = self.termios;
        if termios.input(ISTRIP) {
            byte &= 0x7f;
        }
        if termios.input(IUCLC) && termios.local(IEXTEN) {
            byte.make_ascii_lowercase();
        }
        let literal = core::mem::take(&mut self.literal_next);
        if termios.input(IXON) {
            let starts = !literal && termios.is(VSTART, byte);
            if !literal && !starts && termios.is(VSTOP, byte) {
                self.output.change_flow(Flow::Running, Flow::Paused);
                return None;
            }
            if starts || termios.input(IXANY) {
                self.output.change_flow(Flow::Paused, Flow::Running);
            }
            if starts {
                return None;
            }
        }
        if literal {
            self.accept(byte);
            return None;
        }
        let signals = [(VINTR, SIGINT), (VQUIT, SIGQUIT), (VSUSP, SIGTSTP)];
        if termios.local(ISIG)
            && let Some((_, signal)) = signals.into_iter().find(|(key, _)| termios.is(*key, byte))
        {
            self.interrupt(byte);
            return Some(signal);
        }
        let typed = byte;
        match byte {
            b'\r' if termios.input(IGNCR) => return None,
            b'\r' if termios.input(ICRNL) => byte = b'\n',
            b'\n' if termios.input(INLCR) => byte = b'\r',
            _ => {}
        }
        if self.is_canonical() {
            self.edit(byte);
        } else if (typed, byte) == (b'\r', b'\n') {
            // Only a mapped newline is echoed as one; a typed one shows as `^J`.
            if termios.local(ECHO) {
                self.output.echo(&termios, b"\n");
            }
            self.store(byte);
        } else {
            self.accept(byte);
        }
        None
    }

    fn interrupt(&mut self, key: u8) {
        if !self.termios.local(NOFLSH) {
            self.flush_input();
            self.output.discard_unsent();
        }
        if self.termios.input(IXON) {
            self.output.change_flow(Flow::Paused, Flow::Running);
        }
        if self.termios.local(ECHO) {
            self.output.show(&self.termios, key);
        }
    }

    /// Echoes and stores an ordinary byte.
    fn accept(&mut self, byte: u8) {
        if self.termios.local(ECHO) {
            self.end_erasing();
            if self.line.is_empty() {
                self.output.mark_line_start();
            }
            self.output.show(&self.termios, byte);
        }
        self.store(byte);
    }

    fn store(&mut self, byte: u8) {
        // With PARMRK, 0xff starts a report of a parity error, so a real one is doubled.
        for _ in 0..1 + usize::from(byte == 0xff && self.termios.input(PARMRK)) {
            if !self.is_canonical() {
                self.input.push_back(byte);
            } else if self.line.len() < MAX_LINE - 1 {
                self.line.push(byte);
            }
        }
    }
}
