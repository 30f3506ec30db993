//! `mount`, `umount2` and `pivot_root`: their flags, and who may call them.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    CAP_SYS_ADMIN, MNT_DETACH, MNT_FORCE, MS_BIND, MS_MOVE, MS_NOATIME, MS_NODEV, MS_NODIRATIME,
    MS_NOEXEC, MS_NOSUID, MS_NOSYMFOLLOW, MS_NOUSER, MS_PRIVATE, MS_RDONLY, MS_REC, MS_RELATIME,
    MS_REMOUNT, MS_SHARED, MS_SILENT, MS_SLAVE, MS_STRICTATIME, MS_UNBINDABLE, UMOUNT_NOFOLLOW,
};
use tessera_interfaces::Result;
use tessera_interfaces::files::{At, MountRequest};
use tessera_runtime::Errno;

use super::tree::{require_attached, subtree};
use super::{KINDS, Mount, OWN_READ_ONLY, Place, Volume, propagation};
use crate::context::WRITE;
use crate::copy::unpadded;
use crate::file::{Backing, OpenFile};
use crate::inode::Kind;
use crate::{Fs, ext4};

const PROPAGATION: u32 = MS_SHARED | MS_SLAVE | MS_PRIVATE | MS_UNBINDABLE;
const ACCESS_TIMES: u32 = MS_NOATIME | MS_NODIRATIME | MS_STRICTATIME;

/// The flags that a mount keeps. The others are for its volume.
fn own_flags(flags: u32) -> u32 {
    let kept = flags & (MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOSYMFOLLOW | ACCESS_TIMES);
    let kept = if flags & MS_STRICTATIME != 0 { kept & !MS_NOATIME } else { kept };
    if flags & MS_RDONLY != 0 { kept | OWN_READ_ONLY } else { kept }
}

impl Fs {
    fn find_as_administrator(&self, at: At, path: &[u8], follow: bool) -> Result<Place> {
        let (context, place) = self.find(at, path, follow)?;
        context.user.require(CAP_SYS_ADMIN).map(|()| place)
    }

    pub(crate) fn mount_at(
        &self,
        at: At,
        path: &[u8],
        request: &MountRequest,
        source: &[u8],
    ) -> Result<()> {
        let mut point = self.find_as_administrator(at, path, true)?;
        let (flags, options) = (request.flags, unpadded(&request.options));
        let has = |wanted| flags & wanted != 0;
        if has(MS_NOUSER) {
            return Err(Errno::EINVAL);
        }
        if has(MS_REMOUNT) {
            return self.remount(&point, flags, options);
        }
        if has(PROPAGATION) && !has(MS_BIND) {
            return self.change_propagation(&point, flags);
        }
        self.mounts.cross(&mut point);
        if has(MS_BIND | MS_MOVE) {
            if source.is_empty() {
                return Err(Errno::EINVAL);
            }
            let (_, source) = self.find(at, source, true)?;
            return match has(MS_BIND) {
                true => self.mounts.bind(&source, &point, has(MS_REC)),
                false => self.mounts.relocate(&source, &point),
            };
        }
        let volume = self.find_volume(at, request, source)?;
        if point.is_top() && Arc::ptr_eq(&point.mount.volume, &volume) {
            return Err(Errno::EBUSY);
        }
        // A volume that others have stays as it is.
        if Arc::strong_count(&volume) == 1 {
            volume.read_only.store(has(MS_RDONLY), Relaxed);
        }
        let mount = Mount::new(volume, if source.is_empty() { b"none" } else { source });
        mount.set_flags(own_flags(flags));
        self.mounts.attach(mount, &point)
    }

