//! Inodes that the next mount must delete or truncate, if this one does not get that far.
//!
//! On the disk they are a list, from the superblock through each inode's time of deletion. Most are
//! gone before their transaction is sealed, so they only join the list then. Linux may also leave
//! some in the orphan file, which is read and emptied but never added to.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use tessera_journal::{Checksum, crc32c};
use zerocopy::IntoBytes;

use crate::format::features::{compat, ro_compat};
use crate::format::{array, array_mut};
use crate::inode::Inode;
use crate::{
    Errno, Ino, Kind, Progress, Result, Time, Volume, Writer, checksummed, corrupt, require, sound,
};

/// Ends the list, and stands for the superblock before its start.
const NONE: Ino = Ino(0);
const FILE_MAGIC: u32 = 0x0b10_ca04;

pub struct Orphans {
    first: Ino,
    /// Each inode on the list, and the one before it.
    listed: BTreeMap<Ino, Ino>,
    /// Those that the running transaction has made orphans.
    unlisted: Vec<Ino>,
    truncating: Vec<Ino>,
}

impl Orphans {
    pub fn new(first: Ino) -> Self {
        Self { first, listed: BTreeMap::new(), unlisted: Vec::new(), truncating: Vec::new() }
    }

    pub fn contains(&self, inode: Ino) -> bool {
        self.unlisted.last() == Some(&inode)
            || self.listed.contains_key(&inode)
            || self.unlisted.contains(&inode)
    }

    /// For an inode that has just lost its last link, or never had one.
    #[inline]
    pub fn add_unlinked(&mut self, inode: Ino) {
        if !self.truncating.contains(&inode) {
            self.unlisted.push(inode);
        }
    }
}

/// `seed` covers the file's inode and the block's place.
fn update_file_checksum(bytes: &mut [u8], how: &Checksum) {
    let (entries, tail) = bytes.split_at_mut(bytes.len() - 8);
    tail[4..].copy_from_slice(&crc32c(how.seed, entries).to_le_bytes());
}

impl Volume {
    pub(crate) fn list_new_orphans(&mut self) -> Result<()> {
        while let Some(number) = self.orphans.unlisted.pop() {
            let (mut inode, next) = (self.any_inode(number)?, self.orphans.first);
            inode.record.deleted = next.0;
            self.save(&inode)?;
            self.orphans.listed.insert(number, NONE);
            self.orphans.listed.entry(next).and_modify(|before| *before = number);
            self.set_first_orphan(number)?;
        }
        Ok(())
    }

    fn set_first_orphan(&mut self, first: Ino) -> Result<()> {
        self.orphans.first = first;
        self.superblock_mut().map(|superblock| superblock.last_orphan = first.0)
    }

    /// Makes an orphan an ordinary inode again. The caller saves it.
    fn adopt(&mut self, inode: &mut Inode) -> Result<()> {
        let Orphans { listed, unlisted, .. } = &mut self.orphans;
        if let Some(index) = unlisted.iter().rposition(|&it| it == inode.number) {
            unlisted.swap_remove(index);
            return Ok(());
        }
        let Some(before) = listed.remove(&inode.number) else { return Ok(()) };
        let next = Ino(core::mem::take(&mut inode.record.deleted));
        listed.entry(next).and_modify(|it| *it = before);
        match before {
            NONE => self.set_first_orphan(next),
            _ => self.edit(before, |before| before.record.deleted = next.0),
        }
    }

    /// For an inode that has just been given its first name.
    pub(crate) fn note_first_link(&mut self, inode: &mut Inode) -> Result<()> {
        if self.orphans.truncating.contains(&inode.number) { Ok(()) } else { self.adopt(inode) }
    }

