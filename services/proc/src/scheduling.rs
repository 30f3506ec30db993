//! Linux's scheduling policies, nice values and affinity, and the classes of service, in the core's terms.

use alloc::vec::Vec;

use linux_raw_sys::general::{
    CAP_SYS_NICE, PRIO_PGRP, PRIO_PROCESS, PRIO_USER, RLIMIT_NICE, RLIMIT_RTPRIO, SCHED_BATCH,
    SCHED_FIFO, SCHED_IDLE, SCHED_NORMAL, SCHED_RR,
};
use tessera_interfaces::processes::{Class, Policy};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::abi::call::{
    BACKGROUND_PRIORITY, DEFAULT_PRIORITY, DEFAULT_WEIGHT, INTERACTIVE_PRIORITY,
};
use tessera_runtime::abi::token::ThreadUpdate;
use tessera_runtime::native::threads;
use tessera_runtime::{Errno, ThreadId, Word, info};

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

/// The core's priority for a class, and the nice value that gives about as large a share.
fn rank(class: u32) -> Result<(u8, i32)> {
    Ok(match Class::from_word(class.into()).ok_or(Errno::EINVAL)? {
        Class::Interactive => (INTERACTIVE_PRIORITY, -12),
        Class::Default => (DEFAULT_PRIORITY, 0),
        Class::Background => (BACKGROUND_PRIORITY, 9),
    })
}

fn apply(thread: ThreadId, policy: Policy) -> Result<()> {
    let weight = if policy.kind == SCHED_IDLE { IDLE_WEIGHT } else { weight(policy.nice) };
    let priority = match policy.priority {
        0 => rank(policy.class)?.0.into(),
        real_time => u32::from(INTERACTIVE_PRIORITY) + real_time,
    };
    let settings = [
        (ThreadUpdate::WEIGHT, weight),
        (ThreadUpdate::TURN, policy.turn()),
        (ThreadUpdate::PRIORITY, priority),
    ];
    threads::update(&settings.map(|(field, value)| ThreadUpdate { thread, field, value }))
}

/// Turns a creator's traits into those of the new `thread`, and applies them. The core has given it
/// the creator's settings already, but they may have changed since.
pub fn bequeath(traits: &mut Traits, thread: ThreadId) -> Result<()> {
    traits.affinity.map_or(Ok(()), |cores| confine(thread, cores))?;
    let Policy { kind, priority, nice, reset_on_fork, class } = traits.policy;
    if traits.policy == Policy::default() {
        return Ok(());
    }
    if reset_on_fork != 0 {
        let class = if class == Class::Interactive as u32 { Class::Default as u32 } else { class };
        let kept = Policy { kind, nice: nice.max(0), class, ..Policy::default() };
        traits.policy = if priority == 0 { kept } else { Policy::default() };
    }
    apply(thread, traits.policy)
}

impl Table {
    pub fn set_policy(&mut self, caller: ThreadId, target: i32, new: Policy) -> Result<()> {
        let id = self.named_thread(caller, target)?.id;
        self.check_policy(caller, id, new)?;
        apply(id, new).map(|()| self.threads[id].traits.policy = new)
    }

    pub fn set_class(
        &mut self,
        caller: ThreadId,
        id: Pid,
        whole: bool,
        class: Class,
    ) -> Result<()> {
        let threads = match whole {
            true => self.find_process(id)?.threads.clone(),
            false => [self.threads.find(id)?.id].into(),
        };
        let changed =
            |table: &Self, id| Policy { class: class as u32, ..table.threads[id].traits.policy };
        threads.first().ok_or(Errno::ESRCH)?;
        threads.iter().try_for_each(|&id| self.check_policy(caller, id, changed(self, id)))?;
        threads.into_iter().try_for_each(|id| {
            self.threads[id].traits.policy = changed(self, id);
            apply(id, self.threads[id].traits.policy)
        })
    }

    fn check_policy(&self, caller: ThreadId, id: ThreadId, new: Policy) -> Result<()> {
        let (thread, credentials) = (&self.threads[id], self.credentials(caller)?);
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
        let (old, limits) = (thread.traits.policy, &self.processes[thread.process].limits);
        let (class, old_class) = (rank(new.class)?, rank(old.class)?);
        let real_time_limit = limits[RLIMIT_RTPRIO].soft;
        let more_share = new.nice < old.nice || old.kind == SCHED_IDLE && new.kind != SCHED_IDLE;
        let needs_privilege = more_share && (20 - new.nice) as u64 > limits[RLIMIT_NICE].soft
            || class > old_class && (20 - class.1) as u64 > limits[RLIMIT_NICE].soft
            || new.priority != 0 && new.kind != old.kind && real_time_limit == 0
            || new.priority > old.priority && u64::from(new.priority) > real_time_limit
            || new.reset_on_fork < old.reset_on_fork;
        if !credentials.may_schedule(&thread.traits.credentials)
            || needs_privilege && !credentials.has(CAP_SYS_NICE)
        {
            return Err(Errno::EPERM);
        }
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
