//! `personality`, and the options of `prctl` that belong to proc.

use linux_raw_sys::prctl::{
    PR_GET_CHILD_SUBREAPER, PR_GET_DUMPABLE, PR_GET_NO_NEW_PRIVS, PR_GET_PDEATHSIG,
    PR_GET_THP_DISABLE, PR_GET_TIMERSLACK, PR_GET_TIMING, PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE,
    PR_SET_NO_NEW_PRIVS, PR_SET_PDEATHSIG, PR_SET_THP_DISABLE, PR_SET_TIMERSLACK, PR_SET_TIMING,
    PR_TIMING_STATISTICAL,
};
use tessera_interfaces::Result;
use tessera_runtime::{Errno, ThreadId};

use crate::signal::Signal;
use crate::table::Table;

/// `ADDR_NO_RANDOMIZE`.
pub const NO_RANDOM_ADDRESSES: u32 = 0x4_0000;
/// `UNAME26`, `MMAP_PAGE_ZERO`, `ADDR_COMPAT_LAYOUT`, `READ_IMPLIES_EXEC` and `STICKY_TIMEOUTS`. The
/// other flags do nothing on a 64-bit Linux either.
const REFUSED_FLAGS: u32 = 0x2_0000 | 0x10_0000 | 0x20_0000 | 0x40_0000 | 0x400_0000;
const PER_LINUX32: u8 = 8;
const DEFAULT_TIMER_SLACK: u64 = 50_000;

impl Table {
    pub fn personality(&mut self, caller: ThreadId, new: u32) -> Result<u32> {
        let current = &mut self.threads.get_mut(caller)?.traits.personality;
        match new {
            u32::MAX => Ok(*current),
            _ if new & REFUSED_FLAGS != 0 || new as u8 == PER_LINUX32 => Err(Errno::EINVAL),
            _ => Ok(core::mem::replace(current, new)),
        }
    }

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
            (PR_GET_THP_DISABLE, [0, 0, 0, 0]) => return Ok(process.refuses_huge_pages.into()),
            (PR_GET_TIMERSLACK, _) if thread.traits.timer_slack == 0 => {
                return Ok(DEFAULT_TIMER_SLACK);
            }
            (PR_GET_TIMERSLACK, _) => return Ok(thread.traits.timer_slack),
            (PR_GET_TIMING, _) => return Ok(PR_TIMING_STATISTICAL.into()),
            (PR_SET_TIMING, [method, ..]) if method == PR_TIMING_STATISTICAL.into() => {}
            (PR_SET_THP_DISABLE, [on, 0, 0, 0]) => process.refuses_huge_pages = on != 0,
            (PR_SET_TIMERSLACK, [nanos, ..]) => thread.traits.timer_slack = nanos,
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
