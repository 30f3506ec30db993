//! Volumes, and where they are mounted.

mod calls;
mod propagation;
mod tree;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use linux_raw_sys::general::MS_RDONLY;
use tessera_interfaces::Result;
use tessera_interfaces::files::DeviceNumber;
use tessera_runtime::Errno;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::{Mutex, MutexGuard};

pub use self::propagation::Sharing;
pub use self::tree::Mounts;
use crate::filesystem::FileSystem;
use crate::inode::{Inode, Name};
use crate::{Fs, cgroupfs, devfs, devpts, procfs, sysfs, tmpfs};

/// Among a mount's flags: it is read-only itself. `MS_RDONLY` says that it or its volume is.
pub const OWN_READ_ONLY: u32 = 1 << 31;
/// Likewise: its volume is on a disk, where an error may make it read-only.
const ON_DISK: u32 = 1 << 30;

/// Makes or finds a volume, given `mount`'s options.
type Mounter = fn(&Fs, &[u8]) -> Result<Arc<Volume>>;

/// Those that need no device.
pub const KINDS: [(&str, Mounter); 6] = [
    ("sysfs", sysfs::mount),
    ("tmpfs", tmpfs::mount),
    ("proc", procfs::mount),
    ("cgroup2", cgroupfs::mount),
    ("devtmpfs", devfs::mount),
    ("devpts", devpts::mount),
];

/// One instance of a file system.
pub struct Volume {
    pub kind: &'static str,
    pub device: DeviceNumber,
    /// `st_blksize`.
    pub block_size: u32,
    pub system: Box<dyn FileSystem>,
    /// Held from the checks for a change of names to the change. Lookups do not take it.
    pub names: Mutex<()>,
    pub read_only: AtomicBool,
}

impl Volume {
    pub fn new(kind: &'static str, system: impl FileSystem + 'static) -> Arc<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let device = DeviceNumber { major: 0, minor: NEXT.fetch_add(1, Relaxed) };
        Self::on(device, PAGE_SIZE as u32, kind, Box::new(system))
    }

    pub fn on(
        device: DeviceNumber,
        block_size: u32,
        kind: &'static str,
        system: Box<dyn FileSystem>,
    ) -> Arc<Self> {
        let (names, read_only) = Default::default();
        Arc::new(Self { kind, device, block_size, system, names, read_only })
    }

    pub fn is_read_only(&self) -> bool {
        self.read_only.load(Relaxed) || self.system.has_failed()
    }
}

impl Drop for Volume {
    /// Directories and their children hold each other, so the tree is taken apart, depth first.
    fn drop(&mut self) {
        crate::notify::unmounted(self.device);
        let mut next = Some(self.system.root().clone());
        while let Some(directory) = next {
            next = match directory.node.evict() {
                Some(child) if child.is_directory() => Some(child),
                Some(_) => Some(directory),
                None => directory.parent(),
            };
        }
    }
}

pub struct Mount {
    pub id: u32,
    pub root: Arc<Inode>,
    pub volume: Arc<Volume>,
    /// What `mount` was given as the device.
    pub source: Name,
    pub flags: AtomicU32,
    // The rest changes under the mount list's lock.
    /// What it covers.
    point: Mutex<Option<Place>>,
    /// The ids of the point's mount and inode, or 0, for searching without that lock.
    parent: AtomicU32,
    covered: AtomicU64,
    sharing: Mutex<Sharing>,
}

impl Mount {
    /// The whole of `volume`, attached nowhere.
    pub fn new(volume: Arc<Volume>, source: &[u8]) -> Arc<Self> {
        Self::of(volume.system.root().clone(), volume, source.into(), 0)
    }

