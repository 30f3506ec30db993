//! Making inodes, and giving and taking their names.
//!
//! These set the times that Linux sets: the directory's of modification and change, and the inode's
//! of change.

use zerocopy::{FromZeros, IntoBytes};

use crate::directory::{Lookup, Target, Vacancy, check_name};
use crate::format::features::{incompat, ro_compat};
use crate::format::inode::{Record, Stamp, flag};
use crate::inode::{FAST_LINK, Inode};
use crate::{
    Attributes, Caller, Content, Errno, Ino, Kind, NewInode, Result, Time, Unlinked, Volume,
    mapping, require, sound,
};

const MAX_LINKS: u16 = 65_000;

impl Inode {
    /// Counts the `..` of a new subdirectory. A count of 1 stands for too many to count.
    pub fn gain_subdirectory(&mut self) {
        let links = &mut self.record.links;
        *links = if (2..MAX_LINKS).contains(links) { *links + 1 } else { 1 };
    }

    pub fn lose_subdirectory(&mut self) {
        self.record.links -= u16::from(self.record.links > 2);
    }
}

impl Content<'_> {
    /// How many blocks it starts with.
    fn blocks(&self) -> u64 {
        match self {
            Self::Directory => 1,
            Self::Symlink(target) => (target.len() > FAST_LINK).into(),
            _ => 0,
        }
    }
}

impl Volume {
    /// A directory that can take new names.
    #[inline(always)]
    pub(crate) fn live_directory(&mut self, number: Ino) -> Result<Inode> {
        let directory = self.directory(number)?;
        require(directory.record.links != 0, Errno::ENOENT).map(|()| directory)
    }

    pub(crate) fn admit_subdirectory(&self, directory: &Inode) -> Result<()> {
        let uncounted =
            self.geometry.has_ro_compat(ro_compat::DIR_NLINK) && directory.has(flag::INDEXED);
        require(directory.record.links < MAX_LINKS || uncounted, Errno::EMLINK)
    }

    /// Finds room for a new name, and checks that there is space for it and for `blocks` more.
    #[inline]
    pub(crate) fn plan_entry(
        &mut self,
        directory: &Inode,
        name: &[u8],
        blocks: u64,
        caller: Caller,
    ) -> Result<Vacancy> {
        check_name(name)?;
        let Lookup::Vacant(vacancy) = self.search::<true>(directory, name)? else {
            return Err(Errno::EEXIST.into());
        };
        let cost = blocks + self.vacancy_cost(directory, vacancy)?;
        require(cost == 0 || cost <= self.spare_blocks(caller.privileged), Errno::ENOSPC)?;
        Ok(vacancy)
    }

    /// Makes and saves an inode. The caller has checked that there is space for its blocks.
    #[inline]
    fn new_inode(
        &mut self,
        parent: &Inode,
        new: &NewInode,
        links: u16,
        now: Time,
    ) -> Result<Inode> {
        if let Content::Symlink(target) = new.content {
            require(!target.is_empty(), Errno::ENOENT)?;
            require(target.len() < self.block_size(), Errno::ENAMETOOLONG)?;
            require(!target.contains(&0), Errno::EINVAL)?;
        }
        require(self.space.free_inodes != 0, Errno::ENOSPC)?;
        let kind = new.content.kind();
        let number = self.take_inode(parent.number, kind == Kind::Directory)?;
        let mut inode = Inode { number, kind, record: Record::new_zeroed() };
        let record = &mut inode.record;
        record.mode = (kind as u16) << 12 | new.permissions & 0o7777;
        record.links = links;
        record.extra_size = self.geometry.extra_size;
        record.set_uid(new.uid);
        record.set_gid(new.gid);
        for stamp in [Stamp::Accessed, Stamp::Modified, Stamp::Changed, Stamp::Born] {
            record.set_time(stamp, now);
        }
        self.next_generation = self.next_generation.wrapping_add(1);
        record.generation = self.next_generation;
        record.flags = parent.record.flags
            & match kind {
                Kind::Directory => flag::INHERITED | flag::DIRECTORY_SYNC,
                Kind::Regular => flag::INHERITED,
                _ => flag::INHERITED_BY_ALL,
            };
        let mapped = kind == Kind::Regular || new.content.blocks() != 0;
        if mapped && self.geometry.has_incompat(incompat::EXTENT) {
            record.flags |= flag::EXTENTS;
            record.map = mapping::empty_root();
        }
        match new.content {
            Content::Directory => self.format_directory(&mut inode, parent.number)?,
            Content::Character(device) | Content::Block(device) => record.set_device(device),
            Content::Symlink(target) => {
                let place = match mapped {
                    true => {
                        let (_, block) = self.append_block(&mut inode)?;
                        self.overwrite(block, None)?
                    }
                    false => inode.record.map.as_mut_bytes(),
                };
                place[..target.len()].copy_from_slice(target);
                inode.record.set_size(target.len() as u64);
            }
            _ => {}
        }
        self.save_new(&inode).map(|()| inode)
    }

