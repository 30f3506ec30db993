//! Volumes, and where they are mounted.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_raw_sys::general::{
    CAP_SYS_ADMIN, MNT_DETACH, MNT_FORCE, MS_MGC_MSK, MS_MGC_VAL, MS_NOATIME, MS_NODEV, MS_NOEXEC,
    MS_NOSUID, MS_RDONLY, MS_RELATIME, MS_REMOUNT, MS_SILENT, UMOUNT_NOFOLLOW,
};
use tessera_interfaces::Result;
use tessera_interfaces::files::{At, DeviceNumber};
use tessera_runtime::Errno;
use tessera_runtime::sync::{Mutex, MutexGuard};

use crate::anonymous::NamelessMounts;
use crate::filesystem::FileSystem;
use crate::inode::{Attributes, Inode, Kind};
use crate::tmpfs::{self, Tmpfs};
use crate::{FrameSource, Fs, devfs, procfs, sysfs};

const KEPT_FLAGS: u32 = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME;

/// Makes or finds a volume, given `mount`'s options.
type Mounter = fn(&Fs, &[u8]) -> Result<Arc<Volume>>;

pub const KINDS: [(&str, Mounter); 5] = [
    ("sysfs", sysfs::mount),
    ("tmpfs", tmpfs::mount),
    ("proc", procfs::mount),
    ("devtmpfs", devfs::mount),
    ("devpts", devfs::mount_terminals),
];

/// One instance of a file system.
pub struct Volume {
    pub kind: &'static str,
    pub device: DeviceNumber,
    pub system: Box<dyn FileSystem>,
    /// Held from the checks for a change of names to the change. Lookups do not take it.
    pub names: Mutex<()>,
}

impl Volume {
    pub fn new(kind: &'static str, system: impl FileSystem + 'static) -> Arc<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let device = DeviceNumber { major: 0, minor: NEXT.fetch_add(1, Relaxed) };
        Arc::new(Self { kind, device, system: Box::new(system), names: Mutex::new(()) })
    }
}

impl Drop for Volume {
    /// Directories and their children hold each other, so the tree is taken apart, depth first.
    fn drop(&mut self) {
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
    /// What it covers.
    pub point: Option<Place>,
    pub flags: AtomicU32,
}

impl Mount {
    pub fn new(volume: Arc<Volume>, point: Option<Place>, flags: u32) -> Arc<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let (id, root) = (NEXT.fetch_add(1, Relaxed), volume.system.root().clone());
        Arc::new(Self { id, root, volume, point, flags: flags.into() })
    }

    pub fn top(self: &Arc<Self>) -> Place {
        Place { inode: self.root.clone(), mount: self.clone() }
    }

    pub fn has(&self, flags: u32) -> bool {
        self.flags.load(Relaxed) & flags != 0
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.has(MS_RDONLY) { Err(Errno::EROFS) } else { Ok(()) }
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
}

pub struct Mounts {
    root: Arc<Mount>,
    pub nameless: NamelessMounts,
    /// In the order of mounting.
    list: Mutex<Vec<Arc<Mount>>>,
}

impl Mounts {
    pub fn new(frames: FrameSource) -> Self {
        let tree = Tmpfs::new(frames, Attributes::new(Kind::Directory, 0o755));
        let root = Mount::new(Volume::new("tmpfs", tree), None, 0);
        Self { list: Mutex::new(vec![root.clone()]), root, nameless: NamelessMounts::new(frames) }
    }

    pub fn root(&self) -> Place {
        self.root.top()
    }

    pub fn all(&self) -> Vec<Arc<Mount>> {
        self.list.lock().clone()
    }

    /// Moves to the top of whatever is mounted on `place`.
    #[inline]
    pub fn cross(&self, place: &mut Place) {
        while place.inode.mounts.load(Relaxed) != 0 {
            let Some(top) = self.covering(place) else { break };
            *place = top;
        }
    }

