//! The addresses that interfaces have, and which one a packet is sent from.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use linux_raw_sys::netlink::rt_scope_t::*;
use linux_raw_sys::netlink::*;
use tessera_interfaces::Result;
use tessera_runtime::{Errno, Instant};

use super::config::Config;
use super::routes::{self, Entry, Prefix};
use super::{LOOPBACK, Name, Stack, needs_scope};

const MAX_ADDRESSES: usize = 1024;

/// Where an address came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Manual,
    /// The interface came up.
    Link,
    Dhcp,
    /// A router advertised its prefix.
    Router,
}

#[derive(Clone, Copy, Debug)]
pub struct Assigned {
    pub interface: u32,
    pub local: IpAddr,
    /// Its address is the same, or else that of the link's other end.
    pub subnet: Prefix,
    pub broadcast: Option<Ipv4Addr>,
    /// None for the interface's name.
    pub label: Option<Name>,
    /// `IFA_F_*`, but for those that follow from the lifetimes.
    pub flags: u32,
    pub scope: u8,
    pub origin: Origin,
    pub valid_until: Instant,
    pub preferred_until: Instant,
    /// IPv6: until then, it is given up to any neighbour that claims it.
    pub(super) contested_until: Instant,
}

/// The `RT_SCOPE_*` that an address has by its form. A higher one is narrower.
fn scope_of(address: IpAddr) -> u8 {
    (match address {
        _ if address.is_loopback() => RT_SCOPE_HOST,
        _ if needs_scope(address) => RT_SCOPE_LINK,
        IpAddr::V6(address) if address.segments()[0] & 0xffc0 == 0xfec0 => RT_SCOPE_SITE,
        _ => RT_SCOPE_UNIVERSE,
    }) as u8
}

impl Assigned {
    pub fn new(interface: u32, local: IpAddr, len: u8, origin: Origin) -> Self {
        Self {
            interface,
            local,
            subnet: Prefix { address: local, len },
            broadcast: None,
            label: None,
            flags: 0,
            scope: scope_of(local),
            origin,
            valid_until: Instant::NEVER,
            preferred_until: Instant::NEVER,
            contested_until: Instant(0),
        }
    }

    pub fn flags_at(&self, now: Instant) -> u32 {
        let permanent = if self.valid_until == Instant::NEVER { IFA_F_PERMANENT } else { 0 };
        self.flags | permanent | if self.preferred_until <= now { IFA_F_DEPRECATED } else { 0 }
    }

    fn network(&self) -> Prefix {
        Prefix::of(self.subnet.address, self.subnet.len)
    }

    /// The last address of an IPv4 subnet that has room for it.
    pub fn subnet_broadcast(&self) -> Option<Ipv4Addr> {
        match self.subnet {
            Prefix { address: IpAddr::V4(address), len: len @ ..31 } => {
                Some(address | !routes::mask(len))
            }
            _ => None,
        }
    }

    /// The route to its subnet that comes with it.
    pub(super) fn route(&self) -> Option<Entry> {
        let (network, is_v4) = (self.network(), self.local.is_ipv4());
        let is_needless = self.flags & (IFA_F_SECONDARY | IFA_F_NOPREFIXROUTE) != 0
            || self.origin == Origin::Router
            || self.interface == LOOPBACK
            || is_v4 && network == Prefix { address: self.local, len: 32 };
        let source = is_v4.then_some(self.local);
        (!is_needless).then(|| Entry { source, ..Entry::direct(network, self.interface) })
    }

    #[inline]
    pub(super) fn is_usable(&self) -> bool {
        self.flags & IFA_F_DADFAILED == 0
    }

    /// Whether the two cannot both be there.
    fn is_same(&self, other: &Self) -> bool {
        (self.interface, self.local) == (other.interface, other.local)
            && (self.local.is_ipv6() || self.network() == other.network())
    }

    fn shares_subnet(&self, other: &Self) -> bool {
        (self.interface, self.network()) == (other.interface, other.network())
    }
}

impl Config {
    /// The entry that makes `address` this machine's. One with a scope must be on `interface`,
    /// unless that is 0. Loopback has the whole of each IPv4 subnet.
    #[inline]
    pub fn owner(&self, address: IpAddr, interface: u32) -> Option<&Assigned> {
        let anywhere = interface == 0 || !needs_scope(address);
        self.addresses.iter().find(|own| {
            own.local == address && own.is_usable() && (anywhere || own.interface == interface)
                || own.interface == LOOPBACK && address.is_ipv4() && own.subnet.contains(address)
        })
    }

    /// The entry whose subnet has `address` for its broadcasts.
    #[inline]
    pub fn broadcaster(&self, address: IpAddr) -> Option<&Assigned> {
        let IpAddr::V4(address) = address else { return None };
        let has =
            |own: &&Assigned| [own.broadcast, own.subnet_broadcast()].contains(&Some(address));
        self.addresses.iter().find(has)
    }

