//! A pipe's buffer.

use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_runtime::account::{Charge, Kind};
use tessera_runtime::{Faults, Lease, LeaseMut};

use crate::copy::room_for;

const MIN_BUFFER: usize = 256;

/// A ring of bytes, which grows as it is needed.
#[derive(Default)]
pub struct Ring {
    /// Empty, or a power of two long.
    bytes: Vec<u8>,
    head: usize,
    pub len: usize,
    charge: Charge,
}

impl Ring {
    #[cold]
    fn grow(&mut self, needed: usize) -> Result<()> {
        let size = needed.next_power_of_two().max(MIN_BUFFER);
        crate::budget::admit(size)?;
        let (charge, mut bytes) = (Charge::new(Kind::Pipes, size)?, room_for(size)?);
        bytes.extend_from_slice(&self.bytes[self.head..]);
        bytes.extend_from_slice(&self.bytes[..self.head]);
        bytes.resize(size, 0);
        (self.bytes, self.head, self.charge) = (bytes, 0, charge);
        Ok(())
    }

    #[inline]
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        if self.len + more > self.bytes.len() { self.grow(self.len + more) } else { Ok(()) }
    }

    /// Copies `from` in after the contents, without counting it yet, and returns how much came.
    #[inline]
    pub fn stage(&mut self, from: Lease<'_>) -> Result<usize> {
        self.reserve(from.len())?;
        let tail = (self.head + self.len) & (self.bytes.len() - 1);
        let first = self.bytes.len() - tail;
        let mut copied = from.read(&mut self.bytes[tail..], Faults::Refuse);
        if copied == first && copied < from.len() {
            copied += from.slice(first, usize::MAX).read(&mut self.bytes, Faults::Refuse);
        }
        Ok(copied)
    }

    /// Copies out as much as it can, and returns how much.
    #[inline]
    pub fn peek(&self, mut into: LeaseMut<'_>) -> usize {
        let first = self.len.min(self.bytes.len() - self.head);
        let mut copied = into.write(&self.bytes[self.head..][..first], Faults::Refuse);
        if copied == first && first < self.len {
            let wrapped = &self.bytes[..self.len - first];
            copied += into.slice(first, usize::MAX).write(wrapped, Faults::Refuse);
        }
        copied
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.len -= len;
        self.head = if self.len == 0 { 0 } else { (self.head + len) & (self.bytes.len() - 1) };
    }
}
