//! The shape of an extent tree: finding a leaf, and splitting and merging nodes.

use alloc::vec::Vec;

use zerocopy::IntoBytes;

use super::node::{self, Entry, Extent, MAX_DEPTH, Node, ROOT_CAPACITY};
use crate::inode::Inode;
use crate::{Result, Volume, sound};

/// Stands for the root, which is in the inode.
const ROOT: u64 = 0;

#[derive(Clone, Copy, Default)]
pub struct Level {
    pub block: u64,
    /// In a leaf, how many extents start at or before the block sought. Above, the child's index.
    pub at: u16,
    pub count: u16,
    pub capacity: u16,
}

impl Level {
    fn room(&self) -> usize {
        usize::from(self.capacity - self.count)
    }
}

/// The way from the root to the leaf where a file's block belongs.
pub struct Path {
    levels: [Level; MAX_DEPTH + 1],
    depth: usize,
    /// The leaf's last extent that starts at or before the block, and the one after that.
    pub left: Option<Extent>,
    pub right: Option<Extent>,
    /// Where the next leaf starts.
    pub bound: u32,
}

impl Path {
    #[inline]
    pub fn leaf(&self) -> Level {
        self.levels[self.depth]
    }

    /// No block is mapped between the one sought, or the extent that holds it, and this.
    #[inline]
    pub fn next(&self) -> u32 {
        self.right.map_or(self.bound, |right| right.block)
    }

    /// How many nodes, from the leaf up, must make room for the leaf to gain `entries`.
    pub fn full_levels(&self, entries: usize) -> usize {
        let above = self.levels[..self.depth].iter().rev().take_while(|level| level.room() == 0);
        if self.leaf().room() >= entries { 0 } else { 1 + above.count() }
    }
}

impl Volume {
    #[inline]
    fn node<'a>(&'a mut self, inode: &'a Inode, block: u64) -> Result<Node<'a>> {
        if block == ROOT {
            let root = Node::parse(inode.record.map.as_bytes())?;
            return root.check_order().map(|()| root);
        }
        let Self { store, geometry, space, .. } = self;
        space.zones.admit(block, 1)?;
        let seed = || geometry.checksums.then(|| inode.seed(geometry));
        Node::parse(store.read_verified(block, |bytes| node::verify(bytes, seed()))?)
    }

    #[inline]
    fn node_mut<'a>(&'a mut self, inode: &'a mut Inode, block: u64) -> Result<&'a mut [u8]> {
        if block == ROOT {
            self.touched = true;
            return Ok(inode.record.map.as_mut_bytes());
        }
        self.modify(block, Some(inode.checksum(&self.geometry, node::update_checksum)))
    }

    fn new_node(&mut self, inode: &mut Inode, depth: usize, entries: &[Entry]) -> Result<Entry> {
        let block = self.take_block(inode)?;
        let checksum = inode.checksum(&self.geometry, node::update_checksum);
        node::format(self.overwrite(block, Some(checksum))?, depth, entries);
        Ok(node::pointer(entries.first().map_or(0, |first| first[0]), block))
    }

    /// A copy of a node's entries from `from` on.
    fn entries_of(&mut self, inode: &Inode, block: u64, from: usize) -> Result<Vec<Entry>> {
        Ok(self.node(inode, block)?.entries.get(from..).unwrap_or_default().to_vec())
    }

    pub(super) fn find_leaf(&mut self, inode: &Inode, sought: u32) -> Result<Path> {
        let levels = Default::default();
        let mut path = Path { levels, depth: 0, left: None, right: None, bound: u32::MAX };
        let (mut block, mut floor) = (ROOT, 0);
        let mut level = 0;
        loop {
            let node = self.node(inode, block)?;
            if level == 0 {
                path.depth = node.depth;
            } else {
                let inside = node.entries.first().is_none_or(|first| first[0] >= floor)
                    && node.end().is_none_or(|end| end <= path.bound);
                sound(node.depth == path.depth - level && inside, "an extent node is misplaced")?;
            }
            let Node { depth, capacity, entries } = node;
            let before = entries.partition_point(|entry| entry[0] <= sought);
            let at = if depth == 0 { before } else { before.saturating_sub(1) };
            path.levels[level] = Level {
                block,
                at: at as u16,
                count: entries.len() as u16,
                capacity: capacity as u16,
            };
            if depth == 0 {
                path.left = entries[..at].last().map(Extent::decode);
                path.right = entries.get(at).map(Extent::decode);
                let ordered = path.left.is_none_or(|left| left.block <= sought)
                    && (path.next() > sought || sought == u32::MAX);
                return sound(ordered, "an extent node is out of order").map(|()| path);
            }
            path.bound = entries.get(at + 1).map_or(path.bound, |next| next[0]);
            (block, floor) = (node::child(&entries[at]), entries[at][0]);
            sound(block != ROOT, "an extent node is misplaced")?;
            level += 1;
        }
    }

    /// Splits nodes until the leaf where `sought` belongs has room for `entries` more.
    pub(super) fn make_room(
        &mut self,
        inode: &mut Inode,
        path: &mut Path,
        sought: u32,
        entries: usize,
    ) -> Result<()> {
        for _ in 0..=MAX_DEPTH + 1 {
            match path.full_levels(entries) {
                0 => return Ok(()),
                full if full > path.depth => self.deepen(inode, path.depth)?,
                full => self.split(inode, path, path.depth + 1 - full)?,
            }
            *path = self.find_leaf(inode, sought)?;
        }
        sound(false, "an extent tree cannot be split")
    }

