//! The options that only datagram sockets have, and that are more than one integer.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr};

use linux_raw_sys::net::*;
use tessera_interfaces::Result;
use tessera_interfaces::sockets::Address;
use tessera_runtime::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::{Datagram, Kind};
use crate::Net;
use crate::inet::address;
use crate::ip::routes::unspecified;
use crate::options::{Opt, Value, decode, integer};

/// Linux's `igmp_max_memberships`.
const MAX_GROUPS: usize = 20;
const ICMP: u32 = IPPROTO_ICMP as u32;
const ICMPV6: u32 = IPPROTO_ICMPV6;
/// `ICMP_FILTER`, at `SOL_RAW`, and `ICMP6_FILTER`.
const FILTER: u32 = 1;

#[derive(Default)]
pub struct Choices {
    /// Each after its interface.
    pub groups: Vec<(u32, IpAddr)>,
    /// The source and the interface for multicasts, of IPv4 and of IPv6.
    multicast: [(Option<IpAddr>, u32); 2],
    /// The same for all of IPv6, from `IPV6_PKTINFO`.
    sticky: (Option<IpAddr>, u32),
    /// A bit for each type of ICMP message that is not wanted.
    filter: [u32; 8],
}

impl Choices {
    /// The source and the interface that have been chosen for sending to `target`.
    pub fn outlet(&self, target: IpAddr) -> (Option<IpAddr>, u32) {
        match self.multicast[usize::from(target.is_ipv6())] {
            chosen if target.is_multicast() && chosen.1 != 0 => chosen,
            _ if target.is_ipv6() => self.sticky,
            _ => (None, 0),
        }
    }
}

/// The interface that has this index, or else this address. It is 0 if neither is given.
fn find_interface(net: &Net, index: u32, address: Ipv4Addr) -> Result<u32> {
    match (index, address.is_unspecified()) {
        (0, true) => Ok(0),
        (0, false) => net.ip.owner(address.into()).ok_or(Errno::ENODEV),
        _ => net.ip.interface(index).map(|_| index),
    }
}

/// A `struct ip_mreqn`, or a shorter `struct ip_mreq`: a group, an address and an index.
fn decode_v4(value: &[u8]) -> Result<(Ipv4Addr, Ipv4Addr, u32)> {
    let [group, address] = decode::<[[u8; 4]; 2]>(value)?;
    Ok((group.into(), address.into(), decode(&value[8..]).unwrap_or(0)))
}

/// An address and an index: a `struct ipv6_mreq` or a `struct in6_pktinfo`.
fn decode_v6(value: &[u8]) -> Result<(IpAddr, u32)> {
    let (address, rest) = <[u8; 16]>::read_from_prefix(value).map_err(|_| Errno::EINVAL)?;
    Ok((address.into(), decode(rest)?))
}

/// A `struct group_req`.
fn decode_any(level: u32, value: &[u8]) -> Result<(IpAddr, u32)> {
    let group = Address::of(&[value.get(8..136).ok_or(Errno::EINVAL)?]);
    let group = address::decode(if level == SOL_IP { AF_INET } else { AF_INET6 }, &group);
    Ok((group.map_err(|_| Errno::EINVAL)?.ip(), decode(value)?))
}

impl Datagram {
    pub(super) fn choices<R>(&self, read: impl FnOnce(&Choices) -> R) -> R {
        read(self.state.lock().choices.as_deref().unwrap_or(&Choices::default()))
    }

    fn amend<R>(&self, change: impl FnOnce(&mut Choices) -> R) -> R {
        let mut state = self.state.lock();
        state.habit = None;
        change(state.choices.get_or_insert_default())
    }

    fn is_raw(&self, family: u32, protocol: u32) -> bool {
        let class = self.base.class;
        self.kind == Kind::Raw && (class.family, class.protocol) == (family, protocol)
    }

    /// Where a raw IPv6 socket's packets have a checksum that is kept for it.
    pub(super) fn checksum_offset(&self) -> Option<usize> {
        let chosen = usize::try_from(self.base.options.get(Opt::ChecksumOffset)).ok();
        if self.is_raw(AF_INET6, ICMPV6) { Some(2) } else { chosen }
    }

    pub(super) fn filters_out(&self, message: &[u8]) -> bool {
        let is_set = |&kind: &u8| {
            self.choices(|all| all.filter[usize::from(kind / 32)] >> (kind % 32) & 1 != 0)
        };
        message.first().is_some_and(is_set)
    }

    /// How many bytes the filter at a level has, if this socket has that level.
    fn filter_len(&self, level: u32) -> Option<Result<usize>> {
        let (family, protocol, len) =
            if level == SOL_RAW { (AF_INET, ICMP, 4) } else { (AF_INET6, ICMPV6, 32) };
        let has_level = self.kind == Kind::Raw && self.base.class.family == family;
        has_level
            .then(|| if self.is_raw(family, protocol) { Ok(len) } else { Err(Errno::EOPNOTSUPP) })
    }

    fn is_raw_v6(&self) -> bool {
        self.is_raw(AF_INET6, self.base.class.protocol)
    }

