//! `ip link`.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::netlink::*;
use tessera_interfaces::Result;
use tessera_runtime::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::message::{Answer, Attributes};
use super::requests::{Request, Verb};
use crate::ip::{Interface, Name, Stack};

pub const KIND: u16 = RTM_NEWLINK as u16;
const NAME: u16 = IFLA_IFNAME as u16;
const MTU: u16 = IFLA_MTU as u16;
const QUEUE_LENGTH: u16 = IFLA_TXQLEN as u16;

/// `struct ifinfomsg`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Info {
    family: u16,
    hardware: u16,
    index: u32,
    flags: u32,
    change: u32,
}

fn describe(link: &Interface) -> Answer {
    // `struct rtnl_link_stats64` starts with each count of what came, and of what went.
    let (received, sent) = (link.received.read(), link.sent.read());
    let count = |at: usize| [received, sent][at % 2].get(at / 2).copied().unwrap_or(0);
    let (hardware, index, flags) = (link.hardware_type(), link.index, link.flags());
    Answer::new(KIND, &Info { family: 0, hardware, index, flags, change: 0 })
        .with(NAME, link.name().with_nul())
        .with(QUEUE_LENGTH, &link.queue_length.load(Relaxed))
        .with(IFLA_OPERSTATE as u16, &link.operational_state().0)
        .with(IFLA_LINKMODE as u16, &0_u8)
        .with(MTU, &link.mtu())
        .with(IFLA_GROUP as u16, &0_u32)
        .with(IFLA_CARRIER as u16, &link.has_carrier())
        .with(IFLA_QDISC as u16, b"noqueue\0")
        .with(IFLA_ADDRESS as u16, &link.hardware_address())
        .with(IFLA_BROADCAST as u16, &link.hardware_broadcast())
        .with(IFLA_STATS64 as u16, &core::array::from_fn::<u64, 25, _>(count))
        .with(IFLA_STATS as u16, &core::array::from_fn::<u32, 24, _>(|at| count(at) as u32))
}

pub fn dump(ip: &Stack, emit: &mut dyn FnMut(Answer)) {
    ip.interfaces().map(describe).for_each(emit);
}

/// A link is found by its index, or else by its name. None can be made or removed.
pub fn serve(request: &Request<'_>) -> Result<Option<Answer>> {
    let (ip, (info, attributes)) = (request.ip, Attributes::after::<Info>(request.body)?);
    let name = attributes.bytes(NAME).map(Name::new);
    let found = match name {
        Some(name) if info.index == 0 => ip.named(name),
        _ => ip.interface(info.index),
    };
    let link = match (request.verb, found) {
        (Verb::Get, found) => return Ok(Some(describe(found?))),
        (Verb::New, Ok(_)) if request.has(NLM_F_EXCL) => return Err(Errno::EEXIST),
        (Verb::New, Err(_)) if request.has(NLM_F_CREATE) => return Err(Errno::EOPNOTSUPP),
        (Verb::Delete, Ok(_)) => return Err(Errno::EOPNOTSUPP),
        (_, found) => found?,
    };
    attributes.only(&[NAME, MTU, QUEUE_LENGTH, IFLA_EXT_MASK as u16])?;
    let (mtu, queue_length) = (attributes.get(MTU)?, attributes.get(QUEUE_LENGTH)?);
    mtu.map_or(Ok(()), |mtu| ip.set_mtu(link, mtu))?;
    name.map_or(Ok(()), |name| ip.rename(link, name))?;
    queue_length.into_iter().for_each(|len| link.queue_length.store(len, Relaxed));
    // Old programs give no mask, and mean every flag.
    if (info.flags, info.change) != (0, 0) {
        ip.set_flags(link, info.flags, if info.change == 0 { !0 } else { info.change });
    }
    Ok(None)
}
