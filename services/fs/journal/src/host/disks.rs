//! Disks in memory and in files.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::vec::Vec;

use tessera_abi::Errno;

use crate::{Disk, Write};

/// The `len` bytes from `offset`, if a disk of `size` has them.
fn within(size: u64, offset: u64, len: usize) -> Result<Range<usize>, Errno> {
    match offset.checked_add(len as u64) {
        Some(end) if end <= size => Ok(offset as usize..end as usize),
        _ => Err(Errno::EINVAL),
    }
}

pub struct MemoryDisk(Mutex<Vec<u8>>);

impl MemoryDisk {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(Mutex::new(bytes))
    }

    pub fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Disk for MemoryDisk {
    fn size(&self) -> u64 {
        self.bytes().len() as u64
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Errno> {
        let range = within(self.size(), offset, into.len())?;
        into.copy_from_slice(&self.bytes()[range]);
        Ok(())
    }

    fn write(&self, batch: &[Write<'_>]) -> Result<(), Errno> {
        for write in batch {
            let range = within(self.size(), write.offset, write.bytes.len())?;
            self.bytes()[range].copy_from_slice(write.bytes);
        }
        Ok(())
    }

    fn flush(&self) -> Result<(), Errno> {
        Ok(())
    }
}

/// An image in a file.
pub struct FileDisk {
    file: File,
    size: u64,
}

impl FileDisk {
    pub fn open(path: impl AsRef<Path>, writable: bool) -> io::Result<Self> {
        let file = File::options().read(true).write(writable).open(path)?;
        Ok(Self { size: file.metadata()?.len(), file })
    }
}

impl Disk for FileDisk {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Errno> {
        within(self.size, offset, into.len())?;
        self.file.read_exact_at(into, offset).map_err(|_| Errno::EIO)
    }

    fn write(&self, batch: &[Write<'_>]) -> Result<(), Errno> {
        batch.iter().try_for_each(|write| {
            within(self.size, write.offset, write.bytes.len())?;
            self.file.write_all_at(write.bytes, write.offset).map_err(|_| Errno::EIO)
        })
    }

    fn flush(&self) -> Result<(), Errno> {
        self.file.sync_data().map_err(|_| Errno::EIO)
    }
}
