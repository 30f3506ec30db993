//! Where a process's paths start, and what its credentials allow.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER, CAP_FSETID, S_ISGID, S_ISUID, S_ISVTX,
    S_IXGRP,
};
use tessera_interfaces::Result;
use tessera_interfaces::capabilities::CapabilitySet;
use tessera_interfaces::files::{ContextId, Identity};
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;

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
    /// The contexts that keep the same root, working directory and umask, if there are others.
    family: Option<Arc<Mutex<Vec<ContextId>>>>,
}

#[derive(Clone)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Arc<[u32]>,
    capabilities: CapabilitySet,
}

impl Default for User {
    /// Root.
    fn default() -> Self {
        Self { uid: 0, gid: 0, groups: Arc::default(), capabilities: CapabilitySet::ALL }
    }
}

impl User {
    /// Whether a `CAP_*` is in effect.
    #[inline]
    pub fn has(&self, capability: u32) -> bool {
        self.capabilities.has(capability)
    }

    pub fn require(&self, capability: u32) -> Result<()> {
        self.capabilities.require(capability)
    }

    pub fn is_owner(&self, inode: &Inode) -> bool {
        self.uid == inode.uid.load(Relaxed)
    }

    /// Whether it may do what the owner may.
    pub fn owns(&self, inode: &Inode) -> bool {
        self.is_owner(inode) || self.has(CAP_FOWNER)
    }

    pub fn is_in(&self, gid: u32) -> bool {
        self.gid == gid || self.groups.contains(&gid)
    }

    /// Whether it may leave a file of this group set-group-id.
    pub fn acts_for(&self, gid: u32) -> bool {
        self.has(CAP_FSETID) || self.is_in(gid)
    }

    /// Whether its writes leave a file's set-id bits alone.
    pub fn keeps_set_id(&self) -> bool {
        self.has(CAP_FSETID)
    }

    #[inline]
    pub fn check(&self, inode: &Inode, wanted: u32) -> Result<()> {
        let permissions = inode.permissions.load(Relaxed);
        let granted = if self.has(CAP_DAC_OVERRIDE) {
            READ | WRITE | u32::from(inode.is_directory() || permissions & 0o111 != 0)
        } else if self.is_owner(inode) {
            permissions >> 6
        } else if self.is_in(inode.gid.load(Relaxed)) {
            permissions >> 3
        } else {
            permissions
        };
        let only_looks = || wanted & !(READ | u32::from(inode.is_directory())) == 0;
        if wanted & !granted == 0 || self.has(CAP_DAC_READ_SEARCH) && only_looks() {
            Ok(())
        } else {
            Err(Errno::EACCES)
        }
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
        let real_user = user.clone();
        Arc::new(Context { cwd: root.clone(), root, umask: 0o022, user, real_user, family: None })
    }

    fn add_context(&self, context: Arc<Context>) -> Result<ContextId> {
        self.contexts.insert(context).map(ContextId).map_err(|_| Errno::ENOMEM)
    }

    pub(crate) fn copy_context(&self, from: ContextId) -> Result<ContextId> {
        let mut context = self.context(from)?;
        if context.family.is_some() {
            Arc::make_mut(&mut context).family = None;
        }
        self.add_context(context)
    }

    pub(crate) fn share_context(&self, with: ContextId) -> Result<ContextId> {
        let family = self.contexts.with(with.0, |context| {
            let found = || Arc::new(Mutex::new([with].into()));
            Arc::make_mut(context).family.get_or_insert_with(found).clone()
        })?;
        let mut members = family.lock();
        members.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
        self.add_context(self.context(with)?).inspect(|&id| members.push(id))
    }

    pub(crate) fn family_number(&self, id: ContextId) -> Result<u32> {
        let eldest = self.context(id)?.family.as_ref().and_then(|all| all.lock().first().copied());
        Ok(eldest.unwrap_or(id).0)
    }

    pub(crate) fn release_context(&self, id: ContextId) -> Result<()> {
        if let Some(family) = &self.contexts.remove(id.0)?.family {
            family.lock().retain(|&member| member != id);
        }
        Ok(())
    }

    pub(crate) fn set_users(
        &self,
        id: ContextId,
        identities: &[Identity; 2],
        groups: Arc<[u32]>,
    ) -> Result<()> {
        let users = identities.map(|Identity { uid, gid, capabilities }| User {
            uid,
            gid,
            groups: groups.clone(),
            capabilities,
        });
        self.contexts.with(id.0, |context| {
            let context = Arc::make_mut(context);
            [context.user, context.real_user] = users;
        })
    }

    /// Changes the root, working directory or umask, for the context's whole family.
    pub(crate) fn change_context<R>(
        &self,
        id: ContextId,
        change: impl Fn(&mut Context) -> R,
    ) -> Result<R> {
        let apply = |context: &mut Arc<Context>| change(Arc::make_mut(context));
        let alone = |context: &mut Arc<Context>| match context.family.clone() {
            Some(family) => Err(family),
            None => Ok(apply(context)),
        };
        self.contexts.with(id.0, alone)?.or_else(|family| {
            let members = family.lock();
            for other in members.iter().filter(|&&member| member != id) {
                // It may be on its way out.
                let _ = self.contexts.with(other.0, apply);
            }
            self.contexts.with(id.0, apply)
        })
    }
}