    /// Moves the root's entries into a block.
    fn deepen(&mut self, inode: &mut Inode, depth: usize) -> Result<()> {
        sound(depth < MAX_DEPTH, "an extent tree is too deep")?;
        let entries = self.entries_of(inode, ROOT, 0)?;
        let pointer = self.new_node(inode, depth, &entries)?;
        node::format(self.node_mut(inode, ROOT)?, depth + 1, &[pointer]);
        Ok(())
    }

    /// Splits a node whose parent has room.
    fn split(&mut self, inode: &mut Inode, path: &Path, level: usize) -> Result<()> {
        let (parent, Level { block, count, .. }) = (path.levels[level - 1], path.levels[level]);
        // A file that grows at its end leaves full nodes behind it.
        let kept = usize::from(if path.next() == u32::MAX { count - 1 } else { count / 2 });
        let moved = self.entries_of(inode, block, kept)?;
        let pointer = self.new_node(inode, path.depth - level, &moved)?;
        node::splice(self.node_mut(inode, block)?, kept, moved.len(), &[])?;
        node::splice(self.node_mut(inode, parent.block)?, usize::from(parent.at) + 1, 0, &[pointer])
    }

    /// Puts `new` in place of `removed` extents from `at` in the path's leaf, which has room.
    #[inline]
    pub(super) fn replace_extents(
        &mut self,
        inode: &mut Inode,
        path: &Path,
        at: usize,
        removed: usize,
        new: &[Entry],
    ) -> Result<()> {
        node::splice(self.node_mut(inode, path.leaf().block)?, at, removed, new)?;
        if path.depth != 0 && at == 0 {
            self.correct_keys(inode, path, path.depth)?;
        }
        if path.depth != 0 && removed > new.len() {
            self.rebalance(inode, path)?;
        }
        Ok(())
    }

    /// Makes the keys above a node equal to its first, as e2fsck wants them.
    fn correct_keys(&mut self, inode: &mut Inode, path: &Path, level: usize) -> Result<()> {
        let first = self.node(inode, path.levels[level].block)?.entries.first();
        let Some(&[key, ..]) = first else { return Ok(()) };
        for level in (1..=level).rev() {
            let parent = path.levels[level - 1];
            let pointer = node::pointer(key, path.levels[level].block);
            if self.node(inode, parent.block)?.entries.get(usize::from(parent.at)) == Some(&pointer)
            {
                break;
            }
            node::splice(self.node_mut(inode, parent.block)?, parent.at.into(), 1, &[pointer])?;
            if parent.at != 0 {
                break;
            }
        }
        Ok(())
    }

    /// After the leaf has lost entries: frees nodes that are empty, and merges those that are small.
    pub(super) fn rebalance(&mut self, inode: &mut Inode, path: &Path) -> Result<()> {
        let mut level = path.depth;
        if self.node(inode, path.leaf().block)?.entries.is_empty() {
            loop {
                if level == 0 {
                    node::format(self.node_mut(inode, ROOT)?, 0, &[]);
                    return Ok(());
                }
                self.free_metadata(inode, path.levels[level].block)?;
                level -= 1;
                if path.levels[level].count > 1 {
                    break;
                }
            }
            let Level { block, at, .. } = path.levels[level];
            node::splice(self.node_mut(inode, block)?, at.into(), 1, &[])?;
            self.correct_keys(inode, path, level)?;
        }
        while level != 0 && self.merge(inode, path, level)? {
            level -= 1;
        }
        self.flatten(inode)
    }

    /// Merges a node with a sibling, if half a node holds them both.
    fn merge(&mut self, inode: &mut Inode, path: &Path, level: usize) -> Result<bool> {
        let (parent, Level { block, capacity, .. }) = (path.levels[level - 1], path.levels[level]);
        if self.node(inode, block)?.entries.len() > usize::from(capacity) / 4 {
            return Ok(false);
        }
        let second = usize::from(parent.at).max(1);
        let Some([first, next]) = self.node(inode, parent.block)?.entries.get(second - 1..=second)
        else {
            return Ok(false);
        };
        let (first, next) = (node::child(first), node::child(next));
        sound(first != next && first != ROOT && next != ROOT, "an extent node is misplaced")?;
        let Node { depth, capacity, entries } = self.node(inode, first)?;
        let (count, node) = (entries.len(), self.node(inode, next)?);
        sound(depth == node.depth, "an extent node is misplaced")?;
        if count == 0 || count + node.entries.len() > capacity / 2 {
            return Ok(false);
        }
        let moved = node.entries.to_vec();
        node::splice(self.node_mut(inode, first)?, count, 0, &moved)?;
        node::splice(self.node_mut(inode, parent.block)?, second, 1, &[])?;
        self.free_metadata(inode, next).map(|()| true)
    }

    /// While the root has one child that would leave it room to spare, takes that child's entries.
    fn flatten(&mut self, inode: &mut Inode) -> Result<()> {
        while let Node { depth: above @ 1.., entries: [only], .. } = self.node(inode, ROOT)? {
            let block = node::child(only);
            let Node { depth, entries, .. } = self.node(inode, block)?;
            sound(depth + 1 == above, "an extent node is misplaced")?;
            if entries.len() >= ROOT_CAPACITY {
                break;
            }
            let entries = entries.to_vec();
            node::format(self.node_mut(inode, ROOT)?, depth, &entries);
            self.free_metadata(inode, block)?;
        }
        Ok(())
    }
}
