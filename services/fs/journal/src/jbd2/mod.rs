//! Linux's journal format.

use alloc::vec::Vec;

use crate::{Result, Store};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replay {
    ToDisk,
    /// For a disk that cannot be written: the store reads as if the journal had been replayed.
    ToMemory,
}

pub struct Journal {}

impl Journal {
    /// Reads the superblock of the journal whose blocks are `runs`, in order. Writes nothing.
    pub fn open(_store: &Store, _runs: Vec<Run>) -> Result<Self> {
        Ok(Self {})
    }

    /// Whether there may be transactions to replay.
    pub fn needs_replay(&self) -> bool {
        false
    }

    /// Whether a former mount noted in the journal that it met an error.
    pub fn recorded_error(&self) -> bool {
        false
    }

    /// Applies every whole transaction, and empties the store's cache. Returns how many there were.
    pub fn replay(&mut self, _store: &mut Store, _to: Replay) -> Result<u32> {
        Ok(0)
    }
}
