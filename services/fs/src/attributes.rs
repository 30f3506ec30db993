//! Reading and changing a file's owner, mode, size and times.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    CAP_CHOWN, CAP_LINUX_IMMUTABLE, F_SEAL_EXEC, FS_IMMUTABLE_FL, FS_NODUMP_FL, MS_NOATIME,
    MS_NODEV, MS_NODIRATIME, MS_NOEXEC, MS_NOSUID, MS_NOSYMFOLLOW, MS_RDONLY, MS_STRICTATIME,
    S_ISGID, STATX_ATTR_MOUNT_ROOT, UTIME_NOW, UTIME_OMIT,
};
use tessera_interfaces::Result;
use tessera_interfaces::files::{ExtraStat, Stat, StatFs, Timestamp};
use tessera_runtime::Errno;
use tessera_runtime::abi::layout::PAGE_SIZE;

use crate::Fs;
use crate::context::{EXECUTE, User, WRITE, drop_privileges};
use crate::filesystem::SyncScope;
use crate::inode::{Kind, NAME_MAX, NANOS_PER_SECOND, PROTECTED, Use};
use crate::mount::Place;

pub const MAX_SIZE: u64 = i64::MAX as u64;
const ST_VALID: u32 = 0x20;
const ST_RELATIME: u32 = 0x1000;
const ST_NOSYMFOLLOW: u32 = 0x2000;

impl Place {
    pub fn stat(&self) -> Stat {
        let inode = &*self.inode;
        let size = inode.node.size();
        let state = inode.state.lock();
        Stat {
            device: self.mount.volume.device,
            rdev: inode.node.device(),
            inode: inode.shown_number(),
            size: size.bytes,
            blocks: size.sectors,
            mode: inode.kind.bits() | inode.permissions.load(Relaxed),
            links: inode.links.load(Relaxed),
            uid: inode.uid.load(Relaxed),
            gid: inode.gid.load(Relaxed),
            block_size: self.mount.volume.block_size,
            mount: self.mount.id,
            accessed: state.accessed,
            modified: state.modified,
            changed: state.changed,
        }
    }

    pub fn extra_stat(&self) -> ExtraStat {
        // These `STATX_ATTR_*` have the values of their `FS_*_FL`.
        let stored = self.mount.volume.system.stores_names();
        let known = if stored { PROTECTED | FS_NODUMP_FL } else { 0 };
        let top = if self.is_top() { STATX_ATTR_MOUNT_ROOT } else { 0 };
        let born = self.inode.state.lock().born;
        ExtraStat {
            born,
            // A disk's inodes may be too small to have one.
            has_birth: (stored && (born.seconds != 0 || !self.mount.is_on_disk())).into(),
            attributes: self.inode.flags.load(Relaxed) & known | top,
            known_attributes: known | STATX_ATTR_MOUNT_ROOT,
            padding: 0,
        }
    }

    pub fn stat_fs(&self, fs: &Fs, stat: &mut StatFs) -> Result<()> {
        // These `ST_*` flags have the values of their `MS_*`.
        let flags = self.mount.shown_flags()
            & (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME | MS_NODIRATIME);
        let relatime = if self.mount.has(MS_NOATIME | MS_STRICTATIME) { 0 } else { ST_RELATIME };
        let links = if self.mount.has(MS_NOSYMFOLLOW) { ST_NOSYMFOLLOW } else { 0 };
        *stat = StatFs {
            block_size: PAGE_SIZE as u64,
            fragment_size: PAGE_SIZE as u64,
            max_name: NAME_MAX as u64,
            id: self.mount.volume.device.minor.into(),
            flags: (flags | relatime | links | ST_VALID).into(),
            ..StatFs::default()
        };
        self.mount.volume.system.describe(fs, stat)
    }

    /// Checks the file's permissions and its mount's flags.
    #[inline]
    pub fn check(&self, user: &User, wanted: u32) -> Result<()> {
        let kind = self.inode.kind;
        if wanted & EXECUTE != 0 && kind == Kind::Regular && self.mount.has(MS_NOEXEC) {
            return Err(Errno::EACCES);
        }
        if wanted & WRITE != 0 && matches!(kind, Kind::Regular | Kind::Directory | Kind::Symlink) {
            self.mount.check_writable()?;
            self.inode.refuse_if(FS_IMMUTABLE_FL)?;
        }
        user.check(&self.inode, wanted)
    }

    /// Records a change of the contents.
    #[inline]
    pub fn mark_written(&self, keeps_set_id: bool) {
        if !keeps_set_id {
            drop_privileges(&self.inode);
        }
        self.inode.mark_modified();
    }

    pub fn resize(&self, size: u64, limit: u64, keeps_set_id: bool) -> Result<()> {
        if size > MAX_SIZE {
            return Err(Errno::EINVAL);
        }
        self.inode.refuse_if(PROTECTED)?;
        self.inode.node.data().ok_or(Errno::EINVAL)?.resize(size, limit)?;
        self.mark_written(keeps_set_id);
        self.settle()
    }

