//! How a packet gets to an address: through which interface and neighbour, and from which source.

use core::net::{IpAddr, Ipv4Addr};
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::netlink::{RTN_BLACKHOLE, RTN_PROHIBIT, RTN_UNICAST};
use smoltcp::wire::IPV6_MIN_MTU;
use tessera_interfaces::Result;
use tessera_runtime::Errno;

use super::config::Config;
use super::routes::{Entry, Prefix, unspecified};
use super::{Interface, LOOPBACK, Packet, Stack, needs_scope};
use crate::timers::SECOND;

/// Linux's `net.ipv4.route.min_pmtu`.
const MIN_LEARNED_MTU: u32 = 552;
const MAX_LEARNED: usize = 1024;
const LEARNED_LIFETIME: u64 = 600 * SECOND;

/// The way out through a link.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// The interface's index.
    pub interface: u32,
    /// The longest IP packet that gets to the target whole, as far as is known.
    pub mtu: u16,
    /// A neighbour, a group, or IPv4's limited broadcast.
    pub next_hop: IpAddr,
    /// It must not move to another interface.
    is_pinned: bool,
    generation: u32,
}

impl Path {
    /// Straight to something on an interface's link, whatever the routes say.
    pub(super) fn direct(interface: &Interface, next_hop: IpAddr) -> Self {
        let mtu = interface.mtu().min(u16::MAX.into()) as u16;
        Self { interface: interface.index, mtu, next_hop, is_pinned: true, generation: 0 }
    }
}

/// How many an address stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cast {
    One,
    Broad,
    Multi,
}

#[derive(Clone, Copy, Debug)]
pub struct Way {
    pub source: IpAddr,
    /// The one that it leaves by, or that has the address.
    pub interface: u32,
    pub cast: Cast,
    /// None if it stays in this machine.
    pub path: Option<Path>,
}

impl Stack {
    /// Whether `address` is one of loopback's usual ones, and that is working.
    #[inline]
    pub fn is_plain_loopback(&self, address: IpAddr) -> bool {
        address.is_loopback() && self.plain_loopback[usize::from(address.is_ipv6())].load(Relaxed)
    }

    /// The way to `target`. `source` may be the wildcard, and `device` 0, to leave them open.
    pub fn way(&self, source: IpAddr, target: IpAddr, mut device: u32) -> Result<Way> {
        let config = self.config.lock();
        let is_shared = |address: IpAddr| address.is_multicast() || address == Ipv4Addr::BROADCAST;
        let is_open =
            source.is_unspecified() || is_shared(source) || config.broadcaster(source).is_some();
        let chosen = (!is_open).then_some(source);
        if let Some(source) = chosen {
            let owner = config.owner(source, device).ok_or(Errno::ENETUNREACH)?;
            if device == 0 && (is_shared(target) || needs_scope(source)) {
                device = owner.interface;
            }
        }
        let broadcaster = config.broadcaster(target);
        let cast = match broadcaster {
            _ if target.is_multicast() => Cast::Multi,
            None if target != Ipv4Addr::BROADCAST => Cast::One,
            _ => Cast::Broad,
        };
        let is_allowed = |interface| [0, LOOPBACK, interface].contains(&device);
        let (route, is_local) = match config.owner(target, device) {
            Some(own) if is_allowed(own.interface) && cast == Cast::One => {
                let source = Some(if target.is_loopback() { own.local } else { target });
                (Entry { source, ..Entry::direct(Prefix::of(target, 0), own.interface) }, true)
            }
            _ => {
                let device = broadcaster.filter(|_| device == 0).map_or(device, |b| b.interface);
                let route = self.route(&config, target, device, cast)?;
                (route, route.interface == LOOPBACK)
            }
        };
        if !self.interface(if is_local { LOOPBACK } else { route.interface })?.is_up() {
            return Err(Errno::ENETUNREACH);
        }
        let neighbour = route.gateway.filter(|_| cast == Cast::One).unwrap_or(target);
        let source = match chosen.or(route.source) {
            Some(source) if source.is_loopback() && !is_local => return Err(Errno::EINVAL),
            Some(source) => source,
            None => match config.source(route.interface, neighbour, target) {
                None if target.is_ipv6() => return Err(Errno::EADDRNOTAVAIL),
                source => source.unwrap_or(unspecified(target)),
            },
        };
        let next_hop = if cast == Cast::Broad { Ipv4Addr::BROADCAST.into() } else { neighbour };
        let path = (!is_local).then(|| self.path(&config, &route, next_hop, target, device != 0));
        Ok(Way { source, interface: route.interface, cast, path: path.transpose()? })
    }

