//! A block device, as the format's library sees it.

use alloc::sync::Arc;
use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::disks::Extent;
use tessera_journal::{Disk, Write};
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Lease, LeaseMut};

use crate::block::BlockDevice;

pub struct Device {
    device: Arc<BlockDevice>,
    /// A batch is gathered here, since a lease is one range.
    gathered: Mutex<(Vec<u8>, Vec<Extent>)>,
}

impl Device {
    pub fn new(device: Arc<BlockDevice>) -> Self {
        Self { device, gathered: Mutex::default() }
    }
}

impl Disk for Device {
    fn size(&self) -> u64 {
        self.device.bytes()
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        self.device.read_at(offset, LeaseMut::new(into))
    }

    fn write(&self, batch: &[Write<'_>]) -> Result<()> {
        let (bytes, extents) = &mut *self.gathered.lock();
        bytes.clear();
        extents.clear();
        let total = batch.iter().map(|write| write.bytes.len()).sum();
        if batch.len() == 1 || bytes.try_reserve_exact(total).is_err() {
            let alone = |it: &Write<'_>| self.device.write_at(it.offset, Lease::new(it.bytes));
            return batch.iter().try_for_each(alone);
        }
        for write in batch {
            let (offset, len) = (write.offset, write.bytes.len() as u32);
            match extents.last_mut() {
                Some(last) if last.offset + u64::from(last.len) == offset => last.len += len,
                _ => extents.push(Extent { offset, at: bytes.len() as u32, len }),
            }
            bytes.extend_from_slice(write.bytes);
        }
        self.device.write(extents, Lease::new(bytes))
    }

    fn flush(&self) -> Result<()> {
        self.device.flush()
    }
}
