//! The block maps of ext2 and ext3: twelve direct pointers, and three trees of indirect ones.

use core::ops::Range;

use super::goal_after;
use crate::format::{array, array_mut};
use crate::inode::Inode;
use crate::space::Goal;
use crate::{Errno, Error, Result, Run, State, Volume, corrupt, sound};

const DIRECT: usize = 12;
/// Stands for the pointers in the inode.
const ROOT: u64 = 0;

/// The way to a file's block, as far as it exists.
struct Chain {
    /// Each table on the way, and the index to take in it.
    tables: [u64; 4],
    indexes: [usize; 4],
    /// The level of the table that points to data, and of the last table that exists.
    depth: usize,
    reached: usize,
    /// If a table is missing, how many blocks from this one on it would have covered.
    missing_span: u64,
}

impl Volume {
    fn pointers<'a>(&'a mut self, inode: &'a Inode, table: u64) -> Result<&'a [u32]> {
        if table == ROOT {
            return Ok(&inode.record.map);
        }
        self.space.zones.admit(table, 1)?;
        Ok(array(self.store.read(table)?))
    }

    fn pointers_mut<'a>(&'a mut self, inode: &'a mut Inode, table: u64) -> Result<&'a mut [u32]> {
        self.touched = true;
        Ok(if table == ROOT { &mut inode.record.map } else { array_mut(self.modify(table, None)?) })
    }

    /// `None` beyond the last block that pointers can reach.
    fn chain(&mut self, inode: &Inode, block: u32) -> Result<Option<Chain>> {
        let shift = self.geometry.block_shift as usize - 2;
        let indexes = [block as usize, 0, 0, 0];
        let mut chain = Chain { tables: [ROOT; 4], indexes, depth: 0, reached: 0, missing_span: 0 };
        let Some(mut offset) = u64::from(block).checked_sub(DIRECT as u64) else {
            return Ok(Some(chain));
        };
        chain.depth = 1;
        while offset >> (shift * chain.depth) != 0 {
            if chain.depth == 3 {
                return Ok(None);
            }
            offset -= 1 << (shift * chain.depth);
            chain.depth += 1;
        }
        chain.indexes[0] = DIRECT - 1 + chain.depth;
        for level in 1..=chain.depth {
            chain.indexes[level] =
                (offset >> (shift * (chain.depth - level))) as usize % (1 << shift);
        }
        while chain.reached < chain.depth {
            let level = chain.reached;
            let next = self.pointers(inode, chain.tables[level])?[chain.indexes[level]];
            if next == 0 {
                let span = 1 << (shift * (chain.depth - level));
                chain.missing_span = span - offset % span;
                break;
            }
            chain.reached += 1;
            chain.tables[level + 1] = next.into();
        }
        Ok(Some(chain))
    }

    /// The pointers to data from the chain's block to the end of its table, which exists.
    fn leaf<'a>(&'a mut self, inode: &'a Inode, chain: &Chain) -> Result<&'a [u32]> {
        let table = self.pointers(inode, chain.tables[chain.depth])?;
        Ok(&table[chain.indexes[chain.depth]..if chain.depth == 0 { DIRECT } else { table.len() }])
    }

    fn run_of(&mut self, inode: &Inode, chain: &Chain, most: u32) -> Result<Run> {
        if chain.reached < chain.depth {
            return Ok(Run::hole(chain.missing_span.min(most.into()) as u32));
        }
        let pointers = self.leaf(inode, chain)?;
        let start = u64::from(pointers[0]);
        let expected =
            (0..most.into()).map(|index: u64| if start == 0 { 0 } else { start + index });
        let count =
            pointers.iter().zip(expected).take_while(|&(&it, next)| next == it.into()).count();
        let state = if start == 0 { State::Hole } else { State::Written };
        Ok(Run { state, start, count: count as u32 })
    }

    pub(super) fn map_indirect(&mut self, inode: &Inode, block: u32, most: u32) -> Result<Run> {
        match self.chain(inode, block)? {
            Some(chain) => self.run_of(inode, &chain, most),
            None => Ok(Run::hole(most)),
        }
    }

