//! A block of directory entries.

use tessera_journal::{Checksum, crc32c};
use zerocopy::IntoBytes;

use crate::format::features::incompat;
use crate::format::{array, array_mut};
use crate::geometry::Geometry;
use crate::inode::seed_of;
use crate::{Ino, Kind, Result, checksummed, sound};

const HEADER: usize = 8;
/// With checksums, a block ends with an unused entry that holds one.
const TAIL: usize = 12;
const TAIL_HEADER: [u32; 2] = [0, 0xde00_0000 | TAIL as u32];
/// The kinds, by their codes in an entry, from 1.
const KINDS: [Kind; 7] = {
    use Kind::*;
    [Regular, Directory, Character, Block, Fifo, Socket, Symlink]
};

/// What a name stands for.
#[derive(Clone, Copy)]
pub struct Target {
    /// 0 in an unused record.
    pub inode: Ino,
    code: u8,
}

impl Target {
    pub const NONE: Self = Self { inode: Ino(0), code: 0 };

    #[inline]
    pub fn new(geometry: &Geometry, inode: Ino, kind: Kind) -> Self {
        let code = KINDS.iter().position(|&it| it == kind).map_or(0, |index| index as u8 + 1);
        Self { inode, code: if geometry.has_incompat(incompat::FILETYPE) { code } else { 0 } }
    }

    #[inline]
    pub fn kind(&self) -> Option<Kind> {
        KINDS.get(usize::from(self.code).wrapping_sub(1)).copied()
    }
}

/// An entry, and the free space after it.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub offset: usize,
    pub len: usize,
    pub target: Target,
    pub name: &'a [u8],
}

impl<'a> Record<'a> {
    /// `None` at the end of the area, and for a record that is malformed.
    #[inline]
    pub fn at(area: &'a [u8], offset: usize) -> Option<Self> {
        let &[inode, rest] = array::<u32>(area).get(offset / 4..)?.first_chunk()?;
        let len = (rest & 0xffff) as usize;
        let name = area.get(offset + HEADER..offset + len)?.get(..(rest >> 16 & 0xff) as usize)?;
        let target = Target { inode: Ino(inode), code: (rest >> 24) as u8 };
        len.is_multiple_of(4).then_some(Self { offset, len, target, name })
    }

    #[inline]
    pub fn is_used(&self) -> bool {
        self.target.inode.0 != 0
    }

    #[inline]
    pub fn contents(self) -> (&'a [u8], Target) {
        (self.name, self.target)
    }

    /// How many of its bytes it needs.
    #[inline]
    pub fn used(&self) -> usize {
        if self.is_used() { size_for(self.name) } else { 0 }
    }

    /// Whether it is in use, and neither `.` nor `..`.
    #[inline]
    pub fn is_name(&self) -> bool {
        self.is_used() && !matches!(self.name, b"." | b"..")
    }
}

#[inline]
pub fn size_for(name: &[u8]) -> usize {
    (HEADER + name.len()).next_multiple_of(4)
}

/// How many bytes of a block hold records.
#[inline]
pub fn capacity(geometry: &Geometry) -> usize {
    geometry.block_size - if geometry.checksums { TAIL } else { 0 }
}

#[inline]
pub fn records(area: &[u8]) -> impl Iterator<Item = Record<'_>> + Clone {
    core::iter::successors(Record::at(area, 0), |last| Record::at(area, last.offset + last.len))
}

/// What a search of one block found.
pub enum Search {
    /// The record's offset, and that of the one before it, or its own if it is the first.
    Found { offset: usize, before: usize, target: Target },
    /// The first record with room for the name, if one was asked for and there is one.
    Absent { room: Option<usize> },
}

