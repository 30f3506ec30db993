//! Blocks that are free in the bitmaps, but whose freeing has not been committed.
//!
//! A power cut would give them back to their former owner, so nothing may be written to them yet.

use alloc::collections::BTreeMap;
use core::ops::Range;

use crate::Tid;

/// How many ranges a transaction may add before it should be committed.
const CROWD: usize = 4096;

#[derive(Default)]
pub struct Held {
    /// By their first block: the end, and who freed them. None crosses a group's boundary.
    ranges: BTreeMap<u64, (u64, Tid)>,
    blocks: u64,
    oldest: Option<Tid>,
    newest: Tid,
    newest_ranges: usize,
}

impl Held {
    #[inline]
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    #[inline]
    pub fn is_crowded(&self, running: Tid) -> bool {
        self.newest_ranges >= CROWD && self.newest == running
    }

    #[inline]
    pub fn has_any_through(&self, committed: impl FnOnce() -> Tid) -> bool {
        self.oldest.is_some_and(|oldest| oldest <= committed())
    }

    /// `floor` is the start of the blocks' group.
    pub fn add(&mut self, blocks: Range<u64>, floor: u64, tid: Tid) {
        self.blocks += blocks.end - blocks.start;
        self.oldest.get_or_insert(tid);
        if self.newest != tid {
            (self.newest, self.newest_ranges) = (tid, 0);
        }
        match self.ranges.range_mut(..blocks.start).next_back() {
            Some((&start, before)) if *before == (blocks.start, tid) && start >= floor => {
                before.0 = blocks.end;
            }
            _ => {
                self.ranges.insert(blocks.start, (blocks.end, tid));
                self.newest_ranges += 1;
            }
        }
    }

    /// The end of the range that holds `block`, if one does.
    #[inline]
    pub fn covering(&self, block: u64) -> Option<u64> {
        let found = (self.blocks != 0).then(|| self.ranges.range(..=block).next_back());
        found.flatten().map(|(_, &(end, _))| end).filter(|&end| end > block)
    }

    /// The start of the first range that starts in `within`.
    #[inline]
    pub fn first_in(&self, within: Range<u64>) -> Option<u64> {
        let worth_looking = self.blocks != 0 && !within.is_empty();
        worth_looking.then(|| self.ranges.range(within).next()).flatten().map(|(&start, _)| start)
    }

    /// Lets go of what was freed in `committed` or before, and tells where each range starts.
    pub fn release(&mut self, committed: Tid, mut released: impl FnMut(u64)) {
        self.oldest = None;
        self.ranges.retain(|&start, &mut (end, tid)| {
            if tid <= committed {
                self.blocks -= end - start;
                released(start);
            } else {
                self.oldest = Some(self.oldest.map_or(tid, |oldest| oldest.min(tid)));
            }
            tid > committed
        });
    }
}
