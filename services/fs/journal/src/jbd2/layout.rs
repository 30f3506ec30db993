//! The blocks of the log: descriptors, revocations and commits. All numbers are big-endian.

use alloc::vec::Vec;
use core::time::Duration;

use crate::crc::crc32c;
use crate::{Error, Result};

pub const MAGIC: [u8; 4] = 0xc03b_3998_u32.to_be_bytes();

pub const DESCRIPTOR: u32 = 1;
pub const COMMIT: u32 = 2;
pub const REVOKE: u32 = 5;

const HEADER: usize = 12;
const UUID: usize = 16;
const REVOKE_HEADER: usize = 16;
const COMMIT_SUM: usize = 16;
const COMMIT_TIME: usize = 48;
const COMMIT_HEADER: usize = 60;
/// The type and size of a version 1 checksum.
const CRC32: [u8; 2] = [1, 4];

const ESCAPED: u8 = 1;
const SAME_UUID: u8 = 2;
const LAST_TAG: u8 = 8;
/// Both kinds of tag end their flags here.
const TAG_FLAGS: usize = 7;

pub fn get(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

pub fn put(bytes: &mut [u8], at: usize, value: u32) {
    bytes[at..at + 4].copy_from_slice(&value.to_be_bytes());
}

/// The checksum of `bytes`, as if the field `at` which it is kept were zero.
pub fn sum_around(seed: u32, bytes: &[u8], at: usize) -> u32 {
    crc32c(crc32c(crc32c(seed, &bytes[..at]), &[0; 4]), &bytes[at + 4..])
}

/// The type of a block, if it belongs to transaction `sequence`.
pub fn kind(block: &[u8], sequence: u32) -> Option<u32> {
    (block.starts_with(&MAGIC) && get(block, 8) == sequence).then(|| get(block, 4))
}

pub fn commit_seconds(block: &[u8]) -> u64 {
    u64::from(get(block, COMMIT_TIME)) << 32 | u64::from(get(block, COMMIT_TIME + 4))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sums {
    None,
    /// One CRC32 in the commit block, over the transaction's descriptors and copies.
    V1,
    /// A CRC32C of every block, of which a tag holds 16 bits.
    V2,
    /// As `V2`, with all 32.
    V3,
}

/// Describes the copy of one block.
#[derive(Clone, Copy)]
pub struct Tag {
    pub block: u64,
    /// The block begins with the magic number, which is zeroed in the copy.
    pub escaped: bool,
    pub sum: u32,
}

/// What the journal's features make of its blocks.
#[derive(Clone, Copy)]
pub struct Layout {
    pub block_size: usize,
    pub wide: bool,
    pub sums: Sums,
    pub uuid: [u8; UUID],
    pub seed: u32,
}

impl Layout {
    fn sums_each_block(&self) -> bool {
        matches!(self.sums, Sums::V2 | Sums::V3)
    }

    fn number_size(&self) -> usize {
        if self.wide { 8 } else { 4 }
    }

    fn tag_size(&self) -> usize {
        match self.sums {
            Sums::V3 => 16,
            // Two bytes of padding, which began as a mistake.
            Sums::V2 => self.number_size() + 6,
            Sums::None | Sums::V1 => self.number_size() + 4,
        }
    }

    /// Where the records of a descriptor or a revocation must end.
    fn end(&self) -> usize {
        self.block_size - if self.sums_each_block() { 4 } else { 0 }
    }

    pub fn tags_per_block(&self) -> usize {
        (self.end() - HEADER - UUID) / self.tag_size()
    }

    pub fn revocations_per_block(&self) -> usize {
        (self.end() - REVOKE_HEADER) / self.number_size()
    }

    /// What a tag holds for `copy`, as it is in the log.
    pub fn sum_of_copy(&self, sequence: u32, copy: &[u8]) -> u32 {
        let sum = || crc32c(crc32c(self.seed, &sequence.to_be_bytes()), copy);
        match self.sums {
            Sums::V3 => sum(),
            Sums::V2 => sum() & 0xffff,
            Sums::None | Sums::V1 => 0,
        }
    }

    /// Whether a descriptor or a revocation matches its checksum.
    pub fn is_intact(&self, block: &[u8]) -> bool {
        !self.sums_each_block()
            || get(block, self.end()) == sum_around(self.seed, block, self.end())
    }

    /// Whether a commit block matches its checksum. `running` is the transaction's, for `V1`.
    pub fn commit_is_intact(&self, block: &mut [u8], running: u32) -> bool {
        let stored = get(block, COMMIT_SUM);
        match self.sums {
            Sums::None => true,
            // It has none if it was written before the feature was turned on.
            Sums::V1 => [(CRC32, running), ([0, 0], 0)].contains(&([block[12], block[13]], stored)),
            Sums::V2 | Sums::V3 => {
                stored == sum_around(self.seed, block, COMMIT_SUM) || {
                    // The first sector is enough: the others may be torn off, and hold nothing.
                    block[COMMIT_HEADER..].fill(0);
                    stored == sum_around(self.seed, block, COMMIT_SUM)
                }
            }
        }
    }

    pub fn tags<'a>(&self, descriptor: &'a [u8]) -> impl Iterator<Item = Tag> + use<'a> {
        let (layout, mut rest) = (*self, &descriptor[HEADER..self.end()]);
        core::iter::from_fn(move || {
            let (tag, after) = rest.split_at_checked(layout.tag_size())?;
            let flags = tag[TAG_FLAGS];
            rest = match (flags & LAST_TAG, flags & SAME_UUID) {
                (0, 0) => after.get(UUID..).unwrap_or_default(),
                (0, _) => after,
                _ => &[],
            };
            let high = if layout.wide { get(tag, 8) } else { 0 };
            let sum = match layout.sums {
                Sums::V3 => get(tag, 12),
                Sums::V2 => get(tag, 4) >> 16,
                Sums::None | Sums::V1 => 0,
            };
            let block = u64::from(high) << 32 | u64::from(get(tag, 0));
            Some(Tag { block, escaped: flags & ESCAPED != 0, sum })
        })
    }

    pub fn revoked<'a>(&self, block: &'a [u8]) -> Result<impl Iterator<Item = u64> + use<'a>> {
        let used = get(block, HEADER) as usize;
        if used > self.end() {
            return Err(Error::corrupt("a revocation in the journal overruns its block"));
        }
        let records = block.get(REVOKE_HEADER..used).unwrap_or_default();
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        Ok(records.chunks_exact(self.number_size()).map(number))
    }

    /// `tags` must fit, and not be empty.
    pub fn descriptor(&self, sequence: u32, tags: &[Tag]) -> Vec<u8> {
        let (mut block, mut at) = (self.begin(DESCRIPTOR, sequence), HEADER);
        for (index, tag) in tags.iter().enumerate() {
            let bytes = &mut block[at..];
            put(bytes, 0, tag.block as u32);
            match self.sums {
                Sums::V3 => put(bytes, 12, tag.sum),
                _ => put(bytes, 4, tag.sum << 16),
            }
            if self.wide {
                put(bytes, 8, (tag.block >> 32) as u32);
            }
            bytes[TAG_FLAGS] = (u8::from(tag.escaped) * ESCAPED)
                | (u8::from(index > 0) * SAME_UUID)
                | (u8::from(index + 1 == tags.len()) * LAST_TAG);
            at += self.tag_size();
            if index == 0 {
                block[at..at + UUID].copy_from_slice(&self.uuid);
                at += UUID;
            }
        }
        self.finish(block, self.end())
    }

    /// `blocks` must fit.
    pub fn revocation(&self, sequence: u32, blocks: &[u64]) -> Vec<u8> {
        let (mut block, size) = (self.begin(REVOKE, sequence), self.number_size());
        put(&mut block, HEADER, (REVOKE_HEADER + blocks.len() * size) as u32);
        for (record, number) in block[REVOKE_HEADER..].chunks_exact_mut(size).zip(blocks) {
            record.copy_from_slice(&number.to_be_bytes()[8 - size..]);
        }
        self.finish(block, self.end())
    }

    /// Not for `V1`, which is only read.
    pub fn commit(&self, sequence: u32, time: Duration) -> Vec<u8> {
        let mut block = self.begin(COMMIT, sequence);
        block[COMMIT_TIME..][..8].copy_from_slice(&time.as_secs().to_be_bytes());
        put(&mut block, COMMIT_TIME + 8, time.subsec_nanos());
        self.finish(block, COMMIT_SUM)
    }

    fn begin(&self, kind: u32, sequence: u32) -> Vec<u8> {
        let mut block = alloc::vec![0; self.block_size];
        block[..4].copy_from_slice(&MAGIC);
        put(&mut block, 4, kind);
        put(&mut block, 8, sequence);
        block
    }

    fn finish(&self, mut block: Vec<u8>, sum_at: usize) -> Vec<u8> {
        if self.sums_each_block() {
            let sum = crc32c(self.seed, &block);
            put(&mut block, sum_at, sum);
        }
        block
    }
}
