//! Walking and growing the hash tree of an indexed directory.

use alloc::vec::Vec;

use super::Hasher;
use super::leaf::{self, Record, Target};
use super::node::{self, Entry, Role};
use crate::format::inode::flag;
use crate::inode::Inode;
use crate::{Errno, Error, Result, Volume, corrupt, sound};

#[derive(Clone, Copy, Default)]
struct Level {
    block: u64,
    role: Role,
    at: usize,
    count: usize,
}

/// The way from the root of an index to a leaf.
#[derive(Clone, Copy)]
pub struct Cursor {
    levels: [Level; 3],
    depth: usize,
    pub hasher: Hasher,
    /// The hash that was sought.
    pub hash: u32,
    /// The leaf, as a block of the directory.
    pub leaf: u32,
    /// The hash at which the next leaf starts, if there is one.
    pub next: Option<u32>,
    /// How many more leaves there can be.
    budget: u32,
}

impl Cursor {
    /// Whether the next leaf may hold names with the hash that was sought.
    #[inline]
    pub fn continues(&self) -> bool {
        self.next == Some(self.hash | 1)
    }
}

impl Volume {
    #[inline]
    pub(super) fn index_block(
        &mut self,
        directory: &Inode,
        block: u64,
        role: Role,
    ) -> Result<&[u8]> {
        let Self { store, geometry, .. } = self;
        let seed = || geometry.checksums.then(|| directory.seed(geometry));
        Ok(store.read_verified(block, |bytes| role.verify(bytes, geometry, seed()))?)
    }

    pub(super) fn index_block_mut(
        &mut self,
        directory: &Inode,
        block: u64,
        role: Role,
    ) -> Result<&mut [u8]> {
        self.modify(block, Some(directory.checksum(&self.geometry, role.updater())))
    }

    #[inline]
    fn index_entries(&mut self, directory: &Inode, level: Level) -> Result<&[Entry]> {
        let Self { store, geometry, .. } = self;
        let seed = || geometry.checksums.then(|| directory.seed(geometry));
        let verify = |bytes: &[u8]| level.role.verify(bytes, geometry, seed());
        level.role.entries(store.read_verified(level.block, verify)?, geometry)
    }

    /// Finds the first leaf that may hold the hash that `hash` gives.
    #[inline]
    pub(super) fn seek(
        &mut self,
        directory: &Inode,
        hash: impl FnOnce(&Hasher) -> u32,
    ) -> Result<Cursor> {
        let block = self.metadata_block(directory, 0)?;
        let (mut hasher, most) = (self.geometry.hasher, node::max_depth(&self.geometry));
        let (algorithm, depth) =
            node::describe(self.index_block(directory, block, Role::Root)?, most)?;
        hasher.algorithm = algorithm;
        let mut levels = [Level::default(); 3];
        levels[0].block = block;
        let (hash, budget) = (hash(&hasher), self.directory_blocks(directory));
        let mut cursor = Cursor { levels, depth, hasher, hash, leaf: 0, next: None, budget };
        self.descend(directory, &mut cursor, |_, entries| {
            entries[1..].partition_point(|entry| entry[0] <= hash)
        })?;
        Ok(cursor)
    }

    /// Goes down from the root, at each level by the entry that `choose` picks.
    #[inline]
    fn descend(
        &mut self,
        directory: &Inode,
        cursor: &mut Cursor,
        choose: impl Fn(usize, &[Entry]) -> usize,
    ) -> Result<()> {
        let blocks = self.directory_blocks(directory);
        cursor.next = None;
        for depth in 0..=cursor.depth {
            let level = &mut cursor.levels[depth];
            if depth != 0 {
                (level.block, level.role) =
                    (self.metadata_block(directory, cursor.leaf)?, Role::Inner);
            }
            let entries = self.index_entries(directory, *level)?;
            (level.at, level.count) = (choose(depth, entries), entries.len());
            cursor.leaf = entries.get(level.at).map_or(0, node::child);
            cursor.next = entries.get(level.at + 1).map(|next| next[0]).or(cursor.next);
            sound((1..blocks).contains(&cursor.leaf), "a directory's index points outside it")?;
        }
        Ok(())
    }

    /// Moves to the next leaf, which there is.
    pub(super) fn advance(&mut self, directory: &Inode, cursor: &mut Cursor) -> Result<()> {
        cursor.budget = cursor.budget.checked_sub(1).ok_or(corrupt("a directory's index loops"))?;
        let old = cursor.levels;
        let turn = old[..=cursor.depth].iter().rposition(|level| level.at + 1 < level.count);
        self.descend(directory, cursor, |depth, _| match Some(depth).cmp(&turn) {
            core::cmp::Ordering::Less => old[depth].at,
            core::cmp::Ordering::Equal => old[depth].at + 1,
            core::cmp::Ordering::Greater => 0,
        })
    }

    /// How many nodes, from the cursor's leaf up, have no room for another entry.
    fn full_nodes(&self, cursor: &Cursor) -> usize {
        let levels = cursor.levels[..=cursor.depth].iter().rev();
        levels.take_while(|level| level.count == level.role.limit(&self.geometry)).count()
    }

