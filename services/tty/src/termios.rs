//! A terminal's settings, in the layout that Linux's `TCGETS` has on every architecture here.

use linux_raw_sys::general::{
    B38400, CREAD, CS8, ECHO, ECHOCTL, ECHOE, ECHOK, ECHOKE, ICANON, ICRNL, IEXTEN, ISIG, IXON,
    ONLCR, OPOST, VDISCARD, VEOF, VERASE, VINTR, VKILL, VLNEXT, VMIN, VQUIT, VREPRINT, VSTART,
    VSTOP, VSUSP, VWERASE,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// As a special character: there is none.
const DISABLED: u8 = 0;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Termios {
    pub input: u32,
    pub output: u32,
    pub control: u32,
    pub local: u32,
    pub discipline: u8,
    pub characters: [u8; 19],
}

const _: () = assert!(size_of::<Termios>() == 36);

/// What the key gives with Ctrl held, and the other way round.
pub const fn control(key: u8) -> u8 {
    key ^ 0x40
}

impl Default for Termios {
    fn default() -> Self {
        let mut characters = [DISABLED; _];
        let keys = [
            (VINTR, b'C'),
            (VQUIT, b'\\'),
            (VERASE, b'?'),
            (VKILL, b'U'),
            (VEOF, b'D'),
            (VSTART, b'Q'),
            (VSTOP, b'S'),
            (VSUSP, b'Z'),
            (VREPRINT, b'R'),
            (VDISCARD, b'O'),
            (VWERASE, b'W'),
            (VLNEXT, b'V'),
        ];
        for (role, key) in keys {
            characters[role as usize] = control(key);
        }
        characters[VMIN as usize] = 1;
        Self {
            input: ICRNL | IXON,
            output: OPOST | ONLCR,
            control: B38400 | CS8 | CREAD,
            local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
            discipline: 0,
            characters,
        }
    }
}

impl Termios {
    /// Whether any of these input flags is set.
    pub fn input(&self, flags: u32) -> bool {
        self.input & flags != 0
    }

    pub fn output(&self, flags: u32) -> bool {
        self.output & flags != 0
    }

    pub fn local(&self, flags: u32) -> bool {
        self.local & flags != 0
    }

    pub fn value(&self, index: u32) -> u8 {
        self.characters[index as usize]
    }

    pub fn character(&self, role: u32) -> Option<u8> {
        Some(self.value(role)).filter(|&byte| byte != DISABLED)
    }

    pub fn is(&self, role: u32, byte: u8) -> bool {
        self.character(role) == Some(byte)
    }

    pub fn has_usual_flow_keys(&self) -> bool {
        self.input(IXON) && self.is(VSTOP, control(b'S')) && self.is(VSTART, control(b'Q'))
    }

    /// Whether the byte continues a UTF-8 character, and so takes no column.
    pub fn continues(&self, byte: u8) -> bool {
        self.input(linux_raw_sys::general::IUTF8) && byte & 0xc0 == 0x80
    }
}
