//! Calls on the scheduler. Every thread's policy is `SCHED_OTHER`.

use linux_raw_sys::general::{
    SCHED_BATCH, SCHED_DEADLINE, SCHED_FIFO, SCHED_IDLE, SCHED_NORMAL, SCHED_RR,
};
use tessera_runtime::{Errno, thread};

use crate::task::Task;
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

pub fn getscheduler(_: &mut Task, thread: i32) -> Result<u32> {
    require(thread >= 0)?;
    PROCESSES.affinity(thread).and(Ok(SCHED_NORMAL))
}

pub fn setscheduler(task: &mut Task, thread: i32, policy: u32, from: UserPtr<u32>) -> Result<()> {
    require(!from.is_null())?;
    let priority = from.read()?;
    let current = getscheduler(task, thread)?;
    require((priority_min(task, policy)?..=priority_max(task, policy)?).contains(&priority))?;
    if policy == current { Ok(()) } else { Err(Errno::EPERM) }
}

pub fn getparam(task: &mut Task, thread: i32, into: UserPtr<u32>) -> Result<()> {
    require(!into.is_null())?;
    getscheduler(task, thread).and_then(|_| into.write(&0))
}

pub fn setparam(task: &mut Task, thread: i32, from: UserPtr<u32>) -> Result<()> {
    setscheduler(task, thread, SCHED_NORMAL, from)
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
