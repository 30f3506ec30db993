//! Canonical mode: editing a line, and showing the edits.

use linux_raw_sys::general::{
    ECHO, ECHOCTL, ECHOE, ECHOK, ECHOKE, ECHONL, ECHOPRT, IEXTEN, VEOF, VEOL, VEOL2, VERASE, VKILL,
    VLNEXT, VREPRINT, VWERASE,
};

use super::Discipline;
use super::output::TAB_WIDTH;

impl Discipline {
    pub(super) fn edit(&mut self, byte: u8) {
        let termios = self.termios;
        let is = |role| termios.is(role, byte);
        let (extended, echo) = (termios.local(IEXTEN), termios.local(ECHO));
        if is(VERASE) {
            self.erase_character(!termios.local(ECHOE));
        } else if is(VWERASE) && extended {
            self.erase_word();
        } else if is(VKILL) {
            self.erase_line(byte);
        } else if is(VLNEXT) && extended {
            self.literal_next = true;
            if echo {
                self.end_erasing();
                if termios.local(ECHOCTL) {
                    self.output.echo(&termios, b"^\x08");
                }
            }
        } else if is(VREPRINT) && extended && echo {
            self.end_erasing();
            self.output.show(&termios, byte);
            self.output.echo(&termios, b"\n");
            self.line.iter().for_each(|&byte| self.output.show(&termios, byte));
        } else if byte == b'\n' {
            if termios.local(ECHO | ECHONL) {
                self.output.echo(&termios, b"\n");
            }
            self.end_line(Some(byte));
        } else if is(VEOF) {
            self.end_line(None);
        } else if is(VEOL) || is(VEOL2) && extended {
            if echo {
                self.output.show(&termios, byte);
            }
            self.end_line(Some(byte));
        } else {
            self.accept(byte);
        }
    }

    fn end_line(&mut self, terminator: Option<u8>) {
        self.line.extend(terminator);
        self.lines.push_back(self.line.len() as u16);
        self.input.extend(&self.line);
        self.line.clear();
    }

    pub(super) fn end_erasing(&mut self) {
        if core::mem::take(&mut self.erasing) {
            self.output.echo(&self.termios, b"/");
        }
    }

    /// Where the line's last character starts.
    fn last_character(&self) -> Option<usize> {
        self.line.iter().rposition(|&byte| !self.termios.continues(byte))
    }

    /// Returns whether there was one. With `show_key` the screen gets the erase key and no rubbing out.
    fn erase_character(&mut self, show_key: bool) -> bool {
        let (Some(start), termios) = (self.last_character(), self.termios) else { return false };
        match self.line[start] {
            _ if !termios.local(ECHO) => {}
            _ if termios.local(ECHOPRT) => {
                if !core::mem::replace(&mut self.erasing, true) {
                    self.output.echo(&termios, b"\\");
                }
                self.line[start..].iter().for_each(|&byte| self.output.show(&termios, byte));
            }
            _ if show_key => self.output.show(&termios, termios.value(VERASE)),
            b'\t' => self.output.back_up(TAB_WIDTH - self.column_at(start) % TAB_WIDTH),
            byte => (0..self.width(byte)).for_each(|_| self.output.echo(&termios, b"\x08 \x08")),
        }
        self.line.truncate(start);
        if self.line.is_empty() && termios.local(ECHO) {
            self.end_erasing();
        }
        true
    }

    /// How many columns the echo of a byte other than a tab took.
    fn width(&self, byte: u8) -> usize {
        if byte.is_ascii_control() {
            2 * usize::from(self.termios.local(ECHOCTL))
        } else {
            usize::from(!self.termios.continues(byte))
        }
    }

    /// The column at which a byte of the line was echoed, give or take whole tab stops.
    fn column_at(&self, index: usize) -> usize {
        let (from, column) = match self.line[..index].iter().rposition(|&byte| byte == b'\t') {
            Some(tab) => (tab + 1, 0),
            None => (0, self.output.line_start() % TAB_WIDTH),
        };
        column + self.line[from..index].iter().map(|&byte| self.width(byte)).sum::<usize>()
    }

    fn erase_word(&mut self) {
        // Linux's character classes are Latin-1's, which makes letters of most UTF-8 lead bytes.
        let in_word = |byte: u8| {
            byte.is_ascii_alphanumeric()
                || matches!(byte, b'_' | 0xc0..=0xd6 | 0xd8..=0xf6 | 0xf8..)
        };
        for wanted in [false, true] {
            while self.last_character().is_some_and(|start| in_word(self.line[start]) == wanted) {
                self.erase_character(false);
            }
        }
    }

    fn erase_line(&mut self, key: u8) {
        let (termios, rubbing_out) = (self.termios, ECHO | ECHOE | ECHOK | ECHOKE);
        if termios.local & rubbing_out == rubbing_out {
            while self.erase_character(false) {}
        } else if termios.local(ECHO) && !self.line.is_empty() {
            self.end_erasing();
            self.output.show(&termios, key);
            if termios.local(ECHOK) {
                self.output.echo(&termios, b"\n");
            }
        }
        self.line.clear();
    }
}
