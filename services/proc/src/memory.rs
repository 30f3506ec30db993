//! What mem is told of processes, and the killing that it asks for.

use alloc::vec::Vec;

use linux_raw_sys::general::{
    CAP_SYS_RESOURCE, RLIMIT_AS, RLIMIT_DATA, RLIMIT_MEMLOCK, RLIMIT_STACK,
};
use tessera_interfaces::memory::{OOM_EXEMPT, Settings, Victims};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::account::Event;
use tessera_runtime::{Errno, SpaceId, ThreadId, log};

use crate::Proc;
use crate::signal::Signal;
use crate::table::{INIT, Table};
use crate::task::Process;

/// The limits that mem enforces, in the order of [`Settings`].
pub const LIMITS: [u32; 4] = [RLIMIT_AS, RLIMIT_DATA, RLIMIT_STACK, RLIMIT_MEMLOCK];

impl Process {
    pub fn settings(&self) -> Settings {
        let [mapped, data, stack, locked] = LIMITS.map(|resource| self.limits[resource].soft);
        Settings { mapped, data, stack, locked, adjustment: self.oom_adjustment.value }
    }
}

/// `oom_score_adj`.
#[derive(Clone, Copy, Default)]
pub struct Adjustment {
    pub value: i64,
    /// It takes privilege to go below this.
    pub floor: i64,
}

impl Table {
    /// Returns the process that it changed.
    pub fn adjust_badness(&mut self, caller: ThreadId, id: Pid, value: i64) -> Result<Pid> {
        if !(OOM_EXEMPT..=-OOM_EXEMPT).contains(&value) {
            return Err(Errno::EINVAL);
        }
        let privileged = self.credentials(caller)?.has(CAP_SYS_RESOURCE);
        let pid = self.find_process(id)?.pid;
        let adjustment = &mut self.processes[pid].oom_adjustment;
        if !privileged && value < adjustment.floor {
            return Err(Errno::EACCES);
        }
        *adjustment =
            Adjustment { value, floor: if privileged { value } else { adjustment.floor } };
        Ok(pid)
    }

    /// Those of a process's own space. The child of a `vfork` has none until its `exec`.
    fn space_settings(&self, pid: Pid) -> Option<(SpaceId, Settings)> {
        let process = self.processes.get(pid).ok().filter(|process| !process.is_zombie())?;
        let borrowed = self.processes.get(process.parent).is_ok_and(|p| p.space == process.space);
        (!borrowed).then(|| (process.space, process.settings()))
    }
}

impl Proc {
    /// Tells mem of a process's settings. Of two callers, the later one's must stand.
    pub(crate) fn configure_space(&self, pid: Pid) {
        let mut sent = None;
        loop {
            let wanted = self.table.lock().space_settings(pid);
            let Some((space, settings)) = wanted.filter(|_| wanted != sent) else { return };
            // It fails only if the space has gone.
            let _ = self.memory.configure(space, &settings);
            sent = wanted;
        }
    }
}

impl Victims for Proc {
    fn kill(&self, space: SpaceId) -> Result<()> {
        let mut table = self.table.lock();
        let all = table.processes.pids_from(INIT);
        let doomed: Vec<Pid> = all.filter(|&pid| table.processes[pid].space == space).collect();
        match doomed.first() {
            None => return Err(Errno::ESRCH),
            Some(&INIT) => return Err(Errno::EPERM),
            Some(&first) => table.processes[first].membership.budget().note(Event::Kill),
        }
        doomed.iter().for_each(|&pid| table.signal_from_kernel(pid, Signal::KILL));
        drop(table);
        log!("out of memory: killed process {}", doomed[0].0);
        Ok(())
    }
}
