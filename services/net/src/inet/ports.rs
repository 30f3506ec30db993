//! One protocol's ports: who holds each, who may share it, and who gets what arrives there.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::ops::RangeInclusive;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_raw_sys::net::SOCK_RAW;
use tessera_interfaces::Result;
use tessera_runtime::{Errno, random};

use crate::base::Base;
use crate::options::Opt;
use crate::shards::Shards;

/// Linux's default `ip_local_port_range`.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

/// One hold on a port. `T` is how a socket is reached.
struct Holder<T> {
    id: u32,
    /// Its options count as they are now, not as they were when it was bound.
    base: Arc<Base>,
    address: IpAddr,
    remote: Option<SocketAddr>,
    receiver: Option<T>,
}

impl<T> Holder<T> {
    fn covers(&self, address: IpAddr) -> bool {
        let dual = || self.address.is_ipv6() && !self.base.options.has(Opt::V6Only);
        self.address == address
            || self.address.is_unspecified()
                && (self.address.is_ipv4() == address.is_ipv4() || dual())
    }

    /// Whether it may hear from an interface. With 0, that is not known.
    #[inline]
    fn is_on(&self, interface: u32) -> bool {
        interface == 0 || [0, interface].contains(&(self.base.options.get(Opt::Device) as u32))
    }

    /// Whether this cannot have the port while `other` does.
    fn conflicts_with(&self, other: &Self) -> bool {
        let both = |option| self.base.options.has(option) && other.base.options.has(option);
        let listening = other.receiver.is_some() && other.base.class.is_tcp();
        let shared = both(Opt::ReuseAddress) && !listening
            || both(Opt::ReusePort) && self.base.owner == other.base.owner
            || !self.is_on(other.base.options.get(Opt::Device) as u32)
            || self.base.class.kind == SOCK_RAW;
        self.id != other.id && !shared && (self.covers(other.address) || other.covers(self.address))
    }

    /// How well it suits what comes from `from` to `to`, if it does: the more exact, the better.
    fn fit(&self, from: SocketAddr, to: IpAddr, interface: u32) -> Option<[bool; 4]> {
        let suits = self.covers(to) && self.remote.is_none_or(|remote| remote == from);
        (suits && self.receiver.is_some() && self.is_on(interface)).then(|| {
            let has_device = self.base.options.has(Opt::Device);
            [self.address == to, self.remote.is_some(), has_device, self.address.is_ipv4()]
        })
    }
}

pub struct Ports<T> {
    holders: Shards<u16, Vec<Holder<T>>>,
    next_id: AtomicU32,
    /// Where the search for a free port starts. 0 until the first one.
    next_ephemeral: AtomicU32,
}

impl<T> Default for Ports<T> {
    fn default() -> Self {
        Self { holders: Shards::default(), next_id: 0.into(), next_ephemeral: 0.into() }
    }
}

/// A hold on a port, until it is dropped. The connections that a listener accepts share its hold.
pub struct Port<T> {
    ports: Arc<Ports<T>>,
    id: u32,
    pub number: u16,
}