    pub(super) fn choice(&self, level: u32, name: u32) -> Option<Result<Value>> {
        let is_v6 = self.base.class.family == AF_INET6;
        Some(Ok(match (level, name) {
            (SOL_RAW | SOL_ICMPV6, FILTER) => {
                let len = self.filter_len(level)?;
                return Some(
                    len.map(|len| self.choices(|all| all.filter.as_bytes()[..len].into())),
                );
            }
            (SOL_RAW | SOL_IPV6, IPV6_CHECKSUM) if self.is_raw_v6() => {
                integer(self.checksum_offset().map_or(!0, |offset| offset as u32))
            }
            (SOL_IP, IP_MULTICAST_IF) => match self.choices(|all| all.multicast[0].0) {
                Some(IpAddr::V4(source)) => source.octets().into(),
                _ => integer(0),
            },
            (SOL_IPV6, IPV6_MULTICAST_IF) if is_v6 => {
                integer(self.choices(|all| all.multicast[1].1))
            }
            (SOL_IPV6, IPV6_HDRINCL) if self.is_raw_v6() => {
                integer(self.base.options.has(Opt::WholePackets).into())
            }
            _ => return None,
        }))
    }

    pub(super) fn set_choice(
        &self,
        net: &Net,
        level: u32,
        name: u32,
        value: &[u8],
    ) -> Option<Result<()>> {
        if level == SOL_IPV6 && self.base.class.family != AF_INET6 {
            return None;
        }
        let options = &self.base.options;
        Some(match (level, name) {
            (SOL_RAW | SOL_ICMPV6, FILTER) => self.filter_len(level)?.map(|len| {
                let len = len.min(value.len());
                self.amend(|all| all.filter.as_mut_bytes()[..len].copy_from_slice(&value[..len]));
            }),
            (SOL_RAW | SOL_IPV6, IPV6_CHECKSUM) if self.is_raw_v6() => match decode::<i32>(value) {
                _ if level == SOL_IPV6 && self.is_raw(AF_INET6, ICMPV6) => Err(Errno::EINVAL),
                Ok(offset) if offset > 0 && offset % 2 != 0 => Err(Errno::EINVAL),
                offset => offset.map(|offset| options.store(Opt::ChecksumOffset, offset.max(-1))),
            },
            (SOL_IPV6, IPV6_HDRINCL) if self.is_raw_v6() => {
                decode::<i32>(value).map(|on| options.store(Opt::WholePackets, (on != 0).into()))
            }
            (SOL_IP, IP_MULTICAST_IF) | (SOL_IPV6, IPV6_MULTICAST_IF | IPV6_PKTINFO) => {
                self.choose_outlet(net, level, name, value)
            }
            (SOL_IP, IP_ADD_MEMBERSHIP | IP_DROP_MEMBERSHIP) => {
                decode_v4(value).and_then(|(group, address, index)| {
                    let request = (group.into(), find_interface(net, index, address)?);
                    self.change_groups(net, request, name == IP_ADD_MEMBERSHIP)
                })
            }
            (SOL_IPV6, IPV6_ADD_MEMBERSHIP | IPV6_DROP_MEMBERSHIP) => decode_v6(value)
                .and_then(|request| self.change_groups(net, request, name == IPV6_ADD_MEMBERSHIP)),
            (SOL_IP | SOL_IPV6, MCAST_JOIN_GROUP | MCAST_LEAVE_GROUP) => decode_any(level, value)
                .and_then(|request| self.change_groups(net, request, name == MCAST_JOIN_GROUP)),
            _ => return None,
        })
    }

    fn choose_outlet(&self, net: &Net, level: u32, name: u32, value: &[u8]) -> Result<()> {
        let nowhere = Ipv4Addr::UNSPECIFIED;
        let (source, interface) = match (level, name) {
            (SOL_IP, _) => {
                let bare = || decode::<[u8; 4]>(value).map(|address| (nowhere, address.into(), 0));
                let (_, source, index) = decode_v4(value).or_else(|_| bare())?;
                (
                    source.into(),
                    find_interface(net, index, source).map_err(|_| Errno::EADDRNOTAVAIL)?,
                )
            }
            (_, IPV6_PKTINFO) => decode_v6(value)?,
            _ => (nowhere.into(), find_interface(net, decode(value)?, nowhere)?),
        };
        let outlet = (Some(source).filter(|source| !source.is_unspecified()), interface);
        self.amend(|all| match (level, name) {
            (SOL_IPV6, IPV6_PKTINFO) => all.sticky = outlet,
            _ => all.multicast[usize::from(level == SOL_IPV6)] = outlet,
        });
        Ok(())
    }

    /// Joins or leaves a group. With no interface, it is the one that a route to the group takes.
    fn change_groups(&self, net: &Net, (group, index): (IpAddr, u32), joins: bool) -> Result<()> {
        if !group.is_multicast() {
            return Err(Errno::EINVAL);
        }
        let interface = match index {
            0 if joins => {
                net.ip.way(unspecified(group), group, 0).map_err(|_| Errno::ENODEV)?.interface
            }
            _ => index,
        };
        self.amend(|Choices { groups, .. }| {
            let is_it =
                |&(on, other): &(u32, IpAddr)| other == group && [0, on].contains(&interface);
            match (groups.iter().position(is_it), joins) {
                (Some(_), true) => Err(Errno::EADDRINUSE),
                (None, true) if groups.len() >= MAX_GROUPS => Err(Errno::ENOBUFS),
                (None, true) => {
                    net.ip.join(interface, group).map(|()| groups.push((interface, group)))
                }
                (Some(at), false) => {
                    net.ip.leave(groups.remove(at).0, group);
                    Ok(())
                }
                (None, false) => Err(Errno::EADDRNOTAVAIL),
            }
        })
    }
}
