//! A PC's clock, which is compatible with the MC146818.

use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::native::ports;
use time::UtcDateTime;

use super::{Chip, moment};
use crate::delay;

/// The second, minute, hour, day, month, year and century.
const CALENDAR: [u8; 7] = [0x00, 0x02, 0x04, 0x07, 0x08, 0x09, CENTURY];
/// By custom, and only if it holds one.
const CENTURY: u8 = 0x32;
const CENTURIES: core::ops::RangeInclusive<u8> = 19..=21;
const WEEKDAY: u8 = 0x06;
const STATUS_A: u8 = 0x0a;
const UPDATING: u8 = 0x80;
const STATUS_B: u8 = 0x0b;
const HOURS_24: u8 = 0x02;
const BINARY: u8 = 0x04;
const HALTED: u8 = 0x80;
/// In the hour, unless there are 24.
const AFTERNOON: u8 = 0x80;

/// The chip's memory.
pub trait Cells: Send {
    fn get(&mut self, index: u8) -> Result<u8>;
    fn set(&mut self, index: u8, value: u8) -> Result<()>;
}

/// The port for the index, which the one for the data follows.
pub struct Ports(pub u16);

impl Cells for Ports {
    fn get(&mut self, index: u8) -> Result<u8> {
        ports::write(self.0, index).and_then(|()| ports::read(self.0 + 1))
    }

    fn set(&mut self, index: u8, value: u8) -> Result<()> {
        ports::write(self.0, index).and_then(|()| ports::write(self.0 + 1, value))
    }
}

pub struct Cmos<C>(pub C);

fn decode(format: u8, cell: u8) -> u8 {
    if format & BINARY != 0 { cell } else { (cell >> 4) * 10 + (cell & 0xf) }
}

fn encode(format: u8, number: u8) -> u8 {
    if format & BINARY != 0 { number } else { ((number / 10) << 4) | (number % 10) }
}

impl<C: Cells> Cmos<C> {
    /// The calendar, unless the chip changed it meanwhile.
    fn snapshot(&mut self) -> Result<Option<[u8; 7]>> {
        let (mut cells, was_updating) = ([0; 7], self.0.get(STATUS_A)? & UPDATING != 0);
        for (cell, index) in cells.iter_mut().zip(CALENDAR) {
            *cell = self.0.get(index)?;
        }
        let is_steady = self.0.get(STATUS_A)? & UPDATING == 0 && self.0.get(0)? == cells[0];
        Ok((!was_updating && is_steady).then_some(cells))
    }
}

impl<C: Cells> Chip for Cmos<C> {
    fn read(&mut self) -> Result<UtcDateTime> {
        let mut cells = delay::poll(20 * delay::MILLISECOND, || self.snapshot())?;
        let format = self.0.get(STATUS_B)?;
        let is_afternoon = cells[2] & AFTERNOON != 0;
        cells[2] &= !AFTERNOON;
        let [second, minute, mut hour, day, month, year, century] =
            cells.map(|cell| decode(format, cell));
        if format & HOURS_24 == 0 {
            hour = hour % 12 + if is_afternoon { 12 } else { 0 };
        }
        let guess = if year < 70 { 20 } else { 19 };
        let century = if CENTURIES.contains(&century) { century } else { guess };
        let year = i32::from(century) * 100 + i32::from(year);
        moment(year, [month, day, hour, minute, second]).ok_or(Errno::EINVAL)
    }

    fn write(&mut self, time: UtcDateTime) -> Result<()> {
        let format = self.0.get(STATUS_B)? & !HALTED;
        let has_century = CENTURIES.contains(&decode(format, self.0.get(CENTURY)?));
        if time.year() > if has_century { 2199 } else { 2069 } {
            return Err(Errno::EINVAL);
        }
        let (hour, afternoon) = match time.hour() {
            hour if format & HOURS_24 != 0 => (hour, 0),
            hour => ((hour + 11) % 12 + 1, if hour >= 12 { AFTERNOON } else { 0 }),
        };
        let (century, year) = ((time.year() / 100) as u8, (time.year() % 100) as u8);
        let mut cells =
            [time.second(), time.minute(), hour, time.day(), time.month().into(), year, century]
                .map(|number| encode(format, number));
        cells[2] |= afternoon;

        self.0.set(STATUS_B, format | HALTED)?;
        for (index, cell) in CALENDAR.into_iter().zip(cells).take(6 + usize::from(has_century)) {
            self.0.set(index, cell)?;
        }
        self.0.set(WEEKDAY, time.weekday().number_from_sunday())?;
        self.0.set(STATUS_B, format)
    }
}
