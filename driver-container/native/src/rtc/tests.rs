use super::cmos::{Cells, Cmos};
use super::*;

/// A chip's memory, and what it becomes after so many more reads.
struct Memory([u8; 128], Option<(u32, [u8; 128])>);

impl Cells for Memory {
    fn get(&mut self, index: u8) -> Result<u8> {
        match &mut self.1 {
            Some((0, later)) => self.0 = *later,
            Some((reads, _)) => *reads -= 1,
            None => {}
        }
        Ok(self.0[usize::from(index)])
    }

    fn set(&mut self, index: u8, value: u8) -> Result<()> {
        self.0[usize::from(index)] = value;
        Ok(())
    }
}

fn memory(format: u8, calendar: [u8; 7]) -> [u8; 128] {
    let mut cells = [0; 128];
    for (index, cell) in [0x32, 9, 8, 7, 4, 2, 0].into_iter().zip(calendar) {
        cells[index] = cell;
    }
    cells[0x0b] = format;
    cells
}

fn at(year: i32, rest: [u8; 5]) -> UtcDateTime {
    moment(year, rest).unwrap()
}

#[test]
fn cmos_is_read_and_written_in_each_of_its_formats() {
    let cases = [
        (2, [0x20, 0x24, 0x02, 0x29, 0x23, 0x59, 0x58], at(2024, [2, 29, 23, 59, 58])),
        (6, [21, 1, 12, 31, 13, 0, 10], at(2101, [12, 31, 13, 0, 10])),
        (0, [0x19, 0x99, 0x10, 0x01, 0x12, 0, 0], at(1999, [10, 1, 0, 0, 0])),
        (0, [0x19, 0x99, 0x10, 0x01, 0x92, 0, 0], at(1999, [10, 1, 12, 0, 0])),
        (4, [0xff, 69, 1, 1, 0x8b, 0, 0], at(2069, [1, 1, 23, 0, 0])),
    ];
    for (format, calendar, time) in cases {
        assert_eq!(Cmos(Memory(memory(format, calendar), None)).read(), Ok(time));
        let mut chip = Cmos(Memory(memory(format, [calendar[0], 0, 0, 0, 0, 0, 0]), None));
        chip.write(time).unwrap();
        chip.0.0[6] = 0;
        assert_eq!(chip.0.0, memory(format, calendar));
    }
}

#[test]
fn a_year_that_turns_during_a_read_is_not_mixed_with_the_last() {
    let (before, after) = ([20, 24, 12, 31, 23, 59, 59], [20, 25, 1, 1, 0, 0, 0]);
    for reads in 0..9 {
        let mut chip = Cmos(Memory(memory(6, before), Some((reads, memory(6, after)))));
        assert_eq!(chip.read(), Ok(at(2025, [1, 1, 0, 0, 0])));
    }
}

#[test]
fn a_missing_or_flat_chip_gives_an_error() {
    assert_eq!(Cmos(Memory([0xff; 128], None)).read(), Err(Errno::ETIMEDOUT));
    assert_eq!(Cmos(Memory([0; 128], None)).read(), Err(Errno::EINVAL));
}

#[test]
fn fields_count_as_linux_does_and_are_checked() {
    let fields = [3, 2, 1, 1, 2, 124, 5, 60, 0];
    assert_eq!(to_fields(at(2024, [3, 1, 1, 2, 3])), fields);
    assert_eq!(from_fields(fields), Some(at(2024, [3, 1, 1, 2, 3])));
    for (index, wrong) in [(0, 60), (2, -1), (3, 257), (4, i32::MAX), (5, 69), (5, i32::MAX)] {
        let mut fields = fields;
        fields[index] = wrong;
        assert_eq!(from_fields(fields), None);
    }
}
