//! Finding the server of an interface, in this image or behind a route.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;
use core::ops::Deref;

use tessera_abi::bundle::Route;
use tessera_abi::call::Slot;

use crate::rpc::{Client, Endpoint, Interface};
use crate::sync::{Mutex, Once};
use crate::{arch, info};

/// This image's own servers: a service's name and a `&'static dyn Interface`.
static LOCAL: Mutex<Vec<(&str, Box<dyn Any + Send>)>> = Mutex::new(Vec::new());

pub fn register<I: Interface + ?Sized>(name: &'static str, server: &'static I) {
    LOCAL.lock().push((name, Box::new(server)));
}

/// The server of `I`, found at first use. A coalesced partner is called directly. If the system
/// file grants no route, every call fails with `EPERM`.
pub struct Peer<I: Interface + ?Sized>(Once<&'static I>);

impl<I: Interface + ?Sized> Peer<I> {
    pub const fn new() -> Self {
        Self(Once::new())
    }

    /// A peer that is `server`, for tests.
    pub fn fixed(server: &'static I) -> Self {
        let peer = Self::new();
        peer.0.get_or_init(|| server);
        peer
    }

    /// Every server of `I` that this domain can reach, with its service's name.
    pub fn all() -> Vec<(&'static str, &'static I)> {
        let local = LOCAL.lock();
        let local =
            local.iter().filter_map(|(name, server)| Some((*name, *server.downcast_ref()?)));
        let remote = Self::own_routes().map(|it| (it.0.server.as_str(), Self::behind(it)));
        local.chain(remote).collect()
    }

    fn own_routes() -> impl Iterator<Item = (&'static Route, Slot)> {
        let routes = info().routes[..info().route_count as usize].iter();
        routes.zip((Slot::FIRST_ROUTE.0..).map(Slot)).filter(|(route, _)| route.interface == I::ID)
    }

    /// Its calls go over the route's channel, if it has one.
    fn behind((route, slot): (&Route, Slot)) -> &'static I {
        if !arch::has_channels() || route.channel == 0 {
            return I::remote(Endpoint::at(slot));
        }
        I::over(Client::of(slot, route.channel as usize - 1, I::HAS_LEASES))
    }

    /// Closes the channels to servers of `I`. Calls that a server has taken fail with `EIO`, and the
    /// next call creates a new channel.
    pub fn close_channels() {
        for (route, slot) in Self::own_routes().filter(|(route, _)| route.channel != 0) {
            Client::of(slot, route.channel as usize - 1, I::HAS_LEASES).close();
        }
    }

    /// The server of `I` in a domain, which may be this one.
    pub fn in_domain(domain: u32) -> Option<&'static I> {
        if domain == info().id {
            return LOCAL.lock().iter().find_map(|(_, server)| server.downcast_ref().copied());
        }
        Self::own_routes().find(|(route, _)| route.domain == domain).map(Self::behind)
    }

    /// The domain of a server that is behind a route.
    pub fn domain_of(server: &I) -> Option<u32> {
        let found = Self::own_routes().find(|&it| core::ptr::addr_eq(Self::behind(it), server));
        found.map(|(route, _)| route.domain)
    }

    /// The capabilities that this domain has for servers of `I` elsewhere.
    pub fn routes() -> impl Iterator<Item = (&'static str, Slot)> {
        Self::own_routes().map(|(route, slot)| (route.server.as_str(), slot))
    }
}

impl<I: Interface + ?Sized> Default for Peer<I> {
    fn default() -> Self {
        Self::new()
    }
}

impl<I: Interface + ?Sized> Deref for Peer<I> {
    type Target = I;

    #[inline]
    fn deref(&self) -> &I {
        self.0.get_or_init(|| {
            Self::all().first().map_or(I::remote(Endpoint::at(Slot::NONE)), |found| found.1)
        })
    }
}
