//! Native calls that make and end channels.

use tessera_abi::Error;
use tessera_abi::call::{CHANNEL, ChannelId, LIFECYCLE, Reply, Slot};

use super::capabilities::held;
use super::{DONE, Request, value};
use crate::{Result, channels, domain, rpc};

pub fn create(request: Request) -> Result<Reply> {
    let (&[slot, len, ..], client) = (request.words(), request.caller);
    let (slot, capability) = held(request, slot)?;
    let route = client.info.routes.get(usize::from(slot.0.wrapping_sub(Slot::FIRST_ROUTE.0)));
    let index = route.and_then(|route| route.channel.checked_sub(1));
    let (index, server) = index.zip(domain::server(capability)).ok_or(Error::Denied)?;
    let id = channels::create(index as usize, [client, server], len)?;
    let words = [id.0, capability.interface().into(), len, client.id as u64];
    let reply = rpc::upcall(server, LIFECYCLE, CHANNEL, words, request.call.stack);
    if reply.status() != 0 {
        let _ = channels::close(id, client, true);
        return Ok(Reply::failed(reply.status()));
    }
    Ok(value(id.0))
}

pub fn close(request: Request) -> Result<Reply> {
    let &[id, leaves, ..] = request.words();
    channels::close(ChannelId(id), request.caller, leaves != 0).map(|()| DONE)
}

pub fn join(request: Request) -> Result<Reply> {
    channels::join(ChannelId(request.words()[0]), request.caller).map(|()| DONE)
}