    fn covering(&self, place: &Place) -> Option<Place> {
        let covers = |mount: &&Arc<Mount>| mount.point.as_ref().is_some_and(|at| at.is(place));
        self.list.lock().iter().rev().find(covers).map(Mount::top)
    }

    fn attach(&self, volume: Arc<Volume>, point: &Place, flags: u32) -> Result<()> {
        // A generated inode is made anew by each lookup, so it cannot remember a mount.
        let names = point.mount.lock_names();
        if names.is_none() && !point.is_top() {
            return Err(Errno::EINVAL);
        }
        if point.inode.is_removed() {
            return Err(Errno::ENOENT);
        }
        let mut list = self.list.lock();
        if !list.iter().any(|mount| Arc::ptr_eq(mount, &point.mount)) {
            return Err(Errno::EINVAL);
        }
        list.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
        list.push(Mount::new(volume, Some(point.clone()), flags));
        point.inode.mounts.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Detaches `target`, and if `lazy` whatever is mounted below it too.
    fn detach(&self, target: &Arc<Mount>, lazy: bool) -> Result<()> {
        let mut list = self.list.lock();
        if !list.iter().any(|mount| Arc::ptr_eq(mount, target)) {
            return Err(Errno::EINVAL);
        }
        // The list and the caller hold one reference each.
        if target.point.is_none() || !lazy && Arc::strong_count(target) > 2 {
            return Err(Errno::EBUSY);
        }
        // Newest first, so that dropping a mount never drops a chain of its ancestors.
        for index in (0..list.len()).rev() {
            let mut ancestors = core::iter::successors(Some(&list[index]), |mount| {
                mount.point.as_ref().map(|point| &point.mount)
            });
            if ancestors.any(|mount| Arc::ptr_eq(mount, target))
                && let Some(point) = &list.remove(index).point
            {
                point.inode.mounts.fetch_sub(1, Relaxed);
            }
        }
        Ok(())
    }
}

impl Fs {
    pub(crate) fn mount_at(
        &self,
        at: At,
        path: &[u8],
        kind: &[u8],
        flags: u64,
        options: &[u8],
    ) -> Result<()> {
        let (context, mut point) = self.find(at, path, true)?;
        context.user.require(CAP_SYS_ADMIN)?;
        let mut flags = u32::try_from(flags).map_err(|_| Errno::EINVAL)?;
        if flags & MS_MGC_MSK == MS_MGC_VAL {
            flags &= !MS_MGC_MSK;
        }
        if flags & !(KEPT_FLAGS | MS_RELATIME | MS_SILENT | MS_REMOUNT) != 0 {
            return Err(Errno::EINVAL);
        }
        if flags & MS_REMOUNT != 0 {
            if !point.is_top() {
                return Err(Errno::EINVAL);
            }
            point.mount.volume.system.reconfigure(options)?;
            point.mount.flags.store(flags & KEPT_FLAGS, Relaxed);
            return Ok(());
        }
        let (_, mounter) =
            KINDS.iter().find(|(name, _)| name.as_bytes() == kind).ok_or(Errno::ENODEV)?;
        let volume = mounter(self, options)?;
        if !point.inode.is_directory() {
            return Err(Errno::ENOTDIR);
        }
        self.mounts.cross(&mut point);
        if point.is_top() && Arc::ptr_eq(&point.mount.volume, &volume) {
            return Err(Errno::EBUSY);
        }
        self.mounts.attach(volume, &point, flags & KEPT_FLAGS)
    }

    pub(crate) fn unmount_at(&self, at: At, path: &[u8], flags: u32) -> Result<()> {
        if flags & !(MNT_FORCE | MNT_DETACH | UMOUNT_NOFOLLOW) != 0 {
            return Err(Errno::EINVAL);
        }
        let (context, mut top) = self.find(at, path, flags & UMOUNT_NOFOLLOW == 0)?;
        context.user.require(CAP_SYS_ADMIN)?;
        self.mounts.cross(&mut top);
        if !top.is_top() {
            return Err(Errno::EINVAL);
        }
        self.mounts.detach(&top.mount, flags & MNT_DETACH != 0)
    }
}
