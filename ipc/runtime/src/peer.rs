//! Finding the server of an interface, in this image or behind a route.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;
use core::ops::Deref;

use tessera_abi::call::Slot;

use crate::info;
use crate::rpc::{Endpoint, Interface};
use crate::sync::{Mutex, Once};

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
        local
            .chain(Self::routes().map(|(name, slot)| (name, I::remote(Endpoint::at(slot)))))
            .collect()
    }

    /// The server of `I` in a domain, which may be this one.
    pub fn in_domain(domain: u32) -> Option<&'static I> {
        if domain == info().id {
            return LOCAL.lock().iter().find_map(|(_, server)| server.downcast_ref().copied());
        }
        let routes = &info().routes[..info().route_count as usize];
        (routes.iter().zip(Slot::FIRST_ROUTE.0..))
            .find(|(route, _)| route.interface == I::ID && route.domain == domain)
            .map(|(_, slot)| I::remote(Endpoint::at(Slot(slot))))
    }

    /// The domain of a server that is behind a route.
    pub fn domain_of(server: &I) -> Option<u32> {
        let routes = &info().routes[..info().route_count as usize];
        (routes.iter().zip(Slot::FIRST_ROUTE.0..))
            .find(|&(_, slot)| core::ptr::addr_eq(Endpoint::at(Slot(slot)), server))
            .map(|(route, _)| route.domain)
    }

    /// The capabilities that this domain has for servers of `I` elsewhere.
    pub fn routes() -> impl Iterator<Item = (&'static str, Slot)> {
        let routes = &info().routes[..info().route_count as usize];
        (routes.iter().zip(Slot::FIRST_ROUTE.0..))
            .filter(|(route, _)| route.interface == I::ID)
            .map(|(route, slot)| (route.server.as_str(), Slot(slot)))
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
