//! IPv4 and IPv6 sockets.
//!
//! `tcp` and `datagram` are the sockets' states, and `ports` says who has which port. `route` says
//! how an address is reached. Within this machine, TCP uses a [`stream`](crate::stream) connection
//! and UDP goes straight into a queue; the rest goes through [`ip`](crate::ip).

pub mod address;
mod ancillary;
mod datagram;
pub mod ports;
mod route;
pub mod tcp;

use alloc::sync::Arc;
use core::net::SocketAddr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_raw_sys::general::{CAP_NET_BIND_SERVICE, CAP_NET_RAW};
use linux_raw_sys::net::*;
use tessera_interfaces::Result;
use tessera_interfaces::sockets::{Address, Caller};
use tessera_runtime::Errno;

use self::datagram::Datagram;
use self::ports::{Port, Ports};
use crate::Net;
use crate::base::{Base, Class};
use crate::ip::needs_scope;
use crate::options::Opt;
use crate::socket::Socket;

/// Ports below this need `CAP_NET_BIND_SERVICE`.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

#[derive(Default)]
pub struct PortTables {
    pub tcp: Arc<Ports<tcp::Door>>,
    udp: Arc<Ports<Arc<Datagram>>>,
    udp_lite: Arc<Ports<Arc<Datagram>>>,
    echo: Arc<Ports<Arc<Datagram>>>,
    raw: Arc<Ports<Arc<Datagram>>>,
    /// While there are no raw sockets, packets are not looked up among them.
    raw_count: AtomicU32,
}

/// `ping_group_range`: the first and last groups that may have echo sockets. None may at first.
pub struct EchoGroups(pub [AtomicU32; 2]);

impl Default for EchoGroups {
    fn default() -> Self {
        Self([1.into(), 0.into()])
    }
}

impl Class {
    #[inline]
    pub fn is_tcp(self) -> bool {
        self.protocol == SOL_TCP && self.kind == SOCK_STREAM
    }
}

pub fn create(
    net: &Net,
    family: u32,
    kind: u32,
    protocol: u32,
    caller: &Caller,
) -> Result<Arc<dyn Socket>> {
    // The levels of these protocols' options are their numbers.
    let base = |protocol| Base::new(Class { family, kind, protocol }, caller.ids.uid);
    let icmp = u8::from(crate::ip::icmp_protocol(family == AF_INET)).into();
    let may_echo = || {
        let [first, last] = net.echo_groups.0.each_ref().map(|group| group.load(Relaxed));
        (first..=last).contains(&caller.ids.gid)
    };
    match (kind, protocol) {
        _ if protocol >= IPPROTO_MAX as u32 => Err(Errno::EINVAL),
        (SOCK_STREAM, 0 | SOL_TCP) => Ok(tcp::Tcp::new(base(SOL_TCP))),
        (SOCK_DGRAM, 0) => Ok(Datagram::new(net, base(SOL_UDP))?),
        (SOCK_DGRAM, _) if protocol == icmp && !may_echo() => Err(Errno::EACCES),
        (SOCK_DGRAM, _) if [SOL_UDP, SOL_UDPLITE, icmp].contains(&protocol) => {
            Ok(Datagram::new(net, base(protocol))?)
        }
        (SOCK_RAW, 1..) if !caller.is_capable(CAP_NET_RAW) => Err(Errno::EPERM),
        (SOCK_RAW, 1..) => Ok(Datagram::new(net, base(protocol))?),
        (SOCK_STREAM | SOCK_DGRAM | SOCK_RAW, _) => Err(Errno::EPROTONOSUPPORT),
        _ => Err(Errno::ESOCKTNOSUPPORT),
    }
}

impl Net {
    /// Checks an address for `bind`. One with a scope binds the socket to that interface.
    fn check_own(&self, base: &Base, address: &Address) -> Result<SocketAddr> {
        let (options, asked) = (&base.options, address::decode_own(base.class.family, address)?);
        let device = match address::scope(asked) {
            0 => options.get(Opt::Device) as u32,
            scope => self.ip.interface(scope)?.index,
        };
        if asked.is_ipv4() && options.has(Opt::V6Only) || needs_scope(asked.ip()) && device == 0 {
            return Err(Errno::EINVAL);
        }
        let anywhere = options.has(Opt::FreeBind) || options.has(Opt::FreeBind6);
        if !anywhere && !self.ip.can_bind(asked.ip(), device) {
            return Err(Errno::EADDRNOTAVAIL);
        }
        options.store(Opt::Device, device as i32);
        Ok(asked)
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
        let (options, asked) = (&base.options, net.check_own(base, address)?);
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
        (self.asked, self.local) = (asked, asked);
        self.local.set_port(number);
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
