//! Finding, adding and removing the entries of a directory, indexed or not.

mod hash;
mod index;
mod leaf;
mod listing;
mod node;

pub use hash::{Algorithm, Hasher};
pub use leaf::Target;
use leaf::{Record, Search};
use node::Role;
use tessera_journal::Block;

use crate::format::features::{compat, incompat};
use crate::format::inode::flag;
use crate::inode::Inode;
use crate::{Errno, Error, Ino, Kind, Result, State, Volume, corrupt, require, sound};

const NAME_MAX: usize = 255;
/// How many blocks of a directory that is searched or listed in order are read at once.
const READ_AHEAD: u32 = 16;

/// Where a name is, until its directory is next changed.
#[derive(Clone, Copy)]
pub struct Found {
    pub inode: Ino,
    block: u64,
    offset: usize,
    before: usize,
}

/// How a name that is not there can be added.
#[derive(Clone, Copy)]
pub enum Vacancy {
    /// In the free space of a record.
    Record { block: u64, offset: usize },
    /// Once a leaf's scattered free space is brought together.
    Compact { block: u64 },
    /// The directory must grow by up to this many blocks.
    Grow(u32),
}

pub enum Lookup {
    Found(Found),
    Vacant(Vacancy),
}

/// The `..` of a directory's first block.
fn parent_record(area: &[u8]) -> Result<Record<'_>> {
    let mut records = leaf::records(area);
    match (records.next(), records.next()) {
        (Some(Record { name: b".", .. }), Some(parent @ Record { name: b"..", .. })) => Ok(parent),
        _ => Err(corrupt("a directory lacks . or ..")),
    }
}

/// Refuses what cannot be a name in a directory.
#[inline]
pub fn check_name(name: &[u8]) -> Result<()> {
    require(name.len() <= NAME_MAX, Errno::ENAMETOOLONG)?;
    require(is_proper(name) && !matches!(name, b"" | b"." | b".."), Errno::EINVAL)
}

#[inline]
fn is_proper(name: &[u8]) -> bool {
    name.iter().all(|&byte| byte != b'/' && byte != 0)
}

impl Volume {
    #[inline(always)]
    pub(crate) fn directory(&mut self, number: Ino) -> Result<Inode> {
        let inode = self.inode(number)?;
        require(inode.is_directory(), Errno::ENOTDIR)?;
        let blocks = inode.record.size() >> self.geometry.block_shift;
        let plausible = (1..self.geometry.blocks.min(1 << 28)).contains(&blocks);
        sound(plausible, "a directory has a bad size").map(|()| inode)
    }

    #[inline]
    fn directory_blocks(&self, directory: &Inode) -> u32 {
        (directory.record.size() >> self.geometry.block_shift) as u32
    }

    #[inline]
    fn is_indexed(&self, directory: &Inode) -> bool {
        directory.has(flag::INDEXED) && self.geometry.has_compat(compat::DIR_INDEX)
    }

    /// Whether it has no index, but would be given one if it grew.
    fn is_indexable(&self, directory: &Inode) -> bool {
        self.directory_blocks(directory) == 1 && self.geometry.has_compat(compat::DIR_INDEX)
    }

    #[inline]
    fn leaf_block(&mut self, directory: &Inode, block: u64) -> Result<&Block> {
        let Self { store, geometry, .. } = self;
        let seed = || geometry.checksums.then(|| directory.seed(geometry));
        store.read_verified(block, |bytes| leaf::verify(bytes, geometry, seed()))
    }

    /// The records of a leaf.
    #[inline]
    fn leaf_area(&mut self, directory: &Inode, block: u64) -> Result<&[u8]> {
        let capacity = leaf::capacity(&self.geometry);
        Ok(&self.leaf_block(directory, block)?[..capacity])
    }

    #[inline]
    fn leaf_area_mut(&mut self, directory: &Inode, block: u64) -> Result<&mut [u8]> {
        let capacity = leaf::capacity(&self.geometry);
        let checksum = directory.checksum(&self.geometry, leaf::update_checksum);
        Ok(&mut self.modify(block, Some(checksum))?[..capacity])
    }

    /// Makes a leaf of just these names, which fit.
    fn fill_leaf<'a>(
        &mut self,
        directory: &Inode,
        block: u64,
        names: impl IntoIterator<Item = (&'a [u8], Target)>,
    ) -> Result<()> {
        let capacity = leaf::capacity(&self.geometry);
        let checksum = directory.checksum(&self.geometry, leaf::update_checksum);
        leaf::pack(self.overwrite(block, Some(checksum))?, capacity, names);
        Ok(())
    }

