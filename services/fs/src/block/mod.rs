//! Block devices: the disks that devmgr has registered, and their partitions.

mod device;
mod disk;

use alloc::sync::Arc;
use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::disks::Disks;
use tessera_interfaces::files::DeviceNumber;
use tessera_interfaces::hardware::Export;
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;

pub use self::device::{BlockDevice, Claim};
use self::disk::Disk;
use crate::inode::Kind;
use crate::{Fs, devfs};

/// Each disk is followed by its partitions.
#[derive(Default)]
pub struct BlockDevices(Mutex<Vec<Arc<BlockDevice>>>);

impl BlockDevices {
    /// `ENXIO` if there is none.
    pub fn find(&self, number: DeviceNumber) -> Result<Arc<BlockDevice>> {
        self.0.lock().iter().find(|device| device.number == number).cloned().ok_or(Errno::ENXIO)
    }

    pub fn all(&self) -> Vec<Arc<BlockDevice>> {
        self.0.lock().clone()
    }
}

impl Fs {
    pub(crate) fn add_disk(
        &self,
        name: &str,
        export: &Export,
        server: &'static dyn Disks,
    ) -> Result<()> {
        let disk = Arc::new(Disk::new(server, export.index, export.minors)?);
        let range = 0..disk.geometry.bytes;
        self.disks.0.lock().push(BlockDevice::new((name.into(), export.number, 0), disk, range));
        devfs::add_node(self, name, Kind::Block, export.mode, export.number)
    }
}
