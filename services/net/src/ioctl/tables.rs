//! The `ioctl`s that add and remove routes, IPv6 addresses and ARP entries.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use linux_raw_sys::general::CAP_NET_ADMIN;
use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::{AF_INET, AF_INET6};
use linux_raw_sys::netlink::{RTN_UNREACHABLE, RTPROT_BOOT, rt_scope_t};
use tessera_interfaces::Result;
use tessera_interfaces::sockets::Caller;
use tessera_runtime::Errno;
use zerocopy::FromBytes;

use super::{find, read_address};
use crate::ip::routes::{self, Entry, Prefix, RTF_GATEWAY, RTF_HOST, RTF_MTU, RTF_REJECT};
use crate::ip::{Assigned, Name, Origin, Reach, Rival, Stack};
use crate::options::decode;

/// `ATF_PERM`.
const PERMANENT: u32 = 4;

/// `struct rtentry`.
#[repr(C)]
#[derive(FromBytes)]
struct Route4 {
    _unused: u64,
    target: [u8; 16],
    gateway: [u8; 16],
    mask: [u8; 16],
    flags: u16,
    _more_unused: [u64; 2],
    metric: u16,
    _device: u64,
    mtu: u64,
}

/// `struct in6_rtmsg`.
#[repr(C)]
#[derive(FromBytes)]
struct Route6 {
    target: [u8; 16],
    _source: [u8; 16],
    gateway: [u8; 16],
    _kind: u32,
    target_len: u16,
    source_len: u16,
    metric: u32,
    _info: u64,
    flags: u32,
    interface: u32,
}

/// `struct in6_ifreq`.
#[repr(C)]
#[derive(FromBytes)]
struct Address6 {
    address: [u8; 16],
    len: u32,
    interface: u32,
}

/// `struct arpreq`.
#[repr(C)]
#[derive(FromBytes)]
struct Arp {
    address: [u8; 16],
    _kind: u16,
    hardware: [u8; 6],
    _padding: [u8; 8],
    flags: u32,
    _mask: [u8; 16],
    device: [u8; 16],
}

/// `device` is the name that a `struct rtentry` points to.
pub fn change_table(
    ip: &Stack,
    (family, command): (u32, u32),
    record: &[u8],
    device: Name,
    by: &Caller,
) -> Result<()> {
    if !by.is_capable(CAP_NET_ADMIN) {
        return Err(Errno::EPERM);
    }
    let route = match (family, command) {
        (AF_INET, SIOCADDRT | SIOCDELRT) => route_v4(ip, &decode(record)?, device)?,
        (AF_INET6, SIOCADDRT | SIOCDELRT) => route_v6(&decode(record)?)?,
        (AF_INET6, SIOCSIFADDR | SIOCDIFADDR) => {
            return change_address(ip, command, &decode(record)?);
        }
        (AF_INET, SIOCSARP | SIOCDARP) => return change_arp(ip, command, &decode(record)?),
        _ => return Err(Errno::ENOTTY),
    };
    match command {
        SIOCDELRT => ip.remove_route(|old| route.selects(old)),
        _ if family == AF_INET => ip.add_route(route, Rival::Precede, false),
        _ => ip.add_route(route.with_usual_metric(), Rival::Follow, false),
    }
}

fn route(to: Prefix, gateway: IpAddr, flags: u32, interface: u32, metric: u32) -> Entry {
    let mut route = Entry { protocol: RTPROT_BOOT as u8, metric, ..Entry::direct(to, interface) };
    if flags & RTF_REJECT != 0 {
        (route.kind, route.interface) = (RTN_UNREACHABLE as u8, 0);
        route.scope = rt_scope_t::RT_SCOPE_HOST as u8;
    } else if flags & RTF_GATEWAY != 0 {
        (route.gateway, route.scope) = (Some(gateway), 0);
    }
    route
}

fn route_v4(ip: &Stack, given: &Route4, device: Name) -> Result<Entry> {
    let (target, flags) = (read_address(&given.target)?, given.flags.into());
    // `route` leaves the mask's family out.
    let mask = Ipv4Addr::from_octets(decode(&given.mask[4..])?);
    let len = if flags & RTF_HOST != 0 { Some(32) } else { routes::mask_len(mask) };
    let to = len.map(|len| Prefix::of(target.into(), len)).filter(|to| to.address == target);
    let gateway = read_address(&given.gateway).unwrap_or(Ipv4Addr::UNSPECIFIED);
    if flags & RTF_GATEWAY != 0 && gateway.is_unspecified() {
        return Err(Errno::EINVAL);
    }
    let interface = if device.text().is_empty() { 0 } else { find(ip, device)?.index };
    // Here the metrics count from 1.
    let metric = given.metric.saturating_sub(1).into();
    let mtu = if flags & RTF_MTU != 0 { given.mtu as u32 } else { 0 };
    Ok(Entry { mtu, ..route(to.ok_or(Errno::EINVAL)?, gateway.into(), flags, interface, metric) })
}

fn route_v6(given: &Route6) -> Result<Entry> {
    if given.target_len > 128 || given.source_len != 0 {
        return Err(Errno::EINVAL);
    }
    let to = Prefix::of(given.target.into(), given.target_len as u8);
    Ok(route(to, given.gateway.into(), given.flags, given.interface, given.metric))
}

fn change_address(ip: &Stack, command: u32, given: &Address6) -> Result<()> {
    if given.len > 128 {
        return Err(Errno::EINVAL);
    }
    let address = Ipv6Addr::from(given.address).into();
    let own = Assigned::new(given.interface, address, given.len as u8, Origin::Manual);
    if command == SIOCSIFADDR { ip.add_address(own, false) } else { ip.remove_address(&own) }
}

fn change_arp(ip: &Stack, command: u32, given: &Arp) -> Result<()> {
    let address = read_address(&given.address)?.into();
    let interface = match Name::new(&given.device) {
        name if name.text().is_empty() => {
            ip.way(routes::unspecified(address), address, 0)?.interface
        }
        name => ip.named(name)?.index,
    };
    if command == SIOCDARP {
        return ip.forget_neighbour(interface, address).map_err(|_| Errno::ENXIO);
    }
    let reach = if given.flags & PERMANENT != 0 { Reach::Permanent } else { Reach::Stale };
    ip.set_neighbour((interface, address), (given.hardware, reach), true, true)
}
