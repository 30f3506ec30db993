//! What a socket has received: a ring of bytes, divided into records. Copies take no faults.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::sockets::MessageFlags;
use tessera_runtime::account::{Charge, Kind};
use tessera_runtime::transfer::{Retries, room_for};
use tessera_runtime::{Errno, Faults, Lease, LeaseMut, budget};

use crate::wait::fault_in;

/// What a record counts for beside its bytes: about what Linux charges for a small packet.
pub const RECORD_COST: usize = 768;
const MIN_RING: usize = 256;
/// While memory is tight, streams stay within this, and larger rings are freed as they empty.
const MODEST_RING: usize = 16 << 10;

pub struct Record<T> {
    pub len: usize,
    pub tag: T,
}

pub struct Queue<T> {
    /// Empty, or a power of two long.
    ring: Vec<u8>,
    head: usize,
    len: usize,
    records: VecDeque<Record<T>>,
    /// For the ring. It falls to whoever last made that grow.
    charge: Charge,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            ring: Vec::new(),
            head: 0,
            len: 0,
            records: VecDeque::new(),
            charge: Charge::default(),
        }
    }
}

/// A copy stopped at a page that is not present.
pub struct Miss {
    at: usize,
    end: usize,
}

impl Miss {
    /// Whether a copy of `wanted` bytes from offset `start` of a lease moved them all.
    #[inline]
    pub fn check(start: usize, copied: usize, wanted: usize) -> Option<Self> {
        (copied < wanted).then_some(Self { at: start + copied, end: start + wanted })
    }

    /// Call it with no lock held, and then try again.
    pub fn mend_source(self, from: Lease<'_>, retries: &mut Retries) -> Result<()> {
        retries.fault(self.at, || fault_in(self.at, self.end, |at| from.slice(at, 1).fault_in()))
    }

    /// As [`mend_source`](Self::mend_source).
    pub fn mend_target(self, into: &mut LeaseMut<'_>, retries: &mut Retries) -> Result<()> {
        retries.fault(self.at, || fault_in(self.at, self.end, |at| into.slice(at, 1).fault_in()))
    }
}

/// A whole message that has been copied out.
pub struct Message<T> {
    pub tag: T,
    pub len: usize,
    pub copied: usize,
}

impl<T> Queue<T> {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn records(&self) -> &VecDeque<Record<T>> {
        &self.records
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The length of the next message, or 0.
    pub fn next_len(&self) -> usize {
        self.records.front().map_or(0, |record| record.len)
    }

    /// What it counts for against a buffer's size.
    #[inline]
    pub fn cost(&self) -> usize {
        self.len + self.records.len() * RECORD_COST
    }

    /// As much of `capacity` as a stream may use now.
    #[inline]
    pub fn affordable(&self, capacity: usize) -> usize {
        if budget::is_tight() { capacity.min(self.ring.len().max(MODEST_RING)) } else { capacity }
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> Result<()> {
        let size = needed.next_power_of_two().max(MIN_RING);
        let mut ring =
            budget::admit(size).and_then(|()| room_for(size)).map_err(|_| Errno::ENOBUFS)?;
        self.charge = self.charge.successor(Kind::Sockets, size).or(Err(Errno::ENOBUFS))?;
        ring.extend_from_slice(&self.ring[self.head..]);
        ring.extend_from_slice(&self.ring[..self.head]);
        ring.resize(size, 0);
        (self.ring, self.head) = (ring, 0);
        Ok(())
    }

    /// Copies `from` in after the contents, without counting it yet, and returns how much came.
    #[inline]
    pub fn stage(&mut self, from: Lease<'_>) -> Result<usize> {
        self.records.try_reserve(1).map_err(|_| Errno::ENOBUFS)?;
        if from.is_empty() {
            return Ok(0);
        }
        if self.len + from.len() > self.ring.len() {
            self.grow(self.len + from.len())?;
        }
        let tail = (self.head + self.len) & (self.ring.len() - 1);
        let (start, end) = self.ring.split_at_mut(tail);
        match from.read(end, Faults::Refuse) {
            copied if copied < end.len() || copied == from.len() => Ok(copied),
            copied => Ok(copied + from.slice(copied, usize::MAX).read(start, Faults::Refuse)),
        }
    }

    /// Makes `len` staged bytes a record, or the end of the last one if that `joins` them.
    #[inline]
    pub fn commit(&mut self, len: usize, tag: T, joins: impl FnOnce(&T, &T) -> bool) {
        self.len += len;
        match self.records.back_mut() {
            Some(last) if joins(&last.tag, &tag) => last.len += len,
            _ => self.records.push_back(Record { len, tag }),
        }
    }

    /// Adds all of `from` as one message, or nothing.
    #[inline]
    pub fn push(&mut self, from: Lease<'_>, tag: impl FnOnce() -> T) -> Result<Option<Miss>> {
        let miss = Miss::check(0, self.stage(from)?, from.len());
        if miss.is_none() {
            self.commit(from.len(), tag(), |_, _| false);
        }
        Ok(miss)
    }

    /// Fills `into` with the bytes from `offset` on, which must be there, and returns how many came.
    #[inline]
    pub fn copy_out(&self, offset: usize, mut into: LeaseMut<'_>) -> usize {
        if into.is_empty() {
            return 0;
        }
        let (start, end) = self.ring.split_at((self.head + offset) & (self.ring.len() - 1));
        match into.write(end, Faults::Refuse) {
            copied if copied < end.len() || copied == into.len() => copied,
            copied => copied + into.slice(copied, usize::MAX).write(start, Faults::Refuse),
        }
    }

    #[inline]
    fn advance(&mut self, len: usize) {
        self.len -= len;
        self.head = if self.len == 0 { 0 } else { (self.head + len) & (self.ring.len() - 1) };
        if self.len == 0 && self.ring.len() > MODEST_RING && budget::is_tight() {
            (self.ring, self.charge) = Default::default();
        }
    }

    /// Drops a stream's first `len` bytes, and shows `touched` each record that loses some.
    #[inline]
    pub fn consume(&mut self, mut len: usize, mut touched: impl FnMut(&mut T)) {
        self.advance(len);
        while len != 0
            && let Some(first) = self.records.front_mut()
        {
            touched(&mut first.tag);
            let part = len.min(first.len);
            (first.len, len) = (first.len - part, len - part);
            if first.len == 0 {
                self.records.pop_front();
            }
        }
    }

    /// Copies out what fits of the next message, and drops it unless `flags` only peek.
    #[inline]
    pub fn take(
        &mut self,
        into: &mut LeaseMut<'_>,
        flags: MessageFlags,
    ) -> Option<core::result::Result<Message<T>, Miss>>
    where
        T: Clone,
    {
        let first = self.records.front()?;
        let (len, copied) = (first.len, first.len.min(into.len()));
        if let Some(miss) = Miss::check(0, self.copy_out(0, into.slice(0, copied)), copied) {
            return Some(Err(miss));
        }
        if flags.contains(MessageFlags::PEEK) {
            return Some(Ok(Message { tag: first.tag.clone(), len, copied }));
        }
        self.advance(len);
        Some(Ok(Message { tag: self.records.pop_front()?.tag, len, copied }))
    }
}
