//! Where a process's paths start, and what its credentials allow.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{S_ISGID, S_ISUID, S_ISVTX, S_IXGRP};
use tessera_interfaces::Result;
use tessera_interfaces::files::ContextId;
use tessera_runtime::Errno;

use crate::Fs;
use crate::inode::{Attributes, Inode, Kind};
use crate::mount::Place;

pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const EXECUTE: u32 = 1;

/// Shared by the copies of a context and the calls in progress, until one of them changes it.
#[derive(Clone)]
pub struct Context {
    pub root: Place,
    pub cwd: Place,
    pub umask: u32,
    pub user: User,
    pub real_user: User,
}

#[derive(Clone, Default)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Arc<[u32]>,
}

impl User {
    pub fn is_root(&self) -> bool {
        self.uid == 0
    }

    pub fn require_root(&self) -> Result<()> {
        if self.is_root() { Ok(()) } else { Err(Errno::EPERM) }
    }

    pub fn owns(&self, inode: &Inode) -> bool {
        self.is_root() || self.uid == inode.uid.load(Relaxed)
    }

    /// Whether it is in the group, or is root.
    pub fn acts_for(&self, gid: u32) -> bool {
        self.is_root() || self.gid == gid || self.groups.contains(&gid)
    }

    #[inline]
    pub fn check(&self, inode: &Inode, wanted: u32) -> Result<()> {
        let permissions = inode.permissions.load(Relaxed);
        let granted = if self.is_root() {
            READ | WRITE | u32::from(inode.is_directory() || permissions & 0o111 != 0)
        } else if self.owns(inode) {
            permissions >> 6
        } else if self.acts_for(inode.gid.load(Relaxed)) {
            permissions >> 3
        } else {
            permissions
        };
        if wanted & !granted == 0 { Ok(()) } else { Err(Errno::EACCES) }
    }

    /// Whether it may take `child` out of `directory`.
    pub fn check_removal(&self, directory: &Inode, child: &Inode) -> Result<()> {
        self.check(directory, WRITE | EXECUTE)?;
        let sticky = directory.permissions.load(Relaxed) & S_ISVTX != 0;
        if sticky && !self.owns(directory) && !self.owns(child) {
            return Err(Errno::EPERM);
        }
        Ok(())
    }
}

/// Takes away the set-id bits, as a write or a change of owner does.
#[inline]
pub fn drop_privileges(inode: &Inode) {
    let permissions = inode.permissions.load(Relaxed);
    let bits = if permissions & S_IXGRP != 0 { S_ISUID | S_ISGID } else { S_ISUID };
    if permissions & bits != 0 {
        inode.permissions.fetch_and(!bits, Relaxed);
    }
}

impl Context {
    /// The attributes of a file that this context makes in `directory`.
    pub fn attributes(&self, directory: &Inode, kind: Kind, mode: u32) -> Attributes {
        let mut permissions = match kind {
            Kind::Symlink => 0o777,
            Kind::Directory => mode & 0o1777 & !self.umask,
            _ => mode & 0o7777 & !self.umask,
        };
        let mut gid = self.user.gid;
        if directory.permissions.load(Relaxed) & S_ISGID != 0 {
            gid = directory.gid.load(Relaxed);
            if kind == Kind::Directory {
                permissions |= S_ISGID;
            } else if mode & S_IXGRP != 0 && !self.user.acts_for(gid) {
                permissions &= !S_ISGID;
            }
        }
        Attributes { uid: self.user.uid, gid, ..Attributes::new(kind, permissions) }
    }
}

impl Fs {
    /// `ContextId(0)` is root's, at `/`.
    #[inline]
    pub(crate) fn context(&self, id: ContextId) -> Result<Arc<Context>> {
        if id.0 == 0 { Ok(self.first_context()) } else { self.contexts.get(id.0) }
    }

    #[cold]
    fn first_context(&self) -> Arc<Context> {
        let (root, user) = (self.mounts.root(), User::default());
        Arc::new(Context { cwd: root.clone(), root, umask: 0o022, real_user: user.clone(), user })
    }

    pub(crate) fn change_context<R>(
        &self,
        id: ContextId,
        change: impl FnOnce(&mut Context) -> R,
    ) -> Result<R> {
        self.contexts.with(id.0, |context| change(Arc::make_mut(context)))
    }
}
