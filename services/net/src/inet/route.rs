//! How a socket reaches an address: directly if it is this machine's, and otherwise by a link.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tessera_interfaces::Result;
use tessera_runtime::Errno;

use super::address::scope;
use crate::Net;
use crate::base::Base;
use crate::ip::routes::unspecified;
use crate::ip::{Cast, LOOPBACK, Path, Way, needs_scope, scoped};
use crate::options::Opt;

const LOOPBACK_BROADCAST: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 255, 255, 255));

/// The way to an address.
#[derive(Clone, Copy)]
pub struct Route {
    pub source: IpAddr,
    pub target: SocketAddr,
    /// None for one of this machine's addresses, which is reached without packets.
    pub path: Option<Path>,
    /// The one that it leaves by, or that has the address.
    pub interface: u32,
    pub cast: Cast,
}

impl Route {
    pub fn is_broadcast(&self) -> bool {
        self.cast == Cast::Broad
    }
}

fn localhost(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

impl Net {
    /// The route for connecting a socket whose own address is `own`.
    #[inline]
    pub(crate) fn route(&self, base: &Base, own: IpAddr, target: SocketAddr) -> Result<Route> {
        let device = base.options.get(Opt::Device) as u32;
        let is_vague = match scope(target) {
            0 => device == 0 && needs_scope(target.ip()) && !target.ip().is_multicast(),
            scope => device != 0 && device != scope,
        };
        if is_vague { Err(Errno::EINVAL) } else { self.route_by(base, own, target, device) }
    }

    /// The route by the interface `device`, unless that is 0. A wildcard target is this machine.
    #[inline]
    pub(super) fn route_by(
        &self,
        base: &Base,
        own: IpAddr,
        mut target: SocketAddr,
        device: u32,
    ) -> Result<Route> {
        let own = match (own, target.ip()) {
            (_, IpAddr::V4(_)) if base.options.has(Opt::V6Only) => None,
            (IpAddr::V6(own), to @ IpAddr::V4(_)) => own.is_unspecified().then(|| unspecified(to)),
            (IpAddr::V4(_), IpAddr::V6(to)) if !to.is_unspecified() => None,
            _ => Some(own),
        };
        let own = own.ok_or(Errno::ENETUNREACH)?;
        let source = if own.is_unspecified() { localhost(own) } else { own };
        if target.ip().is_unspecified() {
            target.set_ip(source);
        }
        let is_plain =
            |address| self.ip.is_plain_loopback(address) && address != LOOPBACK_BROADCAST;
        if is_plain(target.ip()) && is_plain(source) && device <= LOOPBACK {
            return Ok(Route { source, target, path: None, interface: LOOPBACK, cast: Cast::One });
        }
        self.look_up_route(base, own, target, device)
    }

    fn look_up_route(
        &self,
        base: &Base,
        own: IpAddr,
        to: SocketAddr,
        device: u32,
    ) -> Result<Route> {
        let device = if scope(to) == 0 { device } else { scope(to) };
        let Way { source, interface, cast, path } = self.ip.way(own, to.ip(), device)?;
        let has_gateway = cast == Cast::One && path.is_some_and(|path| path.next_hop != to.ip());
        if has_gateway && base.options.has(Opt::DontRoute) {
            return Err(Errno::ENETUNREACH);
        }
        Ok(Route { source, target: scoped(to.ip(), to.port(), interface), path, interface, cast })
    }
}