    pub(super) fn indirect_cost(&mut self, inode: &Inode, block: u32, runs: u32) -> Result<u64> {
        if self.geometry.blocks > u32::MAX.into() {
            return Err(Error::new(Errno::EOPNOTSUPP, "indirect blocks cannot span this volume"));
        }
        let mut missing = |block: u32| {
            let chain = self.chain(inode, block)?.ok_or(Errno::EFBIG)?;
            Ok::<_, Error>((chain.depth - chain.reached) as u64)
        };
        Ok(missing(block)? + if runs > 1 { missing(block.saturating_add(runs - 1))? } else { 0 })
    }

    pub(super) fn add_indirect(
        &mut self,
        inode: &mut Inode,
        block: u32,
        most: u32,
    ) -> Result<(u64, u32)> {
        let mut chain = self.chain(inode, block)?.ok_or(Errno::EFBIG)?;
        let mut goal = Goal::NearInode;
        if let Some(previous) = block.checked_sub(1)
            && let Run { state: State::Written, start, .. } =
                self.map_indirect(inode, previous, 1)?
        {
            goal = goal_after(previous, start, block);
        }
        for level in chain.reached..chain.depth {
            let (table, _) = self.take_blocks(inode, goal, 1)?;
            self.overwrite(table, None)?;
            self.pointers_mut(inode, chain.tables[level])?[chain.indexes[level]] = table as u32;
            chain.tables[level + 1] = table;
            goal = Goal::Continue { block: table + 1, len: block };
        }
        let room = self.leaf(inode, &chain)?.len() as u32;
        let (start, count) = self.take_blocks(inode, goal, most.min(room))?;
        let table = self.pointers_mut(inode, chain.tables[chain.depth])?;
        let slots = &mut table[chain.indexes[chain.depth]..][..count as usize];
        slots.iter_mut().zip(start..).for_each(|(slot, block)| *slot = block as u32);
        Ok((start, count))
    }

    /// Frees the first run in `range`, or a table that is empty, and returns where to go on.
    pub(super) fn remove_indirect(&mut self, inode: &mut Inode, range: Range<u32>) -> Result<u32> {
        let mut from = range.start;
        // Only the tables at the two ends of the range can be passed without freeing something.
        let mut steps = 0..8 * self.block_size();
        while from < range.end {
            steps.next().ok_or(corrupt("indirect blocks form a loop"))?;
            let Some(chain) = self.chain(inode, from)? else { break };
            let mut run = self.run_of(inode, &chain, range.end - from)?;
            if run.state == State::Written {
                run.count = self.free_contents(inode, run.start, run.count)?;
                let table = self.pointers_mut(inode, chain.tables[chain.depth])?;
                table[chain.indexes[chain.depth]..][..run.count as usize].fill(0);
            }
            if self.prune(inode, &chain, run.count)? || run.state == State::Written {
                return Ok(from + run.count);
            }
            from += run.count;
        }
        Ok(range.end)
    }

    /// Frees the chain's tables that are empty, where `cleared` blocks are known to be a hole.
    fn prune(&mut self, inode: &mut Inode, chain: &Chain, cleared: u32) -> Result<bool> {
        for level in (1..=chain.reached).rev() {
            let table = self.pointers(inode, chain.tables[level])?;
            // What is still in use is most likely just ahead.
            let passed = if level == chain.depth { cleared as usize } else { 0 };
            let (behind, ahead) = table.split_at((chain.indexes[level] + passed).min(table.len()));
            if ahead.iter().chain(behind).any(|&pointer| pointer != 0) {
                return Ok(level != chain.reached);
            }
            sound(
                !chain.tables[..level].contains(&chain.tables[level]),
                "indirect blocks form a loop",
            )?;
            self.free_metadata(inode, chain.tables[level])?;
            self.pointers_mut(inode, chain.tables[level - 1])?[chain.indexes[level - 1]] = 0;
        }
        Ok(chain.reached != 0)
    }
}
