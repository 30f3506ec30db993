//! A block of a directory's index. To code that does not know of it, it looks like unused space.

use tessera_journal::{Checksum, crc32c};

use super::Algorithm;
use super::leaf::{self, Target};
use crate::format::features::incompat;
use crate::format::{array, array_mut};
use crate::geometry::Geometry;
use crate::inode::seed_of;
use crate::{Result, checksummed, corrupt, sound};

/// The root starts with `.`, `..` and a description of the index, and the others with an empty
/// record.
const DESCRIPTION: usize = 24;
const ALGORITHM: usize = DESCRIPTION + 4;
const LEVELS: usize = DESCRIPTION + 6;
const BAD: &str = "a directory's index is malformed";

/// The least hash in a block of the directory, and that block. An odd hash says that the block
/// before may end with the same one. The first entry has its node's limit and count for a hash.
pub type Entry = [u32; 2];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Root = 32,
    Inner = 8,
}

impl Role {
    pub fn limit(self, geometry: &Geometry) -> usize {
        (geometry.block_size - self as usize) / size_of::<Entry>() - usize::from(geometry.checksums)
    }

    /// Its entries, of which there is at least one.
    #[inline]
    pub fn entries<'a>(self, block: &'a [u8], geometry: &Geometry) -> Result<&'a [Entry]> {
        let slots = array::<Entry>(&block[self as usize..]);
        let first = slots.first().map_or(0, |first| first[0] as usize);
        let (limit, count) = (first & 0xffff, first >> 16);
        sound(limit == self.limit(geometry) && (1..=limit).contains(&count), BAD)?;
        Ok(&slots[..count])
    }

    /// Replaces its entries by these, which fit.
    pub fn set_entries(self, block: &mut [u8], limit: usize, entries: &[Entry]) {
        let slots = array_mut::<Entry>(&mut block[self as usize..]);
        slots[..entries.len()].copy_from_slice(entries);
        slots[0][0] = (limit | entries.len() << 16) as u32;
    }

    /// Adds an entry, not as the first, to a node that has `count` and room for another.
    pub fn insert(self, block: &mut [u8], count: usize, at: usize, entry: Entry) {
        let slots = array_mut::<Entry>(&mut block[self as usize..]);
        slots.copy_within(at..count, at + 1);
        slots[at] = entry;
        slots[0][0] = slots[0][0].wrapping_add(1 << 16);
    }

    /// The checksum is the block's last word, after a reserved one.
    fn checksum(self, block: &[u8], seed: u32) -> u32 {
        let count = usize::from(u16::from_le_bytes([2, 3].map(|it| block[self as usize + it])));
        let used = (self as usize + count * size_of::<Entry>()).min(block.len());
        let tail = &block[block.len() - 8..];
        crate::format::crc_without(crc32c(seed, &block[..used]), tail, 4, 4)
    }

    #[cold]
    pub fn verify(self, block: &[u8], geometry: &Geometry, seed: Option<u32>) -> Result<()> {
        let entries = self.entries(block, geometry)?;
        let matches =
            seed.is_none_or(|seed| block.ends_with(&self.checksum(block, seed).to_le_bytes()));
        checksummed(matches, "a directory index's checksum is wrong")?;
        sound(entries[1..].is_sorted_by_key(|entry| entry[0] & !1), BAD)
    }

    pub fn updater(self) -> fn(&mut [u8], &Checksum) {
        match self {
            Self::Root => |block, how| Self::Root.update(block, how),
            Self::Inner => |block, how| Self::Inner.update(block, how),
        }
    }

    fn update(self, block: &mut [u8], how: &Checksum) {
        let (sum, at) = (self.checksum(block, seed_of(how)), block.len() - 4);
        block[at..].copy_from_slice(&sum.to_le_bytes());
    }
}

#[inline]
pub fn child(entry: &Entry) -> u32 {
    entry[1] & 0x0fff_ffff
}

/// How many levels of nodes there may be below the root.
pub fn max_depth(geometry: &Geometry) -> usize {
    1 + usize::from(geometry.has_incompat(incompat::LARGE_DIR))
}

/// The index's hash, and how many levels of nodes there are below the root.
#[inline]
pub fn describe(root: &[u8], max_depth: usize) -> Result<(Algorithm, usize)> {
    match root[DESCRIPTION..Role::Root as usize] {
        [0, 0, 0, 0, code, 8, depth, 0] if usize::from(depth) <= max_depth => {
            Ok((Algorithm::from_code(code).ok_or(corrupt(BAD))?, depth.into()))
        }
        _ => Err(corrupt(BAD)),
    }
}

pub fn set_depth(root: &mut [u8], depth: usize) {
    root[LEVELS] = depth as u8;
}

/// Starts a root in a zeroed block.
pub fn format_root(block: &mut [u8], own: Target, parent: Target, algorithm: Algorithm) {
    leaf::pack(block, block.len(), [(&b"."[..], own), (b"..", parent)]);
    block[ALGORITHM..LEVELS].copy_from_slice(&[algorithm as u8, 8]);
}

/// Starts any other node in a zeroed block.
pub fn format_inner(block: &mut [u8]) {
    leaf::write(block, 0, block.len(), b"", Target::NONE);
}
