//! The routing table: the longest prefix wins, and then the lowest metric.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use linux_raw_sys::netlink::{RTN_UNICAST, RTPROT_KERNEL, rt_scope_t};
use tessera_interfaces::Result;
use tessera_runtime::{Errno, Instant, budget};

/// A route's flags, in `ioctl`s and in procfs.
pub const RTF_UP: u32 = 0x1;
pub const RTF_GATEWAY: u32 = 0x2;
pub const RTF_HOST: u32 = 0x4;
pub const RTF_MTU: u32 = 0x40;
pub const RTF_REJECT: u32 = 0x200;
/// What an IPv6 route has unless it says otherwise.
pub const USUAL_METRIC: u32 = 1024;
/// For each family.
const MAX_ROUTES: usize = 16_384;

/// An address, and how many of its bits count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix {
    pub address: IpAddr,
    pub len: u8,
}

pub fn width(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

/// The wildcard of an address's family.
pub fn unspecified(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

impl Prefix {
    /// The network of that length which `address` is in.
    #[inline]
    pub fn of(address: IpAddr, len: u8) -> Self {
        let address = match address {
            IpAddr::V4(address) => IpAddr::V4(address & mask(len)),
            IpAddr::V6(address) => {
                IpAddr::V6(address & Ipv6Addr::from_bits(!u128::MAX.unbounded_shr(len.into())))
            }
        };
        Self { address, len }
    }

    #[inline]
    pub fn contains(self, address: IpAddr) -> bool {
        Self::of(address, self.len) == Self::of(self.address, self.len)
    }
}

#[inline]
pub fn mask(len: u8) -> Ipv4Addr {
    Ipv4Addr::from_bits(!u32::MAX.unbounded_shr(len.into()))
}

/// The length of a mask, if its ones all come first.
pub fn mask_len(address: Ipv4Addr) -> Option<u8> {
    Some(address.to_bits().leading_ones() as u8).filter(|len| mask(*len) == address)
}

/// The length of prefix that an address had in the days of classes.
pub fn class_len(address: Ipv4Addr) -> u8 {
    8 + 8 * address.to_bits().leading_ones().min(2) as u8
}

/// A route. Its numbers are those of `rtnetlink(7)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub to: Prefix,
    pub gateway: Option<IpAddr>,
    /// 0 for a route that only refuses.
    pub interface: u32,
    pub source: Option<IpAddr>,
    pub metric: u32,
    /// 0 for the interface's own.
    pub mtu: u32,
    /// An `RTN_*`.
    pub kind: u8,
    /// Who made it: an `RTPROT_*`.
    pub protocol: u8,
    pub scope: u8,
    pub expires: Instant,
}

impl Entry {
    /// A route to a network that is on an interface's link.
    pub fn direct(to: Prefix, interface: u32) -> Self {
        let is_v4 = to.address.is_ipv4();
        Self {
            to,
            gateway: None,
            interface,
            source: None,
            metric: if is_v4 { 0 } else { 256 },
            mtu: 0,
            kind: RTN_UNICAST as u8,
            protocol: RTPROT_KERNEL as u8,
            scope: if is_v4 { rt_scope_t::RT_SCOPE_LINK as u8 } else { 0 },
            expires: Instant::NEVER,
        }
    }

    pub fn default_through(gateway: IpAddr, interface: u32, protocol: u32, metric: u32) -> Self {
        let direct = Self::direct(Prefix::of(gateway, 0), interface);
        Self { gateway: Some(gateway), protocol: protocol as u8, scope: 0, metric, ..direct }
    }

    pub fn with_usual_metric(self) -> Self {
        let is_open = self.metric == 0 && self.to.address.is_ipv6();
        Self { metric: if is_open { USUAL_METRIC } else { self.metric }, ..self }
    }

    /// Whether a request to remove this means `other`. What it leaves out may be anything.
    pub fn selects(&self, other: &Self) -> bool {
        self.to == other.to
            && [None, other.gateway].contains(&self.gateway)
            && [None, other.source].contains(&self.source)
            && [0, other.interface].contains(&self.interface)
            && [0, other.metric].contains(&self.metric)
            && (self.kind <= RTN_UNICAST as u8 || self.kind == other.kind)
    }

    fn rank(&self) -> (Reverse<u8>, IpAddr, u32) {
        (Reverse(self.to.len), self.to.address, self.metric)
    }

    /// Whether it goes to the same place by the same way.
    pub fn is_like(&self, other: &Self) -> bool {
        let way = |entry: &Self| (entry.rank(), entry.gateway, entry.interface, entry.kind);
        way(self) == way(other)
    }
}

/// IPv4's routes and IPv6's, each by rank.
#[derive(Default)]
pub struct Table([Vec<Entry>; 2]);

impl Table {
    /// The best route to `target` of those that `suit`. Each length in use costs a binary search.
    #[inline]
    pub fn find(&self, target: IpAddr, suits: impl Fn(&Entry) -> bool) -> Option<&Entry> {
        let mut rest = &self.0[usize::from(target.is_ipv6())][..];
        while let Some(first) = rest.first() {
            let (same, shorter) = rest.split_at(rest.partition_point(|e| e.to.len == first.to.len));
            let network = Prefix::of(target, first.to.len);
            let from = &same[same.partition_point(|entry| entry.to.address < network.address)..];
            let found = from.iter().take_while(|entry| entry.to == network).find(|e| suits(e));
            if found.is_some() {
                return found;
            }
            rest = shorter;
        }
        None
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().flatten()
    }

    /// Adds a route after its equals in rank, or before them. One like it is replaced.
    pub fn insert(&mut self, entry: Entry, first: bool) -> Result<()> {
        let entries = &mut self.0[usize::from(entry.to.address.is_ipv6())];
        let start = entries.partition_point(|other| other.rank() < entry.rank());
        let end = entries.partition_point(|other| other.rank() <= entry.rank());
        if let Some(old) = entries[start..end].iter_mut().find(|old| old.is_like(&entry)) {
            *old = entry;
            return Ok(());
        }
        if entries.len() >= MAX_ROUTES || budget::admit(0).is_err() {
            return Err(Errno::ENOBUFS);
        }
        entries.try_reserve(1).map_err(|_| Errno::ENOBUFS)?;
        entries.insert(if first { start } else { end }, entry);
        Ok(())
    }

    /// Removes the first route that `matches`.
    pub fn remove(&mut self, matches: impl Fn(&Entry) -> bool) -> Option<Entry> {
        self.0.iter_mut().find_map(|all| all.iter().position(&matches).map(|at| all.remove(at)))
    }

    pub fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.0.iter_mut().for_each(|entries| entries.retain(&keep));
    }
}
