//! `ip neigh`.

use core::net::IpAddr;

use linux_raw_sys::netlink::*;
use tessera_interfaces::Result;
use tessera_runtime::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::message::{Answer, Attributes, family_of};
use super::requests::{Request, Verb};
use crate::ip::{Neighbour, Reach, Stack};

pub const KIND: u16 = RTM_NEWNEIGH as u16;
const ADDRESS: u16 = NDA_DST as u16;
const HARDWARE: u16 = NDA_LLADDR as u16;

/// `struct ndmsg`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Info {
    family: u8,
    padding: [u8; 3],
    index: u32,
    state: u16,
    flags: u8,
    kind: u8,
}

fn describe((index, address, neighbour): (u32, IpAddr, Neighbour)) -> Answer {
    let (family, state) = (family_of(address), neighbour.reach as u16);
    let flags = if neighbour.is_router { NTF_ROUTER as u8 } else { 0 };
    Answer::new(
        KIND,
        &Info { family, padding: [0; 3], index, state, flags, kind: RTN_UNICAST as u8 },
    )
    .with_address(ADDRESS, Some(address))
    .with_any(HARDWARE, neighbour.hardware.map(|hardware| hardware.0))
}

pub fn dump(ip: &Stack, emit: &mut dyn FnMut(Answer)) {
    ip.neighbours().into_iter().map(describe).for_each(emit);
}

pub fn serve(request: &Request<'_>) -> Result<Option<Answer>> {
    let (ip, (info, attributes)) = (request.ip, Attributes::after::<Info>(request.body)?);
    let address = attributes.address(ADDRESS, info.family)?.ok_or(Errno::EINVAL)?;
    let key = (ip.interface(info.index)?.index, address);
    match request.verb {
        Verb::Get => {
            let found = ip.neighbours().into_iter().find(|one| (one.0, one.1) == key);
            return found.map(|found| Some(describe(found))).ok_or(Errno::ENOENT);
        }
        Verb::Delete => ip.forget_neighbour(key.0, address)?,
        Verb::New if info.flags & NTF_PROXY as u8 == 0 => {
            let settable = [Reach::Permanent, Reach::Reachable, Reach::Stale];
            let reach = settable.into_iter().find(|reach| *reach as u16 == info.state);
            let hardware = attributes.get(HARDWARE)?.ok_or(Errno::EINVAL)?;
            let (may_create, may_replace) = (request.has(NLM_F_CREATE), !request.has(NLM_F_EXCL));
            ip.set_neighbour(
                key,
                (hardware, reach.ok_or(Errno::EOPNOTSUPP)?),
                may_create,
                may_replace,
            )?;
        }
        _ => return Err(Errno::EOPNOTSUPP),
    }
    Ok(None)
}
