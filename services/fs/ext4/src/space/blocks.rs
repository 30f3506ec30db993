//! Choosing blocks to allocate, and freeing them.

use core::ops::Range;

use super::{Held, bitmap};
use crate::format::descriptor::Bitmap;
use crate::inode::Inode;
use crate::{Result, Volume, corrupt, sound};

/// A free run this long is good enough for a request of any size.
const LONG_RUN: u32 = 2048;
/// How many bitmaps are searched in vain before a shorter run will do.
const PATIENCE: u32 = 32;

/// Where new blocks should go.
#[derive(Clone, Copy)]
pub enum Goal {
    /// As early as they fit, from the inode's group on.
    NearInode,
    /// At `block`, so that they continue a file that has `len` blocks before them.
    Continue { block: u64, len: u32 },
}

/// What earlier searches of a group have shown.
#[derive(Clone, Copy)]
pub struct Hints {
    /// No block before this one can be used.
    first: u32,
    /// No run is longer.
    longest: u32,
    /// No run of `.0` blocks starts before `.1`.
    resume: (u32, u32),
}

impl Hints {
    pub const UNKNOWN: Self = Self { first: 0, longest: u32::MAX, resume: (u32::MAX, 0) };
}

/// The blocks of one group that can be allocated.
struct Usable<'a> {
    bitmap: &'a [u8],
    held: &'a Held,
    base: u64,
    len: u32,
}

impl Usable<'_> {
    /// The first from `at` on, or `len`.
    fn next(&self, mut at: u32) -> u32 {
        loop {
            at = bitmap::find(self.bitmap, at..self.len, false);
            match self.held.covering(self.base + u64::from(at)) {
                Some(end) if at < self.len => at = (end - self.base) as u32,
                _ => return at,
            }
        }
    }

    /// The run of at most `most` blocks from `start`, which is not held.
    fn run(&self, start: u32, most: u32) -> Range<u32> {
        let end = bitmap::find(self.bitmap, start..start.saturating_add(most).min(self.len), true);
        let held = self.held.first_in(self.base + u64::from(start)..self.base + u64::from(end));
        start..held.map_or(end, |held| (held - self.base) as u32)
    }

    /// The first run of at least `least` blocks, cut to `most`.
    fn search(&self, hints: &mut Hints, least: u32, most: u32) -> Option<Range<u32>> {
        hints.first = self.next(hints.first);
        let mut at = hints.first;
        if least >= hints.resume.0 && hints.resume.1 > at {
            at = self.next(hints.resume.1);
        }
        while at < self.len {
            let run = self.run(at, most);
            if run.end - run.start >= least {
                if at != hints.first {
                    hints.resume = (least, at);
                }
                return Some(run);
            }
            at = self.next(run.end);
        }
        hints.longest = least - 1;
        None
    }
}

impl Volume {
    #[inline]
    pub(super) fn release_held(&mut self) {
        let Self { store, geometry, space, .. } = self;
        if space.held.has_any_through(|| store.progress().committed()) {
            space.held.release(store.progress().committed(), |block| {
                let (group, index) = geometry.locate_block(block);
                let hints = &mut space.groups[group as usize].hints;
                *hints = Hints { first: hints.first.min(index), ..Hints::UNKNOWN };
            });
        }
    }

    fn usable(&mut self, group: u32) -> Result<(Usable<'_>, &mut Hints)> {
        let (base, len) = (self.geometry.group_start(group), self.geometry.group_len(group));
        let (bitmap, space) = self.bitmap(group, Bitmap::Blocks)?;
        let hints = &mut space.groups[group as usize].hints;
        Ok((Usable { bitmap, held: &space.held, base, len }, hints))
    }

    /// The free run that starts exactly at `block`, if there is one.
    fn run_at(&mut self, block: u64, most: u32) -> Result<Option<(u32, Range<u32>)>> {
        let (group, index) = self.geometry.locate_block(block);
        if self.space.descriptor(group).free_blocks == 0
            || self.space.held.covering(block).is_some()
        {
            return Ok(None);
        }
        let run = self.usable(group)?.0.run(index, most);
        Ok((!run.is_empty()).then_some((group, run)))
    }

