//! The index of cached blocks: a hash table, and two lists through its entries.
//!
//! A block is *pinned* from its first change until the disk has it in its own place, since until
//! then it cannot be read again. The others are evicted, least recently used first.

use alloc::vec;
use alloc::vec::Vec;

use crate::{Block, Checksum, Tid};

/// An index into the entries.
pub type Slot = u32;

/// The first two entries are the heads of the lists, which are rings.
const CLEAN: Slot = 0;
const PINNED: Slot = 1;
/// Ends a bucket's chain.
const END: Slot = 0;

#[derive(Default)]
pub struct Entry {
    pub number: u64,
    pub data: Block,
    pub verified: bool,
    /// For a block whose parts are verified one by one.
    pub verified_parts: u64,
    /// The last transaction to change it, while it is pinned.
    pub changed_in: Option<Tid>,
    pub checksum: Option<Checksum>,
    chain: Slot,
    older: Slot,
    newer: Slot,
}

pub struct Cache {
    entries: Vec<Entry>,
    vacant: Vec<Slot>,
    buckets: Vec<Slot>,
    shift: u32,
    capacity: usize,
    pinned: usize,
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        let buckets = capacity.next_power_of_two();
        let head = |slot| Entry { older: slot, newer: slot, ..Entry::default() };
        Self {
            entries: vec![head(CLEAN), head(PINNED)],
            vacant: Vec::new(),
            buckets: vec![END; buckets],
            shift: u64::BITS - buckets.ilog2(),
            capacity,
            pinned: 0,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.vacant.len() - 2
    }

    #[inline]
    pub fn entry(&mut self, slot: Slot) -> &mut Entry {
        &mut self.entries[slot as usize]
    }

    #[inline]
    fn bucket(&self, number: u64) -> usize {
        (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    #[inline]
    pub fn find(&self, number: u64) -> Option<Slot> {
        let mut slot = self.buckets[self.bucket(number)];
        while slot != END {
            let entry = &self.entries[slot as usize];
            if entry.number == number {
                return Some(slot);
            }
            slot = entry.chain;
        }
        None
    }

    /// Counts as a use.
    #[inline]
    pub fn touch(&mut self, slot: Slot) {
        let entry = self.entry(slot);
        if entry.changed_in.is_none() && entry.newer != CLEAN {
            self.unlink(slot);
            self.append(CLEAN, slot);
        }
    }

    /// Adds a block that is not there.
    pub fn insert(&mut self, number: u64, data: Block) -> Slot {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(Entry::default());
            self.entries.len() as Slot - 1
        });
        let bucket = self.bucket(number);
        let chain = core::mem::replace(&mut self.buckets[bucket], slot);
        *self.entry(slot) = Entry { number, data, chain, ..Entry::default() };
        self.append(CLEAN, slot);
        slot
    }

    pub fn remove(&mut self, slot: Slot) -> Entry {
        self.unlink(slot);
        let entry = core::mem::take(self.entry(slot));
        let bucket = self.bucket(entry.number);
        let mut before = self.buckets[bucket];
        if before == slot {
            self.buckets[bucket] = entry.chain;
        } else {
            while self.entry(before).chain != slot {
                before = self.entry(before).chain;
            }
            self.entry(before).chain = entry.chain;
        }
        self.pinned -= usize::from(entry.changed_in.is_some());
        self.vacant.push(slot);
        entry
    }

    /// `tid` must be the newest transaction, which keeps the list in their order.
    pub fn pin(&mut self, slot: Slot, tid: Tid) {
        self.pinned += usize::from(self.entry(slot).changed_in.replace(tid).is_none());
        self.unlink(slot);
        self.append(PINNED, slot);
    }

    /// Unpins what was last changed in `tid` or before.
    pub fn unpin_through(&mut self, tid: Tid) {
        loop {
            let oldest = self.entry(PINNED).newer;
            if self.entry(oldest).changed_in.take_if(|changed| *changed <= tid).is_none() {
                return;
            }
            self.pinned -= 1;
            self.unlink(oldest);
            self.append(CLEAN, oldest);
        }
    }

    /// Visits what was changed in `tid`, the newest transaction.
    pub fn each_changed_in(&mut self, tid: Tid, mut visit: impl FnMut(&mut Entry)) {
        let mut slot = self.entry(PINNED).older;
        while self.entry(slot).changed_in == Some(tid) {
            visit(self.entry(slot));
            slot = self.entry(slot).older;
        }
    }

    /// Evicts until `len` blocks are left, or only pinned ones and `spare` others. Returns the
    /// last to go, whose memory may be used again.
    pub fn evict(&mut self, len: usize, spare: usize) -> Option<Block> {
        let mut last = None;
        while self.len() > len.max(self.pinned + spare) {
            let oldest = self.entry(CLEAN).newer;
            last = Some(self.remove(oldest).data);
        }
        last
    }

    #[inline]
    fn unlink(&mut self, slot: Slot) {
        let &mut Entry { older, newer, .. } = self.entry(slot);
        self.entry(older).newer = newer;
        self.entry(newer).older = older;
    }

    #[inline]
    fn append(&mut self, list: Slot, slot: Slot) {
        let older = core::mem::replace(&mut self.entry(list).older, slot);
        self.entry(older).newer = slot;
        let entry = self.entry(slot);
        (entry.older, entry.newer) = (older, list);
    }
}
