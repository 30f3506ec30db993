//! Limits on what a process may use, and accounts of what it has used.

use linux_raw_sys::general::{RUSAGE_CHILDREN, RUSAGE_SELF};
use tessera_interfaces::memory::SpaceUsage;
use tessera_interfaces::processes::{Limit, Usage};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::time;
use zerocopy::{Immutable, IntoBytes};

use crate::task::Task;
use crate::timespec::{NANOS_PER_SECOND, Timeval};
use crate::user::UserPtr;
use crate::{MEMORY, PROCESSES, Result};

/// `times` counts in hundredths of a second.
const NANOS_PER_TICK: u64 = NANOS_PER_SECOND / 100;

/// `struct rusage`.
#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
pub struct ResourceUsage {
    user_time: Timeval,
    system_time: Timeval,
    /// In kilobytes.
    peak_resident: u64,
    sizes: [u64; 3],
    faults: u64,
    /// No fault needs a disk.
    uncounted: [u64; 7],
    waits: u64,
    preemptions: u64,
}

impl From<Usage> for ResourceUsage {
    fn from(usage: Usage) -> Self {
        let Usage { cpu_time, system_time, waits, preemptions, faults, .. } = usage;
        let peak_resident = usage.peak_resident * (PAGE_SIZE as u64 / 1024);
        let [user_time, system_time] =
            [cpu_time - system_time, system_time].map(Timeval::from_nanos);
        Self {
            user_time,
            system_time,
            peak_resident,
            faults,
            waits,
            preemptions,
            ..Self::default()
        }
    }
}

fn usage(who: i32) -> Result<Usage> {
    let mut usage = Usage::default();
    PROCESSES.usage(who, &mut usage)?;
    Ok(usage)
}

pub fn getrusage(task: &mut Task, who: i32, into: UserPtr<ResourceUsage>) -> Result<()> {
    let (mut usage, mut pages) = (usage(who)?, SpaceUsage::default());
    if who != RUSAGE_CHILDREN {
        MEMORY.usage(task.space.id, &mut pages)?;
        usage.peak_resident = usage.peak_resident.max(pages.peak_resident);
    }
    into.write(&usage.into())
}

pub fn times(_: &mut Task, into: UserPtr<[[u64; 2]; 2]>) -> Result<u64> {
    let ticks = |Usage { cpu_time, system_time, .. }| {
        [cpu_time - system_time, system_time].map(|time| time / NANOS_PER_TICK)
    };
    into.write_optional(&[usage(RUSAGE_SELF as i32)?, usage(RUSAGE_CHILDREN)?].map(ticks))?;
    Ok(time::now().0 / NANOS_PER_TICK)
}

fn exchange_limit(process: i32, resource: u32, new: Option<Limit>) -> Result<Limit> {
    let (Limit { soft, hard }, mut old) = (new.unwrap_or_default(), Limit::default());
    PROCESSES.limit(process, resource, new.is_some(), soft, hard, &mut old)?;
    Ok(old)
}

pub fn prlimit(
    _: &mut Task,
    process: i32,
    resource: u32,
    new: UserPtr<Limit>,
    old: UserPtr<Limit>,
) -> Result<()> {
    old.write_optional(&exchange_limit(process, resource, new.read_optional()?)?)
}

pub fn getrlimit(_: &mut Task, resource: u32, into: UserPtr<Limit>) -> Result<()> {
    into.write(&exchange_limit(0, resource, None)?)
}

pub fn setrlimit(_: &mut Task, resource: u32, new: UserPtr<Limit>) -> Result<()> {
    exchange_limit(0, resource, Some(new.read()?)).map(drop)
}
