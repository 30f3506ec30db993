//! `ip route`. There is one table, the main one.

use core::net::IpAddr;

use linux_raw_sys::netlink::rt_class_t::RT_TABLE_MAIN;
use linux_raw_sys::netlink::rtattr_type_t::*;
use linux_raw_sys::netlink::*;
use tessera_interfaces::Result;
use tessera_runtime::{Errno, Instant};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::message::{Answer, Attributes, family_of};
use super::requests::{Request, Verb};
use crate::ip::routes::{Entry, Prefix, unspecified, width};
use crate::ip::{Cast, LOOPBACK, Rival, Stack};
use crate::timers::{SECOND, seconds_until};

pub const KIND: u16 = RTM_NEWROUTE as u16;
const TARGET: u16 = RTA_DST as u16;
const FROM: u16 = RTA_SRC as u16;
const INTERFACE: u16 = RTA_OIF as u16;
const GATEWAY: u16 = RTA_GATEWAY as u16;
const METRIC: u16 = RTA_PRIORITY as u16;
const SOURCE: u16 = RTA_PREFSRC as u16;
const METRICS: u16 = RTA_METRICS as u16;
const TABLE: u16 = RTA_TABLE as u16;
const PREFERENCE: u16 = RTA_PREF as u16;
const EXPIRES: u16 = RTA_EXPIRES as u16;
const MTU: u16 = RTAX_MTU as u16;
const MAIN: u32 = RT_TABLE_MAIN as u32;
/// `USER_HZ`.
const TICKS_PER_SECOND: u32 = 100;

/// `struct rtmsg`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
struct Info {
    family: u8,
    len: u8,
    from_len: u8,
    service: u8,
    table: u8,
    protocol: u8,
    scope: u8,
    kind: u8,
    flags: u32,
}

fn describe(ip: &Stack, route: &Entry, mut flags: u32, from: Option<IpAddr>) -> Answer {
    let &Entry { to, protocol, scope, kind, .. } = route;
    let (family, is_v6) = (family_of(to.address), to.address.is_ipv6());
    if ip.interface(route.interface).is_ok_and(|interface| !interface.has_carrier()) {
        flags |= RTNH_F_LINKDOWN;
    }
    let (from_len, table) = (from.map_or(0, width), MAIN as u8);
    let some = |number: u32| Some(number).filter(|number| *number != 0);
    let ticks = seconds_until(route.expires, ip.timers.now()).saturating_mul(TICKS_PER_SECOND);
    let lifetime =
        (route.expires != Instant::NEVER).then_some([0, 0, ticks.min(!0 >> 1), 0, 0, 0, 0, 0]);
    Answer::new(
        KIND,
        &Info { family, len: to.len, from_len, service: 0, table, protocol, scope, kind, flags },
    )
    .with(TABLE, &MAIN)
    .with_address(TARGET, Some(to.address).filter(|_| to.len != 0))
    .with_address(FROM, from)
    .with_any(METRIC, some(route.metric))
    .with_any(METRICS, some(route.mtu).map(|mtu| [u32::from(MTU) << 16 | 8, mtu]))
    .with_address(SOURCE, route.source)
    .with_address(GATEWAY, route.gateway)
    .with_any(INTERFACE, some(route.interface))
    .with_any(RTA_CACHEINFO as u16, lifetime)
    .with_any(PREFERENCE, is_v6.then_some(0_u8))
}

pub fn dump(ip: &Stack, emit: &mut dyn FnMut(Answer)) {
    ip.routes().iter().map(|route| describe(ip, route, 0, None)).for_each(emit);
}

