//! Who may use an object, and who may change it.

use linux_raw_sys::general::{CAP_IPC_OWNER, CAP_SYS_ADMIN};
use tessera_interfaces::sysv::{Caller, Callers, Ids};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, Peer};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Sysv;

pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const EXECUTE: u32 = 1;
pub const MODE_BITS: u32 = 0o777;

/// The caller.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub ids: Ids,
    pub process: Pid,
    capabilities: u32,
    proc: &'a Peer<dyn Callers>,
}

impl Sysv {
    pub(crate) fn user(&self, ids: Ids, Caller { process, capabilities }: Caller) -> User<'_> {
        User { ids, process, capabilities, proc: &self.callers }
    }
}

impl User<'_> {
    /// Whether a `CAP_*` is in effect.
    pub fn has(&self, capability: u32) -> bool {
        self.capabilities >> capability & 1 != 0
    }

    fn is_in(&self, group: u32) -> bool {
        self.ids.group == group || self.proc.has_group(group) == Ok(true)
    }
}

/// Linux's `struct ipc64_perm`.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Permissions {
    pub key: i32,
    pub user: u32,
    pub group: u32,
    creator: u32,
    creators_group: u32,
    pub mode: u32,
    pub sequence: u64,
    unused: [u64; 2],
}

impl Permissions {
    pub fn new(Ids { user, group }: Ids, mode: u32) -> Self {
        let mode = mode & MODE_BITS;
        Self { user, group, creator: user, creators_group: group, mode, ..Self::default() }
    }

    pub fn belong_to(&self, user: &User) -> bool {
        user.ids.user == self.user || user.ids.user == self.creator
    }

    /// Whether the mode alone allows it.
    #[inline]
    pub fn allow(&self, user: &User, wanted: u32) -> bool {
        let grants = |shift: u32| wanted & !(self.mode >> shift) == 0;
        if self.belong_to(user) {
            return grants(6);
        }
        // proc is asked about groups only if that could change the answer.
        let is_member = || user.is_in(self.group) || user.is_in(self.creators_group);
        if grants(3) != grants(0) && is_member() { grants(3) } else { grants(0) }
    }

    #[inline]
    pub fn check(&self, user: &User, wanted: u32) -> Result<()> {
        if user.has(CAP_IPC_OWNER) || self.allow(user, wanted) {
            Ok(())
        } else {
            Err(Errno::EACCES)
        }
    }

    pub fn check_owner(&self, user: &User) -> Result<()> {
        if self.belong_to(user) || user.has(CAP_SYS_ADMIN) { Ok(()) } else { Err(Errno::EPERM) }
    }

    /// Takes what `IPC_SET` can change.
    pub fn update(&mut self, new: &Self) -> Result<()> {
        if new.user == u32::MAX || new.group == u32::MAX {
            return Err(Errno::EINVAL);
        }
        (self.user, self.group) = (new.user, new.group);
        self.mode = self.mode & !MODE_BITS | new.mode & MODE_BITS;
        Ok(())
    }
}
