//! Job control, for tty.

use tessera_interfaces::jobs::{Caller, Jobs, Recipient};
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::thread::current;

use crate::Proc;
use crate::signal::Signal;

impl Jobs for Proc {
    fn caller(&self, caller: &mut Caller) -> Result<()> {
        let table = self.table.lock();
        let thread = table.threads.get(current())?;
        let process = &table.processes[thread.process];
        *caller = Caller {
            process: process.pid,
            group: process.group,
            session: process.session,
            euid: thread.traits.credentials.user.effective,
            capabilities: thread.traits.credentials.capabilities.effective,
            deaf_to: thread.blocked() | process.dispositions.ignored(),
        };
        Ok(())
    }

    fn signal_group(&self, group: Pid, signal: u32) -> Result<()> {
        self.table.lock().signal_group_from_kernel(group, Signal::new(signal)?)
    }

    fn signal_process(&self, process: Pid, signal: u32) -> Result<()> {
        let mut table = self.table.lock();
        table.processes.get(process)?;
        table.signal_from_kernel(process, Signal::new(signal)?);
        Ok(())
    }

    fn signal_owner(&self, recipient: &Recipient, info: &SignalInfo) -> Result<()> {
        self.table.lock().signal_owner(recipient, info)
    }

    fn session_of(&self, group: Pid) -> Result<Pid> {
        self.table.lock().groups.session_of(group)
    }

    fn is_orphaned(&self, group: Pid) -> Result<bool> {
        Ok(self.table.lock().is_orphaned(group))
    }
}
