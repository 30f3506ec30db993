//! Finding, adding, converting and removing a file's extents.

use core::ops::Range;

use zerocopy::IntoBytes;

use super::node::{Entry, Extent, Node};
use super::tree::Path;
use super::{MAX_UNWRITTEN, MAX_WRITTEN, goal_after};
use crate::inode::Inode;
use crate::space::Goal;
use crate::{Errno, Result, Run, State, Volume, corrupt, require};

/// Up to five extents in order, of which those that continue each other are joined.
#[derive(Default)]
struct Joined {
    entries: [Entry; 5],
    len: usize,
}

impl Joined {
    #[inline]
    fn of(extents: impl IntoIterator<Item = Option<Extent>>) -> Self {
        let (mut joined, mut last) = (Self::default(), None::<Extent>);
        for next in extents.into_iter().flatten().filter(|extent| extent.len != 0) {
            let both = last.and_then(|last| last.joined(&next));
            joined.len += usize::from(both.is_none());
            joined.entries[joined.len - 1] = last.insert(both.unwrap_or(next)).encode();
        }
        joined
    }

    #[inline]
    fn entries(&self) -> &[Entry] {
        &self.entries[..self.len]
    }
}

impl Path {
    /// The extent that holds the block that was sought.
    #[inline]
    fn holding(&self, block: u32) -> Option<Extent> {
        self.left.filter(|extent| block < extent.end())
    }
}

impl Volume {
    pub(super) fn map_extent(&mut self, inode: &Inode, block: u32, most: u32) -> Result<Run> {
        let path = self.find_leaf(inode, block)?;
        let Some(extent) = path.holding(block) else {
            return Ok(Run::hole((path.next() - block).clamp(1, most)));
        };
        let Extent { start, len, unwritten, .. } = extent.part(block, extent.end());
        let state = if unwritten { State::Unwritten } else { State::Written };
        Ok(Run { state, start, count: len.min(most) })
    }

    pub(super) fn extent_cost(&mut self, inode: &Inode, block: u32, runs: usize) -> Result<u64> {
        let root = Node::parse(inode.record.map.as_bytes())?;
        if root.depth == 0 {
            return Ok((root.entries.len() + runs > root.capacity).into());
        }
        Ok(self.find_leaf(inode, block)?.full_levels(runs) as u64)
    }

    pub(super) fn add_extent(
        &mut self,
        inode: &mut Inode,
        block: u32,
        most: u32,
        unwritten: bool,
    ) -> Result<(u64, u32)> {
        let mut path = self.find_leaf(inode, block)?;
        let goal = path.left.map_or(Goal::NearInode, |it| goal_after(it.block, it.start, block));
        let most = most.min(if unwritten { MAX_UNWRITTEN } else { MAX_WRITTEN });
        let (start, len) = self.take_blocks(inode, goal, most)?;
        let new = Extent { block, len, start, unwritten };
        if let Some(longer) = path.left.and_then(|left| left.joined(&new))
            && path.next() != longer.end()
        {
            let at = usize::from(path.leaf().at) - 1;
            self.replace_extents(inode, &path, at, 1, &[longer.encode()])?;
        } else {
            self.rewrite(inode, &mut path, block, |path| [path.left, Some(new), None, path.right])?;
        }
        Ok((start, len))
    }

    /// Replaces the extents on either side of `block` by what `new` makes of them.
    fn rewrite(
        &mut self,
        inode: &mut Inode,
        path: &mut Path,
        block: u32,
        new: impl Fn(&Path) -> [Option<Extent>; 4],
    ) -> Result<()> {
        let old =
            |path: &Path| usize::from(path.left.is_some()) + usize::from(path.right.is_some());
        let growth = Joined::of(new(path)).len.saturating_sub(old(path));
        self.make_room(inode, path, block, growth)?;
        let at = usize::from(path.leaf().at) - usize::from(path.left.is_some());
        self.replace_extents(inode, path, at, old(path), Joined::of(new(path)).entries())
    }

    /// Marks `count` blocks from `block`, which are in one unwritten extent, as written.
    pub(crate) fn convert_extent(
        &mut self,
        inode: &mut Inode,
        block: u32,
        count: u32,
    ) -> Result<()> {
        let mut path = self.find_leaf(inode, block)?;
        let whole = path.holding(block).ok_or(corrupt("an extent has vanished"))?;
        let written = Extent { unwritten: false, ..whole.part(block, block + count) };
        let (head, tail) = (whole.part(whole.block, block), whole.part(block + count, whole.end()));
        // Writing a preallocated file in order only moves the border between two extents.
        if head.len == 0 && block != 0 {
            let before = self.find_leaf(inode, block - 1)?;
            if before.right.is_some() && before.left.is_some_and(|it| it.joined(&written).is_some())
            {
                path = before;
                let new = |path: &Path| [path.left, Some(written), Some(tail), None];
                self.rewrite(inode, &mut path, block - 1, new)?;
                if tail.len == 0 {
                    // Nothing is left between it and the next, which may continue it too.
                    path = self.find_leaf(inode, block)?;
                    self.rewrite(inode, &mut path, block, |it| [it.left, it.right, None, None])?;
                }
                return Ok(());
            }
        }
        let growth = usize::from(head.len != 0) + usize::from(tail.len != 0);
        require(path.full_levels(growth) as u64 <= self.usable_blocks(), Errno::ENOSPC)?;
        let new = |path: &Path| [Some(head), Some(written), Some(tail), path.right];
        self.rewrite(inode, &mut path, block, new)
    }

    /// Frees the first run in `range`, and returns where to go on.
    pub(super) fn remove_extent(&mut self, inode: &mut Inode, range: Range<u32>) -> Result<u32> {
        let mut from = range.start;
        let mut path = self.find_leaf(inode, from)?;
        while path.holding(from).is_none() {
            if path.leaf().count == 0 && path.leaf().block != 0 {
                return self.rebalance(inode, &path).map(|()| from);
            }
            from = path.next();
            if from >= range.end {
                return Ok(range.end);
            }
            path = self.find_leaf(inode, from)?;
        }
        let whole = path.holding(from).ok_or(corrupt("an extent has vanished"))?;
        let doomed = whole.part(from, whole.end().min(range.end));
        let to = from + self.within_group(doomed.start, doomed.len)?;
        // Blocks go a group at a time. If the extent's start stays, they go from the other end, so
        // that a truncation never needs a split.
        let (from, to, resume) = match to < doomed.end() && from != whole.block {
            true => (self.last_in_group(&doomed), doomed.end(), from),
            false => (from, to, to),
        };
        let left =
            Joined::of([Some(whole.part(whole.block, from)), Some(whole.part(to, whole.end()))]);
        if left.len == 2 {
            require(path.full_levels(1) as u64 <= self.usable_blocks(), Errno::ENOSPC)?;
            self.make_room(inode, &mut path, from, 1)?;
        }
        self.free_contents(inode, whole.part(from, to).start, to - from)?;
        let at = usize::from(path.leaf().at).saturating_sub(1);
        self.replace_extents(inode, &path, at, 1, left.entries())?;
        Ok(if resume == whole.end() { path.next() } else { resume })
    }

    /// The file's block at which the part of `extent` in its last group starts.
    fn last_in_group(&self, extent: &Extent) -> u32 {
        let last = extent.start + u64::from(extent.len) - 1;
        extent.end() - 1 - self.geometry.locate_block(last).1
    }
}
