//! Partition tables. They are hostile: whatever they say, few sectors are read, and every partition
//! lies within the disk.

mod gpt;
mod mbr;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;

use crate::copy::room_for;

/// Linux's highest number for a partition.
const MAX_NUMBER: u32 = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// From 1.
    pub number: u32,
    pub bytes: Range<u64>,
}

/// A disk, as far as a table concerns it.
pub struct Medium<'a> {
    /// In bytes.
    pub sector: u64,
    pub sectors: u64,
    /// Reads whole sectors from an offset.
    pub read: &'a dyn Fn(u64, &mut [u8]) -> Result<()>,
}

impl Medium<'_> {
    /// The sectors that hold `len` bytes from the start of `first`, if the disk has them.
    fn fetch(&self, first: u64, len: usize) -> Result<Option<Vec<u8>>> {
        let count = (len as u64).div_ceil(self.sector);
        if first >= self.sectors || count > self.sectors - first {
            return Ok(None);
        }
        let mut bytes = room_for((count * self.sector) as usize)?;
        bytes.resize((count * self.sector) as usize, 0);
        (self.read)(first * self.sector, &mut bytes).map(|()| Some(bytes))
    }

    /// As on Linux, one that runs past the end is cut, and one that starts there is left out.
    fn partition(&self, number: u32, first: u64, count: u64) -> Option<Partition> {
        let end = first.saturating_add(count).min(self.sectors);
        (first < end).then(|| Partition { number, bytes: first * self.sector..end * self.sector })
    }

    /// In the order of their numbers. A disk with no valid table has none.
    pub fn partitions(&self) -> Result<Vec<Partition>> {
        match mbr::table(self, 0)? {
            None => Ok(Vec::new()),
            Some(table) if table.iter().any(mbr::Entry::is_protective) => gpt::partitions(self),
            Some(table) => mbr::partitions(self, &table),
        }
    }
}