    /// Ends a change of the contents on a volume, or of a file, that asks for every one to be synced.
    #[inline]
    pub fn settle(&self) -> Result<()> {
        let inode = &*self.inode;
        match self.mount.is_on_disk() && inode.node.is_synchronous(inode) {
            true => inode.node.sync(inode, SyncScope::Everything),
            false => Ok(()),
        }
    }

    /// As [`resize`](Self::resize), for a caller who need not have it open for writing.
    pub fn resize_unopened(&self, size: u64, limit: u64, keeps_set_id: bool) -> Result<()> {
        self.inode.begin_use(Use::Writing)?;
        let resized = self.resize(size, limit, keeps_set_id);
        self.inode.end_use(Use::Writing);
        resized
    }

    /// Generated files would forget a change.
    fn check_changeable(&self, forbidding: u32) -> Result<()> {
        self.mount.check_writable()?;
        self.inode.refuse_if(forbidding)?;
        if crate::synthetic::is_generated(&self.inode) { Err(Errno::EPERM) } else { Ok(()) }
    }

    pub fn set_mode(&self, user: &User, mode: u32) -> Result<()> {
        let inode = &*self.inode;
        self.check_changeable(PROTECTED)?;
        if inode.kind == Kind::Symlink {
            return Err(Errno::EOPNOTSUPP);
        }
        if (inode.permissions.load(Relaxed) ^ mode) & 0o111 != 0
            && inode.node.data().is_some_and(|data| data.seals() & F_SEAL_EXEC != 0)
        {
            return Err(Errno::EPERM);
        }
        inode.change(|_, _| {
            if !user.owns(inode) {
                return Err(Errno::EPERM);
            }
            let refused = if user.acts_for(inode.gid.load(Relaxed)) { 0 } else { S_ISGID };
            inode.permissions.store(mode & 0o7777 & !refused, Relaxed);
            Ok(())
        })
    }

    pub fn set_owner(&self, user: &User, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        let inode = &*self.inode;
        self.check_changeable(PROTECTED)?;
        inode.change(|_, _| {
            let (old_uid, old_gid) = (inode.uid.load(Relaxed), inode.gid.load(Relaxed));
            let (owner, allowed) = (user.is_owner(inode), user.has(CAP_CHOWN));
            let same_user = uid.is_none_or(|uid| owner && uid == old_uid);
            let own_group = gid.is_none_or(|gid| owner && (gid == old_gid || user.is_in(gid)));
            if !(allowed || same_user && own_group) {
                return Err(Errno::EPERM);
            }
            if !inode.is_directory() && (allowed || user.owns(inode)) {
                drop_privileges(inode);
            }
            inode.uid.store(uid.unwrap_or(old_uid), Relaxed);
            inode.gid.store(gid.unwrap_or(old_gid), Relaxed);
            Ok(())
        })
    }

    /// `FS_IOC_GETFLAGS`.
    pub fn inode_flags(&self) -> Result<u32> {
        let has_flags = matches!(self.inode.kind, Kind::Regular | Kind::Directory)
            && self.mount.volume.system.stores_names();
        if has_flags { Ok(self.inode.flags.load(Relaxed)) } else { Err(Errno::ENOTTY) }
    }

    pub fn set_inode_flags(&self, user: &User, flags: u32) -> Result<()> {
        self.mount.check_writable()?;
        self.inode.change(|_, _| {
            let old = self.inode_flags()?;
            let protection = (old ^ flags) & PROTECTED;
            if !user.owns(&self.inode) || protection != 0 && !user.has(CAP_LINUX_IMMUTABLE) {
                return Err(Errno::EPERM);
            }
            self.inode.flags.store(self.mount.volume.system.change_flags(old, flags)?, Relaxed);
            Ok(())
        })
    }

    pub fn set_times(&self, user: &User, times: &[Timestamp; 2]) -> Result<()> {
        const NOW: i64 = UTIME_NOW as i64;
        const OMIT: i64 = UTIME_OMIT as i64;
        const LAST: i64 = NANOS_PER_SECOND as i64 - 1;
        let nanos = times.map(|time| time.nanos);
        if !nanos.iter().all(|nanos| matches!(*nanos, 0..=LAST | NOW | OMIT)) {
            return Err(Errno::EINVAL);
        }
        if nanos == [OMIT; 2] {
            return Ok(());
        }
        self.check_changeable(if nanos == [NOW; 2] { FS_IMMUTABLE_FL } else { PROTECTED })?;
        if !user.owns(&self.inode) {
            if nanos != [NOW; 2] {
                return Err(Errno::EPERM);
            }
            user.check(&self.inode, WRITE)?;
        }
        self.inode.change(|state, now| {
            for (field, time) in [&mut state.accessed, &mut state.modified].into_iter().zip(times) {
                match time.nanos {
                    OMIT => {}
                    NOW => *field = now,
                    _ => *field = *time,
                }
            }
            Ok(())
        })
    }
}