    /// Makes or finds the volume that `mount` asks for.
    fn find_volume(&self, at: At, request: &MountRequest, source: &[u8]) -> Result<Arc<Volume>> {
        let (kind, options) = (unpadded(&request.kind), unpadded(&request.options));
        if let Some((_, mounter)) = KINDS.iter().find(|(name, _)| name.as_bytes() == kind) {
            return mounter(self, options);
        }
        let kind = (ext4::KINDS.into_iter().find(|(name, _)| name.as_bytes() == kind))
            .ok_or(if kind.is_empty() { Errno::EINVAL } else { Errno::ENODEV })?;
        if source.is_empty() {
            return Err(Errno::EINVAL);
        }
        let (_, node) = self.find(at, source, true)?;
        if node.inode.kind != Kind::Block {
            return Err(Errno::ENOTBLK);
        }
        if node.mount.has(MS_NODEV) {
            return Err(Errno::EACCES);
        }
        ext4::mount(self, kind, &self.disks.find(node.inode.node.device())?, request.flags, options)
    }

    /// With `MS_BIND` it changes the one mount, and otherwise its volume too.
    fn remount(&self, top: &Place, flags: u32, options: &[u8]) -> Result<()> {
        let (mount, whole, read_only) = (&top.mount, flags & MS_BIND == 0, flags & MS_RDONLY != 0);
        if !top.is_top() {
            return Err(Errno::EINVAL);
        }
        let affected = |other: &Mount| {
            other.id == mount.id || whole && other.volume.device == mount.volume.device
        };
        let writes = |file: &Arc<OpenFile>| {
            let stored = matches!(file.backing, Backing::Stored);
            stored && file.access & WRITE != 0 && affected(&file.place.mount)
        };
        if read_only && (self.files.any(writes) || self.attachments.any_writable(affected)) {
            return Err(Errno::EBUSY);
        }
        if whole && read_only {
            // Most of the waiting is done here, and so holds up no walk. Errors are in the log.
            let _ = mount.volume.system.sync();
        }
        let list = self.mounts.list.lock();
        require_attached(&list, mount)?;
        if whole {
            mount.volume.system.reconfigure(flags, options)?;
            mount.volume.read_only.store(read_only, Relaxed);
        }
        let kept = if flags & (ACCESS_TIMES | MS_RELATIME) == 0 { ACCESS_TIMES } else { 0 };
        mount.set_flags(own_flags(flags) | mount.flags.load(Relaxed) & kept);
        list.iter().filter(|it| affected(it)).for_each(|it| it.set_flags(it.flags.load(Relaxed)));
        Ok(())
    }

    fn change_propagation(&self, top: &Place, flags: u32) -> Result<()> {
        let kind = flags & !(MS_REC | MS_SILENT);
        if !top.is_top() || !kind.is_power_of_two() {
            return Err(Errno::EINVAL);
        }
        let list = self.mounts.list.lock();
        require_attached(&list, &top.mount)?;
        for mount in subtree(&list, &top.mount, |_| flags & MS_REC != 0) {
            propagation::change(&list, &mount, kind);
        }
        Ok(())
    }

    pub(crate) fn unmount_at(&self, at: At, path: &[u8], flags: u32) -> Result<()> {
        if flags & !(MNT_FORCE | MNT_DETACH | UMOUNT_NOFOLLOW) != 0 {
            return Err(Errno::EINVAL);
        }
        let mut top = self.find_as_administrator(at, path, flags & UMOUNT_NOFOLLOW == 0)?;
        self.mounts.cross(&mut top);
        if !top.is_top() {
            return Err(Errno::EINVAL);
        }
        self.mounts.detach(&top.mount, flags & MNT_DETACH != 0)
    }

    pub(crate) fn pivot_at(&self, at: At, new: &[u8], old: &[u8]) -> Result<()> {
        let context = self.context(at.context)?;
        context.user.require(CAP_SYS_ADMIN)?;
        let (new, mut old) = (self.find_directory(at, new)?.1, self.find_directory(at, old)?.1);
        self.mounts.cross(&mut old);
        let root = &context.root;
        self.mounts.pivot(root, &new, &old)?;
        self.contexts.for_each(|other| {
            if other.root.is(root) {
                Arc::make_mut(other).root = new.clone();
            }
            if other.cwd.is(root) {
                Arc::make_mut(other).cwd = new.clone();
            }
        });
        Ok(())
    }
}
