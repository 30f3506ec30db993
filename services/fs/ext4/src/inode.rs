//! Loading and saving inodes, and their attributes.

use alloc::vec::Vec;
use core::ops::Range;

use tessera_journal::Checksum;
use zerocopy::{FromZeros, IntoBytes};

use crate::format::features::{incompat, ro_compat};
use crate::format::inode::{self as format, BASE, Record, Stamp, flag};
use crate::format::{view, view_mut};
use crate::geometry::Geometry;
use crate::{
    Attributes, Change, Device, Errno, Ino, Kind, Result, SETTABLE_FLAGS, Time, Volume,
    checksummed, corrupt, require, sound,
};

/// The longest target that fits in place of a block map.
pub const FAST_LINK: usize = 59;
/// How many blocks of an inode table are read at once.
const READ_AHEAD: u32 = 16;

/// A copy of an inode. Changes to it last once it is [saved](Volume::save).
pub struct Inode {
    pub number: Ino,
    pub kind: Kind,
    pub record: Record,
}

impl Inode {
    #[inline]
    pub fn has(&self, flags: u32) -> bool {
        self.record.flags & flags != 0
    }

    #[inline]
    pub fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }

    #[inline]
    pub fn mark_modified(&mut self, now: Time) {
        self.record.set_time(Stamp::Modified, now);
        self.record.set_time(Stamp::Changed, now);
    }

    /// How to checksum one of its blocks. `update` gets the inode's seed from [`seed_of`].
    #[inline]
    pub fn checksum(&self, geometry: &Geometry, update: fn(&mut [u8], &Checksum)) -> Checksum {
        let context = crate::format::join(self.number.0, self.record.generation);
        Checksum { update, seed: geometry.seed, context, parts: 0 }
    }

    pub fn seed(&self, geometry: &Geometry) -> u32 {
        format::seed(geometry.seed, self.number.0, self.record.generation)
    }

    pub fn sectors(&self, geometry: &Geometry) -> u64 {
        match (geometry.has_ro_compat(ro_compat::HUGE_FILE), self.has(flag::HUGE)) {
            (false, _) => self.record.space() & 0xffff_ffff,
            (true, false) => self.record.space(),
            (true, true) => self.record.space() << (geometry.block_shift - 9),
        }
    }

    /// Counts blocks that it has gained or lost.
    pub fn charge(&mut self, geometry: &Geometry, blocks: i64) {
        let sectors = blocks << (geometry.block_shift - 9);
        self.record.set_space(self.sectors(geometry).saturating_add_signed(sectors));
        self.record.flags &= !flag::HUGE;
    }

    pub fn xattr_block(&self, geometry: &Geometry) -> Option<u64> {
        let mask = if geometry.has_incompat(incompat::WIDE) { !0 } else { 0xffff_ffff };
        Some(self.record.xattr_block() & mask).filter(|&block| block != 0)
    }

    /// Whether its `map` is one, and not a device number or a link's target.
    pub fn has_blocks(&self, geometry: &Geometry) -> bool {
        match self.kind {
            Kind::Regular | Kind::Directory => true,
            Kind::Symlink => {
                let xattr_blocks = u64::from(self.xattr_block(geometry).is_some());
                let shift = geometry.block_shift + geometry.cluster_shift - 9;
                self.sectors(geometry) > xattr_blocks << shift
            }
            _ => false,
        }
    }
}

pub fn seed_of(how: &Checksum) -> u32 {
    format::seed(how.seed, how.context as u32, (how.context >> 32) as u32)
}

/// Where an inode is in its table.
pub struct Slot {
    pub block: u64,
    pub bytes: Range<usize>,
    /// Its index in the block.
    pub index: u32,
}

fn update_checksums(block: &mut [u8], how: &Checksum) {
    let (first, size) = (how.context as u32, 1 << (how.context >> 32));
    for (index, slot) in (0..).zip(block.chunks_exact_mut(size)) {
        if how.parts >> index & 1 != 0 {
            format::set_checksum(how.seed, first + index, slot);
        }
    }
}

#[cold]
fn verify(geometry: &Geometry, number: Ino, slot: &[u8]) -> Result<()> {
    let matches = !geometry.checksums || format::has_right_checksum(geometry.seed, number.0, slot);
    checksummed(matches, "an inode's checksum is wrong")?;
    let record = decode(slot);
    let extra = usize::from(record.extra_size);
    sound(extra.is_multiple_of(4) && BASE + extra <= slot.len(), "an inode's fields overrun it")?;
    sound(record.flags & flag::FOREIGN == 0, "an inode uses a feature that its volume lacks")?;
    sound(record.size() <= i64::MAX as u64, "an inode's size is negative")
}

#[inline]
fn decode(slot: &[u8]) -> Record {
    match view::<Record>(slot, 0) {
        Ok(record) if record.len() == size_of::<Record>() => record.clone(),
        whole => {
            let (mut record, len) = (Record::new_zeroed(), whole.map_or(BASE, Record::len));
            record.as_mut_bytes()[..len].copy_from_slice(&slot[..len]);
            record
        }
    }
}

#[inline]
fn encode(record: &Record, slot: &mut [u8]) {
    let len = record.len();
    match view_mut::<Record>(slot, 0) {
        Ok(place) if len == size_of::<Record>() => place.clone_from(record),
        _ => slot[..len].copy_from_slice(&record.as_bytes()[..len]),
    }
}

impl Volume {
    #[inline]
    pub(crate) fn slot(&self, number: Ino) -> Slot {
        let geometry = &self.geometry;
        let (group, index) = geometry.locate_inode(number);
        let per_block = geometry.inodes_per_block();
        let block = self.space.descriptor(group).inode_table + u64::from(index / per_block);
        let offset = ((index % per_block) as usize) << geometry.inode_shift;
        Slot {
            block,
            bytes: offset..offset + (1 << geometry.inode_shift),
            index: index % per_block,
        }
    }

