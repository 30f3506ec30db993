//! Appends transactions to the log, and checkpoints them.
//!
//! A commit flushes twice: before its commit block, which orders the log and the file data ahead
//! of it, and after. Blocks go to their own places only when the log or the cache is full, and
//! then all at once, so that one which changes often is written there once.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use tessera_abi::Errno;

use super::layout::{Layout, MAGIC, Tag};
use super::{Format, Journal};
use crate::{Block, Error, Result, Sealed};

pub struct Log {
    journal: Journal,
    layout: Layout,
    /// Where the next transaction goes, and its number.
    head: u32,
    sequence: u32,
    free: usize,
    /// The last copy of every block that a replay would write.
    waiting: BTreeMap<u64, Block>,
    most_waiting: usize,
}

impl Log {
    pub fn new(mut journal: Journal, mut format: Format, most_waiting: usize) -> Result<Self> {
        if journal.needs_replay() {
            return Err(Error::new(Errno::EROFS, "the journal has not been replayed"));
        }
        format.wide |= journal.device.blocks > 1 << 32;
        journal.superblock.set_format(format);
        Ok(Self {
            layout: journal.superblock.layout(),
            head: journal.superblock.first(),
            sequence: journal.superblock.sequence().wrapping_add(1),
            free: journal.len() as usize - 1,
            waiting: BTreeMap::new(),
            most_waiting,
            journal,
        })
    }

    /// The most blocks that fit in an empty log, with their descriptors and commit block.
    pub fn largest_transaction(&self) -> usize {
        let len = self.journal.len() as usize;
        len - len.div_ceil(self.layout.tags_per_block()) - 2
    }

    /// Whether `sealed` must wait for a checkpoint.
    pub fn is_too_full_for(&self, sealed: &Sealed) -> bool {
        let copies = sealed.blocks.len();
        let descriptors = copies.div_ceil(self.layout.tags_per_block());
        let revocations = sealed.forgotten.len().div_ceil(self.layout.revocations_per_block());
        copies + descriptors + revocations + 1 > self.free || self.waiting.len() > self.most_waiting
    }

    pub fn append(&mut self, sealed: &mut Sealed, time: Duration) -> Result<()> {
        let (layout, sequence) = (self.layout, self.sequence);
        if !self.journal.needs_replay() {
            self.journal.write_tail(Some(self.head), sequence)?;
        }
        sealed.forgotten.retain(|block| self.waiting.remove(block).is_some());
        for blocks in sealed.forgotten.chunks(layout.revocations_per_block()) {
            self.write([&*layout.revocation(sequence, blocks)])?;
        }
        for blocks in sealed.blocks.chunks(layout.tags_per_block()) {
            let (tags, copies): (Vec<Tag>, Vec<Block>) =
                blocks.iter().map(|(number, data)| self.copy(*number, data)).unzip();
            let descriptor = layout.descriptor(sequence, &tags);
            self.write([&*descriptor].into_iter().chain(copies.iter().map(|copy| &**copy)))?;
        }
        self.journal.device.flush()?;
        self.write([&*layout.commit(sequence, time)])?;
        self.journal.device.flush()?;
        self.sequence = sequence.wrapping_add(1);
        self.waiting.extend(sealed.blocks.drain(..));
        Ok(())
    }

    /// Empties the log. If `more` is coming, the superblock is left ready for it.
    pub fn checkpoint(&mut self, more: bool) -> Result<()> {
        if self.journal.needs_replay() {
            self.journal
                .device
                .write(self.waiting.iter().map(|(number, data)| (*number, &**data)))?;
            self.journal.move_tail(more.then_some(self.head), self.sequence)?;
            self.waiting.clear();
            self.free = self.journal.len() as usize - 1;
        }
        Ok(())
    }

    fn copy(&self, block: u64, data: &Block) -> (Tag, Block) {
        let (mut copy, escaped) = (data.clone(), data.starts_with(&MAGIC));
        if escaped {
            copy.bytes_mut()[..4].fill(0);
        }
        (Tag { block, escaped, sum: self.layout.sum_of_copy(self.sequence, &copy) }, copy)
    }

    fn write<'a>(&mut self, blocks: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
        let Self { journal, head, free, .. } = self;
        journal.device.write(blocks.into_iter().map(|bytes| {
            *free -= 1;
            (journal.locate(core::mem::replace(head, journal.after(*head))), bytes)
        }))
    }
}
