//! Calls on the scheduler.

use linux_raw_sys::general::{
    SCHED_BATCH, SCHED_DEADLINE, SCHED_FIFO, SCHED_FLAG_ALL, SCHED_FLAG_KEEP_PARAMS,
    SCHED_FLAG_KEEP_POLICY, SCHED_FLAG_RESET_ON_FORK, SCHED_FLAG_UTIL_CLAMP, SCHED_IDLE,
    SCHED_NORMAL, SCHED_RESET_ON_FORK, SCHED_RR,
};
use tessera_interfaces::processes::Policy;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Errno, thread};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::task::Task;
use crate::timespec::Timespec;
use crate::user::{UserPtr, require};
use crate::{PROCESSES, Result};

/// `getpriority` returns this less the nice value, which keeps it positive.
const NICE_BIAS: i32 = 20;

pub fn sched_yield(_: &mut Task) -> Result<()> {
    thread::yield_now();
    Ok(())
}

pub fn getcpu(_: &mut Task, cpu: UserPtr<u32>, node: UserPtr<u32>) -> Result<()> {
    cpu.write_optional(&(thread::cpu() as u32)).and(node.write_optional(&0))
}

pub fn getaffinity(_: &mut Task, thread: i32, len: u32, into: UserPtr<u64>) -> Result<usize> {
    require(len != 0 && (len as usize).is_multiple_of(size_of::<u64>()))?;
    into.write(&PROCESSES.affinity(thread)?)?;
    Ok(size_of::<u64>())
}

pub fn setaffinity(_: &mut Task, thread: i32, len: u32, from: UserPtr<u8>) -> Result<()> {
    let mut cores = [0; size_of::<u64>()];
    from.read_slice(&mut cores[..size_of::<u64>().min(len as usize)])?;
    PROCESSES.set_affinity(thread, u64::from_le_bytes(cores))
}

pub fn getpriority(_: &mut Task, which: u32, who: u32) -> Result<i32> {
    PROCESSES.nice(which, who).map(|nice| NICE_BIAS - nice)
}

pub fn setpriority(_: &mut Task, which: u32, who: u32, nice: i32) -> Result<()> {
    PROCESSES.set_nice(which, who, nice)
}

/// The first version of `struct sched_attr`, and the fields that the second adds.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
pub struct Attributes {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    deadline: [u64; 3],
    clamps: [u32; 2],
}

const FIRST_SIZE: usize = 48;

fn policy_of(thread: i32) -> Result<Policy> {
    let mut policy = Policy::default();
    require(thread >= 0)?;
    PROCESSES.policy(thread, &mut policy).map(|()| policy)
}

pub fn getscheduler(_: &mut Task, thread: i32) -> Result<u32> {
    policy_of(thread).map(|policy| policy.kind | (policy.reset_on_fork * SCHED_RESET_ON_FORK))
}

pub fn setscheduler(_: &mut Task, thread: i32, kind: u32, from: UserPtr<u32>) -> Result<()> {
    require(kind as i32 >= 0 && thread >= 0 && !from.is_null())?;
    let (priority, reset_on_fork) = (from.read()?, (kind & SCHED_RESET_ON_FORK != 0).into());
    let kind = kind & !SCHED_RESET_ON_FORK;
    PROCESSES.set_policy(thread, &Policy { kind, priority, reset_on_fork, ..policy_of(thread)? })
}

pub fn getparam(_: &mut Task, thread: i32, into: UserPtr<u32>) -> Result<()> {
    require(!into.is_null())?;
    into.write(&policy_of(thread)?.priority)
}

pub fn setparam(_: &mut Task, thread: i32, from: UserPtr<u32>) -> Result<()> {
    require(!from.is_null())?;
    PROCESSES.set_policy(thread, &Policy { priority: from.read()?, ..policy_of(thread)? })
}

pub fn getattr(_: &mut Task, thread: i32, into: UserPtr<u8>, size: u32, flags: u32) -> Result<()> {
    require(!into.is_null() && flags == 0 && (FIRST_SIZE..=PAGE_SIZE).contains(&(size as usize)))?;
    let Policy { kind, priority, nice, reset_on_fork, .. } = policy_of(thread)?;
    let size = size.min(size_of::<Attributes>() as u32);
    let nice = if priority == 0 { nice } else { 0 };
    let attributes = Attributes {
        size,
        policy: kind,
        flags: reset_on_fork.into(),
        nice,
        priority,
        ..Attributes::default()
    };
    into.write_slice(&attributes.as_bytes()[..size as usize])
}

pub fn setattr(_: &mut Task, thread: i32, from: UserPtr<u8>, flags: u32) -> Result<()> {
    require(!from.is_null() && thread >= 0 && flags == 0)?;
    let size = match from.cast::<u32>().read()? {
        0 => FIRST_SIZE,
        size => size as usize,
    };
    let (mut new, known) = (Attributes::default(), size.min(size_of::<Attributes>()));
    if !(FIRST_SIZE..=PAGE_SIZE).contains(&size)
        || from.at(known).read_vec(size - known)?.iter().any(|&byte| byte != 0)
    {
        let _ = from.cast().write(&(size_of::<Attributes>() as u32));
        return Err(Errno::E2BIG);
    }
    from.read_slice(&mut new.as_mut_bytes()[..known])?;
    let (mut policy, has) = (policy_of(thread)?, |flag: u32| new.flags & u64::from(flag) != 0);
    require(new.flags & !u64::from(SCHED_FLAG_ALL) == 0)?;
    if has(SCHED_FLAG_UTIL_CLAMP) {
        return Err(Errno::EOPNOTSUPP);
    }
    if !has(SCHED_FLAG_KEEP_POLICY) {
        (policy.kind, policy.reset_on_fork) = (new.policy, has(SCHED_FLAG_RESET_ON_FORK).into());
    }
    if !has(SCHED_FLAG_KEEP_PARAMS) {
        policy.priority = new.priority;
        if matches!(policy.kind, SCHED_NORMAL | SCHED_BATCH) {
            policy.nice = new.nice.clamp(-20, 19);
        }
    }
    PROCESSES.set_policy(thread, &policy)
}

pub fn interval(_: &mut Task, thread: i32, into: UserPtr<Timespec>) -> Result<()> {
    into.write(&Timespec::from_nanos(policy_of(thread)?.turn().into()))
}

pub fn priority_max(_: &mut Task, policy: u32) -> Result<u32> {
    match policy {
        SCHED_FIFO | SCHED_RR => Ok(99),
        SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE | SCHED_DEADLINE => Ok(0),
        _ => Err(Errno::EINVAL),
    }
}

pub fn priority_min(task: &mut Task, policy: u32) -> Result<u32> {
    priority_max(task, policy).map(|max| max.min(1))
}
