//! Applications' page faults: served here if mem has said how in advance, and otherwise by mem.

use core::num::NonZeroU16;
use core::sync::atomic::Ordering::Relaxed;

use tessera_abi::call::{FAULTS, Slot};
use tessera_abi::layout::USER_END;
use tessera_abi::{Access, Error};
use tessera_hal::{Cpu, StaticRef};

use crate::domain::{self, Domain};
use crate::rpc;
use crate::thread::current;

static PAGER: StaticRef<Domain> = StaticRef::none();

/// The pager is whoever the system file routes the core's own `faults` interface to.
pub fn set_up() {
    let routes = (Slot::FIRST_ROUTE.0..Slot::FIRST_GRANTED.0)
        .map(|slot| domain::core().capabilities.get(Slot(slot)));
    PAGER.set(routes.filter(|route| route.interface() == FAULTS).find_map(domain::server));
    #[cfg(feature = "kernel-paging")]
    crate::kernel_paging::set_up();
}

/// Has the pager give RAM back. Returns whether it is worth looking for some.
pub fn ask_for_memory() -> bool {
    PAGER.get().is_some_and(|pager| rpc::upcall(pager, FAULTS, 1, [0; 4], 0).status() == 0)
}

/// After `Ok` the access is worth trying again. An error is the pager's status, for IC0 to read.
/// `stack` is the stack pointer of the domain that the thread is in.
pub fn resolve(address: u64, access: Access, stack: u64) -> Result<(), NonZeroU16> {
    const BAD_ADDRESS: NonZeroU16 = NonZeroU16::new(Error::BadAddress as u16).unwrap();
    let space = current().space().filter(|_| address < USER_END).ok_or(BAD_ADDRESS)?;
    let (cpu, faults) = (Cpu::current(), &current().record.faults);
    faults.store(faults.load(Relaxed) + 1, Relaxed);
    #[cfg(feature = "kernel-paging")]
    if crate::kernel_paging::serve(space, address, access, cpu.index()) {
        cpu.count(|counters| &counters.kernel_faults, 1);
        return Ok(());
    }
    cpu.count(|counters| &counters.pager_faults, 1);
    let arguments = [space.id().0.into(), address, access.bits().into(), cpu.index() as u64];
    NonZeroU16::new(
        rpc::upcall(PAGER.get().ok_or(BAD_ADDRESS)?, FAULTS, 0, arguments, stack).status(),
    )
    .map_or(Ok(()), Err)
}
