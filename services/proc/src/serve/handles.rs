//! Process handles, for the shim.

use tessera_interfaces::process_handles::{Handle, ProcessHandles, Scope, Subject};
use tessera_interfaces::readiness::ListId;
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::thread::current;

use crate::Proc;

impl ProcessHandles for Proc {
    fn open(&self, id: i32, thread: bool) -> Result<Handle> {
        self.table.lock().open_handle(Pid(id as u32), thread)
    }

    fn watch(&self, handle: Handle, thread: bool, list: ListId, on: bool) -> Result<()> {
        self.table.lock().watch(handle, thread, list, on)
    }

    fn signal(&self, handle: Handle, scope: Scope, signal: u32, info: &[SignalInfo]) -> Result<()> {
        self.table.lock().signal_by_handle(current(), handle, scope, signal, info.first())
    }

    fn inspect(&self, handle: Handle, subject: &mut Subject) -> Result<()> {
        *subject = self.table.lock().inspect(current(), handle)?;
        Ok(())
    }
}
