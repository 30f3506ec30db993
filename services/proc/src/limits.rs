//! Resource limits.

use core::ops::{Index, IndexMut};
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    CAP_SYS_RESOURCE, RLIM_NLIMITS, RLIMIT_CORE, RLIMIT_CPU, RLIMIT_MEMLOCK, RLIMIT_MSGQUEUE,
    RLIMIT_NICE, RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_RTPRIO, RLIMIT_SIGPENDING, RLIMIT_STACK,
};
use tessera_interfaces::Result;
use tessera_interfaces::processes::{Limit, MAX_FILES, Persona, max_threads};
use tessera_runtime::{Errno, ThreadId};

use crate::table::Table;

pub const UNLIMITED: u64 = u64::MAX;

#[derive(Clone)]
pub struct Limits(pub [Limit; RLIM_NLIMITS as usize]);

impl Default for Limits {
    /// Those that Linux gives process 1.
    fn default() -> Self {
        let mut limits = Self([Limit { soft: UNLIMITED, hard: UNLIMITED }; _]);
        let tasks = max_threads() as u64 / 2;
        for (resource, soft, hard) in [
            (RLIMIT_STACK, 8 << 20, UNLIMITED),
            (RLIMIT_CORE, 0, UNLIMITED),
            (RLIMIT_NPROC, tasks, tasks),
            (RLIMIT_NOFILE, 1024, 4096),
            (RLIMIT_MEMLOCK, 8 << 20, 8 << 20),
            (RLIMIT_SIGPENDING, tasks, tasks),
            (RLIMIT_MSGQUEUE, 819_200, 819_200),
            (RLIMIT_NICE, 0, 0),
            (RLIMIT_RTPRIO, 0, 0),
        ] {
            limits[resource] = Limit { soft, hard };
        }
        limits
    }
}

impl Limits {
    pub fn publish(&self, persona: &Persona) {
        persona
            .limits
            .iter()
            .zip(&self.0)
            .for_each(|(field, limit)| field.store(limit.soft, Relaxed));
    }
}

impl Index<u32> for Limits {
    type Output = Limit;

    fn index(&self, resource: u32) -> &Limit {
        &self.0[resource as usize]
    }
}

impl IndexMut<u32> for Limits {
    fn index_mut(&mut self, resource: u32) -> &mut Limit {
        &mut self.0[resource as usize]
    }
}

impl Table {
    /// `prlimit`. Returns the old limit.
    pub fn limit(
        &mut self,
        caller: ThreadId,
        target: i32,
        resource: u32,
        new: Option<Limit>,
    ) -> Result<Limit> {
        let (own, process) = (self.threads.get(caller)?, self.named_process(caller, target)?);
        let (pid, credentials) = (process.pid, &own.traits.credentials);
        let (uid, gid) = (credentials.user.real, credentials.group.real);
        if pid != own.process && !self.traits_of(process).credentials.holds_only(uid, gid) {
            credentials.require(CAP_SYS_RESOURCE)?;
        }
        if resource >= RLIM_NLIMITS {
            return Err(Errno::EINVAL);
        }
        let old = process.limits[resource];
        let Some(new) = new else { return Ok(old) };
        if new.soft > new.hard {
            return Err(Errno::EINVAL);
        }
        if resource == RLIMIT_NOFILE && new.hard > MAX_FILES {
            return Err(Errno::EPERM);
        }
        if new.hard > old.hard {
            credentials.require(CAP_SYS_RESOURCE)?;
        }
        self.threads_of(process)
            .for_each(|t| t.persona.limits[resource as usize].store(new.soft, Relaxed));
        self.processes[pid].limits[resource] = new;
        if resource == RLIMIT_CPU {
            self.watch_cpu_limit(pid);
        }
        Ok(old)
    }
}