    /// A run of up to `most` blocks from group `home` on, if possible after `gap` free ones.
    fn find_run(&mut self, home: u32, most: u32, mut gap: u32) -> Result<(u32, Range<u32>)> {
        let mut least = most.min(LONG_RUN);
        loop {
            let mut patience = if least + gap == 1 { u32::MAX } else { PATIENCE };
            for number in (home..self.geometry.groups).chain(0..home) {
                let group = &self.space.groups[number as usize];
                if group.descriptor.free_blocks.min(group.hints.longest) < least + gap {
                    continue;
                }
                let (usable, hints) = self.usable(number)?;
                if let Some(run) = usable.search(hints, least + gap, most.saturating_add(gap)) {
                    return Ok((number, run.start + gap..run.end));
                }
                patience -= 1;
                if patience == 0 {
                    break;
                }
            }
            (least, gap) = match (least, gap) {
                (1, 0) => return Err(corrupt("blocks are counted as free, but none is")),
                (_, 0) => (least.div_ceil(4), 0),
                _ => (least, 0),
            };
        }
    }

    /// Gives `inode` between 1 and `most` consecutive blocks. The caller has checked the counts.
    pub(crate) fn take_blocks(
        &mut self,
        inode: &mut Inode,
        goal: Goal,
        most: u32,
    ) -> Result<(u64, u32)> {
        let (group, run) = match goal {
            Goal::Continue { block, len }
                if (self.geometry.first_block..self.geometry.blocks).contains(&block) =>
            {
                // Two files that grow by turns would take alternate blocks. So one that finds
                // another in its way leaves that one room to grow, as much as it has grown itself.
                let crowded = self.space.last_taker != inode.number;
                let gap = if crowded { len.min(LONG_RUN) } else { 0 };
                match self.run_at(block, most)? {
                    Some(found) => found,
                    None => self.find_run(self.geometry.locate_block(block).0, most, gap)?,
                }
            }
            _ => self.find_run(self.geometry.locate_inode(inode.number).0, most, 0)?,
        };
        let start = self.geometry.group_start(group) + u64::from(run.start);
        let count = run.end - run.start;
        self.mark(group, Bitmap::Blocks, run, true)?.descriptor.free_blocks -= count;
        self.space.free_blocks -= u64::from(count);
        self.space.last_taker = inode.number;
        inode.charge(&self.geometry, count.into());
        Ok((start, count))
    }

    pub(crate) fn take_block(&mut self, inode: &mut Inode) -> Result<u64> {
        Ok(self.take_blocks(inode, Goal::NearInode, 1)?.0)
    }

    /// How many of `count` blocks from `start` one call of `free_blocks` can take.
    pub(crate) fn within_group(&self, start: u64, count: u32) -> Result<u32> {
        self.space.zones.admit(start, count)?;
        Ok(count.min(self.geometry.blocks_per_group - self.geometry.locate_block(start).1))
    }

    /// Frees blocks of `inode` that `within_group` has allowed.
    pub(crate) fn free_blocks(&mut self, inode: &mut Inode, start: u64, count: u32) -> Result<()> {
        let (group, index) = self.geometry.locate_block(start);
        let (bitmap, _) = self.bitmap(group, Bitmap::Blocks)?;
        sound(
            bitmap::all(bitmap, index..index + count, true),
            "an inode has blocks that are free",
        )?;
        self.mark(group, Bitmap::Blocks, index..index + count, false)?.descriptor.free_blocks +=
            count;
        self.space.free_blocks += u64::from(count);
        let (floor, tid) = (start - u64::from(index), self.running());
        self.space.held.add(start..start + u64::from(count), floor, tid);
        inode.charge(&self.geometry, -i64::from(count));
        Ok(())
    }

    /// Frees a block of `inode` that may have been through the store.
    pub(crate) fn free_metadata(&mut self, inode: &mut Inode, block: u64) -> Result<()> {
        self.space.zones.admit(block, 1)?;
        self.free_blocks(inode, block, 1)?;
        self.store.forget(block);
        Ok(())
    }
}
