//! Linux's scheduling policies, nice values and affinity, in the core's terms.

use alloc::vec::Vec;

use linux_raw_sys::general::{
    CAP_SYS_NICE, PRIO_PGRP, PRIO_PROCESS, PRIO_USER, RLIMIT_NICE, RLIMIT_RTPRIO, SCHED_BATCH,
    SCHED_FIFO, SCHED_IDLE, SCHED_NORMAL, SCHED_RR,
};
use tessera_interfaces::processes::Policy;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::abi::call::{DEFAULT_PRIORITY, DEFAULT_WEIGHT};
use tessera_runtime::abi::token::ThreadUpdate;
use tessera_runtime::native::threads;
use tessera_runtime::{Errno, ThreadId, info};

use crate::table::Table;
use crate::task::Traits;

const IDLE_WEIGHT: u32 = 3;

pub fn all_cores() -> u32 {
    ((1u64 << info().cpus) - 1) as u32
}

fn confine(thread: ThreadId, cores: u32) -> Result<()> {
    threads::update(&[ThreadUpdate { thread, field: ThreadUpdate::AFFINITY, value: cores }])
}

/// Each step of niceness is a factor of 1.25.
fn weight(nice: i32) -> u32 {
    let (four, five) = (4u64.pow(nice.unsigned_abs()), 5u64.pow(nice.unsigned_abs()));
    let (over, under) = if nice < 0 { (five, four) } else { (four, five) };
    ((u64::from(DEFAULT_WEIGHT) * over + under / 2) / under) as u32
}

fn apply(thread: ThreadId, policy: Policy) -> Result<()> {
    let weight = if policy.kind == SCHED_IDLE { IDLE_WEIGHT } else { weight(policy.nice) };
    let settings = [
        (ThreadUpdate::WEIGHT, weight),
        (ThreadUpdate::TURN, policy.turn()),
        (ThreadUpdate::PRIORITY, u32::from(DEFAULT_PRIORITY) + policy.priority),
    ];
    threads::update(&settings.map(|(field, value)| ThreadUpdate { thread, field, value }))
}

/// Turns a creator's traits into those of the new `thread`, and applies them. The core has given it
/// the creator's settings already, but they may have changed since.
pub fn bequeath(traits: &mut Traits, thread: ThreadId) -> Result<()> {
    traits.affinity.map_or(Ok(()), |cores| confine(thread, cores))?;
    let Policy { kind, priority, nice, reset_on_fork } = traits.policy;
    if traits.policy == Policy::default() {
        return Ok(());
    }
    if reset_on_fork != 0 {
        let kept = Policy { kind, nice: nice.max(0), ..Policy::default() };
        traits.policy = if priority == 0 { kept } else { Policy::default() };
    }
    apply(thread, traits.policy)
}

impl Table {
    pub fn set_policy(&mut self, caller: ThreadId, target: i32, new: Policy) -> Result<()> {
        let (thread, credentials) = (self.named_thread(caller, target)?, self.credentials(caller)?);
        let priorities = match new.kind {
            SCHED_FIFO | SCHED_RR => 1..=99,
            SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE => 0..=0,
            _ => return Err(Errno::EINVAL),
        };
        if !priorities.contains(&new.priority)
            || !(-20..20).contains(&new.nice)
            || new.reset_on_fork > 1
        {
            return Err(Errno::EINVAL);
        }
        let (id, old, limits) =
            (thread.id, thread.traits.policy, &self.processes[thread.process].limits);
        let real_time_limit = limits[RLIMIT_RTPRIO].soft;
        let more_share = new.nice < old.nice || old.kind == SCHED_IDLE && new.kind != SCHED_IDLE;
        let needs_privilege = more_share && (20 - new.nice) as u64 > limits[RLIMIT_NICE].soft
            || new.priority != 0 && new.kind != old.kind && real_time_limit == 0
            || new.priority > old.priority && u64::from(new.priority) > real_time_limit
            || new.reset_on_fork < old.reset_on_fork;
        if !credentials.may_schedule(&thread.traits.credentials)
            || needs_privilege && !credentials.has(CAP_SYS_NICE)
        {
            return Err(Errno::EPERM);
        }
        apply(id, new)?;
        self.threads[id].traits.policy = new;
        Ok(())
    }

    pub fn select(&self, caller: ThreadId, which: u32, who: u32) -> Result<Vec<ThreadId>> {
        Ok(match which {
            PRIO_PROCESS => [self.named_thread(caller, who as i32)?.id].into(),
            PRIO_PGRP => {
                let group = if who == 0 { self.process_of(caller)?.group } else { Pid(who) };
                let members = self.groups.members(group);
                members.flat_map(|pid| self.processes[pid].threads.iter().copied()).collect()
            }
            PRIO_USER => {
                let user = if who == 0 { self.credentials(caller)?.user.real } else { who };
                let owned = self.threads.iter().filter(|t| t.traits.credentials.user.real == user);
                owned.map(|thread| thread.id).collect()
            }
            _ => return Err(Errno::EINVAL),
        })
    }

    pub fn nice(&self, caller: ThreadId, which: u32, who: u32) -> Result<i32> {
        let selected = self.select(caller, which, who)?;
        selected.iter().map(|&id| self.threads[id].traits.policy.nice).min().ok_or(Errno::ESRCH)
    }

    pub fn set_nice(&mut self, caller: ThreadId, which: u32, who: u32, nice: i32) -> Result<()> {
        let nice = nice.clamp(-20, 19);
        let credentials = self.threads.get(caller)?.traits.credentials.clone();
        let selected = self.select(caller, which, who)?;
        let mut result = if selected.is_empty() { Err(Errno::ESRCH) } else { Ok(()) };
        for id in selected {
            let thread = &mut self.threads[id];
            let within_limit =
                (20 - nice) as u64 <= self.processes[thread.process].limits[RLIMIT_NICE].soft;
            if !credentials.may_schedule(&thread.traits.credentials) {
                result = Err(Errno::EPERM);
            } else if nice < thread.traits.policy.nice
                && !within_limit
                && !credentials.has(CAP_SYS_NICE)
            {
                result = Err(Errno::EACCES);
            } else {
                thread.traits.policy.nice = nice;
                apply(id, thread.traits.policy)?;
            }
        }
        result
    }

    pub fn set_affinity(&mut self, caller: ThreadId, target: i32, cores: u64) -> Result<()> {
        let thread = self.named_thread(caller, target)?;
        if !self.credentials(caller)?.may_schedule(&thread.traits.credentials) {
            return Err(Errno::EPERM);
        }
        let (id, cores) = (thread.id, cores as u32 & all_cores());
        if cores == 0 {
            return Err(Errno::EINVAL);
        }
        confine(id, cores)?;
        self.threads[id].traits.affinity = Some(cores);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tessera_runtime::abi::call::MAX_WEIGHT;

    use super::*;

    #[test]
    fn weights_span_what_linux_gives_and_fit_the_core() {
        assert_eq!([0, 1, 5, 19].map(weight), [1024, 819, 336, 15]);
        assert!((88_000..MAX_WEIGHT).contains(&weight(-20)));
    }
}
