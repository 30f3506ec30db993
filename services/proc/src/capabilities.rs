//! How a thread's capabilities change: by `capset` and `prctl`, with its user ids, and at `exec`.
//! The rules are those of capabilities(7), for files that carry no capabilities.

use linux_raw_sys::general::{
    CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER, CAP_FSETID, CAP_LAST_CAP,
    CAP_LINUX_IMMUTABLE, CAP_MAC_OVERRIDE, CAP_MKNOD, CAP_SETPCAP, CAP_SETUID,
};
use linux_raw_sys::prctl::{
    PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, PR_CAP_AMBIENT_IS_SET, PR_CAP_AMBIENT_LOWER,
    PR_CAP_AMBIENT_RAISE, PR_CAPBSET_DROP, PR_CAPBSET_READ, PR_GET_KEEPCAPS, PR_GET_SECUREBITS,
    PR_SET_KEEPCAPS, PR_SET_SECUREBITS,
};
use tessera_interfaces::Result;
use tessera_interfaces::capabilities::{Capabilities, CapabilitySet};
use tessera_interfaces::files::Identity;
use tessera_runtime::Errno;

use crate::credentials::{Credentials, Ids};

/// The secure bits. The bit above each one locks it.
const NO_ROOT: u8 = 1 << 0;
const NO_SETUID_FIXUP: u8 = 1 << 2;
const KEEP_CAPABILITIES: u8 = 1 << 4;
const NO_AMBIENT_RAISE: u8 = 1 << 6;
const LOCKS: u8 = 0xaa;

/// Those that follow the file-system user id.
const OVER_FILES: CapabilitySet = CapabilitySet(
    1 << CAP_CHOWN
        | 1 << CAP_DAC_OVERRIDE
        | 1 << CAP_DAC_READ_SEARCH
        | 1 << CAP_FOWNER
        | 1 << CAP_FSETID
        | 1 << CAP_LINUX_IMMUTABLE
        | 1 << CAP_MAC_OVERRIDE
        | 1 << CAP_MKNOD,
);

pub const ROOTS: Capabilities = Capabilities {
    effective: CapabilitySet::ALL,
    permitted: CapabilitySet::ALL,
    inheritable: CapabilitySet::NONE,
    bounding: CapabilitySet::ALL,
    ambient: CapabilitySet::NONE,
};

/// What keeps a new program from gaining privilege.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restraint {
    None,
    /// Another process could take it over.
    Exposed,
    NoNewPrivileges,
}

fn single(capability: u64) -> Result<CapabilitySet> {
    let known = capability <= CAP_LAST_CAP.into();
    known.then(|| CapabilitySet(1 << capability)).ok_or(Errno::EINVAL)
}

fn permit(allowed: bool) -> Result<()> {
    if allowed { Ok(()) } else { Err(Errno::EPERM) }
}

impl Credentials {
    fn is_secured(&self, bit: u8) -> bool {
        self.secure_bits & bit != 0
    }

    /// For most checks on files, and for `access`.
    pub fn identities(&self) -> [Identity; 2] {
        let Self { user, group, capabilities, .. } = self;
        let real = match user.real {
            _ if self.is_secured(NO_SETUID_FIXUP) => capabilities.effective,
            0 => capabilities.permitted,
            _ => CapabilitySet::NONE,
        };
        let (uid, gid) = (user.file_system, group.file_system);
        [
            Identity { uid, gid, capabilities: capabilities.effective },
            Identity { uid: user.real, gid: group.real, capabilities: real },
        ]
    }

    /// `capset`.
    pub fn set_capabilities(&mut self, sets: [u64; 3]) -> Result<()> {
        let [effective, permitted, inheritable] =
            sets.map(|s| CapabilitySet(s) & CapabilitySet::ALL);
        let old = self.capabilities;
        let added = inheritable.without(old.inheritable);
        permit(self.has(CAP_SETPCAP) || old.permitted.contains(added))?;
        permit(old.bounding.contains(added))?;
        permit(old.permitted.contains(permitted) && permitted.contains(effective))?;
        let ambient = old.ambient & permitted & inheritable;
        self.capabilities = Capabilities { effective, permitted, inheritable, ambient, ..old };
        Ok(())
    }

    /// The user ids were `old` before a call of the `setuid` family.
    pub fn follow_user(&mut self, old: Ids, file_system_only: bool) {
        if self.is_secured(NO_SETUID_FIXUP) {
            return;
        }
        let (new, keeps) = (self.user, self.is_secured(KEEP_CAPABILITIES));
        let sets = &mut self.capabilities;
        let any_root = |ids: Ids| [ids.real, ids.effective, ids.saved].contains(&0);
        if any_root(old) && !any_root(new) {
            sets.ambient = CapabilitySet::NONE;
            if !keeps {
                (sets.permitted, sets.effective) = Default::default();
            }
        }
        let (before, after, affected) = match file_system_only {
            true => (old.file_system, new.file_system, OVER_FILES),
            false => (old.effective, new.effective, CapabilitySet::ALL),
        };
        match (before, after) {
            (0, 1..) => sets.effective = sets.effective.without(affected),
            (1.., 0) => sets.effective = sets.effective | sets.permitted & affected,
            _ => {}
        }
    }