    /// Adds a block at the end, and returns its place in the directory and on the disk.
    pub(crate) fn append_block(&mut self, directory: &mut Inode) -> Result<(u32, u64)> {
        let number = self.directory_blocks(directory);
        let mut run = self.map_blocks(directory, number, 1)?;
        if run.state == State::Hole {
            run = self.fill_hole(directory, number, 1, State::Written)?;
        }
        sound(run.state == State::Written, "a directory has an unwritten extent")?;
        directory.record.set_size(u64::from(number + 1) << self.geometry.block_shift);
        Ok((number, run.start))
    }

    /// Gives a new directory its first block.
    pub(crate) fn format_directory(&mut self, directory: &mut Inode, parent: Ino) -> Result<()> {
        let target = |inode| Target::new(&self.geometry, inode, Kind::Directory);
        let names = [(&b"."[..], target(directory.number)), (b"..", target(parent))];
        let (_, block) = self.append_block(directory)?;
        self.fill_leaf(directory, block, names)
    }

    /// Offers each block of a directory from `from` on, with its place in the directory, until
    /// `visit` has a result.
    #[inline]
    fn each_block<T>(
        &mut self,
        directory: &Inode,
        mut from: u32,
        mut visit: impl FnMut(u32, u64, &[u8]) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let blocks = self.directory_blocks(directory);
        while from < blocks {
            let mut run = self.metadata_run(directory, from)?;
            run.count = run.count.min(blocks - from);
            for index in (0..run.count).take_while(|_| run.state == State::Written) {
                let block = run.start + u64::from(index);
                if index % READ_AHEAD == 0 && run.count > 1 {
                    self.store.read_ahead(block, (run.count - index).min(READ_AHEAD) as usize);
                }
                if let Some(result) = visit(from + index, block, self.leaf_area(directory, block)?)?
                {
                    return Ok(Some(result));
                }
            }
            from += run.count;
        }
        Ok(None)
    }

    /// Looks for a name that is not empty. Without `ROOM`, a vacancy means only that it is absent.
    pub(crate) fn search<const ROOM: bool>(
        &mut self,
        directory: &Inode,
        name: &[u8],
    ) -> Result<Lookup> {
        let mut vacancy = None;
        let mut look = |block, area: &[u8]| match leaf::search::<ROOM>(area, name) {
            Search::Found { offset, before, target } => {
                Some(Lookup::Found(Found { inode: target.inode, block, offset, before }))
            }
            Search::Absent { room } => {
                vacancy = vacancy.or(room.map(|offset| Vacancy::Record { block, offset }));
                None
            }
        };
        if !self.is_indexed(directory) {
            let found = self.each_block(directory, 0, |_, block, area| Ok(look(block, area)))?;
            let growth = Vacancy::Grow(1 + u32::from(self.is_indexable(directory)));
            return Ok(found.unwrap_or(Lookup::Vacant(vacancy.unwrap_or(growth))));
        }
        let mut cursor = self.seek(directory, |hasher| hasher.hash(name))?;
        let growth = if ROOM { self.split_cost(&cursor) } else { Ok(0) };
        let first = self.metadata_block(directory, cursor.leaf)?;
        let mut block = first;
        loop {
            if let Some(found) = look(block, self.leaf_area(directory, block)?) {
                return Ok(found);
            }
            if !cursor.continues() {
                break;
            }
            self.advance(directory, &mut cursor)?;
            block = self.metadata_block(directory, cursor.leaf)?;
        }
        if ROOM && vacancy.is_none() {
            let area = self.leaf_area(directory, first)?;
            let used: usize = leaf::records(area).map(|record| record.used()).sum();
            // A leaf that is nearly full would be compacted again at once.
            let worthwhile = used + leaf::size_for(name) <= area.len() - area.len() / 8;
            vacancy = worthwhile.then_some(Vacancy::Compact { block: first });
        }
        vacancy.map_or_else(|| growth.map(Vacancy::Grow), Ok).map(Lookup::Vacant)
    }

    #[inline]
    pub(crate) fn find(&mut self, directory: &Inode, name: &[u8]) -> Result<Found> {
        require(name.len() <= NAME_MAX, Errno::ENAMETOOLONG)?;
        require(!matches!(name, b"" | b"." | b".."), Errno::EINVAL)?;
        match self.search::<false>(directory, name)? {
            Lookup::Found(found) if found.inode == directory.number || found.inode == Ino::ROOT => {
                Err(corrupt("a directory holds itself or the root"))
            }
            Lookup::Found(found) => Ok(found),
            Lookup::Vacant(_) => Err(Errno::ENOENT.into()),
        }
    }

