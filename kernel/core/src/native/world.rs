//! Native calls of a kernel in the secure world, for the one domain that answers the normal world.

use tessera_abi::Error;
use tessera_abi::call::Reply;
use tessera_hal::device::Caching;
use tessera_hal::{self as hal, StaticRef};

use super::{DONE, Request};
use crate::domain::Domain;
use crate::{Result, boot, copy, devices, interrupts};

static FRONT: StaticRef<Domain> = StaticRef::none();

pub(super) fn join(Request { caller, .. }: Request) -> Result<Reply> {
    let shared = Some(boot::bundle().header.secure.shared).filter(|_| hal::IS_SECURE);
    let shared = shared.filter(|_| FRONT.get().is_none()).ok_or(Error::Invalid)?;
    let physical = shared.offset..shared.offset + shared.len;
    let address = devices::map_registers(caller, physical, 0..0, Caching::NonSecure)?;
    FRONT.set(Some(caller));
    Ok(Reply::ok(address, shared.len as u32))
}

pub(super) fn switch(request: Request) -> Result<Reply> {
    let &[a, b, c, d, next, ..] = request.words();
    FRONT.get().filter(|&front| core::ptr::eq(front, request.caller)).ok_or(Error::Invalid)?;
    copy::to_domain(request.caller, next, &hal::switch_world([a, b, c, d])).map(|()| DONE)
}

pub fn interrupt_is_pending() {
    FRONT.get().inspect(|front| interrupts::raise(front, 1));
}