/// How a packet would go.
fn look_up(ip: &Stack, target: IpAddr, from: Option<IpAddr>, device: u32) -> Result<Answer> {
    let way = ip.way(from.unwrap_or(unspecified(target)), target, device)?;
    let kind = match (way.cast, way.path) {
        (Cast::One, None) => RTN_LOCAL,
        (Cast::One, Some(_)) => RTN_UNICAST,
        (Cast::Broad, _) => RTN_BROADCAST,
        (Cast::Multi, _) => RTN_MULTICAST,
    };
    let interface = ip.interface(way.path.map_or(LOOPBACK, |path| path.interface))?;
    let route = Entry {
        gateway: way
            .path
            .map(|path| path.next_hop)
            .filter(|hop| way.cast == Cast::One && *hop != target),
        source: Some(way.source).filter(|source| from != Some(*source) && !source.is_unspecified()),
        mtu: way
            .path
            .map(|path| path.mtu.into())
            .filter(|mtu| *mtu != interface.mtu())
            .unwrap_or(0),
        kind: kind as u8,
        protocol: 0,
        scope: 0,
        metric: 0,
        ..Entry::direct(Prefix::of(target, width(target)), interface.index)
    };
    Ok(describe(ip, &route, if target.is_ipv4() { RTM_F_CLONED } else { 0 }, from))
}

pub fn serve(request: &Request<'_>) -> Result<Option<Answer>> {
    let (ip, (info, attributes)) = (request.ip, Attributes::after::<Info>(request.body)?);
    let address = |kind| attributes.address(kind, info.family);
    let target = address(TARGET)?.unwrap_or(crate::inet::address::any(info.family.into()));
    let interface = attributes.get(INTERFACE)?.unwrap_or(0);
    if request.verb == Verb::Get {
        return look_up(ip, target, address(FROM)?, interface).map(Some);
    }
    let to = Prefix::of(target, info.len);
    if info.len > width(target) || target.is_ipv4() && to.address != target {
        return Err(Errno::EINVAL);
    }
    let table = attributes.get(TABLE)?.unwrap_or(u32::from(info.table));
    if ![0, MAIN].contains(&table) || (info.from_len, info.service) != (0, 0) {
        return Err(Errno::EOPNOTSUPP);
    }
    let metrics = Attributes(attributes.bytes(METRICS).unwrap_or_default());
    let lifetime =
        attributes.get::<u32>(EXPIRES)?.map_or(u64::MAX, |time| u64::from(time) * SECOND);
    let mut route = Entry {
        to,
        gateway: address(GATEWAY)?.filter(|gateway| !gateway.is_unspecified()),
        interface,
        source: address(SOURCE)?,
        metric: attributes.get(METRIC)?.unwrap_or(0),
        mtu: metrics.get(MTU)?.unwrap_or(0),
        kind: info.kind,
        protocol: info.protocol,
        scope: if target.is_ipv4() { info.scope } else { 0 },
        expires: ip.timers.now().after(lifetime),
    };
    if request.verb == Verb::Delete {
        return ip.remove_route(|old| route.selects(old)).map(|()| None);
    }
    attributes
        .only(&[TARGET, INTERFACE, GATEWAY, METRIC, SOURCE, METRICS, TABLE, PREFERENCE, EXPIRES])?;
    metrics.only(&[MTU])?;
    let refusals = [RTN_BLACKHOLE, RTN_UNREACHABLE, RTN_PROHIBIT].map(|kind| kind as u8);
    match info.kind {
        kind if refusals.contains(&kind) => (route.gateway, route.interface) = (None, 0),
        kind if kind <= RTN_UNICAST as u8 && request.verb == Verb::New => {
            route.kind = RTN_UNICAST as u8
        }
        _ => return Err(Errno::EOPNOTSUPP),
    }
    let rival = match (request.has(NLM_F_REPLACE), request.has(NLM_F_CREATE)) {
        _ if request.has(NLM_F_EXCL) => Rival::Refuse,
        (true, true) => Rival::Replace,
        (true, false) => Rival::Change,
        _ if request.has(NLM_F_APPEND) || target.is_ipv6() => Rival::Follow,
        _ => Rival::Precede,
    };
    ip.add_route(route.with_usual_metric(), rival, info.flags & RTNH_F_ONLINK != 0).map(|()| None)
}