    /// An inode that a directory names, or an orphan.
    #[inline(always)]
    pub(crate) fn inode(&mut self, number: Ino) -> Result<Inode> {
        sound(self.geometry.is_ordinary(number), "a reference to a reserved inode")?;
        let inode = self.any_inode(number)?;
        let live = inode.record.links != 0 || self.orphans.contains(number);
        sound(live, "a reference to a deleted inode").map(|()| inode)
    }

    pub(crate) fn any_inode(&mut self, number: Ino) -> Result<Inode> {
        sound((1..=self.geometry.inodes).contains(&number.0), "an inode's number is out of range")?;
        let slot = self.slot(number);
        let (block, verified) = self.store.read_parts(slot.block)?;
        let (bytes, untouched) = (&block[slot.bytes], *verified == 0);
        if *verified >> slot.index & 1 == 0 {
            verify(&self.geometry, number, bytes)?;
            *verified |= 1 << slot.index;
        }
        let record = decode(bytes);
        if untouched {
            self.read_table_after(number, slot.block);
        }
        let kind = Kind::of(record.mode).ok_or(corrupt("an inode is of no known kind"))?;
        Ok(Inode { number, kind, record })
    }

    #[cold]
    fn read_table_after(&mut self, number: Ino, block: u64) {
        let (group, index) = self.geometry.locate_inode(number);
        let used = self.geometry.inodes_per_group - self.space.descriptor(group).unused_inodes;
        let left = used.saturating_sub(index + 1) / self.geometry.inodes_per_block();
        self.store.read_ahead(block + 1, left.min(READ_AHEAD) as usize);
    }

    /// The whole of an inode's place in its table, to be changed.
    #[inline]
    pub(crate) fn slot_mut(&mut self, number: Ino) -> Result<&mut [u8]> {
        let slot = self.slot(number);
        let checksum = Checksum {
            update: update_checksums,
            seed: self.geometry.seed,
            context: crate::format::join(number.0 - slot.index, self.geometry.inode_shift),
            parts: 1 << slot.index,
        };
        Ok(&mut self.modify(slot.block, Some(checksum))?[slot.bytes])
    }

    pub(crate) fn save(&mut self, inode: &Inode) -> Result<()> {
        self.slot_mut(inode.number).map(|slot| encode(&inode.record, slot))
    }

    /// Saves an inode over whatever its slot held.
    pub(crate) fn save_new(&mut self, inode: &Inode) -> Result<()> {
        let slot = self.slot_mut(inode.number)?;
        slot[inode.record.len()..].fill(0);
        encode(&inode.record, slot);
        Ok(())
    }

    /// Loads an inode, changes it and saves it.
    pub(crate) fn edit(&mut self, number: Ino, change: impl FnOnce(&mut Inode)) -> Result<()> {
        let mut inode = self.inode(number)?;
        change(&mut inode);
        self.save(&inode)
    }

    pub(crate) fn describe(&self, inode: &Inode) -> Attributes {
        let record = &inode.record;
        let is_device = matches!(inode.kind, Kind::Character | Kind::Block);
        Attributes {
            kind: inode.kind,
            permissions: record.mode & 0o7777,
            uid: record.uid(),
            gid: record.gid(),
            links: record.links.into(),
            size: record.size(),
            sectors: inode.sectors(&self.geometry),
            flags: record.flags & flag::VISIBLE,
            generation: record.generation,
            accessed: record.time(Stamp::Accessed),
            modified: record.time(Stamp::Modified),
            changed: record.time(Stamp::Changed),
            born: record.has_extra(Stamp::Born).then(|| record.time(Stamp::Born)),
            device: if is_device { record.device() } else { Device::default() },
            max_size: self.geometry.max_size(inode.has(flag::EXTENTS)),
        }
    }

    pub fn attributes(&mut self, inode: Ino) -> Result<Attributes> {
        let inode = self.inode(inode)?;
        Ok(self.describe(&inode))
    }

    pub fn update(&mut self, inode: Ino, change: &Change) -> Result<()> {
        let apply = |Inode { record, .. }: &mut Inode| {
            if let Some(permissions) = change.permissions {
                record.mode = record.mode & !0o7777 | permissions & 0o7777;
            }
            if let Some(flags) = change.flags {
                record.flags = record.flags & !SETTABLE_FLAGS | flags & SETTABLE_FLAGS;
            }
            change.uid.inspect(|&uid| record.set_uid(uid));
            change.gid.inspect(|&gid| record.set_gid(gid));
            change.accessed.inspect(|&time| record.set_time(Stamp::Accessed, time));
            change.modified.inspect(|&time| record.set_time(Stamp::Modified, time));
            change.changed.inspect(|&time| record.set_time(Stamp::Changed, time));
        };
        self.operate(|volume| volume.edit(inode, apply))
    }

    /// A symbolic link's target.
    pub fn read_link(&mut self, inode: Ino) -> Result<Vec<u8>> {
        let inode = self.inode(inode)?;
        require(inode.kind == Kind::Symlink, Errno::EINVAL)?;
        let bytes = match inode.has_blocks(&self.geometry) {
            true => {
                let block = self.metadata_block(&inode, 0)?;
                &**self.store.read(block)?
            }
            false => inode.record.map.as_bytes(),
        };
        let len = inode.record.size() as usize;
        let valid = (1..bytes.len()).contains(&len) && !bytes[..len].contains(&0);
        sound(valid, "a symbolic link has a bad target").map(|()| bytes[..len].to_vec())
    }
}
