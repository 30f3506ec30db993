//! What sysv asks about, and does for, the thread that has called it.

use linux_raw_sys::general::SI_MESGQ;
use tessera_interfaces::sysv::Callers;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::thread::current;

use crate::Proc;
use crate::signal::Signal;

impl Callers for Proc {
    fn has_group(&self, group: u32) -> Result<bool> {
        Ok(self.table.lock().credentials(current())?.groups.binary_search(&group).is_ok())
    }

    fn announce_message(&self, process: Pid, signal: u32, value: u64) -> Result<()> {
        let (mut table, signal) = (self.table.lock(), Signal::new(signal)?);
        let sender = table.threads.get(current())?;
        let mut info =
            signal.sent_by(SI_MESGQ, sender.process, sender.traits.credentials.user.real);
        info.fields[1] = value;
        table.send_to_process(process, signal, &info)
    }
}
