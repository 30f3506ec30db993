//! What decides where packets go, behind one lock: addresses, routes, groups and paths' MTUs.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::sync::atomic::Ordering::{Relaxed, Release};

use linux_raw_sys::netlink::{RTN_UNICAST, rt_scope_t};
use tessera_interfaces::Result;
use tessera_runtime::{Errno, Instant};

use super::routes::{Entry, Table};
use super::{Assigned, Interface, LOOPBACK, Origin, Stack, needs_scope};

#[derive(Default)]
pub struct Config {
    /// In the order in which they were added.
    pub addresses: Vec<Assigned>,
    pub routes: Table,
    /// How many sockets have joined each group on each interface.
    pub groups: BTreeMap<(u32, IpAddr), u32>,
    /// What ICMP has said of the paths to some targets, and until when that holds.
    pub mtus: BTreeMap<IpAddr, (u16, Instant)>,
}

/// What to do about a route to the same network with the same metric.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rival {
    Refuse,
    Replace,
    /// As `Replace`, but there must be one.
    Change,
    Precede,
    Follow,
}

const LOOPBACK_ADDRESSES: [(IpAddr, u8); 2] =
    [(IpAddr::V4(Ipv4Addr::LOCALHOST), 8), (IpAddr::V6(Ipv6Addr::LOCALHOST), 128)];

impl Config {
    /// Gives an interface that has come up its own routes, and loopback its addresses.
    pub fn restore(&mut self, interface: &Interface) {
        for (address, len) in LOOPBACK_ADDRESSES.into_iter().filter(|_| interface.is_loopback()) {
            let _ = self.assign(Assigned::new(LOOPBACK, address, len, Origin::Link), true);
        }
        let own = self.addresses.iter().filter(|own| own.interface == interface.index);
        for route in own.filter_map(Assigned::route) {
            let _ = self.routes.insert(route, false);
        }
    }

    /// Takes an interface's routes away in the families chosen, and IPv6's addresses with them.
    pub fn withdraw(&mut self, interface: u32, family: impl Fn(IpAddr) -> bool) {
        self.routes.retain(|route| route.interface != interface || !family(route.to.address));
        self.addresses
            .retain(|own| own.interface != interface || own.local.is_ipv4() || !family(own.local));
    }

    fn next_expiry(&self) -> Instant {
        let addresses = self.addresses.iter().map(|own| own.valid_until);
        let routes = self.routes.iter().map(|route| route.expires);
        let mtus = self.mtus.values().map(|(_, until)| *until);
        addresses.chain(routes).chain(mtus).min().unwrap_or(Instant::NEVER)
    }

    /// Checks a route's gateway and source, and finds its interface if it names none.
    fn complete(&self, route: &mut Entry, on_link: bool) -> Result<()> {
        if route.source.is_some_and(|source| self.owner(source, route.interface).is_none()) {
            return Err(Errno::EINVAL);
        }
        let Some(gateway) = route.gateway else { return Ok(()) };
        if gateway.is_multicast() || (on_link || needs_scope(gateway)) && route.interface == 0 {
            return Err(Errno::EINVAL);
        }
        if !on_link && !needs_scope(gateway) {
            let direct = self.routes.find(gateway, |other| {
                let is_direct = other.gateway.is_none() && other.interface != 0;
                is_direct && [0, other.interface].contains(&route.interface)
            });
            let nowhere = if gateway.is_ipv4() { Errno::ENETUNREACH } else { Errno::EHOSTUNREACH };
            route.interface = direct.ok_or(nowhere)?.interface;
        }
        Ok(())
    }
}

impl Stack {
    /// The one way to change the configuration.
    pub(super) fn change<R>(&self, change: impl FnOnce(&mut Config) -> R) -> R {
        let mut config = self.config.lock();
        let result = change(&mut config);
        let is_up = self.interface(LOOPBACK).is_ok_and(Interface::is_up);
        for (plain, usual) in self.plain_loopback.iter().zip(LOOPBACK_ADDRESSES) {
            let is_usual =
                |own: &Assigned| own.interface == LOOPBACK && (own.local, own.subnet.len) == usual;
            plain.store(is_up && config.addresses.iter().any(is_usual), Relaxed);
        }
        self.generation.fetch_add(1, Release);
        self.timers.set(&self.config_timer, config.next_expiry());
        result
    }

    pub(super) fn expire_config(&self) {
        let now = self.timers.now();
        self.change(|config| {
            while config.unassign(|own| own.valid_until <= now).is_some() {}
            config.routes.retain(|route| route.expires > now);
            config.mtus.retain(|_, (_, until)| *until > now);
        });
    }

    /// In the order in which Linux lists them: by address, with IPv6's default last.
    pub fn routes(&self) -> Vec<Entry> {
        let mut all: Vec<_> = self.config.lock().routes.iter().copied().collect();
        all.sort_by_key(|route| {
            (route.to.address.is_ipv6() && route.to.len == 0, route.to.address)
        });
        all
    }

    /// `on_link` takes the gateway to be a neighbour, whatever the other routes say.
    pub fn add_route(&self, mut route: Entry, rival: Rival, on_link: bool) -> Result<()> {
        self.change(|config| {
            if route.kind == RTN_UNICAST as u8 {
                config.complete(&mut route, on_link)?;
                if !self.interface(route.interface)?.is_up() {
                    return Err(Errno::ENETDOWN);
                }
                if route.gateway.is_some() && route.scope >= rt_scope_t::RT_SCOPE_LINK as u8 {
                    return Err(Errno::EINVAL);
                }
            }
            let is_rival = |other: &Entry| (other.to, other.metric) == (route.to, route.metric);
            let has_rival = config.routes.iter().any(is_rival);
            match rival {
                Rival::Refuse if has_rival => return Err(Errno::EEXIST),
                Rival::Change if !has_rival => return Err(Errno::ENOENT),
                Rival::Replace | Rival::Change => drop(config.routes.remove(is_rival)),
                _ if config.routes.iter().any(|other| other.is_like(&route)) => {
                    return Err(Errno::EEXIST);
                }
                _ => {}
            }
            config.routes.insert(route, rival != Rival::Follow)
        })
    }

    /// Removes the first route that `matches`.
    pub fn remove_route(&self, matches: impl Fn(&Entry) -> bool) -> Result<()> {
        self.change(|config| config.routes.remove(matches)).map(drop).ok_or(Errno::ESRCH)
    }
}
