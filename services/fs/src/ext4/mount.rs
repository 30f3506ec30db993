//! Opening the volume on a block device, or finding it if it is mounted already.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use linux_raw_sys::general::MS_RDONLY;
use tessera_ext4::{Ino, Replay};
use tessera_interfaces::Result;
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, Instant, Wait, budget, info, log};

use super::Ext4;
use super::device::Device;
use super::mounted::{Mounted, Outcome};
use super::options::Options;
use crate::Fs;
use crate::block::{BlockDevice, Claim};
use crate::cache::Store;
use crate::mount::Volume;

/// In the order in which `mount` tries them, with the last version of the format that each takes.
pub const KINDS: [(&str, u32); 3] = [("ext3", 3), ("ext2", 2), ("ext4", 4)];

/// The volume of each device that has a [`Tenancy`]. It is dead while it is being opened or closed.
static VOLUMES: Mutex<BTreeMap<(u32, u32), Weak<Volume>>> = Mutex::new(BTreeMap::new());
static SETTLED: Condvar = Condvar::new();

fn key(device: &BlockDevice) -> (u32, u32) {
    (device.number.major, device.number.minor)
}

/// A device's place among the volumes.
struct Listing((u32, u32));

impl Drop for Listing {
    fn drop(&mut self) {
        VOLUMES.lock().remove(&self.0);
        SETTLED.notify_all();
    }
}

/// A volume's hold on its device. The claim ends first, so whoever waits can make the next.
pub struct Tenancy {
    claim: Claim,
    _listing: Listing,
}

impl Tenancy {
    pub fn device(&self) -> &Arc<BlockDevice> {
        &self.claim
    }
}

/// The device's volume, or else the right to open it.
fn find(device: &BlockDevice) -> core::result::Result<Arc<Volume>, Listing> {
    let mut volumes = VOLUMES.lock();
    while let Some(known) = volumes.get(&key(device)) {
        if let Some(volume) = known.upgrade() {
            return Ok(volume);
        }
        let _ = SETTLED.wait(&mut volumes, Wait::Uninterruptible, Instant::NEVER);
    }
    volumes.insert(key(device), Weak::new());
    Err(Listing(key(device)))
}

#[inline(never)]
fn open(
    fs: &Fs,
    device: &Arc<BlockDevice>,
    version: u32,
    options: Options,
) -> Outcome<Arc<Mounted>> {
    let usual = (info().ram / 128).clamp(2 << 20, 16 << 20) as usize;
    let cache_bytes = if budget::is_tight() { 1 << 20 } else { usual };
    budget::admit_stored(1 << 20).map_err(|_| Errno::ENOMEM)?;
    if let Some(crc32c) = tessera_runtime::checksum::crc32c() {
        tessera_journal::accelerate_crc32c(crc32c);
    }
    let disk = Arc::new(Device::new(device.clone()));
    if !tessera_ext4::suits_version(&*disk, version)? {
        return Err(Errno::EINVAL.into());
    }
    let untouched = options.no_recovery || device.is_read_only();
    let replay = if untouched { Replay::ToMemory } else { Replay::ToDisk };
    let volume = tessera_ext4::Volume::open(disk, cache_bytes, replay)?;
    if volume.needs_check() {
        log!(
            "ext4: {}: it has errors or was not unmounted, and e2fsck should check it",
            device.name
        );
    }
    let files = Store::new(fs.cache, device.clone(), volume.block_size() as u32)?;
    Ok(Mounted::new(device.name.clone(), volume, files, options))
}

/// `kind` is one of [`KINDS`].
pub fn mount(
    fs: &Fs,
    (kind, version): (&'static str, u32),
    device: &Arc<BlockDevice>,
    flags: u32,
    options: &[u8],
) -> Result<Arc<Volume>> {
    let (options, read_only) = (Options::default().with(flags, options)?, flags & MS_RDONLY != 0);
    let listing = match find(device) {
        Ok(it) if it.kind == kind && it.read_only.load(Relaxed) == read_only => return Ok(it),
        Ok(_) => return Err(Errno::EBUSY),
        Err(listing) => listing,
    };
    if device.is_read_only() && !read_only {
        return Err(Errno::EACCES);
    }
    let tenancy = Tenancy { claim: device.claim()?, _listing: listing };
    let mounted = open(fs, device, version, options).map_err(|error| {
        if !error.reason.is_empty() {
            log!("ext4: {}: it cannot be mounted: {error}", device.name);
        }
        error.errno
    })?;
    let root = mounted.read(|volume| {
        volume.attributes(Ino::ROOT).map(|root| mounted.adopt(volume, Ino::ROOT, &root, false))
    })?;
    let block_size = mounted.limits.block_size as u32;
    let system = Box::new(Ext4 { root, mounted, writing: AtomicBool::new(false), tenancy });
    // Like Linux, it takes a volume that it could only read for a wrong argument.
    let refusal = |errno| if errno == Errno::EROFS { Errno::EINVAL } else { errno };
    system.set_writing(!read_only).map_err(refusal)?;
    let volume = Volume::on(device.number, block_size, kind, system);
    volume.read_only.store(read_only, Relaxed);
    VOLUMES.lock().insert(key(device), Arc::downgrade(&volume));
    SETTLED.notify_all();
    Ok(volume)
}
