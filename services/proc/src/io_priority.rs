//! Threads' I/O priorities. They are kept and inherited; there is no queue of requests to order.

use linux_raw_sys::general::{CAP_SYS_ADMIN, CAP_SYS_NICE, PRIO_PROCESS};
use tessera_interfaces::Result;
use tessera_runtime::{Errno, ThreadId};

use crate::table::Table;
use crate::task::Traits;

const CLASS_SHIFT: u32 = 13;
const LEVEL_MASK: u16 = 7;
const NONE: u16 = 0;
const REAL_TIME: u16 = 1;
const BEST_EFFORT: u16 = 2;
const IDLE: u16 = 3;

/// One that has not been set follows the nice value.
fn in_effect(traits: &Traits) -> u16 {
    match traits.io_priority >> CLASS_SHIFT {
        NONE => BEST_EFFORT << CLASS_SHIFT | ((traits.policy.nice + 20) / 5) as u16,
        _ => traits.io_priority,
    }
}

/// Each `IOPRIO_WHO_*` is one more than its `PRIO_*`.
fn selector(which: u32) -> u32 {
    which.wrapping_sub(1)
}

impl Table {
    pub fn io_priority(&self, caller: ThreadId, which: u32, who: u32) -> Result<u32> {
        let selected = self.select(caller, selector(which), who)?;
        let priorities = selected.iter().map(|&id| &self.threads[id].traits).map(|traits| {
            if selector(which) == PRIO_PROCESS { traits.io_priority } else { in_effect(traits) }
        });
        priorities.min().map(u32::from).ok_or(Errno::ESRCH)
    }

    pub fn set_io_priority(
        &mut self,
        caller: ThreadId,
        which: u32,
        who: u32,
        priority: u16,
    ) -> Result<()> {
        let own = self.threads.get(caller)?.traits.credentials.clone();
        match priority >> CLASS_SHIFT {
            REAL_TIME => own.require(CAP_SYS_ADMIN).or(own.require(CAP_SYS_NICE))?,
            NONE if priority & LEVEL_MASK == 0 => {}
            BEST_EFFORT | IDLE => {}
            _ => return Err(Errno::EINVAL),
        }
        let selected = self.select(caller, selector(which), who)?;
        for &id in &selected {
            let traits = &mut self.threads[id].traits;
            if ![own.user.real, own.user.effective].contains(&traits.credentials.user.real) {
                own.require(CAP_SYS_NICE)?;
            }
            traits.io_priority = priority;
        }
        if selected.is_empty() { Err(Errno::ESRCH) } else { Ok(()) }
    }
}
