//! Which signal the CPU's faults and exceptions become.

use linux_raw_sys::general::{
    BUS_ADRERR, SEGV_ACCERR, SEGV_MAPERR, SI_KERNEL, SIGBUS, SIGKILL, SIGSEGV,
};
use tessera_core::app::Trap;
use tessera_interfaces::memory::{FAULT_DENIED, FAULT_NO_MEMORY, FAULT_UNMAPPED};
use tessera_runtime::Errno;

use crate::arch;

#[derive(Clone, Copy, Default)]
pub struct Fault {
    pub signal: u32,
    /// `si_code` and `si_addr`.
    pub code: u32,
    pub address: u64,
    /// What the architecture's frame says of the cause.
    pub syndrome: arch::Syndrome,
}

impl Fault {
    pub(super) fn of(trap: Trap) -> Option<Self> {
        match trap {
            Trap::Call | Trap::Interrupted => None,
            Trap::Fault { address, access, status } => {
                let (signal, code) = match Errno::from_status(status) {
                    FAULT_UNMAPPED => (SIGSEGV, SEGV_MAPERR),
                    FAULT_DENIED => (SIGSEGV, SEGV_ACCERR),
                    FAULT_NO_MEMORY => (SIGKILL, SI_KERNEL),
                    Errno::EINTR => return None,
                    _ => (SIGBUS, BUS_ADRERR),
                };
                let denied = (signal, code) == (SIGSEGV, SEGV_ACCERR);
                Some(Self { signal, code, address, syndrome: arch::page_fault(access, denied) })
            }
            Trap::Exception { kind, address } => Some(arch::exception(kind, address)),
        }
    }
}
