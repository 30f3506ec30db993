//! What goes to the screen: output mapping, echoes, the cursor's column and flow control.

use alloc::collections::VecDeque;

use linux_raw_sys::general::{ECHOCTL, OCRNL, OLCUC, ONLCR, ONLRET, ONOCR, OPOST, TABDLY, XTABS};
use tessera_interfaces::Result;
use tessera_runtime::Errno;

use crate::termios::{Termios, control};

pub const TAB_WIDTH: usize = 8;
const BACKSPACE: u8 = 8;
/// Past this much unsent output, a program waits.
const WRITE_LIMIT: usize = 16 << 10;
/// Echoes cannot wait, so they have more room, and are dropped beyond it.
const CAPACITY: usize = WRITE_LIMIT + (16 << 10);
/// On Linux this much has already reached a pseudo-terminal's master, where no flush finds it.
const DELIVERED: usize = 4095;

/// `TIOCPKT_*`: the bits of a master's status byte.
pub mod status {
    pub const FLUSHED_INPUT: u8 = 1;
    pub const FLUSHED_OUTPUT: u8 = 2;
    pub const STOPPED: u8 = 4;
    pub const STARTED: u8 = 8;
    /// Whether Ctrl-S and Ctrl-Q now control the flow.
    pub const NO_KEYS: u8 = 16;
    pub const KEYS: u8 = 32;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Running,
    /// By the stop key.
    Paused,
    /// By `tcflow`, which no key undoes.
    Suspended,
}

pub struct Output {
    queue: VecDeque<u8>,
    /// How many bytes at the back are echoes that wait for the flow to resume.
    held: usize,
    flow: Flow,
    /// What has happened since a master in packet mode last heard.
    pub status: u8,
    column: usize,
    /// The column at which the line being typed began.
    line_start: usize,
}

impl Output {
    pub fn new() -> Result<Self> {
        let mut queue = VecDeque::new();
        queue.try_reserve_exact(CAPACITY).map_err(|_| Errno::ENOMEM)?;
        Ok(Self { queue, held: 0, flow: Flow::Running, status: 0, column: 0, line_start: 0 })
    }

    /// Adds to the status a change that undoes another.
    pub fn note(&mut self, change: u8, undone: u8) {
        self.status = self.status & !undone | change;
    }

    /// Changes the flow if it is `from`.
    pub fn change_flow(&mut self, from: Flow, to: Flow) {
        if self.flow == from {
            self.flow = to;
            match (from, to) {
                (Flow::Running, _) => self.note(status::STOPPED, status::STARTED),
                (_, Flow::Running) => self.note(status::STARTED, status::STOPPED),
                _ => {}
            }
        }
        if self.flow == Flow::Running {
            self.held = 0;
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.flow == Flow::Suspended
    }

    /// How many bytes a program may add.
    pub fn room(&self) -> usize {
        if self.flow == Flow::Running { WRITE_LIMIT.saturating_sub(self.queue.len()) } else { 0 }
    }

    /// How many bytes may be sent.
    pub fn ready(&self) -> usize {
        self.queue.len() - self.held
    }

    /// The next bytes to send, which may not be all.
    pub fn peek(&self) -> &[u8] {
        let front = self.queue.as_slices().0;
        &front[..front.len().min(self.ready())]
    }

    pub fn consume(&mut self, len: usize) {
        self.queue.drain(..len);
    }

    pub fn discard_unsent(&mut self) {
        self.queue.truncate(self.ready().min(DELIVERED));
        self.held = 0;
        self.status |= status::FLUSHED_OUTPUT;
    }

    /// Sends a flow-control character, even if the flow is stopped.
    pub fn send_urgently(&mut self, byte: u8) {
        if self.queue.len() < CAPACITY {
            self.queue.insert(self.ready(), byte);
        }
    }

    pub(super) fn write(&mut self, termios: &Termios, bytes: &[u8]) -> usize {
        let mut done = 0;
        while done < bytes.len() && self.room() > 0 {
            let part = &bytes[done..bytes.len().min(done + self.room())];
            let plain = match termios.output & (OPOST | OLCUC) {
                OPOST => part.iter().take_while(|byte| (b' '..=b'~').contains(byte)).count(),
                _ if termios.output(OPOST) => 0,
                _ => part.len(),
            };
            self.queue.extend(&part[..plain]);
            if termios.output(OPOST) {
                self.column += plain;
            }
            done += plain;
            if let Some(&byte) = part.get(plain) {
                self.put(termios, byte);
                done += 1;
            }
        }
        done
    }

    fn push(&mut self, bytes: &[u8]) {
        if self.queue.len() + bytes.len() <= CAPACITY {
            bytes.iter().for_each(|&byte| self.queue.push_back(byte));
            if self.flow != Flow::Running {
                self.held += bytes.len();
            }
        }
    }

    fn put(&mut self, termios: &Termios, byte: u8) {
        match byte {
            _ if !termios.output(OPOST) => self.push(&[byte]),
            b'\n' => {
                if termios.output(ONLCR | ONLRET) {
                    self.column = 0;
                }
                self.mark_line_start();
                self.push(if termios.output(ONLCR) { b"\r\n" } else { b"\n" });
            }
            b'\r' if termios.output(ONOCR) && self.column == 0 => {}
            b'\r' => {
                if !termios.output(OCRNL) || termios.output(ONLRET) {
                    (self.column, self.line_start) = (0, 0);
                }
                self.push(if termios.output(OCRNL) { b"\n" } else { b"\r" });
            }
            b'\t' => {
                let spaces = &[b' '; TAB_WIDTH][self.column % TAB_WIDTH..];
                self.column += spaces.len();
                self.push(if termios.output & TABDLY == XTABS { spaces } else { b"\t" });
            }
            BACKSPACE => self.back_up(1),
            _ => {
                self.column += usize::from(!byte.is_ascii_control() && !termios.continues(byte));
                self.push(&[if termios.output(OLCUC) { byte.to_ascii_uppercase() } else { byte }]);
            }
        }
    }

    pub(super) fn echo(&mut self, termios: &Termios, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.put(termios, byte));
    }

    /// Echoes a key, spelling out a control character if the settings ask for that.
    pub(super) fn show(&mut self, termios: &Termios, key: u8) {
        if termios.local(ECHOCTL) && key.is_ascii_control() && key != b'\t' {
            self.push(&[b'^', control(key)]);
            self.column += 2;
        } else {
            self.put(termios, key);
        }
    }

    /// Moves the cursor left by at most a tab's width.
    pub(super) fn back_up(&mut self, columns: usize) {
        self.column = self.column.saturating_sub(columns);
        self.push(&[BACKSPACE; TAB_WIDTH][..columns]);
    }

    pub(super) fn mark_line_start(&mut self) {
        self.line_start = self.column;
    }

    pub(super) fn line_start(&self) -> usize {
        self.line_start
    }
}
