//! Promises of space, for data whose blocks are allocated when it is written back.

use crate::{Errno, Result, Volume, require};

/// The most blocks that a file's map gains from a run somewhere new: a split on each level of an
/// extent tree, or three levels of indirect blocks.
const PER_RUN: u64 = 4;
/// At worst each block is an extent of its own. Half a leaf holds 42 of them for each KiB, and the
/// difference pays for the levels above.
const BLOCKS_PER_LEAF_KIB: usize = 32;

/// What has been promised to one file. It must be emptied, by allocating or by
/// [`Volume::unreserve`], before it is dropped.
#[derive(Debug, Default)]
pub struct Reservation {
    data: u64,
    metadata: u64,
    /// The block of the file after the last that was reserved.
    next: u64,
}

impl Reservation {
    /// How many blocks of data it is for.
    #[inline]
    pub fn blocks(&self) -> u64 {
        self.data
    }
}

impl Volume {
    /// Promises space for `count` blocks of a file from `block`, which are holes and have no
    /// reservation yet, and for the most that the file's map can need for them.
    #[inline]
    pub fn reserve(
        &mut self,
        reservation: &mut Reservation,
        block: u32,
        count: u32,
        privileged: bool,
    ) -> Result<()> {
        require(!self.is_read_only(), Errno::EROFS)?;
        let (start, count) = (u64::from(block), u64::from(count));
        let leaf_shift = BLOCKS_PER_LEAF_KIB.ilog2() + self.geometry.block_shift - 10;
        let leaves = ((start + count) >> leaf_shift) - (start >> leaf_shift);
        let continues = reservation.data != 0 && reservation.next == start;
        let metadata = leaves + if continues || count == 0 { 0 } else { PER_RUN };
        require(count + metadata <= self.spare_blocks(privileged), Errno::ENOSPC)?;
        self.space.reserved += count + metadata;
        reservation.data += count;
        reservation.metadata += metadata;
        reservation.next = start + count;
        Ok(())
    }

    /// Gives back the promise of `count` blocks whose data will not be written after all.
    pub fn unreserve(&mut self, reservation: &mut Reservation, count: u64) {
        self.redeem(reservation, count, 0);
    }

    /// Accounts for blocks of data and of the file's map that have been allocated.
    pub(crate) fn redeem(&mut self, reservation: &mut Reservation, data: u64, metadata: u64) {
        let before = reservation.data + reservation.metadata;
        reservation.data = reservation.data.saturating_sub(data);
        let worst_case = reservation.data * (PER_RUN + 1);
        reservation.metadata = reservation.metadata.saturating_sub(metadata).min(worst_case);
        self.space.reserved -= before - reservation.data - reservation.metadata;
    }
}