impl<T: Clone> Ports<T> {
    /// Takes the port in `address`, or for 0 an ephemeral one that nobody has.
    pub fn reserve(self: &Arc<Self>, base: &Arc<Base>, address: SocketAddr) -> Result<Port<T>> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let try_port = |number: u16| {
            let (base, remote, receiver) = (base.clone(), None, None);
            let new = Holder { id, base, address: address.ip(), remote, receiver };
            let mut shard = self.holders.lock(&number);
            let holders = shard.entry(number).or_default();
            if holders.iter().any(|other| address.port() == 0 || new.conflicts_with(other)) {
                return None;
            }
            holders.push(new);
            Some(Port { ports: self.clone(), id, number })
        };
        match address.port() {
            0 => EPHEMERAL.map(|_| self.next_candidate()).find_map(try_port),
            number => try_port(number),
        }
        .ok_or(Errno::EADDRINUSE)
    }

    /// They go round in order from a random start, so a port that is given up rests for long.
    fn next_candidate(&self) -> u16 {
        if self.next_ephemeral.load(Relaxed) == 0 {
            let mut start = [0; 2];
            random::fill(&mut start);
            self.next_ephemeral.store(u16::from_ne_bytes(start).into(), Relaxed);
        }
        let step = self.next_ephemeral.fetch_add(1, Relaxed) % EPHEMERAL.len() as u32;
        EPHEMERAL.start() + step as u16
    }

    /// Who gets what comes from `from` to `to`. Among equals that is the latest to bind, unless
    /// they have `SO_REUSEPORT`, which spreads the senders over them.
    pub fn find(&self, from: SocketAddr, to: SocketAddr, interface: u32) -> Option<T> {
        let shard = self.holders.lock(&to.port());
        let holders = shard.get(&to.port())?;
        let fit = |holder: &Holder<T>| holder.fit(from, to.ip(), interface);
        let mut best = holders.iter().max_by_key(|holder| fit(holder))?;
        let best_fit = Some(fit(best)?);
        if best.base.options.has(Opt::ReusePort) {
            let mut equals = holders.iter().filter(|holder| fit(holder) == best_fit);
            let hash = u32::from(from.port()).wrapping_mul(0x9e37_79b9) >> 16;
            best = equals.nth(hash as usize % equals.clone().count().max(1))?;
        }
        best.receiver.clone()
    }

    /// Everyone who gets a broadcast.
    pub fn find_all(&self, from: SocketAddr, to: SocketAddr, interface: u32) -> Vec<T> {
        let shard = self.holders.lock(&to.port());
        let holders = shard.get(&to.port()).into_iter().flatten();
        let suited = holders.filter(|holder| holder.fit(from, to.ip(), interface).is_some());
        suited.filter_map(|holder| holder.receiver.clone()).collect()
    }
}

impl<T> Port<T> {
    /// Changes this hold, unless any of the others on the port `clashes` with it.
    fn amend(
        &self,
        clashes: impl Fn(&Holder<T>, &Holder<T>) -> bool,
        change: impl FnOnce(&mut Holder<T>),
    ) -> Option<()> {
        let mut shard = self.ports.holders.lock(&self.number);
        let holders = shard.get_mut(&self.number)?;
        let own = holders.iter().position(|holder| holder.id == self.id)?;
        let clash =
            holders.iter().any(|other| other.id != self.id && clashes(&holders[own], other));
        (!clash).then(|| change(&mut holders[own]))
    }

    /// Makes a TCP port a listener's, which fewer may share.
    pub fn listen(&self, receiver: T) -> Result<()> {
        self.amend(Holder::conflicts_with, |own| own.receiver = Some(receiver))
            .ok_or(Errno::EADDRINUSE)
    }

    pub fn set_receiver(&self, receiver: Option<T>) {
        self.amend(|_, _| false, |own| own.receiver = receiver);
    }

    /// Narrows it to what passes between two addresses. No two TCP connections have the same.
    pub fn connect(&self, address: IpAddr, remote: SocketAddr) -> Result<()> {
        let same = |_: &Holder<T>, other: &Holder<T>| {
            other.base.class.is_tcp() && (other.address, other.remote) == (address, Some(remote))
        };
        self.amend(same, |own| (own.address, own.remote) = (address, Some(remote)))
            .ok_or(Errno::EADDRNOTAVAIL)
    }

    pub fn disconnect(&self, address: IpAddr) {
        self.amend(|_, _| false, |own| (own.address, own.remote) = (address, None));
    }
}

impl<T> Drop for Port<T> {
    fn drop(&mut self) {
        let mut shard = self.ports.holders.lock(&self.number);
        let Some(holders) = shard.get_mut(&self.number) else { return };
        let own = holders.iter().position(|holder| holder.id == self.id);
        let own = own.map(|own| holders.remove(own));
        if holders.is_empty() {
            shard.remove(&self.number);
        }
        // Its receiver may hold other ports.
        drop((shard, own));
    }
}