    /// How many blocks the directory gains if the cursor's leaf is split.
    pub(super) fn split_cost(&self, cursor: &Cursor) -> Result<u32> {
        match self.full_nodes(cursor) {
            full if full > node::max_depth(&self.geometry) => {
                Err(Error::new(Errno::ENOSPC, "a directory's index is full"))
            }
            full => Ok(full as u32 + 1),
        }
    }

    /// Takes one step towards room in the cursor's leaf: splits the highest node that must be.
    pub(super) fn split_index(&mut self, directory: &mut Inode, cursor: &Cursor) -> Result<()> {
        let full = self.full_nodes(cursor);
        if full > cursor.depth {
            let root = cursor.levels[0];
            let entries = self.index_entries(directory, root)?.to_vec();
            let entry = self.new_index_node(directory, &entries)?;
            let limit = Role::Root.limit(&self.geometry);
            let bytes = self.index_block_mut(directory, root.block, Role::Root)?;
            Role::Root.set_entries(bytes, limit, &[entry]);
            node::set_depth(bytes, cursor.depth + 1);
            return Ok(());
        }
        let entry = match full {
            0 => self.split_leaf(directory, cursor)?,
            _ => {
                let level = cursor.levels[cursor.depth + 1 - full];
                let entries = self.index_entries(directory, level)?.to_vec();
                let (kept, moved) = entries.split_at(entries.len() / 2);
                let limit = Role::Inner.limit(&self.geometry);
                let bytes = self.index_block_mut(directory, level.block, Role::Inner)?;
                Role::Inner.set_entries(bytes, limit, kept);
                self.new_index_node(directory, moved)?
            }
        };
        let Level { block, role, at, count } = cursor.levels[cursor.depth - full];
        role.insert(self.index_block_mut(directory, block, role)?, count, at + 1, entry);
        Ok(())
    }

    /// Returns the entry that leads to the new node.
    fn new_index_node(&mut self, directory: &mut Inode, entries: &[Entry]) -> Result<Entry> {
        let (number, block) = self.append_block(directory)?;
        let limit = Role::Inner.limit(&self.geometry);
        let checksum = directory.checksum(&self.geometry, Role::Inner.updater());
        let bytes = self.overwrite(block, Some(checksum))?;
        node::format_inner(bytes);
        Role::Inner.set_entries(bytes, limit, entries);
        Ok([entries[0][0], number])
    }

    /// Moves the upper half of a leaf, by size, to a new one, and returns the entry for that.
    fn split_leaf(&mut self, directory: &mut Inode, cursor: &Cursor) -> Result<Entry> {
        let block = self.metadata_block(directory, cursor.leaf)?;
        let old = self.leaf_block(directory, block)?.clone();
        let area = &old[..leaf::capacity(&self.geometry)];
        let key = |record: Record<'_>| {
            crate::format::join(record.offset as u32, cursor.hasher.hash(record.name))
        };
        let mut keys: Vec<u64> = leaf::records(area).filter(Record::is_used).map(key).collect();
        sound(keys.len() > 1, "a directory entry is malformed")?;
        keys.sort_unstable();
        let record = |key: &u64| Record::at(area, *key as u32 as usize);
        let mut size = 0;
        let lower = keys.iter().filter_map(record).take_while(|record| {
            size += record.used();
            size - record.used() / 2 <= area.len() / 2
        });
        let (kept, moved) = keys.split_at(lower.count().clamp(1, keys.len() - 1));
        let (number, new) = self.append_block(directory)?;
        for (block, keys) in [(block, kept), (new, moved)] {
            self.fill_leaf(directory, block, keys.iter().filter_map(record).map(Record::contents))?;
        }
        let (last, first) = (kept[kept.len() - 1] >> 32, moved[0] >> 32);
        Ok([first as u32 | u32::from(last == first), number])
    }

    /// Turns a directory of one block into a root and one leaf.
    pub(super) fn add_index(&mut self, directory: &mut Inode) -> Result<()> {
        let root = self.metadata_block(directory, 0)?;
        let old = self.leaf_block(directory, root)?.clone();
        let area = &old[..leaf::capacity(&self.geometry)];
        let parent = super::parent_record(area)?.target;
        let (number, block) = self.append_block(directory)?;
        let names = leaf::records(area).filter(Record::is_name);
        self.fill_leaf(directory, block, names.map(Record::contents))?;
        let own = Target::new(&self.geometry, directory.number, directory.kind);
        let (algorithm, limit) = (self.geometry.hasher.algorithm, Role::Root.limit(&self.geometry));
        let checksum = directory.checksum(&self.geometry, Role::Root.updater());
        let bytes = self.overwrite(root, Some(checksum))?;
        node::format_root(bytes, own, parent, algorithm);
        Role::Root.set_entries(bytes, limit, &[[0, number]]);
        directory.record.flags |= flag::INDEXED;
        Ok(())
    }
}
