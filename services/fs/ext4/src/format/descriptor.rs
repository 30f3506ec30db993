//! A block group's descriptor.

use core::mem::offset_of;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::{crc_without, halves, join, join_halves};
use crate::geometry::Geometry;
use tessera_journal::crc32c;

pub const INODES_UNINITIALISED: u16 = 1;
pub const BLOCKS_UNINITIALISED: u16 = 2;
const CHECKSUM: usize = offset_of!(Raw, checksum);

/// Without `64bit`, only the first half is on the disk.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
struct Raw {
    places_low: [u32; 3],
    counts_low: [u16; 3],
    flags: u16,
    _snapshot_low: u32,
    bitmap_checksums_low: [u16; 2],
    unused_low: u16,
    checksum: u16,
    places_high: [u32; 3],
    counts_high: [u16; 3],
    unused_high: u16,
    _snapshot_high: u32,
    bitmap_checksums_high: [u16; 2],
    _reserved: u32,
}

impl Raw {
    fn read(bytes: &[u8]) -> Self {
        let (mut raw, len) = (Self::new_zeroed(), bytes.len().min(size_of::<Self>()));
        raw.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
        raw
    }
}

/// A group has one of each. It indexes the arrays of a [`Descriptor`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bitmap {
    Blocks,
    Inodes,
}

#[derive(Clone, Copy)]
pub struct Descriptor {
    pub bitmaps: [u64; 2],
    pub inode_table: u64,
    pub free_blocks: u32,
    pub free_inodes: u32,
    pub directories: u32,
    /// How many inodes at the end of the table have never been used, and may hold anything.
    pub unused_inodes: u32,
    pub bitmap_checksums: [u32; 2],
    pub flags: u16,
}

impl Descriptor {
    /// `None` if its checksum is wrong.
    pub fn decode(geometry: &Geometry, group: u32, bytes: &[u8]) -> Option<Self> {
        let raw = Raw::read(bytes);
        let lazy = match checksum(geometry, group, bytes) {
            Some(expected) if expected != raw.checksum => return None,
            expected => expected.is_some(),
        };
        let place = |index: usize| join(raw.places_low[index], raw.places_high[index]);
        let count = |index: usize| join_halves(raw.counts_low[index], raw.counts_high[index]);
        Some(Self {
            bitmaps: [place(0), place(1)],
            inode_table: place(2),
            free_blocks: count(0),
            free_inodes: count(1),
            directories: count(2),
            // Nothing is left uninitialised on the word of a descriptor without a checksum.
            unused_inodes: if lazy { join_halves(raw.unused_low, raw.unused_high) } else { 0 },
            flags: if lazy { raw.flags } else { 0 },
            bitmap_checksums: [0, 1]
                .map(|it| join_halves(raw.bitmap_checksums_low[it], raw.bitmap_checksums_high[it])),
        })
    }

    /// Stores what can change.
    pub fn encode(&self, geometry: &Geometry, group: u32, bytes: &mut [u8]) {
        let mut raw = Raw::read(bytes);
        for (index, count) in
            [self.free_blocks, self.free_inodes, self.directories].into_iter().enumerate()
        {
            (raw.counts_low[index], raw.counts_high[index]) = halves(count);
        }
        for (index, sum) in self.bitmap_checksums.into_iter().enumerate() {
            (raw.bitmap_checksums_low[index], raw.bitmap_checksums_high[index]) = halves(sum);
        }
        (raw.unused_low, raw.unused_high) = halves(self.unused_inodes);
        raw.flags = self.flags;
        let len = bytes.len().min(size_of::<Raw>());
        bytes[..len].copy_from_slice(&raw.as_bytes()[..len]);
        if let Some(sum) = checksum(geometry, group, bytes) {
            bytes[CHECKSUM..][..2].copy_from_slice(&sum.to_le_bytes());
        }
    }
}

fn checksum(geometry: &Geometry, group: u32, bytes: &[u8]) -> Option<u16> {
    let group = group.to_le_bytes();
    if geometry.checksums {
        return Some(crc_without(crc32c(geometry.seed, &group), bytes, CHECKSUM, 2) as u16);
    }
    let parts = [&geometry.uuid[..], &group, &bytes[..CHECKSUM], &bytes[CHECKSUM + 2..]];
    geometry.lazy.then(|| parts.into_iter().flatten().fold(!0, crc16))
}

/// The CRC of `uninit_bg`: the polynomial 0x8005, reflected.
fn crc16(crc: u16, byte: &u8) -> u16 {
    (0..8).fold(crc ^ u16::from(*byte), |crc, _| crc >> 1 ^ if crc & 1 == 0 { 0 } else { 0xa001 })
}
