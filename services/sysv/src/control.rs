//! The commands that `msgctl`, `semctl` and `shmctl` have in common.

use tessera_interfaces::Result;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::permissions::{Permissions, READ, User};
use crate::registry::{Entry, Registry};
use crate::{Sysv, timestamp};

pub const IPC_RMID: u32 = 0;
pub const IPC_SET: u32 = 1;
pub const IPC_STAT: u32 = 2;
pub const IPC_INFO: u32 = 3;

/// The buffer of a `ctl` call.
pub struct Buffer<'a> {
    pub input: Lease<'a>,
    pub output: LeaseMut<'a>,
}

/// A kind's `*id64_ds`.
#[repr(C, packed)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Status<T> {
    permissions: Permissions,
    details: T,
}

pub trait Kind: Sized {
    /// Its `*_STAT`, which takes an index. Its `*_INFO` and `*_STAT_ANY` are the next two commands.
    const STAT_AT_INDEX: u32;
    /// What follows the permissions in its status.
    type Details: FromBytes + IntoBytes + Immutable;
    type Limits: IntoBytes + Immutable;
    type Totals: IntoBytes + Immutable;
    /// For `IPC_INFO`.
    const LIMITS: Self::Limits;

    /// For its `*_INFO`.
    fn totals(sysv: &Sysv, all: &Registry<Self>) -> Self::Totals;
    fn describe(sysv: &Sysv, entry: &Entry<Self>) -> Result<Self::Details>;
    /// Its own part of `IPC_SET`, which comes once nothing else can fail.
    fn update(&mut self, _: &User, _: Self::Details) -> Result<()> {
        Ok(())
    }
    /// `IPC_RMID`, by one who may.
    fn remove(sysv: &Sysv, all: &mut Registry<Self>, id: i32) -> Result<()>;
}

impl Sysv {
    pub(crate) fn control<K: Kind>(
        &self,
        registry: &Mutex<Registry<K>>,
        user: &User,
        id: i32,
        command: u32,
        Buffer { input, mut output }: Buffer<'_>,
    ) -> Result<i32> {
        let (at_index, totals, any) =
            (K::STAT_AT_INDEX, K::STAT_AT_INDEX + 1, K::STAT_AT_INDEX + 2);
        match command {
            _ if id < 0 => Err(Errno::EINVAL),
            IPC_RMID => {
                let mut all = registry.lock();
                all.owned(user, id)?;
                K::remove(self, &mut all, id).map(|()| 0)
            }
            IPC_SET => {
                let mut new = Status::<K::Details>::new_zeroed();
                input.read_exact(new.as_mut_bytes())?;
                let mut all = registry.lock();
                let entry = all.owned(user, id)?;
                let mut permissions = entry.permissions;
                permissions.update(&{ new.permissions })?;
                entry.object.update(user, new.details)?;
                (entry.permissions, entry.changed) = (permissions, timestamp());
                Ok(0)
            }
            IPC_INFO => {
                output.write_all(K::LIMITS.as_bytes())?;
                Ok(registry.lock().highest_index())
            }
            _ if command == totals => {
                let all = registry.lock();
                let (totals, highest) = (K::totals(self, &all), all.highest_index());
                drop(all);
                output.write_all(totals.as_bytes()).map(|()| highest)
            }
            _ if [IPC_STAT, at_index, any].contains(&command) => {
                let mut all = registry.lock();
                let entry = if command == IPC_STAT { all.find(id) } else { all.at_index(id) }?;
                entry.permissions.check(user, if command == any { 0 } else { READ })?;
                let (permissions, details) = (entry.permissions, K::describe(self, entry)?);
                let result = if command == IPC_STAT { 0 } else { entry.id };
                drop(all);
                output.write_all(Status { permissions, details }.as_bytes()).map(|()| result)
            }
            _ => Err(Errno::EINVAL),
        }
    }
}
