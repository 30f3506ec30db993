//! User and group ids, and who may act on whom.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Acquire;

use linux_raw_sys::general::{CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_SYS_NICE, CAP_SYS_PTRACE};
use tessera_interfaces::Result;
use tessera_interfaces::capabilities::Capabilities;
use tessera_interfaces::processes::{IdChange, KEEP_ID};
use tessera_runtime::{Errno, ThreadId};

use crate::capabilities::ROOTS;
use crate::table::Table;
use crate::task::{Process, Thread};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    pub file_system: u32,
}

impl Ids {
    pub fn to_array(self) -> [u32; 4] {
        [self.real, self.effective, self.saved, self.file_system]
    }

    /// The ids after `exec` of a program that sets `owner`, or sets none.
    pub fn after_exec(self, owner: Option<u32>) -> Self {
        let effective = owner.unwrap_or(self.effective);
        Self { real: self.real, effective, saved: effective, file_system: effective }
    }

    fn changed(self, change: IdChange, [a, b, c]: [u32; 3], privileged: bool) -> Result<Self> {
        let Self { real, effective, saved, file_system } = self;
        let pick = |id: u32, old: u32, allowed: &[u32]| match id {
            KEEP_ID => Ok(old),
            _ if privileged || allowed.contains(&id) => Ok(id),
            _ => Err(Errno::EPERM),
        };
        let held = [real, effective, saved];
        let [real, effective, saved] = match change {
            IdChange::Plain if a == KEEP_ID => return Err(Errno::EINVAL),
            IdChange::Plain if privileged => [a; 3],
            IdChange::Plain => [real, pick(a, effective, &[real, saved])?, saved],
            IdChange::RealEffective => {
                let new = pick(b, effective, &held)?;
                let saves = a != KEEP_ID || (b != KEEP_ID && b != real);
                [pick(a, real, &[real, effective])?, new, if saves { new } else { saved }]
            }
            IdChange::RealEffectiveSaved => {
                [pick(a, real, &held)?, pick(b, effective, &held)?, pick(c, saved, &held)?]
            }
            IdChange::FileSystem => {
                return Ok(Self { file_system: pick(a, file_system, &self.to_array())?, ..self });
            }
        };
        Ok(Self { real, effective, saved, file_system: effective })
    }
}

/// A thread's, as on Linux.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    /// Sorted.
    pub groups: Arc<Vec<u32>>,
    pub capabilities: Capabilities,
    pub secure_bits: u8,
}

impl Default for Credentials {
    /// Root's.
    fn default() -> Self {
        let (user, group, groups) = Default::default();
        Self { user, group, groups, capabilities: ROOTS, secure_bits: 0 }
    }
}

/// Which of the caller's ids and capabilities a check uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Acting {
    /// In a system call.
    AsItself,
    /// Through a file in procfs.
    ThroughFiles,
}

impl Credentials {
    /// Whether a `CAP_*` is in effect.
    pub fn has(&self, capability: u32) -> bool {
        self.capabilities.effective.has(capability)
    }

    pub fn require(&self, capability: u32) -> Result<()> {
        self.capabilities.effective.require(capability)
    }

    pub fn may_signal(&self, target: &Self) -> bool {
        let owners = [target.user.real, target.user.saved];
        self.has(CAP_KILL)
            || owners.contains(&self.user.real)
            || owners.contains(&self.user.effective)
    }

    pub fn may_schedule(&self, target: &Self) -> bool {
        self.has(CAP_SYS_NICE)
            || [target.user.real, target.user.effective].contains(&self.user.effective)
                && self.capabilities.permitted.contains(target.capabilities.permitted)
    }

    /// Whether these are its real, effective and saved ids alike.
    pub fn holds_only(&self, uid: u32, gid: u32) -> bool {
        let only = |ids: Ids, id| [ids.real, ids.effective, ids.saved] == [id; 3];
        only(self.user, uid) && only(self.group, gid)
    }
}

