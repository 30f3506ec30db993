//! Damage to binary formats.

use crate::Mutator;

impl Mutator {
    /// A copy with some of its fields changed, and now and then its length.
    pub fn bytes(&mut self, original: &[u8]) -> Vec<u8> {
        let mut bytes = original.to_vec();
        for _ in 0..self.changes() {
            let at = self.place(&bytes);
            let end = bytes.len().min(at + (1 << self.u8(..5)));
            match self.u8(..12) {
                0 => bytes.truncate(at),
                1 => drop(bytes.drain(at..end)),
                2 => {
                    let from = self.place(&bytes);
                    let part: Vec<_> = bytes[from..].iter().take(end - at).copied().collect();
                    bytes.splice(at..at, part);
                }
                _ => self.change_field(&mut bytes),
            }
        }
        self.last.clone_from(&bytes);
        bytes
    }

    /// Changes some fields of a format in which everything has a fixed place.
    pub fn overwrite(&mut self, bytes: &mut [u8]) {
        (0..self.changes()).for_each(|_| self.change_field(bytes));
        bytes.clone_into(&mut self.last);
    }

    /// Long runs of zeros are mostly padding, so it seldom chooses a place in one.
    fn place(&mut self, bytes: &[u8]) -> usize {
        let is_padding =
            |at: usize| bytes[at.saturating_sub(8)..].iter().take(16).all(|&byte| byte == 0);
        let mut places = std::iter::repeat_with(|| self.random.usize(..bytes.len().max(1)));
        let first = places.next().unwrap_or_default();
        [first].into_iter().chain(places.take(31)).find(|&at| !is_padding(at)).unwrap_or(first)
    }

    /// Takes an aligned number of any width and either byte order to be a field.
    fn change_field(&mut self, bytes: &mut [u8]) {
        let (width, is_big_endian) = (1 << self.u8(..4), self.bool());
        let [at, other] = [(); 2].map(|()| self.place(bytes) / width * width);
        let read = |at: usize| {
            let field = bytes.get(at..at + width)?.iter().copied();
            let join = |high: u64, byte| high << 8 | u64::from(byte);
            Some(if is_big_endian { field.fold(0, join) } else { field.rev().fold(0, join) })
        };
        let Some((old, another)) = read(at).zip(read(other)) else { return };
        let new = match self.u8(..6) {
            0 => old ^ 1 << self.usize(..8 * width),
            1 => old.wrapping_add_signed(self.i64(-8..=8)),
            2 => another,
            _ => self.number(8 * width as u32),
        };
        let field = &mut bytes[at..at + width];
        field.copy_from_slice(&new.to_le_bytes()[..width]);
        if is_big_endian {
            field.reverse();
        }
    }
}
