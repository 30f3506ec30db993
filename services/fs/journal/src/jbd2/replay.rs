//! Applies what a scan found: to the disk, or to a view of it.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use tessera_abi::Errno;

use super::Journal;
use super::layout::Layout;
use super::scan::{Logged, scan};
use crate::disk::Device;
use crate::{Block, Disk, Result, Store, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replay {
    ToDisk,
    /// For a disk that cannot be written: the store reads as if the journal had been replayed.
    ToMemory,
}

impl Journal {
    /// Applies every whole transaction, and empties the store's cache. Returns how many there were.
    /// If it fails or the power does, the journal is as it was, and can be replayed again.
    pub fn replay(&mut self, store: &mut Store, to: Replay) -> Result<u32> {
        let Some(start) = self.superblock.start() else { return Ok(0) };
        let (transactions, copies) = scan(self, start)?;
        let layout = self.superblock.layout();
        store.shrink();
        match to {
            Replay::ToMemory => {
                store.device.disk =
                    Arc::new(Replayed { device: self.device.clone(), layout, copies });
            }
            Replay::ToDisk => {
                let mut blocks = vec![Block::zeroed(layout.block_size); Device::BATCH];
                for batch in copies.chunks(Device::BATCH) {
                    for (copy, block) in batch.iter().zip(&mut blocks) {
                        copy.read(&self.device, &layout, block.bytes_mut())?;
                    }
                    let batch = batch.iter().zip(&blocks);
                    self.device.write(batch.map(|(copy, block)| (copy.tag.block, &**block)))?;
                }
                // The number of the transaction that was cut short is not used again.
                self.move_tail(None, self.superblock.sequence().wrapping_add(transactions + 1))?;
            }
        }
        Ok(transactions)
    }
}

/// A disk whose reads come from the log wherever that has a copy.
struct Replayed {
    device: Device,
    layout: Layout,
    copies: Vec<Logged>,
}

impl Disk for Replayed {
    fn size(&self) -> u64 {
        self.device.disk.size()
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Errno> {
        self.device.disk.read(offset, into)?;
        let (size, end) = (self.device.block_size as u64, offset + into.len() as u64);
        let first = self.copies.partition_point(|copy| copy.tag.block < offset / size);
        for copy in self.copies[first..].iter().take_while(|copy| copy.tag.block * size < end) {
            let (mut block, begins) = (vec![0; size as usize], copy.tag.block * size);
            copy.read(&self.device, &self.layout, &mut block)?;
            let (from, to) = (begins.max(offset), (begins + size).min(end));
            into[(from - offset) as usize..(to - offset) as usize]
                .copy_from_slice(&block[(from - begins) as usize..(to - begins) as usize]);
        }
        Ok(())
    }

    fn write(&self, _: &[Write<'_>]) -> Result<(), Errno> {
        Err(Errno::EROFS)
    }

    fn flush(&self) -> Result<(), Errno> {
        Ok(())
    }
}
