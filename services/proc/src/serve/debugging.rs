//! `ptrace` and core dumps, for the shim.

use tessera_interfaces::debugging::{Debugging, Pace, Reason, Registers, Stopped};
use tessera_interfaces::files::At;
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::thread::current;

use crate::Proc;

impl Debugging for Proc {
    fn stop(
        &self,
        reason: Reason,
        message: u64,
        registers: &Registers,
        resumed: &mut Registers,
    ) -> Result<Pace> {
        self.trap(current(), reason, message, registers, resumed)
    }

    fn dump(&self, at: At, registers: &Registers) -> Result<()> {
        self.join_dump(current(), at, registers)
    }

    fn request(&self, request: u32, tracee: i32, address: u64, data: u64) -> Result<()> {
        self.table.lock().request(current(), request, Pid(tracee as u32), address, data)
    }

    fn examine(&self, tracee: i32, stopped: &mut Stopped) -> Result<()> {
        self.table.lock().examine(current(), Pid(tracee as u32), stopped)
    }

    fn set_registers(&self, tracee: i32, registers: &Registers) -> Result<()> {
        self.table.lock().set_registers(current(), Pid(tracee as u32), registers)
    }

    fn set_info(&self, tracee: i32, info: &SignalInfo) -> Result<()> {
        self.table.lock().set_stop_info(current(), Pid(tracee as u32), *info)
    }

    fn queued(&self, tracee: i32, shared: bool, index: u64, info: &mut SignalInfo) -> Result<bool> {
        let found = self.table.lock().queued(current(), Pid(tracee as u32), shared, index)?;
        *info = found.unwrap_or_default();
        Ok(found.is_some())
    }
}
