//! Nice values and affinity. The core's priorities are strict, so a nice value is only recorded:
//! as a priority it would starve other programs.

use alloc::vec::Vec;

use linux_raw_sys::general::{CAP_SYS_NICE, PRIO_PGRP, PRIO_PROCESS, PRIO_USER, RLIMIT_NICE};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::abi::token::ThreadUpdate;
use tessera_runtime::native::threads;
use tessera_runtime::{Errno, ThreadId, info};

use crate::table::Table;

pub fn all_cores() -> u32 {
    ((1u64 << info().cpus) - 1) as u32
}

pub fn confine(thread: ThreadId, cores: u32) -> Result<()> {
    threads::update(&[ThreadUpdate { thread, field: ThreadUpdate::AFFINITY, value: cores }])
}

impl Table {
    fn select(&self, caller: ThreadId, which: u32, who: u32) -> Result<Vec<ThreadId>> {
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
        selected.iter().map(|&id| self.threads[id].traits.nice).min().ok_or(Errno::ESRCH)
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
            } else if nice < thread.traits.nice && !within_limit && !credentials.has(CAP_SYS_NICE) {
                result = Err(Errno::EACCES);
            } else {
                thread.traits.nice = nice;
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
