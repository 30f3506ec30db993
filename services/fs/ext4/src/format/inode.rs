//! An inode's record in its table.

use core::mem::offset_of;

use tessera_journal::crc32c;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{crc_without, halves, join, join_halves};
use crate::{Device, Time};

pub mod flag {
    pub const INDEXED: u32 = 0x1000;
    /// Its space is counted in blocks, not sectors.
    pub const HUGE: u32 = 0x4_0000;
    pub const EXTENTS: u32 = 0x8_0000;
    /// Features that a volume must have for an inode to use them: encryption, attribute inodes,
    /// inline data and case folding.
    pub const FOREIGN: u32 = 0x800 | 0x20_0000 | 0x1000_0000 | 0x4000_0000;
    pub const VISIBLE: u32 = 0x725b_dfff;
    /// What a new file takes from its directory. A new directory also takes `DIRECTORY_SYNC`.
    pub const INHERITED: u32 = 0xc0cf;
    /// What inodes other than files and directories take: `d` and `A`.
    pub const INHERITED_BY_ALL: u32 = 0xc0;
    pub const DIRECTORY_SYNC: u32 = 0x1_0000;
}

/// The size of the fields that every inode has.
pub const BASE: usize = 128;
/// The size of the further fields that are known here.
pub const EXTRA: usize = size_of::<Record>() - BASE;
pub const EARLIEST: i64 = i32::MIN as i64;
const CHECKSUM_LOW: usize = offset_of!(Record, checksum_low);
const CHECKSUM_HIGH: usize = offset_of!(Record, checksum_high);

#[repr(C)]
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Record {
    pub mode: u16,
    uid_low: u16,
    size_low: u32,
    accessed: u32,
    changed: u32,
    modified: u32,
    /// When it was deleted or, on the list of orphans, which inode is next.
    pub deleted: u32,
    gid_low: u16,
    pub links: u16,
    space_low: u32,
    pub flags: u32,
    _version: u32,
    /// The root of an extent tree, block pointers, a link's target or a device number.
    pub map: [u32; 15],
    pub generation: u32,
    xattr_block_low: u32,
    size_high: u32,
    _fragment: u32,
    space_high: u16,
    xattr_block_high: u16,
    uid_high: u16,
    gid_high: u16,
    checksum_low: u16,
    _reserved: u16,
    /// How many bytes of fields follow the first 128. Extended attributes come after them.
    pub extra_size: u16,
    checksum_high: u16,
    changed_extra: u32,
    modified_extra: u32,
    accessed_extra: u32,
    born: u32,
    born_extra: u32,
    _version_high: u32,
    _project: u32,
}

#[derive(Clone, Copy)]
pub enum Stamp {
    Accessed,
    Modified,
    Changed,
    Born,
}

/// The last second that fits with or without the two further bits of a time's extra field.
pub const fn latest(extra: bool) -> i64 {
    EARLIEST + (1 << if extra { 34 } else { 32 }) - 1
}

impl Record {
    /// How many of its bytes are on the disk. The others are zero.
    pub fn len(&self) -> usize {
        BASE + usize::from(self.extra_size).min(EXTRA)
    }

    pub fn uid(&self) -> u32 {
        join_halves(self.uid_low, self.uid_high)
    }

    pub fn set_uid(&mut self, uid: u32) {
        (self.uid_low, self.uid_high) = halves(uid);
    }

    pub fn gid(&self) -> u32 {
        join_halves(self.gid_low, self.gid_high)
    }

    pub fn set_gid(&mut self, gid: u32) {
        (self.gid_low, self.gid_high) = halves(gid);
    }

    pub fn size(&self) -> u64 {
        join(self.size_low, self.size_high)
    }

    pub fn set_size(&mut self, size: u64) {
        (self.size_low, self.size_high) = (size as u32, (size >> 32) as u32);
    }

    /// In sectors, unless it is [`flag::HUGE`].
    pub fn space(&self) -> u64 {
        join(self.space_low, self.space_high)
    }

    pub fn set_space(&mut self, space: u64) {
        (self.space_low, self.space_high) = (space as u32, (space >> 32) as u16);
    }

    pub fn xattr_block(&self) -> u64 {
        join(self.xattr_block_low, self.xattr_block_high)
    }