    fn of(root: Arc<Inode>, volume: Arc<Volume>, source: Name, flags: u32) -> Arc<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let (id, flags) = (NEXT.fetch_add(1, Relaxed), flags.into());
        let (point, parent, covered, sharing) = Default::default();
        Arc::new(Self { id, root, volume, source, flags, point, parent, covered, sharing })
    }

    /// Another mount of its volume from `root` down, attached nowhere.
    fn copy(&self, root: &Arc<Inode>) -> Arc<Self> {
        let flags = self.flags.load(Relaxed);
        let copy = Self::of(root.clone(), self.volume.clone(), self.source.clone(), flags);
        copy.set_sharing(self.sharing());
        copy
    }

    pub fn point(&self) -> Option<Place> {
        self.point.lock().clone()
    }

    fn set_point(&self, point: Option<Place>) {
        self.parent.store(point.as_ref().map_or(0, |point| point.mount.id), Relaxed);
        self.covered.store(point.as_ref().map_or(0, |point| point.inode.number), Relaxed);
        point.iter().for_each(|new| _ = new.inode.mounts.fetch_add(1, Relaxed));
        let old = core::mem::replace(&mut *self.point.lock(), point);
        old.iter().for_each(|old| _ = old.inode.mounts.fetch_sub(1, Relaxed));
    }

    /// The id of the mount that it is attached to, or 0.
    pub fn parent(&self) -> u32 {
        self.parent.load(Relaxed)
    }

    fn covers(&self, mount: &Self, inode: &Inode) -> bool {
        self.covered.load(Relaxed) == inode.number && self.parent() == mount.id
    }

    pub fn sharing(&self) -> Sharing {
        *self.sharing.lock()
    }

    fn set_sharing(&self, sharing: Sharing) {
        *self.sharing.lock() = sharing;
    }

    /// Sets its own flags, and works `MS_RDONLY` out.
    fn set_flags(&self, own: u32) {
        let read_only = own & OWN_READ_ONLY != 0 || self.volume.read_only.load(Relaxed);
        let own = if self.volume.device.major != 0 { own | ON_DISK } else { own };
        self.flags.store(own & !MS_RDONLY | if read_only { MS_RDONLY } else { 0 }, Relaxed);
    }

    pub fn top(self: &Arc<Self>) -> Place {
        Place { inode: self.root.clone(), mount: self.clone() }
    }

    pub fn has(&self, flags: u32) -> bool {
        self.flags.load(Relaxed) & flags != 0
    }

    #[inline]
    pub fn is_on_disk(&self) -> bool {
        self.has(ON_DISK)
    }

    /// Its flags, with `MS_RDONLY` also if an error has made its volume so.
    #[inline(never)]
    pub fn shown_flags(&self) -> u32 {
        self.flags.load(Relaxed) | if self.volume.system.has_failed() { MS_RDONLY } else { 0 }
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        let refuses = self.has(MS_RDONLY | ON_DISK) && self.shown_flags() & MS_RDONLY != 0;
        if refuses { Err(Errno::EROFS) } else { Ok(()) }
    }

    /// Locks the volume's names, unless it stores none: then its lookups may call other services.
    pub fn lock_names(&self) -> Option<MutexGuard<'_, ()>> {
        self.volume.system.stores_names().then(|| self.volume.names.lock())
    }
}

/// An inode, as reached through a mount.
#[derive(Clone)]
pub struct Place {
    pub inode: Arc<Inode>,
    pub mount: Arc<Mount>,
}

impl Place {
    pub fn is(&self, other: &Self) -> bool {
        self.inode.number == other.inode.number && Arc::ptr_eq(&self.mount, &other.mount)
    }

    pub fn is_top(&self) -> bool {
        self.inode.number == self.mount.root.number
    }

    pub fn beside(&self, inode: Arc<Inode>) -> Self {
        Self { inode, mount: self.mount.clone() }
    }

    /// Whether it is `ancestor`, or lies below it.
    pub fn is_under(&self, ancestor: &Self) -> bool {
        let up = |place: &Self| match place.is_top() {
            true => place.mount.point(),
            false => place.inode.parent().map(|parent| place.beside(parent)),
        };
        core::iter::successors(Some(self.clone()), up).any(|place| place.is(ancestor))
    }
}
