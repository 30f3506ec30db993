//! Users and groups. proc owns them, the persona shows them, and fs is told of each change.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tessera_interfaces::processes::{IdChange, KEEP_ID, MAX_GROUPS};
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::IntoBytes;

use crate::signal::force_segmentation_fault;
use crate::task::Task;
use crate::user::{UserPtr, require, zeroed};
use crate::{FILES, PROCESSES, Result};

/// The `KIND` of the calls that come in pairs.
pub const USER: bool = false;
pub const GROUP: bool = true;

const REAL: usize = 0;
const EFFECTIVE: usize = 1;
const FILE_SYSTEM: usize = 3;

type Place = UserPtr<u32>;

fn ids(task: &Task, group: bool) -> &[AtomicU32; 4] {
    if group { &task.persona.gids } else { &task.persona.uids }
}

pub fn tell_files(task: &Task) -> Result<()> {
    let mut identities = Default::default();
    let mut groups = zeroed::<u32>(PROCESSES.identities(&mut identities)?)?;
    if !groups.is_empty() {
        PROCESSES.groups(LeaseMut::new(groups.as_mut_bytes()))?;
    }
    FILES.set_credentials(task.context.0, &identities, &groups)
}

/// Makes a call to proc that may change the task's credentials.
pub fn changing<R>(task: &mut Task, call: impl FnOnce() -> Result<R>) -> Result<R> {
    task.unshare_credentials()?;
    let outcome = call()?;
    // A task must not go on with more privilege over files than proc says that it has.
    tell_files(task).map_err(|_| force_segmentation_fault(true))?;
    Ok(outcome)
}

fn change(task: &mut Task, group: bool, how: IdChange, [a, b, c]: [u32; 3]) -> Result<()> {
    changing(task, || PROCESSES.set_ids(group, how, a, b, c))
}

pub fn get_real<const KIND: bool>(task: &mut Task) -> Result<u32> {
    Ok(ids(task, KIND)[REAL].load(Relaxed))
}

pub fn get_effective<const KIND: bool>(task: &mut Task) -> Result<u32> {
    Ok(ids(task, KIND)[EFFECTIVE].load(Relaxed))
}

pub fn get_res<const KIND: bool>(task: &mut Task, r: Place, e: Place, s: Place) -> Result<()> {
    let mut pairs = [r, e, s].into_iter().zip(ids(task, KIND));
    pairs.try_for_each(|(place, id)| place.write(&id.load(Relaxed)))
}

pub fn set<const KIND: bool>(task: &mut Task, id: u32) -> Result<()> {
    change(task, KIND, IdChange::Plain, [id, KEEP_ID, KEEP_ID])
}

pub fn set_re<const KIND: bool>(task: &mut Task, real: u32, effective: u32) -> Result<()> {
    change(task, KIND, IdChange::RealEffective, [real, effective, KEEP_ID])
}

pub fn set_res<const KIND: bool>(task: &mut Task, r: u32, e: u32, s: u32) -> Result<()> {
    change(task, KIND, IdChange::RealEffectiveSaved, [r, e, s])
}

/// Linux returns the old id, whether or not it allowed the change.
pub fn set_fs<const KIND: bool>(task: &mut Task, id: u32) -> Result<u32> {
    let old = ids(task, KIND)[FILE_SYSTEM].load(Relaxed);
    match change(task, KIND, IdChange::FileSystem, [id, KEEP_ID, KEEP_ID]) {
        Ok(()) | Err(Errno::EPERM) => Ok(old),
        Err(errno) => Err(errno),
    }
}

pub fn getgroups(_: &mut Task, count: i32, into: UserPtr<u8>) -> Result<usize> {
    require(count >= 0)?;
    let len = (count as usize).min(MAX_GROUPS) * size_of::<u32>();
    PROCESSES.groups(LeaseMut::application(into.address(), len))
}

pub fn setgroups(task: &mut Task, count: u32, from: UserPtr<u8>) -> Result<()> {
    let groups = Lease::application(from.address(), count as usize * size_of::<u32>());
    changing(task, || PROCESSES.set_groups(groups))
}