    /// Those of a program whose file sets this owner and group, and whether it is *secure*: it has
    /// privilege that its caller's environment must not steer.
    pub fn after_exec(
        &self,
        (owner, group): (Option<u32>, Option<u32>),
        restraint: Restraint,
    ) -> (Self, bool) {
        let old = self.capabilities;
        let (mut user, mut group) = (self.user.after_exec(owner), self.group.after_exec(group));
        let as_root = !self.is_secured(NO_ROOT) && (user.effective == 0 || user.real == 0);
        let in_effect = as_root && user.effective == 0;
        let mut permitted =
            if as_root { old.bounding | old.inheritable } else { CapabilitySet::NONE };
        let sets_id = user.effective != user.real || group.effective != group.real;
        if restraint != Restraint::None && (sets_id || !old.permitted.contains(permitted)) {
            if restraint == Restraint::NoNewPrivileges || !self.has(CAP_SETUID) {
                (user, group) =
                    (user.after_exec(Some(user.real)), group.after_exec(Some(group.real)));
            }
            permitted = permitted & old.permitted;
        }
        let ambient = if sets_id { CapabilitySet::NONE } else { old.ambient };
        let permitted = permitted | ambient;
        let effective = if in_effect { permitted } else { ambient };
        let new = Self {
            user,
            group,
            groups: self.groups.clone(),
            capabilities: Capabilities { effective, permitted, ambient, ..old },
            secure_bits: self.secure_bits & !KEEP_CAPABILITIES,
        };
        (new, sets_id)
    }

    /// The options of `prctl` that read or change capabilities and secure bits.
    pub fn control(&mut self, option: u32, arguments: [u64; 4]) -> Result<u64> {
        let bits = self.secure_bits;
        match (option, arguments) {
            (PR_GET_SECUREBITS, _) => return Ok(bits.into()),
            (PR_GET_KEEPCAPS, _) => return Ok(self.is_secured(KEEP_CAPABILITIES).into()),
            (PR_CAPBSET_READ, [capability, ..]) => {
                return Ok(self.capabilities.bounding.contains(single(capability)?).into());
            }
            (PR_CAPBSET_DROP, [capability, ..]) => {
                self.require(CAP_SETPCAP)?;
                self.capabilities.bounding =
                    self.capabilities.bounding.without(single(capability)?);
            }
            (PR_SET_SECUREBITS, [new, ..]) => {
                let (new, locks) = (u8::try_from(new).or(Err(Errno::EPERM))?, bits & LOCKS);
                permit((new ^ bits) & (locks | locks >> 1) == 0 && self.has(CAP_SETPCAP))?;
                self.secure_bits = new;
            }
            (PR_SET_KEEPCAPS, [on @ (0 | 1), ..]) => {
                permit(!self.is_secured(KEEP_CAPABILITIES << 1))?;
                self.secure_bits = bits & !KEEP_CAPABILITIES | (KEEP_CAPABILITIES * on as u8);
            }
            (PR_CAP_AMBIENT, [operation, capability, 0, 0]) => {
                return self.control_ambient(operation, capability);
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(0)
    }

    fn control_ambient(&mut self, operation: u64, capability: u64) -> Result<u64> {
        let (chosen, old) = (single(capability)?, self.capabilities);
        self.capabilities.ambient = match u32::try_from(operation) {
            Ok(PR_CAP_AMBIENT_IS_SET) => return Ok(old.ambient.contains(chosen).into()),
            Ok(PR_CAP_AMBIENT_CLEAR_ALL) if capability == 0 => CapabilitySet::NONE,
            Ok(PR_CAP_AMBIENT_LOWER) => old.ambient.without(chosen),
            Ok(PR_CAP_AMBIENT_RAISE) => {
                let held = (old.permitted & old.inheritable).contains(chosen);
                permit(held && !self.is_secured(NO_AMBIENT_RAISE))?;
                old.ambient | chosen
            }
            _ => return Err(Errno::EINVAL),
        };
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user() -> Credentials {
        let user = Ids { real: 7, effective: 7, saved: 7, file_system: 7 };
        let mut credentials = Credentials { user, ..Credentials::default() };
        credentials.follow_user(Ids::default(), false);
        credentials
    }

    #[test]
    fn a_set_user_id_program_gains_only_what_the_bounding_set_allows() {
        let mut caller = user();
        caller.capabilities.bounding = OVER_FILES;
        let (new, secure) = caller.after_exec((Some(0), None), Restraint::None);
        assert_eq!((new.user.effective, new.capabilities.effective, secure), (0, OVER_FILES, true));
    }

    #[test]
    fn an_exposed_program_gains_nothing() {
        let (new, _) = user().after_exec((Some(0), Some(5)), Restraint::Exposed);
        assert!(new == user());
    }
}
