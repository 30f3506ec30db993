//! Native calls on a domain's own capability table.

use tessera_abi::Error;
use tessera_abi::call::{Reply, Rights, Slot};
use tessera_abi::layout::MAX_DOMAINS;
use tessera_guards::Guard;
use tessera_hal::SpinLock;
use tessera_structures::capability::{self, Capability, Table};

use super::{DONE, Request, narrow, value};
use crate::{Result, domain, token};

/// Held by whoever changes any table.
static DERIVATIONS: SpinLock<()> = SpinLock::new(());

fn tables() -> heapless::Vec<&'static Table, MAX_DOMAINS> {
    domain::all().map(|domain| &domain.capabilities).collect()
}

/// The capability that a word names, and its slot.
#[inline]
pub fn held(request: Request, word: u64) -> Result<(Slot, Capability)> {
    let slot = Slot(
        narrow(word).ok().filter(|&slot| usize::from(slot) < Slot::COUNT).ok_or(Error::Invalid)?,
    );
    Some((slot, request.caller.capabilities.get(slot)))
        .filter(|&(_, found)| found != Capability::EMPTY)
        .ok_or(Error::Denied)
}

pub fn inspect(request: Request) -> Result<Reply> {
    Ok(value(held(request, request.words()[0])?.1.rights().bits()))
}

pub fn grant(request: Request) -> Result<Reply> {
    let &[slot, rights, route, ..] = request.words();
    let _lock = DERIVATIONS.lock();
    let receiver = domain::server(held(request, route)?.1).ok_or(Error::Invalid)?;
    let rights = Rights::from_bits(narrow(rights)?).ok_or(Error::Invalid)?;
    let child = capability::derive(
        &tables(),
        (request.caller.id, held(request, slot)?.0),
        rights,
        receiver.id,
    )?;
    if token::update_holder(receiver).is_none() {
        receiver.capabilities.set(child, Capability::EMPTY);
        token::update_holder(receiver);
        return Err(Error::NoMemory);
    }
    Ok(value(child.0))
}

pub fn revoke(request: Request) -> Result<Reply> {
    let _lock = DERIVATIONS.lock();
    let ancestor = (request.caller.id, held(request, request.words()[0])?.0);
    if Guard::Revocation.is_on() {
        capability::revoke(&tables(), ancestor);
    }
    // Nobody has gained a token, so this needs no memory.
    domain::all().for_each(|domain| _ = token::update_holder(domain));
    Ok(DONE)
}
