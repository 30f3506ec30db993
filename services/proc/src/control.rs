//! The options of `prctl` that belong to proc.

use linux_raw_sys::prctl::{
    PR_GET_CHILD_SUBREAPER, PR_GET_DUMPABLE, PR_GET_NO_NEW_PRIVS, PR_GET_PDEATHSIG,
    PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, PR_SET_NO_NEW_PRIVS, PR_SET_PDEATHSIG,
};
use tessera_interfaces::Result;
use tessera_runtime::ThreadId;

use crate::signal::Signal;
use crate::table::Table;

impl Table {
    pub fn control(&mut self, caller: ThreadId, option: u32, arguments: [u64; 4]) -> Result<u64> {
        let thread = self.threads.get_mut(caller)?;
        let process = &mut self.processes[thread.process];
        match (option, arguments) {
            (PR_GET_PDEATHSIG, _) => {
                return Ok(process.parent_death_signal.map_or(0, Signal::number).into());
            }
            (PR_GET_DUMPABLE, _) => return Ok(process.dumpable.into()),
            (PR_GET_CHILD_SUBREAPER, _) => return Ok(process.subreaper.into()),
            (PR_GET_NO_NEW_PRIVS, [0, 0, 0, 0]) => {
                return Ok(thread.traits.no_new_privileges.into());
            }
            (PR_SET_PDEATHSIG, [signal @ 0..=64, ..]) => {
                process.parent_death_signal = Signal::new(signal as u32).ok();
            }
            (PR_SET_DUMPABLE, [on @ (0 | 1), ..]) => process.dumpable = on == 1,
            (PR_SET_CHILD_SUBREAPER, [on, ..]) => process.subreaper = on != 0,
            (PR_SET_NO_NEW_PRIVS, [1, 0, 0, 0]) => thread.traits.no_new_privileges = true,
            _ => return self.change_credentials(caller, |new| new.control(option, arguments)),
        }
        Ok(0)
    }
}
