//! The journal's first block, which says where its log begins.

use tessera_abi::Errno;

use super::Format;
use super::layout::{Layout, MAGIC, Sums, get, put, sum_around};
use crate::{Block, Error, Result, crc32c};

const VERSION_1: u32 = 3;
const VERSION_2: u32 = 4;

// The offsets of the fields. Those from `COMPATIBLE` on are only in version 2.
const KIND: usize = 0x04;
const BLOCK_SIZE: usize = 0x0c;
const BLOCKS: usize = 0x10;
const FIRST: usize = 0x14;
const SEQUENCE: usize = 0x18;
const START: usize = 0x1c;
const ERRNO: usize = 0x20;
const COMPATIBLE: usize = 0x24;
const INCOMPATIBLE: usize = 0x28;
const READ_ONLY_COMPATIBLE: usize = 0x2c;
const UUID: usize = 0x30;
const USERS: usize = 0x40;
const SUM_TYPE: usize = 0x50;
const SUM: usize = 0xfc;
const SIZE: usize = 1024;

const CRC32C: u8 = 4;

/// The one compatible feature.
const SUMS_V1: u32 = 1;

const REVOKE: u32 = 1;
const WIDE: u32 = 2;
const ASYNC_COMMIT: u32 = 4;
const SUMS_V2: u32 = 8;
const SUMS_V3: u32 = 0x10;
const FAST_COMMIT: u32 = 0x20;

/// Linux's minimum.
const FEWEST_BLOCKS: u32 = 1024;

/// e2fsprogs's names for the features that it has no words for.
macro_rules! unknown {
    ($class:literal: $($bit:literal)*) => {
        [$(concat!("the journal has the unsupported feature FEATURE_", $class, $bit)),*]
    };
    ($class:literal) => {
        unknown!($class: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    };
}

pub struct Superblock(Block);

impl Superblock {
    /// `blocks` is the length of the journal's file.
    pub fn parse(block: Block, blocks: u32) -> Result<Self> {
        let this = Self(block);
        if !this.0.starts_with(&MAGIC) || ![VERSION_1, VERSION_2].contains(&this.get(KIND)) {
            return Err(Error::corrupt("the journal has no superblock"));
        }
        let (len, first, start) = (this.blocks(), this.first(), this.get(START));
        if this.get(BLOCK_SIZE) as usize != this.0.len()
            || len > blocks
            || first == 0
            || len.saturating_sub(first) < FEWEST_BLOCKS - 1
            || start != 0 && !(first..len).contains(&start)
        {
            return Err(Error::corrupt("the journal's superblock does not fit its journal"));
        }
        this.check_features()?;
        if this.has(SUMS_V2 | SUMS_V3) {
            if this.has(SUMS_V2) && this.has(SUMS_V3) || this.get(COMPATIBLE) & SUMS_V1 != 0 {
                return Err(Error::corrupt("the journal has two kinds of checksum"));
            }
            if this.0[SUM_TYPE] != CRC32C || this.get(SUM) != this.sum() {
                return Err(Error::checksum("the journal's superblock fails its checksum"));
            }
        }
        Ok(this)
    }

    fn check_features(&self) -> Result<()> {
        let known = REVOKE | WIDE | ASYNC_COMMIT | SUMS_V2 | SUMS_V3 | FAST_COMMIT;
        let lowest = |bits: u32, names: &[&'static str; 32]| {
            names.get(bits.trailing_zeros() as usize).copied()
        };
        let fast = self.has(FAST_COMMIT) && self.start().is_some();
        let refusal = lowest(self.get(INCOMPATIBLE) & !known, &unknown!("I"))
            .or(lowest(self.get(READ_ONLY_COMPATIBLE), &unknown!("R")))
            .or(fast
                .then_some("the journal needs replay, and has the unsupported feature fast_commit"))
            .or((self.get(USERS) > 1).then_some("the journal is shared between volumes"));
        refusal.map_or(Ok(()), |reason| Err(Error::new(Errno::EINVAL, reason)))
    }

    fn get(&self, field: usize) -> u32 {
        if field >= COMPATIBLE && get(&self.0, KIND) == VERSION_1 { 0 } else { get(&self.0, field) }
    }

    fn set(&mut self, field: usize, value: u32) {
        put(self.0.bytes_mut(), field, value);
    }

    fn has(&self, any_of: u32) -> bool {
        self.get(INCOMPATIBLE) & any_of != 0
    }

    fn sum(&self) -> u32 {
        sum_around(!0, &self.0[..SIZE], SUM)
    }

    /// The log is the blocks from `first` up to this.
    pub fn blocks(&self) -> u32 {
        self.get(BLOCKS)
    }

    pub fn first(&self) -> u32 {
        self.get(FIRST)
    }

    /// Where the oldest transaction is, unless the log is empty.
    pub fn start(&self) -> Option<u32> {
        Some(self.get(START)).filter(|&start| start != 0)
    }

    pub fn sequence(&self) -> u32 {
        self.get(SEQUENCE)
    }

    pub fn recorded_error(&self) -> bool {
        self.get(ERRNO) != 0
    }

    /// Whether a commit block may have reached the disk before the rest of its transaction.
    pub fn commits_early(&self) -> bool {
        self.has(ASYNC_COMMIT)
    }

    pub fn layout(&self) -> Layout {
        let sums = match () {
            () if self.has(SUMS_V3) => Sums::V3,
            () if self.has(SUMS_V2) => Sums::V2,
            () if self.get(COMPATIBLE) & SUMS_V1 != 0 => Sums::V1,
            () => Sums::None,
        };
        let uuid = core::array::from_fn(|index| self.0[UUID + index]);
        Layout {
            block_size: self.0.len(),
            wide: self.has(WIDE),
            sums,
            uuid,
            seed: crc32c(!0, &uuid),
        }
    }

    /// Chooses the features that Linux would with its default options. The log must be empty.
    pub fn set_format(&mut self, format: Format) {
        if self.get(KIND) == VERSION_1 {
            // Version 1 has no revocations.
            self.0.bytes_mut()[COMPATIBLE..].fill(0);
            self.set(KIND, VERSION_2);
            self.set(USERS, 1);
        }
        let wide = if format.wide { WIDE } else { 0 };
        self.set(INCOMPATIBLE, REVOKE | wide | if format.checksums { SUMS_V3 } else { 0 });
        self.set(COMPATIBLE, self.get(COMPATIBLE) & !SUMS_V1);
        if format.checksums {
            self.0.bytes_mut()[SUM_TYPE] = CRC32C;
        }
    }

    /// Moves the log's tail, and gives the block to write.
    pub fn with_tail(&mut self, start: Option<u32>, sequence: u32) -> &[u8] {
        self.set(START, start.unwrap_or(0));
        self.set(SEQUENCE, sequence);
        if self.has(SUMS_V2 | SUMS_V3) {
            self.set(SUM, self.sum());
        }
        &self.0
    }
}