    pub fn set_xattr_block(&mut self, block: u64) {
        (self.xattr_block_low, self.xattr_block_high) = (block as u32, (block >> 32) as u16);
    }

    /// Whether it has room for the nanoseconds of this time.
    pub fn has_extra(&self, stamp: Stamp) -> bool {
        let offset = match stamp {
            Stamp::Accessed => offset_of!(Self, accessed_extra),
            Stamp::Modified => offset_of!(Self, modified_extra),
            Stamp::Changed => offset_of!(Self, changed_extra),
            Stamp::Born => offset_of!(Self, born_extra),
        };
        BASE + usize::from(self.extra_size) > offset
    }

    #[inline]
    pub fn time(&self, stamp: Stamp) -> Time {
        let (seconds, extra) = match stamp {
            Stamp::Accessed => (self.accessed, self.accessed_extra),
            Stamp::Modified => (self.modified, self.modified_extra),
            Stamp::Changed => (self.changed, self.changed_extra),
            Stamp::Born => (self.born, self.born_extra),
        };
        let seconds = i64::from(seconds as i32) + (i64::from(extra & 3) << 32);
        Time { seconds, nanos: (extra >> 2).min(999_999_999) }
    }

    #[inline]
    pub fn set_time(&mut self, stamp: Stamp, time: Time) {
        let has_extra = self.has_extra(stamp);
        let seconds = time.seconds.clamp(EARLIEST, latest(has_extra));
        let epoch = (seconds - EARLIEST) >> 32;
        let value = (seconds as u32, if has_extra { time.nanos << 2 | epoch as u32 } else { 0 });
        match stamp {
            Stamp::Accessed => (self.accessed, self.accessed_extra) = value,
            Stamp::Modified => (self.modified, self.modified_extra) = value,
            Stamp::Changed => (self.changed, self.changed_extra) = value,
            Stamp::Born => (self.born, self.born_extra) = value,
        }
    }

    pub fn device(&self) -> Device {
        match self.map {
            [0, new, ..] => Device { major: new >> 8 & 0xfff, minor: new & 0xff | new >> 20 << 8 },
            [old, ..] => Device { major: old >> 8 & 0xff, minor: old & 0xff },
        }
    }

    pub fn set_device(&mut self, Device { major, minor }: Device) {
        let slot = usize::from(major > 0xff || minor > 0xff);
        self.map[slot] = minor & 0xff | (major & 0xfff) << 8 | minor >> 8 << 20;
    }
}

/// What the checksums of an inode and of its blocks start from.
pub fn seed(volume_seed: u32, number: u32, generation: u32) -> u32 {
    crc32c(volume_seed, [number, generation].as_bytes())
}

/// The checksum that a whole slot of the table should have, and whether it has room for all of it.
fn checksum(volume_seed: u32, number: u32, slot: &[u8]) -> (u32, bool) {
    let generation = slot[offset_of!(Record, generation)..].first_chunk().copied();
    let seed = seed(volume_seed, number, u32::from_le_bytes(generation.unwrap_or_default()));
    let (base, extra) = slot.split_at(BASE);
    let sum = crc_without(seed, base, CHECKSUM_LOW, 2);
    match extra {
        [low, high, ..] if u16::from_le_bytes([*low, *high]) >= 4 => {
            (crc_without(sum, extra, CHECKSUM_HIGH - BASE, 2), true)
        }
        _ => (crc32c(sum, extra), false),
    }
}

pub fn has_right_checksum(volume_seed: u32, number: u32, slot: &[u8]) -> bool {
    let (sum, whole) = checksum(volume_seed, number, slot);
    let sum = sum.to_le_bytes();
    slot[CHECKSUM_LOW..][..2] == sum[..2] && (!whole || slot[CHECKSUM_HIGH..][..2] == sum[2..])
}

pub fn set_checksum(volume_seed: u32, number: u32, slot: &mut [u8]) {
    let (sum, whole) = checksum(volume_seed, number, slot);
    let sum = sum.to_le_bytes();
    slot[CHECKSUM_LOW..][..2].copy_from_slice(&sum[..2]);
    if whole {
        slot[CHECKSUM_HIGH..][..2].copy_from_slice(&sum[2..]);
    }
}
