//! Finds the whole transactions in a log, and the copies that a replay must apply.

use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::layout::{self, COMMIT, DESCRIPTOR, Layout, MAGIC, REVOKE, Sums, Tag};
use super::{Journal, push};
use crate::crc::crc32_big_endian;
use crate::disk::Device;
use crate::{Error, Result};

/// The copy of a block in the log.
#[derive(Clone, Copy)]
pub struct Logged {
    pub tag: Tag,
    /// The block of the volume that holds the copy.
    at: u64,
    sequence: u32,
    /// Its index among the log's copies.
    order: u32,
    revoked: bool,
}

impl Logged {
    /// Reads the block as it should be in its own place.
    pub fn read(&self, device: &Device, layout: &Layout, into: &mut [u8]) -> Result<()> {
        device.read(self.at, into)?;
        if layout.sum_of_copy(self.sequence, into) != self.tag.sum {
            return Err(Error::checksum("a block in the journal fails its checksum"));
        }
        if self.tag.escaped {
            into[..4].copy_from_slice(&MAGIC);
        }
        Ok(())
    }
}

/// Gives the number of whole transactions, and the last copy of each block that is not revoked,
/// sorted by block.
pub fn scan(journal: &Journal, start: u32) -> Result<(u32, Vec<Logged>)> {
    let mut scan = Scan {
        journal,
        layout: journal.superblock.layout(),
        position: start,
        left: journal.len(),
        sequence: journal.superblock.sequence(),
        last_time: 0,
        copies: Vec::new(),
        revocations: Vec::new(),
    };
    let (mut transactions, mut copies, mut revocations) = (0, 0, 0);
    while scan.transaction()? {
        transactions += 1;
        scan.sequence = scan.sequence.wrapping_add(1);
        (copies, revocations) = (scan.copies.len(), scan.revocations.len());
    }
    scan.copies.truncate(copies);
    scan.revocations.truncate(revocations);
    Ok((transactions, scan.survivors()?))
}

struct Scan<'a> {
    journal: &'a Journal,
    layout: Layout,
    position: u32,
    /// The blocks not yet visited. A log that goes all the way round has ended.
    left: u32,
    sequence: u32,
    last_time: u64,
    copies: Vec<Logged>,
    /// Where each block of revocations is, and its transaction. Their records could be too many
    /// to hold.
    revocations: Vec<(u64, u32)>,
}

impl Scan<'_> {
    fn step(&mut self) -> Option<u64> {
        self.left = self.left.checked_sub(1)?;
        let at = self.journal.locate(self.position);
        self.position = self.journal.after(self.position);
        Some(at)
    }

    /// Reads the next transaction, and says whether it is whole.
    fn transaction(&mut self) -> Result<bool> {
        let (device, layout) = (&self.journal.device, self.layout);
        let early = self.journal.superblock.commits_early();
        let (mut block, mut copy) = (vec![0; layout.block_size], vec![0; layout.block_size]);
        let (mut intact, mut running) = (true, !0);
        while let Some(at) = self.step() {
            device.read(at, &mut block)?;
            match layout::kind(&block, self.sequence) {
                Some(DESCRIPTOR) => {
                    intact &= layout.is_intact(&block);
                    if layout.sums == Sums::V1 {
                        running = crc32_big_endian(running, &block);
                    }
                    for tag in layout.tags(&block) {
                        let Some(at) = self.step() else { return Ok(false) };
                        let (sequence, order) = (self.sequence, self.copies.len() as u32);
                        push(
                            &mut self.copies,
                            Logged { tag, at, sequence, order, revoked: false },
                        )?;
                        if layout.sums == Sums::V1 {
                            device.read(at, &mut copy)?;
                            running = crc32_big_endian(running, &copy);
                        } else if early {
                            device.read(at, &mut copy)?;
                            intact &= layout.sum_of_copy(sequence, &copy) == tag.sum;
                        }
                    }
                }
                Some(REVOKE) => {
                    intact &= layout.is_intact(&block);
                    push(&mut self.revocations, (at, self.sequence))?;
                }
                Some(COMMIT) if layout.commit_is_intact(&mut block, running) => {
                    let time = layout::commit_seconds(&block);
                    // One that is older than the last was left by a former journal in this place.
                    if !intact && !early && time >= self.last_time {
                        return Err(Error::checksum("a committed transaction fails its checksum"));
                    }
                    self.last_time = time;
                    return Ok(intact);
                }
                _ => break,
            }
        }
        Ok(false)
    }

    fn survivors(self) -> Result<Vec<Logged>> {
        let (device, mut copies) = (&self.journal.device, self.copies);
        copies.sort_unstable_by_key(|copy| (copy.tag.block, Reverse(copy.order)));
        copies.dedup_by_key(|copy| copy.tag.block);
        let age = |sequence: u32| self.sequence.wrapping_sub(sequence);
        let mut block = vec![0; device.block_size];
        for (at, sequence) in self.revocations {
            device.read(at, &mut block)?;
            for number in self.layout.revoked(&block)? {
                if let Ok(index) = copies.binary_search_by_key(&number, |copy| copy.tag.block) {
                    copies[index].revoked |= age(copies[index].sequence) >= age(sequence);
                }
            }
        }
        copies.retain(|copy| !copy.revoked);
        copies.last().map_or(Ok(()), |highest| device.check(highest.tag.block))?;
        Ok(copies)
    }
}