    /// Makes an inode with one name.
    pub fn create(
        &mut self,
        directory: Ino,
        name: &[u8],
        new: &NewInode<'_>,
        caller: Caller,
    ) -> Result<(Ino, Attributes)> {
        self.operate(|volume| {
            let mut directory = volume.live_directory(directory)?;
            let vacancy = volume.plan_entry(&directory, name, new.content.blocks(), caller)?;
            let nested = matches!(new.content, Content::Directory);
            if nested {
                volume.admit_subdirectory(&directory)?;
                directory.gain_subdirectory();
            }
            let inode = volume.new_inode(&directory, new, 1 + u16::from(nested), caller.now)?;
            volume.name_inode(&mut directory, vacancy, name, &inode, caller.now)?;
            Ok((inode.number, volume.describe(&inode)))
        })
    }

    /// Makes a regular file with no name, near `directory`, as `O_TMPFILE` does. It is an orphan
    /// until it is linked or released.
    pub fn create_unnamed(
        &mut self,
        directory: Ino,
        new: &NewInode<'_>,
        now: Time,
    ) -> Result<(Ino, Attributes)> {
        self.operate(|volume| {
            require(matches!(new.content, Content::Regular), Errno::EINVAL)?;
            let directory = volume.directory(directory)?;
            let inode = volume.new_inode(&directory, new, 0, now)?;
            volume.orphans.add_unlinked(inode.number);
            Ok((inode.number, volume.describe(&inode)))
        })
    }

    /// Adds an entry for `inode`, and saves the directory.
    #[inline]
    pub(crate) fn name_inode(
        &mut self,
        directory: &mut Inode,
        vacancy: Vacancy,
        name: &[u8],
        inode: &Inode,
        now: Time,
    ) -> Result<()> {
        let target = Target::new(&self.geometry, inode.number, inode.kind);
        self.add_entry(directory, vacancy, name, target)?;
        directory.mark_modified(now);
        self.save(directory)
    }

    /// Gives an inode that is not a directory another name, or an orphan its first.
    pub fn link(&mut self, directory: Ino, name: &[u8], inode: Ino, caller: Caller) -> Result<()> {
        self.operate(|volume| {
            let (mut directory, mut inode) =
                (volume.live_directory(directory)?, volume.inode(inode)?);
            let vacancy = volume.plan_entry(&directory, name, 0, caller)?;
            require(!inode.is_directory(), Errno::EPERM)?;
            require(inode.record.links < MAX_LINKS, Errno::EMLINK)?;
            volume.name_inode(&mut directory, vacancy, name, &inode, caller.now)?;
            if inode.record.links == 0 {
                volume.note_first_link(&mut inode)?;
            }
            inode.record.links += 1;
            inode.record.set_time(Stamp::Changed, caller.now);
            volume.save(&inode)
        })
    }

    /// Removes a name that is not a directory's.
    pub fn unlink(&mut self, directory: Ino, name: &[u8], now: Time) -> Result<Unlinked> {
        self.remove(directory, name, false, now)
    }

    /// Removes an empty directory's name.
    pub fn remove_directory(&mut self, directory: Ino, name: &[u8], now: Time) -> Result<Unlinked> {
        self.remove(directory, name, true, now)
    }

    fn remove(&mut self, directory: Ino, name: &[u8], nested: bool, now: Time) -> Result<Unlinked> {
        self.operate(|volume| {
            let mut directory = volume.directory(directory)?;
            let found = volume.find(&directory, name)?;
            let mut inode = volume.inode(found.inode)?;
            volume.admit_removal(&inode, nested)?;
            volume.remove_entry(&directory, found)?;
            if nested {
                directory.lose_subdirectory();
            }
            directory.mark_modified(now);
            volume.save(&directory)?;
            volume.drop_link(&mut inode, now)
        })
    }

    /// Checks that `inode` may lose a name, to a call that expects a directory or does not.
    #[inline]
    pub(crate) fn admit_removal(&mut self, inode: &Inode, directory: bool) -> Result<()> {
        sound(inode.record.links != 0, "a reference to a deleted inode")?;
        if !directory {
            return require(!inode.is_directory(), Errno::EISDIR);
        }
        let inode = self.directory(inode.number)?;
        require(self.is_empty(&inode)?, Errno::ENOTEMPTY)
    }

    #[inline]
    pub(crate) fn drop_link(&mut self, inode: &mut Inode, now: Time) -> Result<Unlinked> {
        inode.record.links = if inode.is_directory() { 0 } else { inode.record.links - 1 };
        inode.record.set_time(Stamp::Changed, now);
        if inode.record.links == 0 {
            self.orphans.add_unlinked(inode.number);
        }
        self.save(inode)?;
        Ok(Unlinked { inode: inode.number, links: inode.record.links.into() })
    }
}