    /// How many blocks it may take to use a vacancy.
    #[inline]
    pub(crate) fn vacancy_cost(&mut self, directory: &Inode, vacancy: Vacancy) -> Result<u64> {
        let Vacancy::Grow(more) = vacancy else { return Ok(0) };
        let blocks = self.directory_blocks(directory);
        let large = self.geometry.has_incompat(incompat::LARGE_DIR);
        if blocks + more >= 1 << if large { 28 } else { 31 - self.geometry.block_shift } {
            return Err(Error::new(Errno::ENOSPC, "a directory is as large as it can be"));
        }
        Ok(u64::from(more) + self.mapping_cost(directory, blocks, more)?)
    }

    /// Adds a name. The caller has checked the vacancy's cost, and saves the directory.
    pub(crate) fn add_entry(
        &mut self,
        directory: &mut Inode,
        mut vacancy: Vacancy,
        name: &[u8],
        target: Target,
    ) -> Result<()> {
        if !self.is_indexed(directory) {
            // An index that the volume does not keep up is no longer right.
            directory.record.flags &= !flag::INDEXED;
        }
        // The most steps are a split on each of three levels and of the leaf.
        for _ in 0..8 {
            match vacancy {
                Vacancy::Record { block, offset } => {
                    return leaf::insert(
                        self.leaf_area_mut(directory, block)?,
                        offset,
                        name,
                        target,
                    );
                }
                Vacancy::Compact { block } => {
                    let old = self.leaf_block(directory, block)?.clone();
                    let records = leaf::records(&old[..leaf::capacity(&self.geometry)]);
                    let names = records.filter(Record::is_used).map(Record::contents);
                    return self.fill_leaf(directory, block, names.chain([(name, target)]));
                }
                Vacancy::Grow(_) if self.is_indexed(directory) => {
                    let cursor = self.seek(directory, |hasher| hasher.hash(name))?;
                    self.split_index(directory, &cursor)?;
                }
                Vacancy::Grow(_) if self.is_indexable(directory) => self.add_index(directory)?,
                Vacancy::Grow(_) => {
                    let (_, block) = self.append_block(directory)?;
                    return self.fill_leaf(directory, block, [(name, target)]);
                }
            }
            let Lookup::Vacant(next) = self.search::<true>(directory, name)? else { break };
            vacancy = next;
        }
        Err(corrupt("a directory's index is out of order"))
    }

    #[inline]
    pub(crate) fn remove_entry(&mut self, directory: &Inode, found: Found) -> Result<()> {
        leaf::remove(self.leaf_area_mut(directory, found.block)?, found.offset, found.before)
    }

    pub(crate) fn set_entry(&mut self, directory: &Inode, found: Found, to: Target) -> Result<()> {
        leaf::retarget(self.leaf_area_mut(directory, found.block)?, found.offset, to)
    }

    /// Where a directory's `..` is.
    pub(crate) fn find_parent(&mut self, directory: &Inode) -> Result<Found> {
        let block = self.metadata_block(directory, 0)?;
        let Record { offset, target, .. } = parent_record(match self.is_indexed(directory) {
            true => self.index_block(directory, block, Role::Root)?,
            false => self.leaf_area(directory, block)?,
        })?;
        Ok(Found { inode: target.inode, block, offset, before: 0 })
    }

    pub(crate) fn set_parent(&mut self, directory: &Inode, parent: Ino) -> Result<()> {
        let found = self.find_parent(directory)?;
        let target = Target::new(&self.geometry, parent, Kind::Directory);
        if !self.is_indexed(directory) {
            return self.set_entry(directory, found, target);
        }
        leaf::retarget(
            self.index_block_mut(directory, found.block, Role::Root)?,
            found.offset,
            target,
        )
    }

    /// The inode that a name stands for, or `ENOENT`. The name is neither `.` nor `..`.
    pub fn lookup(&mut self, directory: Ino, name: &[u8]) -> Result<Ino> {
        let directory = self.directory(directory)?;
        Ok(self.find(&directory, name)?.inode)
    }

    /// What a directory's `..` stands for.
    pub fn parent(&mut self, directory: Ino) -> Result<Ino> {
        let directory = self.directory(directory)?;
        Ok(self.find_parent(&directory)?.inode)
    }
}
