//! Which addresses are this machine's, and how others are reached.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tessera_interfaces::Result;
use tessera_runtime::Errno;

use crate::Net;
use crate::base::Base;
use crate::ip::Path;
use crate::options::Opt;

const LOOPBACK_BROADCAST: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 255, 255, 255));

/// The way to an address.
#[derive(Clone, Copy)]
pub struct Route {
    pub source: IpAddr,
    pub target: SocketAddr,
    /// None for one of this machine's addresses, which is reached without packets.
    pub path: Option<Path>,
}

impl Route {
    pub fn is_broadcast(&self) -> bool {
        self.target.ip() == LOOPBACK_BROADCAST
    }
}

impl Net {
    pub(super) fn can_bind(&self, address: IpAddr) -> bool {
        address.is_unspecified()
            || address.is_multicast()
            || address == Ipv4Addr::BROADCAST
            || address.is_loopback() && (address.is_ipv4() || self.loopback.is_up())
    }

    /// The route for a socket whose own address is `own`. The wildcard stands for this machine.
    pub(super) fn route(&self, base: &Base, own: IpAddr, mut target: SocketAddr) -> Result<Route> {
        let source = match (own, target.ip()) {
            (_, IpAddr::V4(_)) if base.options.has(Opt::V6Only) => None,
            (IpAddr::V6(own), IpAddr::V4(_)) if !own.is_unspecified() => None,
            (IpAddr::V4(_), IpAddr::V6(to)) if !to.is_unspecified() => None,
            _ if own.is_loopback() && own != LOOPBACK_BROADCAST => Some(own),
            _ if !own.is_unspecified() && !self.can_bind(own) => None,
            (IpAddr::V6(_), IpAddr::V6(_)) => Some(Ipv6Addr::LOCALHOST.into()),
            _ => Some(Ipv4Addr::LOCALHOST.into()),
        };
        let source = source.ok_or(Errno::ENETUNREACH)?;
        if target.ip().is_unspecified() {
            target.set_ip(source);
        }
        if !target.ip().is_loopback() || !self.loopback.is_up() {
            return Err(Errno::ENETUNREACH);
        }
        Ok(Route { source, target, path: None })
    }
}