/// Looks for `name`, which is not empty. This is the inner loop of every lookup, so it passes over
/// a record on the evidence of two words: its length, and the end of its name.
#[inline(never)]
pub fn search<const ROOM: bool>(area: &[u8], name: &[u8]) -> Search {
    let (words, needed) = (array::<u32>(area), size_for(name));
    // Names in one directory tend to differ at their ends.
    let (probe, ending) = (needed / 4 - 1, &name[(name.len() - 1) & !3..]);
    let wanted = ending.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
    let mask = !0 >> (32 - 8 * ending.len());
    let probes = words.get(probe..).unwrap_or_default();
    let lengths = &words[1..][..probes.len()];
    // Only the first record is ever left unused, so any other needs room for its own name too.
    let mut roomy = if ROOM { (needed + size_for(b".")) / 4 } else { usize::MAX };
    let has_room = |record: Record<'_>| record.len - record.used() >= needed;
    let mut room = (ROOM && Record::at(area, 0).is_some_and(has_room)).then_some(0);
    let (mut at, mut before) = (0, 0);
    while at < probes.len() {
        let step = (lengths[at] & 0xffff) as usize / 4;
        if probes[at] & mask == wanted || step.wrapping_sub(1) >= roomy - 1 {
            core::hint::cold_path();
            let Some(record) = Record::at(area, 4 * at) else { break };
            if record.is_used() && record.name == name {
                return Search::Found { offset: 4 * at, before: 4 * before, target: record.target };
            }
            if ROOM && has_room(record) {
                (room, roomy) = (room.or(Some(4 * at)), usize::MAX);
            }
        }
        (before, at) = (at, at + step);
    }
    Search::Absent { room }
}

/// Writes a record of `len` bytes, which the area has.
#[inline]
pub fn write(area: &mut [u8], offset: usize, len: usize, name: &[u8], target: Target) {
    let rest = len as u32 | (name.len() as u32) << 16 | u32::from(target.code) << 24;
    let words = &mut array_mut::<u32>(area)[offset / 4..][..size_for(name) / 4];
    words[words.len() - 1] = 0;
    (words[0], words[1]) = (target.inode.0, rest);
    words[2..].as_mut_bytes()[..name.len()].copy_from_slice(name);
}

#[inline]
fn set_len(area: &mut [u8], offset: usize, len: usize) {
    let word = &mut array_mut::<u32>(area)[offset / 4 + 1];
    *word = *word & !0xffff | len as u32;
}

#[inline]
fn existing(area: &[u8], offset: usize) -> Result<Record<'_>> {
    Record::at(area, offset).ok_or(crate::corrupt("a directory entry is malformed"))
}

/// Adds a name in the free space of the record at `offset`.
pub fn insert(area: &mut [u8], offset: usize, name: &[u8], target: Target) -> Result<()> {
    let host = existing(area, offset)?;
    let (len, used) = (host.len, host.used());
    sound(len - used >= size_for(name), "a directory entry is malformed")?;
    if used != 0 {
        set_len(area, offset, used);
    }
    write(area, offset + used, len - used, name, target);
    Ok(())
}

pub fn remove(area: &mut [u8], offset: usize, before: usize) -> Result<()> {
    let record = existing(area, offset)?;
    let (len, used) = (record.len, size_for(record.name));
    array_mut::<u32>(area)[offset / 4..][..used / 4].fill(0);
    set_len(area, before, offset + len - before);
    Ok(())
}

pub fn retarget(area: &mut [u8], offset: usize, target: Target) -> Result<()> {
    existing(area, offset)?;
    array_mut::<u32>(area)[offset / 4] = target.inode.0;
    area[offset + 7] = target.code;
    Ok(())
}

/// Fills a zeroed block with these names, which fit in `capacity` bytes.
pub fn pack<'a>(
    block: &mut [u8],
    capacity: usize,
    names: impl IntoIterator<Item = (&'a [u8], Target)>,
) {
    let (mut offset, mut last) = (0, 0);
    for (name, target) in names {
        write(block, offset, size_for(name), name, target);
        (last, offset) = (offset, offset + size_for(name));
    }
    set_len(block, last, capacity - last);
    if capacity < block.len() {
        block[capacity..][..HEADER].copy_from_slice(TAIL_HEADER.as_bytes());
    }
}

/// `seed` is the directory's, if the volume has checksums.
#[cold]
pub fn verify(block: &[u8], geometry: &Geometry, seed: Option<u32>) -> Result<()> {
    let (area, tail) = block.split_at(capacity(geometry));
    let matches = seed
        .is_none_or(|seed| tail == [TAIL_HEADER[0], TAIL_HEADER[1], crc32c(seed, area)].as_bytes());
    checksummed(matches, "a directory block's checksum is wrong")?;
    let valid = |record: &Record<'_>| {
        let named = !record.name.is_empty() && record.target.inode.0 <= geometry.inodes;
        named || !record.is_used()
    };
    let covered: usize = records(area).take_while(valid).map(|record| record.len).sum();
    sound(covered == area.len(), "a directory entry is malformed")
}

pub fn update_checksum(block: &mut [u8], how: &Checksum) {
    let (area, tail) = block.split_at_mut(block.len() - TAIL);
    tail[HEADER..].copy_from_slice(&crc32c(seed_of(how), area).to_le_bytes());
}
