//! Listing a directory.
//!
//! Names move when a leaf is split, so a directory that has or may get an index is listed in the
//! order of its hashes, which are the positions. In any other a name stays put, and its offset is.

use alloc::vec::Vec;

use super::leaf::{self, Record};
use super::{Hasher, is_proper};
use crate::inode::Inode;
use crate::{Entry, Ino, Result, Volume, corrupt, grow, sound};

/// No position of a hash is this high.
const END: u64 = 1 << 62;
/// Bounds the memory that a chain of leaves with colliding hashes takes.
const MAX_PENDING: usize = 1 << 16;

type Emit<'a> = &'a mut dyn FnMut(Entry<'_>) -> bool;

/// A name that is yet to be sorted and offered.
#[derive(Clone, Copy)]
struct Pending {
    position: u64,
    /// Its block on the disk, and below that 12 bits of its offset there.
    place: u64,
}

fn offer(record: Record<'_>, next: u64, emit: Emit<'_>) -> Result<bool> {
    sound(is_proper(record.name), "a name holds a slash or a null")?;
    let Record { name, target, .. } = record;
    Ok(emit(Entry { name, inode: target.inode, kind: target.kind(), next }))
}

impl Volume {
    /// Offers the names from position `from`, where 0 is the start, until `emit` returns `false`.
    /// `.` and `..` are left out. A name that is there throughout a listing is offered once,
    /// whatever is added and removed between the calls.
    pub fn list(
        &mut self,
        directory: Ino,
        from: u64,
        emit: &mut dyn FnMut(Entry<'_>) -> bool,
    ) -> Result<()> {
        let directory = self.directory(directory)?;
        self.list_from(&directory, from, emit)
    }

    pub(crate) fn is_empty(&mut self, directory: &Inode) -> Result<bool> {
        let mut empty = true;
        self.list_from(directory, 0, &mut |_| {
            empty = false;
            false
        })?;
        Ok(empty)
    }

    fn list_from(&mut self, directory: &Inode, from: u64, emit: Emit<'_>) -> Result<()> {
        if from >= END {
            Ok(())
        } else if self.is_indexed(directory) {
            self.list_indexed(directory, from, emit)
        } else if self.is_indexable(directory) {
            let (mut pending, hasher) = (Vec::new(), self.geometry.hasher);
            self.gather(directory, 0, &hasher, from, &mut pending)?;
            self.offer_sorted(directory, &mut pending, emit).map(drop)
        } else {
            self.list_in_place(directory, from, emit)
        }
    }

    fn list_in_place(&mut self, directory: &Inode, from: u64, emit: Emit<'_>) -> Result<()> {
        let shift = self.geometry.block_shift;
        let first = (from >> shift).min(u32::MAX.into()) as u32;
        let visit = |number: u32, _, area: &[u8]| {
            for record in leaf::records(area).filter(Record::is_name) {
                let position = (u64::from(number) << shift) + record.offset as u64;
                if position >= from && !offer(record, position + 1, emit)? {
                    return Ok(Some(()));
                }
            }
            Ok(None)
        };
        self.each_block(directory, first, visit).map(drop)
    }

    fn list_indexed(&mut self, directory: &Inode, from: u64, emit: Emit<'_>) -> Result<()> {
        let mut cursor = self.seek(directory, |_| ((from >> 31) << 1) as u32)?;
        let mut pending = Vec::new();
        loop {
            self.gather(directory, cursor.leaf, &cursor.hasher, from, &mut pending)?;
            let shares_hash = cursor.next.is_some_and(|hash| hash & 1 != 0);
            let stopped = !shares_hash && !self.offer_sorted(directory, &mut pending, emit)?;
            if stopped || cursor.next.is_none() {
                return Ok(());
            }
            self.advance(directory, &mut cursor)?;
        }
    }

    /// Adds a leaf's names from position `from` on.
    fn gather(
        &mut self,
        directory: &Inode,
        leaf: u32,
        hasher: &Hasher,
        from: u64,
        pending: &mut Vec<Pending>,
    ) -> Result<()> {
        sound(pending.len() < MAX_PENDING, "too many names have one hash")?;
        // Leaves are in no order on the disk, but a listing needs them all.
        let block = self.metadata_block(directory, leaf)?;
        let count = self.metadata_run(directory, leaf)?.count.min(super::READ_AHEAD);
        self.store.read_ahead(block, count as usize);
        for record in leaf::records(self.leaf_area(directory, block)?).filter(Record::is_name) {
            let position = hasher.position(record.name);
            if position >= from {
                grow(pending, 1)?;
                pending.push(Pending { position, place: block << 12 | record.offset as u64 });
            }
        }
        Ok(())
    }

    /// Returns whether `emit` took them all.
    fn offer_sorted(
        &mut self,
        directory: &Inode,
        pending: &mut Vec<Pending>,
        emit: Emit<'_>,
    ) -> Result<bool> {
        pending.sort_unstable_by_key(|name| name.position);
        let (mut current, mut area) = (0, &[][..]);
        for (index, &Pending { position, place }) in pending.iter().enumerate() {
            if place >> 12 != current {
                current = place >> 12;
                area = self.leaf_area(directory, current)?;
            }
            let record = Record::at(area, place as usize % 4096);
            // If two names have all 62 bits in common, it is better to repeat one than to lose one.
            let tied = pending.get(index + 1).is_some_and(|next| next.position == position);
            let next = position + u64::from(!tied || position == 0);
            if !offer(record.ok_or(corrupt("a directory entry is malformed"))?, next, emit)? {
                return Ok(false);
            }
        }
        pending.clear();
        Ok(true)
    }
}
