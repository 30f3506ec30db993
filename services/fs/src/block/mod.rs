//! Block devices: the disks that devmgr has registered, and their partitions.
//!
//! Locks nest in this order: a disk's holds, the list of devices or a device's cache.

mod control;
mod device;
mod disk;
pub mod listing;
mod open;
mod partitions;
mod traffic;

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::disks::Disks;
use tessera_interfaces::files::DeviceNumber;
use tessera_interfaces::hardware::Export;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, LeaseMut};

pub use self::device::{BlockDevice, Claim, MAX_EXTENTS};
use self::disk::Disk;
pub use self::open::Opened;
use self::partitions::{Medium, Partition};
use crate::inode::Kind;
use crate::{Fs, devfs};

/// The unit in which Linux shows sizes, whatever a device's own sectors are.
const SECTOR: u64 = 512;
/// For partitions that their disk has no minor number left for.
const EXTENDED_MAJOR: u32 = 259;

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

    /// How many bytes have been read from disks, and how many written.
    pub fn totals(&self) -> [u64; 2] {
        let all = self.0.lock();
        let disks = || all.iter().filter(|device| device.partition == 0).map(|disk| &disk.traffic);
        [
            disks().map(|it| it.reads.bytes.load(Relaxed)).sum(),
            disks().map(|it| it.writes.bytes.load(Relaxed)).sum(),
        ]
    }

    /// Lists a partition after its disk's others.
    fn add_partition(&self, whole: &Arc<BlockDevice>, partition: Partition) -> Arc<BlockDevice> {
        let (mut all, Partition { number: index, bytes }) = (self.0.lock(), partition);
        let mut number = DeviceNumber { minor: whole.number.minor + index, ..whole.number };
        if index >= whole.disk.minors {
            number = DeviceNumber { major: EXTENDED_MAJOR, minor: 0 };
            while all.iter().any(|device| device.number == number) {
                number.minor += 1;
            }
        }
        let separator =
            if whole.name.ends_with(|last: char| last.is_ascii_digit()) { "p" } else { "" };
        let device = whole.part(format!("{}{separator}{index}", whole.name), number, index, bytes);
        let last = all.iter().rposition(|other| Arc::ptr_eq(&other.disk, &whole.disk));
        all.insert(last.map_or(0, |last| last + 1), device.clone());
        device
    }
}

impl Fs {
    pub(crate) fn add_disk(
        &self,
        name: &str,
        export: &Export,
        server: &'static dyn Disks,
    ) -> Result<()> {
        let whole = BlockDevice::whole(name.into(), export.number, Disk::new(server, export)?);
        let mut all = self.disks.0.lock();
        if all.iter().any(|other| other.number == whole.number || other.name == name) {
            return Err(Errno::EEXIST);
        }
        all.push(whole.clone());
        drop(all);
        // First, so that whoever waits for the disk's node finds its partitions too.
        if let Err(errno) = self.read_partitions(&whole) {
            if whole.disk.has_lost_its_container() {
                // It will export the disk again.
                self.remove_partitions(&whole);
                self.disks.0.lock().retain(|other| !Arc::ptr_eq(other, &whole));
                return Err(errno);
            }
            tessera_runtime::log!("{name}: cannot read its partitions: {errno:?}");
        }
        whole.disk.is_registered.store(true, Relaxed);
        devfs::add_node(self, name, Kind::Block, export.mode, export.number)
    }

    fn read_partitions(&self, whole: &Arc<BlockDevice>) -> Result<()> {
        let read = |offset, into: &mut [u8]| whole.read_at(offset, LeaseMut::new(into));
        let sector = u64::from(whole.sector());
        for partition in
            (Medium { sector, sectors: whole.bytes() / sector, read: &read }).partitions()?
        {
            let device = self.disks.add_partition(whole, partition);
            devfs::add_node(self, &device.name, Kind::Block, whole.disk.mode, device.number)?;
        }
        Ok(())
    }

    /// `BLKRRPART`, by someone who holds the disk.
    fn rescan(&self, whole: &Claim) -> Result<()> {
        if whole.partition != 0 {
            return Err(Errno::EINVAL);
        }
        let holds = whole.disk.holds.lock();
        if holds.iter().any(|hold| hold.partition != 0 || hold.exclusive && !whole.is_exclusive()) {
            return Err(Errno::EBUSY);
        }
        whole.empty_cache();
        self.remove_partitions(whole);
        self.read_partitions(whole)
    }

    fn remove_partitions(&self, whole: &BlockDevice) {
        let is_old =
            |it: &mut Arc<BlockDevice>| it.partition != 0 && Arc::ptr_eq(&it.disk, &whole.disk);
        let old: Vec<_> = self.disks.0.lock().extract_if(.., is_old).collect();
        for device in old {
            device.removed.store(true, Relaxed);
            devfs::remove_node(self, &device.name, device.number);
        }
    }
}