    /// Keeps an inode an orphan for as long as its truncation is unfinished.
    pub(crate) fn note_truncation(&mut self, inode: &mut Inode, progress: Progress) -> Result<()> {
        let linked = inode.record.links != 0;
        match (self.orphans.truncating.iter().position(|&it| it == inode.number), progress) {
            (None, Progress::More) => {
                self.orphans.unlisted.extend(linked.then_some(inode.number));
                self.orphans.truncating.push(inode.number);
            }
            (Some(index), Progress::Done) => {
                self.orphans.truncating.swap_remove(index);
                if linked {
                    self.adopt(inode)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Frees an inode that has no links, and its blocks. Its number may then be given to another.
    pub fn release(&mut self, inode: Ino, now: Time) -> Result<Progress> {
        self.operate(|volume| {
            let mut inode = volume.inode(inode)?;
            require(inode.record.links == 0, Errno::EBUSY)?;
            if inode.has_blocks(&volume.geometry)
                && inode.sectors(&volume.geometry) != 0
                && volume.unmap(&mut inode, 0..u32::MAX)? == Progress::More
            {
                return volume.save(&inode).map(|()| Progress::More);
            }
            volume.drop_xattr_block(&mut inode)?;
            volume.free_inode(inode.number, inode.is_directory())?;
            volume.orphans.truncating.retain(|&it| it != inode.number);
            volume.adopt(&mut inode)?;
            inode.record.set_size(0);
            // e2fsck takes a time below the number of inodes for a link in the list.
            let earliest = i64::from(volume.geometry.inodes) + 1;
            inode.record.deleted = now.seconds.max(earliest).min(u32::MAX.into()) as u32;
            volume.save(&inode).map(|()| Progress::Done)
        })
    }

    pub(crate) fn recover_orphans(&mut self, writer: &mut Writer, now: Time) -> Result<()> {
        while self.orphans.first != NONE {
            let number = self.orphans.first;
            match self.left_behind(number)? {
                Some(inode) => {
                    self.orphans.listed.insert(number, NONE);
                    self.finish_orphan(&inode, writer, now)?;
                }
                None => self.set_first_orphan(NONE)?,
            }
        }
        if self.geometry.has_ro_compat(ro_compat::ORPHAN_PRESENT) {
            if self.geometry.has_compat(compat::ORPHAN_FILE) {
                self.empty_orphan_file(writer, now)?;
            }
            self.superblock_mut()?.ro_compat &= !ro_compat::ORPHAN_PRESENT;
        }
        self.commit(writer)
    }

    /// The inode that the disk names as an orphan. One that cannot be is left to e2fsck.
    fn left_behind(&mut self, number: Ino) -> Result<Option<Inode>> {
        let found = match self.geometry.is_ordinary(number) && self.is_allocated(number)? {
            true => self.any_inode(number),
            false => Err(corrupt("an orphan is not in use")),
        };
        match found {
            Err(error) if error.errno == Errno::EIO => Err(error),
            found => {
                let found =
                    found.ok().filter(|it| it.record.links == 0 || it.kind == Kind::Regular);
                self.damaged |= found.is_none();
                Ok(found)
            }
        }
    }

    fn finish_orphan(&mut self, inode: &Inode, writer: &mut Writer, now: Time) -> Result<()> {
        self.orphans.truncating.push(inode.number);
        loop {
            let progress = match inode.record.links {
                0 => self.release(inode.number, now)?,
                _ => {
                    let mut inode = self.inode(inode.number)?;
                    self.trim(&mut inode)?
                }
            };
            if self.must_commit() {
                self.commit(writer)?;
            }
            if progress == Progress::Done {
                return Ok(());
            }
        }
    }

    fn empty_orphan_file(&mut self, writer: &mut Writer, now: Time) -> Result<()> {
        let number = Ino(self.superblock()?.orphan_file);
        let file = self.any_inode(number)?;
        let blocks = file.record.size() >> self.geometry.block_shift;
        sound(blocks <= self.geometry.blocks.min(1 << 16), "the orphan file is too large")?;
        for index in 0..blocks as u32 {
            let block = self.metadata_block(&file, index)?;
            let seed = crc32c(file.seed(&self.geometry), &block.to_le_bytes());
            let bytes = self.store.read(block)?.clone();
            let [entries @ .., FILE_MAGIC, sum] = array::<u32>(&bytes) else {
                return Err(corrupt("the orphan file has a bad block"));
            };
            let matches = !self.geometry.checksums || *sum == crc32c(seed, entries.as_bytes());
            checksummed(matches, "the orphan file's checksum is wrong")?;
            for (slot, &number) in entries.iter().enumerate().filter(|(_, number)| **number != 0) {
                let checksum =
                    Checksum { update: update_file_checksum, seed, context: 0, parts: 0 };
                array_mut::<u32>(self.modify(block, Some(checksum))?)[slot] = 0;
                if let Some(inode) = self.left_behind(Ino(number))? {
                    self.orphans.unlisted.push(inode.number);
                    self.finish_orphan(&inode, writer, now)?;
                }
            }
        }
        Ok(())
    }
}
