//! User and group ids, and who may act on whom. An effective user id of 0 has every privilege.

use alloc::sync::Arc;
use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::processes::{IdChange, KEEP_ID};
use tessera_runtime::{Errno, ThreadId};

use crate::table::Table;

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

/// A thread's, as on Linux. The default is root's.
#[derive(Clone, Default)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    /// Sorted.
    pub groups: Arc<Vec<u32>>,
}

impl Credentials {
    pub fn is_privileged(&self) -> bool {
        self.user.effective == 0
    }

    pub fn require_privilege(&self) -> Result<()> {
        if self.is_privileged() { Ok(()) } else { Err(Errno::EPERM) }
    }

    pub fn may_signal(&self, target: &Self) -> bool {
        let owners = [target.user.real, target.user.saved];
        self.is_privileged()
            || owners.contains(&self.user.real)
            || owners.contains(&self.user.effective)
    }

    pub fn may_schedule(&self, target: &Self) -> bool {
        self.is_privileged()
            || [target.user.real, target.user.effective].contains(&self.user.effective)
    }

    /// Whether `target` holds no id but the caller's real ones.
    pub fn may_inspect(&self, target: &Self) -> bool {
        let only = |ids: Ids, id| [ids.real, ids.effective, ids.saved] == [id; 3];
        self.is_privileged()
            || only(target.user, self.user.real) && only(target.group, self.group.real)
    }
}

impl Table {
    pub fn set_ids(
        &mut self,
        caller: ThreadId,
        group: bool,
        change: IdChange,
        arguments: [u32; 3],
    ) -> Result<()> {
        let mut new = self.credentials(caller)?.clone();
        let privileged = new.is_privileged();
        let ids = if group { &mut new.group } else { &mut new.user };
        *ids = ids.changed(change, arguments, privileged)?;
        self.replace_credentials(caller, new);
        Ok(())
    }

    pub fn set_groups(&mut self, caller: ThreadId, groups: Vec<u32>) -> Result<()> {
        let old = self.credentials(caller)?;
        let new = Credentials { groups: Arc::new(groups), ..*old };
        self.replace_credentials(caller, new);
        Ok(())
    }

    pub fn replace_credentials(&mut self, id: ThreadId, new: Credentials) {
        let thread = &mut self.threads[id];
        let acting = |c: &Credentials| [c.user, c.group].map(|i| (i.effective, i.file_system));
        if acting(&new) != acting(&thread.traits.credentials) {
            let process = &mut self.processes[thread.process];
            process.dumpable = false;
            process.parent_death_signal = None;
        }
        thread.traits.credentials = Arc::new(new);
        thread.publish_credentials();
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
