//! Signals, for the shim.

use tessera_interfaces::signals::{Action, Delivery, Next, SignalInfo, Signals};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::Instant;
use tessera_runtime::thread::current;

use crate::Proc;
use crate::signal::Signal;

impl Signals for Proc {
    fn next(&self, delivery: &mut Delivery) -> Result<Next> {
        self.next_signal(current(), delivery)
    }

    fn action(&self, signal: u32, action: &mut Action) -> Result<()> {
        *action = self.table.lock().process_of(current())?.dispositions.get(Signal::new(signal)?);
        Ok(())
    }

    fn set_action(
        &self,
        signal: u32,
        handler: u64,
        flags: u64,
        restorer: u64,
        mask: u64,
        old: &mut Action,
    ) -> Result<()> {
        let new = Action { handler, flags, restorer, mask };
        *old = self.table.lock().set_action(current(), Signal::new(signal)?, new)?;
        Ok(())
    }

    fn kill(&self, target: i32, signal: u32) -> Result<()> {
        self.table.lock().kill(current(), target, signal)
    }

    fn kill_thread(&self, process: Pid, thread: Pid, signal: u32) -> Result<()> {
        self.table.lock().kill_thread(current(), process, thread, signal)
    }

    fn queue(&self, process: Pid, thread: Pid, info: &SignalInfo) -> Result<()> {
        self.table.lock().queue(current(), process, thread, info)
    }

    fn raise(&self, signal: u32) -> Result<()> {
        self.table.lock().raise(current(), Signal::new(signal)?)
    }

    fn force(&self, signal: u32, code: i32, address: u64, fatal: bool) -> Result<()> {
        let info = SignalInfo { signal, code, fields: [address, 0, 0, 0], ..SignalInfo::default() };
        self.table.lock().force(current(), &info, fatal)
    }

    fn take(&self, set: u64, deadline: Instant, info: &mut SignalInfo) -> Result<()> {
        *info = self.await_signal(current(), set, deadline)?;
        Ok(())
    }
}