    /// The route to an address that is not this machine's.
    fn route(&self, config: &Config, target: IpAddr, device: u32, cast: Cast) -> Result<Entry> {
        let direct = |interface| Entry::direct(Prefix::of(target, 0), interface);
        if cast != Cast::One && device != 0 {
            return Ok(direct(device));
        }
        let is_limited = needs_scope(target) || target.is_multicast() && target.is_ipv6();
        let found = config.routes.find(target, |route| {
            [0, route.interface].contains(&device) && !(is_limited && route.to.len == 0)
        });
        match found {
            _ if target.is_loopback() => Err(Errno::ENETUNREACH),
            Some(route) if route.kind == RTN_UNICAST as u8 => Ok(*route),
            Some(route) if route.kind == RTN_BLACKHOLE as u8 => Err(Errno::EINVAL),
            Some(route) if route.kind == RTN_PROHIBIT as u8 => Err(Errno::EACCES),
            Some(_) => Err(Errno::EHOSTUNREACH),
            // Whoever names an interface is believed that the target is on its link.
            None if target.is_ipv4() && device > LOOPBACK => Ok(direct(device)),
            None if target.is_ipv6() && cast == Cast::Multi => {
                let link = self.interfaces().find(|one| !one.is_loopback() && one.is_running());
                link.map(|link| direct(link.index)).ok_or(Errno::ENETUNREACH)
            }
            None => Err(Errno::ENETUNREACH),
        }
    }

    fn path(
        &self,
        config: &Config,
        route: &Entry,
        next_hop: IpAddr,
        target: IpAddr,
        is_pinned: bool,
    ) -> Result<Path> {
        let path = Path::direct(self.interface(route.interface)?, next_hop);
        let least = if target.is_ipv4() { 68 } else { IPV6_MIN_MTU as u32 };
        let of_route = (route.mtu != 0).then(|| route.mtu.clamp(least, u16::MAX.into()) as u16);
        let learned = config.mtus.get(&target).map(|(mtu, _)| *mtu);
        let mtu = of_route.into_iter().chain(learned).fold(path.mtu, u16::min);
        Ok(Path { mtu, is_pinned, generation: self.generation.load(Relaxed), ..path })
    }

    /// The path on which to forward a packet for `target`.
    pub(super) fn path_onward(&self, target: IpAddr) -> Result<Path> {
        let config = self.config.lock();
        match self.route(&config, target, 0, Cast::One)? {
            route if route.interface == LOOPBACK => Err(Errno::EINVAL),
            route => self.path(&config, &route, route.gateway.unwrap_or(target), target, false),
        }
    }

    /// The way to a packet's sender, from the address that it was sent to if that is ours.
    pub(super) fn way_back(&self, packet: &Packet<'_>, was_ours: bool) -> Result<Way> {
        let (from, to) = (packet.header.source, packet.header.target);
        let device = if needs_scope(from) || needs_scope(to) { packet.interface } else { 0 };
        self.way(if was_ours { to } else { unspecified(to) }, from, device)
    }

    /// The way to answer a packet.
    pub fn path_back(&self, packet: &Packet<'_>) -> Result<Path> {
        self.way_back(packet, true)?.unicast_path()
    }

    /// Looks a path up again if routes, addresses or MTUs have changed since: otherwise it is one
    /// load. On an error the path stays as it was.
    #[inline]
    pub fn refresh(&self, path: &mut Path, source: IpAddr, target: IpAddr) -> Result<()> {
        if path.generation != self.generation.load(Relaxed) {
            let device = if path.is_pinned { path.interface } else { 0 };
            *path = self.way(source, target, device)?.unicast_path()?;
        }
        Ok(())
    }

    /// Remembers for ten minutes that no more than `mtu` gets to `target`.
    pub fn learn_mtu(&self, target: IpAddr, mtu: u32) {
        let least = if target.is_ipv4() { MIN_LEARNED_MTU } else { IPV6_MIN_MTU as u32 };
        let mtu = mtu.clamp(least, u16::MAX.into()) as u16;
        if self.config.lock().mtus.get(&target).is_some_and(|(known, _)| *known <= mtu) {
            return;
        }
        self.change(|Config { mtus, .. }| {
            if mtus.len() >= MAX_LEARNED {
                let oldest = mtus.iter().min_by_key(|(_, (_, until))| *until).map(|(key, _)| *key);
                oldest.and_then(|oldest| mtus.remove(&oldest));
            }
            mtus.insert(target, (mtu, self.timers.now().after(LEARNED_LIFETIME)));
        });
    }
}

impl Way {
    fn unicast_path(self) -> Result<Path> {
        self.path.filter(|_| self.cast == Cast::One).ok_or(Errno::ENETUNREACH)
    }
}
