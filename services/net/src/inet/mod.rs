//! IPv4 and IPv6 sockets.
//!
//! `tcp` and `udp` are the sockets' states, and `ports` says who has which port. Neither knows of
//! interfaces: `route` says how an address is reached, and so far the only way is loopback, on
//! which TCP uses a [`stream`](crate::stream) connection and UDP goes straight into a queue.

pub mod address;
mod ancillary;
pub mod ports;
mod route;
pub mod tcp;
mod udp;

use alloc::sync::Arc;
use core::net::SocketAddr;

use linux_raw_sys::general::{CAP_NET_BIND_SERVICE, CAP_NET_RAW};
use linux_raw_sys::net::*;
use tessera_interfaces::Result;
use tessera_interfaces::sockets::{Address, Caller};
use tessera_runtime::Errno;

use self::ports::{Port, Ports};
use crate::Net;
use crate::base::{Base, Class};
use crate::options::Opt;
use crate::socket::Socket;

/// Ports below this need `CAP_NET_BIND_SERVICE`.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

#[derive(Default)]
pub struct PortTables {
    pub tcp: Arc<Ports<tcp::Door>>,
    udp: Arc<Ports<Arc<udp::Udp>>>,
    udp_lite: Arc<Ports<Arc<udp::Udp>>>,
}

impl Class {
    #[inline]
    pub fn is_tcp(self) -> bool {
        self.protocol == SOL_TCP
    }
}

pub fn create(family: u32, kind: u32, protocol: u32, caller: &Caller) -> Result<Arc<dyn Socket>> {
    // The levels of these protocols' options are their numbers.
    let base = |protocol| Base::new(Class { family, kind, protocol }, caller.ids.uid);
    match (kind, protocol) {
        _ if protocol >= IPPROTO_MAX as u32 => Err(Errno::EINVAL),
        (SOCK_STREAM, 0 | SOL_TCP) => Ok(tcp::Tcp::new(base(SOL_TCP))),
        (SOCK_DGRAM, 0 | SOL_UDP) => Ok(udp::Udp::new(base(SOL_UDP))),
        (SOCK_DGRAM, SOL_UDPLITE) => Ok(udp::Udp::new(base(SOL_UDPLITE))),
        (SOCK_RAW, 1..) if !caller.is_capable(CAP_NET_RAW) => Err(Errno::EPERM),
        (SOCK_STREAM | SOCK_DGRAM | SOCK_RAW, _) => Err(Errno::EPROTONOSUPPORT),
        _ => Err(Errno::ESOCKTNOSUPPORT),
    }
}

/// A socket's addresses, and its hold on a port.
struct Binding<T> {
    /// What `bind` asked for. What it left open is chosen later, and given up on disconnecting.
    asked: SocketAddr,
    local: SocketAddr,
    remote: Option<SocketAddr>,
    port: Option<Arc<Port<T>>>,
}

impl<T: Clone> Binding<T> {
    fn new(base: &Base) -> Self {
        let any = SocketAddr::new(address::any(base.class.family), 0);
        Self { asked: any, local: any, remote: None, port: None }
    }

    fn bind(
        &mut self,
        (net, ports): (&Net, &Arc<Ports<T>>),
        base: &Arc<Base>,
        address: &Address,
        caller: &Caller,
    ) -> Result<()> {
        let (options, asked) = (&base.options, address::decode_own(base.class.family, address)?);
        if asked.is_ipv4() && options.has(Opt::V6Only) {
            return Err(Errno::EINVAL);
        }
        let anywhere = options.has(Opt::FreeBind) || options.has(Opt::FreeBind6);
        if !anywhere && !net.can_bind(asked.ip()) {
            return Err(Errno::EADDRNOTAVAIL);
        }
        let privileged = (1..FIRST_UNPRIVILEGED_PORT).contains(&asked.port());
        if privileged && !caller.is_capable(CAP_NET_BIND_SERVICE) {
            return Err(Errno::EACCES);
        }
        if self.port.is_some() {
            return Err(Errno::EINVAL);
        }
        if asked.port() != 0 || !options.has(Opt::BindWithoutPort) {
            self.port = Some(Arc::new(ports.reserve(base, asked)?));
        }
        let number = self.port.as_ref().map_or(0, |port| port.number);
        (self.asked, self.local) = (asked, SocketAddr::new(asked.ip(), number));
        Ok(())
    }

    /// Its port, which is chosen now if it has none. If none is free, the error is `exhausted`.
    fn port(
        &mut self,
        ports: &Arc<Ports<T>>,
        base: &Arc<Base>,
        exhausted: Errno,
    ) -> Result<&Arc<Port<T>>> {
        let port = match self.port.take() {
            Some(port) => port,
            None => Arc::new(ports.reserve(base, self.asked).map_err(|_| exhausted)?),
        };
        self.local.set_port(port.number);
        Ok(self.port.insert(port))
    }

    /// Forgets the peer, and what was chosen in order to reach it.
    fn disconnect(&mut self) {
        if self.asked.port() == 0 {
            self.port = None;
        }
        (self.local, self.remote) = (self.asked, None);
        self.port.iter().for_each(|port| port.disconnect(self.asked.ip()));
    }
}
