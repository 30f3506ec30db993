//! `sockaddr_in` and `sockaddr_in6`. Inside net, an IPv4 address is never in its mapped form.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNSPEC};
use tessera_interfaces::Result;
use tessera_interfaces::sockets::Address;
use tessera_runtime::Errno;

use crate::ip::scoped;

/// The wildcard of a family.
pub fn any(family: u32) -> IpAddr {
    if family == AF_INET { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

pub fn as_v6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

/// The interface that an IPv6 address is on, or 0.
#[inline]
pub fn scope(address: SocketAddr) -> u32 {
    if let SocketAddr::V6(address) = address { address.scope_id() } else { 0 }
}

/// As a socket of `family` shows it.
pub fn encode(family: u32, address: SocketAddr) -> Address {
    let (tag, port) = ((family as u16).to_ne_bytes(), address.port().to_be_bytes());
    match address.ip() {
        IpAddr::V4(ip) if family == AF_INET => Address::of(&[&tag, &port, &ip.octets(), &[0; 8]]),
        ip => {
            Address::of(&[&tag, &port, &[0; 4], &as_v6(ip).octets(), &scope(address).to_ne_bytes()])
        }
    }
}

/// Reads an address in the form of `family`, whatever it says that it is.
fn read(family: u32, address: &Address) -> Result<SocketAddr> {
    let bytes = address.bytes();
    let ip = match family {
        AF_INET => bytes.first_chunk::<16>().map(|b| IpAddr::from([b[4], b[5], b[6], b[7]])),
        // The scope came later than the rest, and may be missing.
        _ => bytes.get(8..).and_then(<[u8]>::first_chunk::<16>).map(|ip| IpAddr::from(*ip)),
    };
    let ip = ip.ok_or(Errno::EINVAL)?.to_canonical();
    let scope = bytes.get(24..).and_then(<[u8]>::first_chunk).map_or(0, |b| u32::from_ne_bytes(*b));
    Ok(scoped(ip, u16::from_be_bytes([bytes[2], bytes[3]]), scope))
}

/// An address that must be of `family`.
pub fn decode(family: u32, address: &Address) -> Result<SocketAddr> {
    let decoded = read(family, address)?;
    if address.family()? == family { Ok(decoded) } else { Err(Errno::EAFNOSUPPORT) }
}

/// An address for `bind`. Old programs leave the family out of IPv4's wildcard.
pub fn decode_own(family: u32, address: &Address) -> Result<SocketAddr> {
    match (family, read(family, address)?, address.family()?) {
        (AF_INET, decoded, AF_UNSPEC) if decoded.ip().is_unspecified() => Ok(decoded),
        _ => decode(family, address),
    }
}

/// Where a datagram goes. An IPv6 socket takes IPv4's form too, and `AF_UNSPEC` as no address.
pub fn decode_target(family: u32, address: &Address) -> Result<Option<SocketAddr>> {
    match (family, address.family()?) {
        (AF_INET, AF_UNSPEC) | (AF_INET6, AF_INET) => read(AF_INET, address).map(Some),
        (AF_INET6, AF_UNSPEC) => Ok(None),
        (AF_INET6, other) if other != AF_INET6 => Err(Errno::EINVAL),
        _ => decode(family, address).map(Some),
    }
}