impl Table {
    /// Whether `caller` may look into `process`, whose thread has `target`, or take it over:
    /// "Ptrace access mode checking" in ptrace(2).
    pub fn may_inspect(
        &self,
        caller: &Thread,
        acting: Acting,
        process: &Process,
        target: &Credentials,
    ) -> bool {
        let own = &*caller.traits.credentials;
        let (uid, gid, held) = match acting {
            Acting::AsItself => (own.user.real, own.group.real, own.capabilities.permitted),
            Acting::ThroughFiles => {
                (own.user.file_system, own.group.file_system, own.capabilities.effective)
            }
        };
        let is_open =
            |first: &Thread| process.dumpable && first.persona.has_secrets.load(Acquire) == 0;
        caller.process == process.pid
            || own.has(CAP_SYS_PTRACE)
            || target.holds_only(uid, gid)
                && held.contains(target.capabilities.permitted)
                && self.threads_of(process).next().is_none_or(is_open)
    }

    pub fn set_ids(
        &mut self,
        caller: ThreadId,
        group: bool,
        change: IdChange,
        arguments: [u32; 3],
    ) -> Result<()> {
        let real = self.credentials(caller)?.user.real;
        self.change_credentials(caller, |new| {
            if group {
                new.group = new.group.changed(change, arguments, new.has(CAP_SETGID))?;
            } else {
                let old = new.user;
                new.user = old.changed(change, arguments, new.has(CAP_SETUID))?;
                new.follow_user(old, change == IdChange::FileSystem);
            }
            Ok(())
        })?;
        // Too many programs ignore a failed `setuid`, so it is the next `exec` that fails.
        let thread = &self.threads[caller];
        if thread.traits.credentials.user.real != real {
            self.threads[caller].over_limit = self.exceeds_thread_limit(thread, 0);
        }
        Ok(())
    }

    /// Nothing changes if `change` fails.
    pub fn change_credentials<R>(
        &mut self,
        caller: ThreadId,
        change: impl FnOnce(&mut Credentials) -> Result<R>,
    ) -> Result<R> {
        let mut new = self.credentials(caller)?.clone();
        let outcome = change(&mut new)?;
        self.replace_credentials(caller, new);
        Ok(outcome)
    }

    /// Returns whether they differ from the old ones.
    pub fn replace_credentials(&mut self, id: ThreadId, new: Credentials) -> bool {
        let thread = &mut self.threads[id];
        let old = &*thread.traits.credentials;
        if new == *old {
            return false;
        }
        let acting = |c: &Credentials| [c.user, c.group].map(|i| (i.effective, i.file_system));
        if acting(&new) != acting(old)
            || !old.capabilities.permitted.contains(new.capabilities.permitted)
        {
            let process = &mut self.processes[thread.process];
            process.dumpable = false;
            process.parent_death_signal = None;
        }
        thread.traits.credentials = Arc::new(new);
        thread.publish_credentials();
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: Ids = Ids { real: 1, effective: 2, saved: 3, file_system: 2 };

    fn change(change: IdChange, arguments: [u32; 3], privileged: bool) -> Result<[u32; 4]> {
        IDS.changed(change, arguments, privileged).map(Ids::to_array)
    }

    #[test]
    fn setuid_changes_every_id_only_with_privilege() {
        assert_eq!(change(IdChange::Plain, [9, 0, 0], true), Ok([9; 4]));
        assert_eq!(change(IdChange::Plain, [3, 0, 0], false), Ok([1, 3, 3, 3]));
        assert_eq!(change(IdChange::Plain, [2, 0, 0], false), Err(Errno::EPERM));
        assert_eq!(change(IdChange::Plain, [KEEP_ID, 0, 0], true), Err(Errno::EINVAL));
    }

    #[test]
    fn setreuid_keeps_the_saved_id_only_when_returning_to_the_real_one() {
        assert_eq!(change(IdChange::RealEffective, [KEEP_ID, 1, 0], false), Ok([1, 1, 3, 1]));
        assert_eq!(change(IdChange::RealEffective, [2, 1, 0], false), Ok([2, 1, 1, 1]));
        assert_eq!(change(IdChange::RealEffective, [3, KEEP_ID, 0], false), Err(Errno::EPERM));
    }

    #[test]
    fn without_privilege_ids_can_only_be_shuffled() {
        assert_eq!(change(IdChange::RealEffectiveSaved, [3, 1, 2], false), Ok([3, 1, 2, 1]));
        assert_eq!(change(IdChange::RealEffectiveSaved, [1, 2, 0], false), Err(Errno::EPERM));
        assert_eq!(change(IdChange::FileSystem, [3, 0, 0], false), Ok([1, 2, 3, 3]));
    }
}
