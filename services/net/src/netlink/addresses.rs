//! `ip addr`.

use core::net::{IpAddr, Ipv4Addr};

use linux_raw_sys::netlink::*;
use tessera_interfaces::Result;
use tessera_runtime::{Errno, Instant};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::message::{Answer, Attributes, family_of};
use super::requests::{Request, Verb};
use crate::ip::routes::{Prefix, width};
use crate::ip::{Assigned, Name, Origin, Stack};
use crate::timers::{SECOND, seconds_until};

pub const KIND: u16 = RTM_NEWADDR as u16;
const PEER: u16 = IFA_ADDRESS as u16;
const LOCAL: u16 = IFA_LOCAL as u16;
const LABEL: u16 = IFA_LABEL as u16;
const BROADCAST: u16 = IFA_BROADCAST as u16;
const LIFETIMES: u16 = IFA_CACHEINFO as u16;
const FLAGS: u16 = IFA_FLAGS as u16;

/// `struct ifaddrmsg`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Info {
    family: u8,
    len: u8,
    flags: u8,
    scope: u8,
    index: u32,
}

fn describe(ip: &Stack, own: &Assigned) -> Answer {
    let (now, is_v4) = (ip.timers.now(), own.local.is_ipv4());
    let (family, flags) = (family_of(own.local), own.flags_at(now));
    let info = Info {
        family,
        len: own.subnet.len,
        flags: flags as u8,
        scope: own.scope,
        index: own.interface,
    };
    let mut answer = Answer::new(KIND, &info)
        .with_address(PEER, Some(own.subnet.address))
        .with_address(LOCAL, Some(own.local).filter(|local| is_v4 || *local != own.subnet.address))
        .with_address(BROADCAST, own.broadcast.map(IpAddr::V4));
    if let (true, Ok(interface)) = (is_v4, ip.interface(own.interface)) {
        answer = answer.with(LABEL, own.label.unwrap_or(interface.name()).with_nul());
    }
    let [preferred, valid] =
        [own.preferred_until, own.valid_until].map(|end| seconds_until(end, now));
    answer.with(FLAGS, &flags).with(LIFETIMES, &[preferred, valid, 0, 0])
}

pub fn dump(ip: &Stack, emit: &mut dyn FnMut(Answer)) {
    ip.addresses_in_order().iter().map(|own| describe(ip, own)).for_each(emit);
}

pub fn serve(request: &Request<'_>) -> Result<Option<Answer>> {
    let (ip, (info, attributes)) = (request.ip, Attributes::after::<Info>(request.body)?);
    let (local, peer) =
        (attributes.address(LOCAL, info.family)?, attributes.address(PEER, info.family)?);
    let (interface, label) = (ip.interface(info.index)?, attributes.bytes(LABEL).map(Name::new));
    if request.verb == Verb::Delete {
        let is_it = |own: &&Assigned| {
            (own.interface, family_of(own.local)) == (info.index, info.family)
                && local.is_none_or(|local| own.local == local)
                && peer.is_none_or(|peer| own.subnet.len == info.len && own.subnet.contains(peer))
                && label.is_none_or(|label| own.label.unwrap_or(interface.name()) == label)
        };
        return ip
            .remove_address(ip.addresses().iter().find(is_it).ok_or(Errno::EADDRNOTAVAIL)?)
            .map(|()| None);
    }
    if request.verb != Verb::New {
        return Err(Errno::EOPNOTSUPP);
    }
    attributes.only(&[PEER, LOCAL, LABEL, BROADCAST, LIFETIMES, FLAGS])?;
    let local = local.or(peer).filter(|local| info.len <= width(*local)).ok_or(Errno::EINVAL)?;
    let mut new = Assigned::new(info.index, local, info.len, Origin::Manual);
    new.subnet = Prefix { address: peer.unwrap_or(local), len: info.len };
    new.flags = attributes.get(FLAGS)?.unwrap_or(u32::from(info.flags))
        & (IFA_F_NODAD | IFA_F_NOPREFIXROUTE);
    if local.is_ipv4() {
        new.broadcast = attributes
            .get(BROADCAST)?
            .map(Ipv4Addr::from_octets)
            .filter(|all| !all.is_unspecified());
        (new.scope, new.label) = (info.scope, label.filter(|label| *label != interface.name()));
    }
    if let Some([preferred, valid]) = attributes.get::<[u32; 2]>(LIFETIMES)? {
        if valid == 0 || preferred > valid {
            return Err(Errno::EINVAL);
        }
        [new.preferred_until, new.valid_until] = [preferred, valid].map(|seconds| match seconds {
            u32::MAX => Instant::NEVER,
            _ => ip.timers.now().after(u64::from(seconds) * SECOND),
        });
    }
    ip.add_address(new, request.has(NLM_F_REPLACE) && !request.has(NLM_F_EXCL)).map(|()| None)
}