    /// The address to send from, to `target` by way of `neighbour` on `interface`.
    pub fn source(&self, interface: u32, neighbour: IpAddr, target: IpAddr) -> Option<IpAddr> {
        let family = |own: &&Assigned| own.local.is_ipv4() == target.is_ipv4() && own.is_usable();
        let is_near = |own: &Assigned| own.interface == interface;
        let reaches = |own: &&Assigned| {
            is_near(own) || own.scope < RT_SCOPE_LINK as u8 && !needs_scope(target)
        };
        // Of equals, the last that it sees wins.
        let candidates = self.addresses.iter().rev().filter(family).filter(reaches);
        let best = match target {
            IpAddr::V4(_) => candidates.max_by_key(|own| {
                (is_near(own), own.subnet.contains(neighbour), own.flags & IFA_F_SECONDARY == 0)
            }),
            // RFC 6724's rules 2, 3, 5 and 8.
            IpAddr::V6(target) => candidates.max_by_key(|own| {
                let is_wide_enough = own.scope <= scope_of(target.into());
                let fit = if is_wide_enough { own.scope } else { !own.scope };
                let is_preferred = own.preferred_until > tessera_runtime::time::now();
                (is_wide_enough, fit, is_preferred, is_near(own), common_bits(own.local, target))
            }),
        };
        best.map(|own| own.local)
    }

    /// Adds an address, and its route if the interface `is_up`.
    pub fn assign(&mut self, mut new: Assigned, is_up: bool) -> Result<()> {
        if self.addresses.iter().any(|own| own.is_same(&new)) {
            return Err(Errno::EEXIST);
        }
        if self.addresses.len() >= MAX_ADDRESSES {
            return Err(Errno::ENOBUFS);
        }
        if new.local.is_ipv4() && self.addresses.iter().any(|own| own.shares_subnet(&new)) {
            new.flags |= IFA_F_SECONDARY;
        }
        new.route().filter(|_| is_up).map_or(Ok(()), |route| self.routes.insert(route, false))?;
        self.addresses.push(new);
        Ok(())
    }

    /// Removes the first address that `matches`, with the addresses and routes that depend on it.
    pub fn unassign(&mut self, matches: impl Fn(&Assigned) -> bool) -> Option<Assigned> {
        let gone = self.addresses.remove(self.addresses.iter().position(matches)?);
        if gone.local.is_ipv4() && gone.flags & IFA_F_SECONDARY == 0 {
            self.addresses.retain(|own| !own.shares_subnet(&gone));
        }
        let mut routes = core::mem::take(&mut self.routes);
        let is_shared = self.addresses.iter().any(|own| own.shares_subnet(&gone));
        let own_route = gone.route().filter(|_| !is_shared);
        let has_ipv4 = |own: &Assigned| own.interface == gone.interface && own.local.is_ipv4();
        let is_bare = gone.local.is_ipv4() && !self.addresses.iter().any(has_ipv4);
        routes.retain(|route| {
            route.source.is_none_or(|source| self.owner(source, 0).is_some())
                && !own_route.is_some_and(|own| own.is_like(route))
                && !(is_bare && route.interface == gone.interface && route.to.address.is_ipv4())
        });
        self.routes = routes;
        Some(gone)
    }
}

fn common_bits(own: IpAddr, target: Ipv6Addr) -> u32 {
    let IpAddr::V6(own) = own else { return 0 };
    (own.to_bits() ^ target.to_bits()).leading_zeros()
}

impl Stack {
    pub fn addresses(&self) -> Vec<Assigned> {
        self.config.lock().addresses.clone()
    }

    /// As Linux lists them: IPv4's secondary ones last, and IPv6's by scope and from the newest.
    pub fn addresses_in_order(&self) -> Vec<Assigned> {
        let mut all = self.addresses();
        all.sort_by_key(|own| own.local.is_ipv6());
        let v4 = all.partition_point(|own| own.local.is_ipv4());
        all[..v4].sort_by_key(|own| (own.interface, own.flags & IFA_F_SECONDARY));
        all[v4..].reverse();
        all[v4..].sort_by_key(|own| (own.interface, own.scope));
        all
    }

    /// The interface that has an address.
    pub fn owner(&self, address: IpAddr) -> Option<u32> {
        self.config.lock().owner(address, 0).map(|own| own.interface)
    }

    /// Whether a socket may have `address` as its own. See [`Config::owner`] for `interface`.
    pub fn can_bind(&self, address: IpAddr, interface: u32) -> bool {
        if address.is_unspecified() || self.is_plain_loopback(address) {
            return true;
        }
        let config = self.config.lock();
        address.is_multicast()
            || address == Ipv4Addr::BROADCAST
            || config.owner(address, interface).or(config.broadcaster(address)).is_some()
    }

    /// Adds an address by hand. With `replace`, one that is there takes the new lifetimes.
    pub fn add_address(&self, new: Assigned, replace: bool) -> Result<()> {
        let interface = self.interface(new.interface)?;
        if new.local.is_multicast() || new.local.is_unspecified() {
            return Err(if new.local.is_ipv4() { Errno::EINVAL } else { Errno::EADDRNOTAVAIL });
        }
        if new.local.is_ipv6() && !interface.carries_ipv6() {
            return Err(Errno::EINVAL);
        }
        self.by_hand(interface, new.local, |config| {
            match config.addresses.iter_mut().find(|own| replace && own.is_same(&new)) {
                Some(old) => {
                    (old.valid_until, old.preferred_until) = (new.valid_until, new.preferred_until);
                    old.origin = Origin::Manual;
                    Ok(())
                }
                None => config.assign(new, interface.is_up()),
            }
        })?;
        if let IpAddr::V6(address) = new.local {
            self.claim(interface, address);
            self.flush();
        }
        Ok(())
    }

    /// Removes an address by hand.
    pub fn remove_address(&self, old: &Assigned) -> Result<()> {
        self.by_hand(self.interface(old.interface)?, old.local, |config| {
            config.unassign(|own| own.is_same(old)).map(drop).ok_or(Errno::EADDRNOTAVAIL)
        })
    }
}
