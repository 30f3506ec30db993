//! From a file's blocks to the disk's, through extents or indirect blocks.

mod extent;
mod indirect;
mod node;
mod recent;
mod tree;

use core::ops::Range;

pub use node::{MAX_UNWRITTEN, MAX_WRITTEN, empty_root};
pub use recent::Recent;

use crate::format::inode::flag;
use crate::inode::Inode;
use crate::space::Goal;
use crate::{Kind, Progress, Result, Run, State, Volume};

/// How many runs one step of unmapping frees at most.
const RUNS_PER_STEP: usize = 64;

impl Run {
    const fn hole(count: u32) -> Self {
        Self { state: State::Hole, start: 0, count }
    }
}

impl Volume {
    /// The run that starts at `block`, cut to `most` blocks, which is not 0.
    #[inline]
    pub(crate) fn map_blocks(&mut self, inode: &Inode, block: u32, most: u32) -> Result<Run> {
        let run = match inode.has(flag::EXTENTS) {
            true => self.map_extent(inode, block, most)?,
            false => self.map_indirect(inode, block, most)?,
        };
        if run.state != State::Hole {
            self.space.zones.admit(run.start, run.count)?;
        }
        Ok(run)
    }

    /// How many blocks the map itself may need, to gain `runs` runs from `block`.
    pub(crate) fn mapping_cost(&mut self, inode: &Inode, block: u32, runs: u32) -> Result<u64> {
        match inode.has(flag::EXTENTS) {
            true => self.extent_cost(inode, block, runs as usize),
            false => self.indirect_cost(inode, block, runs),
        }
    }

    /// Fills the start of the hole of at least `most` blocks at `block`. The caller has checked that
    /// there is space for that many and for the `mapping_cost`.
    pub(crate) fn fill_hole(
        &mut self,
        inode: &mut Inode,
        block: u32,
        most: u32,
        state: State,
    ) -> Result<Run> {
        let (start, count) = match inode.has(flag::EXTENTS) {
            true => self.add_extent(inode, block, most, state == State::Unwritten)?,
            false => self.add_indirect(inode, block, most)?,
        };
        Ok(Run { state, start, count })
    }

    /// Frees the blocks in `range`, or as many as fit in one step.
    pub(crate) fn unmap(&mut self, inode: &mut Inode, mut range: Range<u32>) -> Result<Progress> {
        for step in 0..RUNS_PER_STEP {
            if range.is_empty() {
                return Ok(Progress::Done);
            }
            if step != 0 && self.must_commit() {
                break;
            }
            range.start = match inode.has(flag::EXTENTS) {
                true => self.remove_extent(inode, range.clone())?,
                false => self.remove_indirect(inode, range.clone())?,
            };
        }
        Ok(if range.is_empty() { Progress::Done } else { Progress::More })
    }

    /// Frees as many of a file's `count` blocks from `start` as are in one group.
    fn free_contents(&mut self, inode: &mut Inode, start: u64, count: u32) -> Result<u32> {
        let count = self.within_group(start, count)?;
        self.free_blocks(inode, start, count)?;
        if inode.kind != Kind::Regular {
            self.recent.forget(inode.number);
            (start..start + u64::from(count)).for_each(|block| self.store.forget(block));
        }
        Ok(count)
    }
}

/// Where `block` belongs, if the file's block `known` is at `physical`.
fn goal_after(known: u32, physical: u64, block: u32) -> Goal {
    Goal::Continue { block: physical + u64::from(block - known), len: block }
}
