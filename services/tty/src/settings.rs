//! The commands that get and set a terminal's settings, in each of their three layouts.

use linux_raw_sys::general::{
    BOTHER, CBAUD, CBAUDEX, CLOCAL, CREAD, CS8, IBSHIFT, PARENB, SIGTTOU,
};
use linux_raw_sys::ioctl::{
    TCGETA, TCGETS, TCGETS2, TCSETA, TCSETAF, TCSETAW, TCSETS, TCSETS2, TCSETSF, TCSETSF2, TCSETSW,
    TCSETSW2, TIOCGLCKTRMIOS, TIOCGSOFTCAR, TIOCSLCKTRMIOS, TIOCSSOFTCAR,
};
use tessera_interfaces::Result;
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Tty;
use crate::control::argument;
use crate::terminal::{End, Terminal};
use crate::termios::Termios;

/// By the value of `CBAUD`, and then with `CBAUDEX`.
const SPEEDS: [u32; 16] =
    [0, 50, 75, 110, 134, 150, 200, 300, 600, 1200, 1800, 2400, 4800, 9600, 19200, 38400];
const HIGH_SPEEDS: [u32; 16] = [
    0, 57600, 115200, 230400, 460800, 500000, 576000, 921600, 1000000, 1152000, 1500000, 2000000,
    2500000, 3000000, 3500000, 4000000,
];

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Termios2 {
    termios: Termios,
    /// Of input and of output.
    speeds: [u32; 2],
}

/// System V's, with the low halves of the flags and the first characters.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Termio {
    flags: [u16; 4],
    discipline: u8,
    characters: [u8; 8],
    padding: u8,
}

impl Termios {
    fn flags(&mut self) -> [&mut u32; 4] {
        [&mut self.input, &mut self.output, &mut self.control, &mut self.local]
    }

    fn narrowed(mut self) -> Termio {
        let (flags, characters) =
            (self.flags().map(|it| *it as u16), core::array::from_fn(|i| self.characters[i]));
        Termio { flags, discipline: self.discipline, characters, padding: 0 }
    }

    fn overlay(&mut self, termio: &Termio) {
        for (flags, low) in self.flags().into_iter().zip(termio.flags) {
            *flags = *flags & !0xffff | u32::from(low);
        }
        self.discipline = termio.discipline;
        self.characters[..8].copy_from_slice(&termio.characters);
    }

    /// Takes back from `old` the flags that are set in `fixed`, and the characters that are not 0.
    fn restore(&mut self, mut old: Self, mut fixed: Self) {
        for ((new, old), fixed) in self.flags().into_iter().zip(old.flags()).zip(fixed.flags()) {
            *new = *new & !*fixed | *old & *fixed;
        }
        for (index, _) in fixed.characters.iter().enumerate().filter(|(_, fixed)| **fixed != 0) {
            self.characters[index] = old.characters[index];
        }
    }
}

impl Terminal {
    fn settings(&self) -> Termios2 {
        let termios = *self.discipline.termios();
        let decode = |code: u32, other| match code & CBAUD {
            BOTHER => other,
            code if code & CBAUDEX != 0 => HIGH_SPEEDS[code as usize & 15],
            code => SPEEDS[code as usize & 15],
        };
        let output = decode(termios.control, self.speeds[1]);
        let input = Some(decode(termios.control >> IBSHIFT, self.speeds[0])).filter(|&it| it != 0);
        Termios2 { termios, speeds: [input.unwrap_or(output), output] }
    }
}

impl Tty {
    pub(crate) fn configure(
        &self,
        end: End,
        command: u32,
        input: Lease<'_>,
        mut output: LeaseMut<'_>,
    ) -> Result<()> {
        let mut settings = self.look(end, |terminal| terminal.settings())?;
        let termios = &mut settings.termios;
        match command {
            TCGETS => return output.write_all(termios.as_bytes()),
            TCGETS2 => return output.write_all(settings.as_bytes()),
            TCGETA => return output.write_all(termios.narrowed().as_bytes()),
            TIOCGSOFTCAR => {
                return output.write_all(u32::from(termios.control & CLOCAL != 0).as_bytes());
            }
            TIOCGLCKTRMIOS => return output.write_all(self.look(end, |it| it.fixed)?.as_bytes()),
            TIOCSLCKTRMIOS => {
                self.require_administrator()?;
                let fixed = argument(input)?;
                return self.look(end, |terminal| terminal.fixed = fixed);
            }
            TCSETS | TCSETSW | TCSETSF => *termios = argument(input)?,
            TCSETS2 | TCSETSW2 | TCSETSF2 => settings = argument(input)?,
            TCSETA | TCSETAW | TCSETAF => termios.overlay(&argument(input)?),
            TIOCSSOFTCAR if argument::<u32>(input)? == 0 => termios.control &= !CLOCAL,
            TIOCSSOFTCAR => termios.control |= CLOCAL,
            _ => return Err(Errno::ENOTTY),
        }
        let Termios2 { mut termios, speeds } = settings;
        self.change(end, |terminal| {
            self.require_foreground(terminal, SIGTTOU)?;
            if matches!(command, TCSETSF | TCSETSF2 | TCSETAF) {
                terminal.discipline.flush_input();
            }
            termios.restore(*terminal.discipline.termios(), terminal.fixed);
            termios.control = termios.control & !PARENB | CS8 | CREAD;
            terminal.discipline.set_termios(termios);
            terminal.speeds = speeds;
            terminal.attend();
            Ok(())
        })
    }
}
