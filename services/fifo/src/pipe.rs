//! A ring of bytes.

use alloc::boxed::Box;
use alloc::vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_runtime::{Errno, Faults, Lease, LeaseMut};

pub struct Pipe {
    bytes: Box<[u8]>,
    start: usize,
    len: usize,
}

impl Pipe {
    pub fn new(size: usize) -> Self {
        Self { bytes: vec![0; size].into(), start: 0, len: 0 }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The places of `len` bytes from the `first`th, each part with its offset among them.
    fn parts(
        &self,
        first: usize,
        len: usize,
    ) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let start = (self.start + first) % self.size();
        let before_end = len.min(self.size() - start);
        [(0, start..start + before_end), (before_end, 0..len - before_end)]
            .into_iter()
            .filter(|it| !it.1.is_empty())
    }

    /// Returns how much fitted, and whether it has ceased to be empty. No fault is taken, since a lock is held.
    pub fn put(&mut self, from: Lease<'_>) -> Result<(usize, bool)> {
        let len = from.len().min(self.size() - self.len);
        for (at, part) in self.parts(self.len, len) {
            let copied =
                from.slice(at, part.len()).read(&mut self.bytes[part.clone()], Faults::Refuse);
            (copied == part.len()).then_some(()).ok_or(Errno::EFAULT)?;
        }
        self.len += len;
        Ok((len, len != 0 && self.len == len))
    }

    /// Likewise, and whether it has ceased to be full.
    pub fn take(&mut self, into: &mut LeaseMut<'_>) -> Result<(usize, bool)> {
        let (len, was_full) = (into.len().min(self.len), self.len == self.size());
        for (at, part) in self.parts(0, len) {
            let copied =
                into.slice(at, part.len()).write(&self.bytes[part.clone()], Faults::Refuse);
            (copied == part.len()).then_some(()).ok_or(Errno::EFAULT)?;
        }
        (self.start, self.len) = ((self.start + len) % self.size(), self.len - len);
        Ok((len, len != 0 && was_full))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_keep_their_order_round_the_end_and_only_edges_are_news() {
        let (mut pipe, mut room) = (Pipe::new(5), [0; 9]);
        assert_eq!(pipe.put(Lease::new(b"abc")), Ok((3, true)));
        assert_eq!(pipe.take(&mut LeaseMut::new(&mut room[..2])), Ok((2, false)));
        assert_eq!(pipe.put(Lease::new(b"defghi")), Ok((4, false)));
        assert_eq!(pipe.put(Lease::new(b"x")), Ok((0, false)));
        assert_eq!(pipe.take(&mut LeaseMut::new(&mut room[2..])), Ok((5, true)));
        assert_eq!(pipe.take(&mut LeaseMut::new(&mut room)), Ok((0, false)));
        assert_eq!(&room[..7], b"abcdefg");
    }
}
