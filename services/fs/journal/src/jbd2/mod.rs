//! Linux's journal format: a superblock, and a circular log of transactions.

mod layout;
mod log;
mod replay;
mod scan;
mod superblock;

use alloc::vec::Vec;

use tessera_abi::Errno;

pub(crate) use self::log::Log;
pub use self::replay::Replay;
use self::superblock::Superblock;
use crate::disk::Device;
use crate::{Block, Error, Result, Store};

/// Consecutive blocks of the volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub start: u64,
    pub len: u32,
}

/// What the volume's features ask of its journal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Format {
    /// `64bit`.
    pub wide: bool,
    /// `metadata_csum`.
    pub checksums: bool,
}

pub struct Journal {
    device: Device,
    /// For each run, its position in the journal and its first block in the volume.
    runs: Vec<(u32, u64)>,
    superblock: Superblock,
}

impl Journal {
    /// Reads the superblock of the journal whose blocks are `runs`, in order. Writes nothing.
    pub fn open(store: &Store, runs: Vec<Run>) -> Result<Self> {
        let (device, mut placed, mut len) = (store.device.clone(), Vec::new(), 0_u32);
        for run in runs.into_iter().filter(|run| run.len != 0) {
            device.check(run.start.saturating_add(u64::from(run.len) - 1))?;
            push(&mut placed, (len, run.start))?;
            len = len
                .checked_add(run.len)
                .filter(|&len| u64::from(len) <= device.blocks)
                .ok_or(Error::corrupt("the journal is larger than its volume"))?;
        }
        let &(_, first) = placed.first().ok_or(Error::corrupt("the journal has no blocks"))?;
        let mut block = Block::zeroed(device.block_size);
        device.read(first, block.bytes_mut())?;
        Ok(Self { device, runs: placed, superblock: Superblock::parse(block, len)? })
    }

    /// Whether there may be transactions to replay.
    pub fn needs_replay(&self) -> bool {
        self.superblock.start().is_some()
    }

    /// Whether a former mount noted in the journal that it met an error. e2fsck clears the note.
    pub fn recorded_error(&self) -> bool {
        self.superblock.recorded_error()
    }

    /// The blocks in the log.
    fn len(&self) -> u32 {
        self.superblock.blocks() - self.superblock.first()
    }

    /// The position that follows `position` in the log.
    fn after(&self, position: u32) -> u32 {
        if position + 1 == self.superblock.blocks() {
            self.superblock.first()
        } else {
            position + 1
        }
    }

    /// The block of the volume that is at `position` in the journal.
    fn locate(&self, position: u32) -> u64 {
        let (at, start) = self.runs[self.runs.partition_point(|&(at, _)| at <= position) - 1];
        start + u64::from(position - at)
    }

    /// Does not flush.
    fn write_tail(&mut self, start: Option<u32>, sequence: u32) -> Result<()> {
        self.device.write([(self.locate(0), self.superblock.with_tail(start, sequence))])
    }

    /// Drops the transactions before `sequence`, whose blocks have been written to their places.
    fn move_tail(&mut self, start: Option<u32>, sequence: u32) -> Result<()> {
        self.device.flush()?;
        self.write_tail(start, sequence)?;
        // Were the log overwritten under the old tail, a replay would apply only its first part,
        // and so put old blocks over new ones.
        self.device.flush()
    }
}

/// For lists whose length the disk chooses.
fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    list.try_reserve(1).map_err(|_| Error::new(Errno::ENOMEM, "no memory to read the journal"))?;
    list.push(item);
    Ok(())
}
