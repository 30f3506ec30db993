//! Sending a datagram: straight into a local receiver's queue, or as a packet.

use alloc::borrow::ToOwned;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use linux_raw_sys::net::*;
use smoltcp::wire::{IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, UDP_HEADER_LEN, UdpPacket};
use tessera_interfaces::Result;
use tessera_interfaces::sockets::MessageFlags;
use tessera_runtime::{Errno, Faults, Lease};

use super::deliver::discard;
use super::{Datagram, Kind, State};
use crate::Net;
use crate::base::Shut;
use crate::inet::address;
use crate::inet::ancillary::{Header, Overrides, Trouble};
use crate::inet::route::Route;
use crate::ip::checksum::{self, Sum};
use crate::ip::{self, Cast, Complaint, Packet, Path, scoped, zeroed};
use crate::options::Opt;
use crate::socket::Outgoing;

/// How much of a refused datagram ICMP quotes, for IPv4 and for IPv6.
const QUOTED: [usize; 2] = [520, 1184];
const ECHO_HEADER_LEN: usize = 8;

/// Where a datagram goes, and how.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Heading {
    header: Header,
    cast: Cast,
    path: Option<Path>,
    /// IPv6's option of that name.
    dont_fragment: bool,
}

/// The heading of the last datagram that had no control messages.
pub struct Habit {
    /// The address that it was sent to, as it was given. It is empty for the peer.
    to: Vec<u8>,
    generation: u32,
    heading: Heading,
}

impl Datagram {
    #[inline]
    pub(super) fn permit(&self, route: Route) -> Result<Route> {
        let refused = route.is_broadcast() && !self.base.options.has(Opt::Broadcast);
        if refused { Err(Errno::EACCES) } else { Ok(route) }
    }

    /// A control message comes before an option, and that before what the socket is bound to.
    #[inline]
    pub(super) fn route(
        &self,
        net: &Net,
        state: &State,
        own: IpAddr,
        target: SocketAddr,
        chosen: &Overrides,
    ) -> Result<Route> {
        let preferred = state.choices.as_ref().map(|choices| choices.outlet(target.ip()));
        let (preferred_source, preferred_device) = preferred.unwrap_or_default();
        let own =
            chosen.source.or(preferred_source.filter(|_| own.is_unspecified())).unwrap_or(own);
        let devices =
            [chosen.interface, self.base.options.get(Opt::Device) as u32, preferred_device];
        let device = devices.into_iter().find(|device| *device != 0).unwrap_or(0);
        if device != 0 {
            net.ip.interface(device)?;
        }
        self.permit(net.route_by(&self.base, own, target, device)?)
    }

    /// Most datagrams go the way that the last one went.
    #[inline]
    fn head_as_usual(
        &self,
        net: &Net,
        state: &mut State,
        message: &Outgoing<'_>,
    ) -> Result<Heading> {
        if !message.control.is_empty() {
            return self.head(net, state, message);
        }
        let (to, generation) = (message.to.map_or(&[][..], |to| to.bytes()), net.ip.generation());
        match &state.habit {
            Some(habit) if habit.generation == generation && habit.to == to => Ok(habit.heading),
            _ => {
                let heading = self.head(net, state, message)?;
                let mut kept = state.habit.take().map(|habit| habit.to).unwrap_or_default();
                to.clone_into(&mut kept);
                state.habit = Some(Habit { to: kept, generation, heading });
                Ok(heading)
            }
        }
    }

    #[inline(never)]
    fn head(&self, net: &Net, state: &State, message: &Outgoing<'_>) -> Result<Heading> {
        let named = message.to.map(|to| address::decode_target(self.base.class.family, to));
        let target = match named.transpose()?.flatten() {
            Some(target) if target.port() == 0 && self.kind == Kind::Udp => {
                return Err(Errno::EINVAL);
            }
            Some(target) => target,
            None => state.binding.remote.ok_or(Errno::EDESTADDRREQ)?,
        };
        let (chosen, own) =
            (Overrides::parse(message.control, target.is_ipv4())?, state.binding.local);
        let Route { source, target, path, interface, cast } =
            self.route(net, state, own.ip(), target, &chosen)?;
        let ends = (scoped(source, own.port(), interface), self.peer(target));
        let header = Header::new(&self.base, ends, interface, &chosen);
        let dont_fragment =
            chosen.dont_fragment.unwrap_or(self.base.options.has(Opt::DontFragment));
        Ok(Heading { header, cast, path, dont_fragment })
    }

    #[inline]
    fn check_length(&self, header: &Header, len: usize) -> Result<()> {
        let has_ip = header.to.is_ipv4() && !self.base.options.has(Opt::WholePackets);
        let headers = usize::from(self.kind == Kind::Udp) * UDP_HEADER_LEN
            + usize::from(has_ip) * IPV4_HEADER_LEN;
        if len + headers <= u16::MAX.into() { Ok(()) } else { Err(Errno::EMSGSIZE) }
    }

    #[inline]
    pub(super) fn send_message(self: &Arc<Self>, net: &Net, message: &Outgoing<'_>) -> Result<()> {
        let &Outgoing { data, flags, .. } = message;
        if flags.contains(MessageFlags::OOB) {
            return Err(Errno::EOPNOTSUPP);
        }
        let mut state = self.state.lock();
        self.autobind(net, &mut state)?;
        let was_corked = state.corked.is_some();
        let heading = match &state.corked {
            Some(corked) => corked.0,
            None => self.head_as_usual(net, &mut state, message)?,
        };
        self.check_length(&heading.header, data.len())?;
        self.take_error(&state)?;
        if state.shut.contains(Shut::WRITE) {
            return Err(Errno::EPIPE);
        }
        drop(state);
        let more = flags.contains(MessageFlags::MORE) || self.base.options.has(Opt::UdpCork);
        match more || was_corked {
            true => self.send_in_parts(net, heading, data, more),
            false => self.transmit(net, &heading, data),
        }
    }

    /// Adds to the corked datagram, and sends it unless there is `more`.
    #[cold]
    fn send_in_parts(
        &self,
        net: &Net,
        heading: Heading,
        data: Lease<'_>,
        more: bool,
    ) -> Result<()> {
        let mut part = zeroed(data.len())?;
        data.read_exact(&mut part)?;
        let mut state = self.state.lock();
        let mut corked = state.corked.take().unwrap_or(Box::new((heading, [].into())));
        let (heading, whole) = &mut *corked;
        self.check_length(&heading.header, whole.len() + part.len())?;
        whole.try_reserve(part.len()).map_err(|_| Errno::ENOBUFS)?;
        whole.append(&mut part);
        if more {
            state.corked = Some(corked);
            return Ok(());
        }
        drop(state);
        self.transmit(net, heading, Lease::new(whole))
    }

    #[inline]
    pub(super) fn transmit(&self, net: &Net, heading: &Heading, data: Lease<'_>) -> Result<()> {
        match (self.kind, heading.path, heading.cast) {
            (Kind::Udp, None, Cast::One) => self.hand_over(net, &heading.header, data),
            _ => self.transmit_widely(net, heading, data),
        }
    }

    /// The part of a datagram that its checksum covers, as UDP-Lite's header gives it.
    #[inline]
    fn coverage(&self, len: usize) -> usize {
        match self.base.options.size(Opt::SendCoverage) {
            covered if covered == 0 || covered >= len + UDP_HEADER_LEN => 0,
            covered => covered,
        }
    }

    /// Gives a UDP datagram to a socket of this machine.
    #[inline]
    fn hand_over(&self, net: &Net, header: &Header, data: Lease<'_>) -> Result<()> {
        match self.ports(net).find(header.from, header.to, header.interface) {
            Some(receiver) => receiver.accept_datagram(header, self.coverage(data.len()), data),
            None => self.hear_refusal(net, header, data),
        }
    }

    /// Does what ICMP's answer would.
    #[cold]
    fn hear_refusal(&self, net: &Net, header: &Header, data: Lease<'_>) -> Result<()> {
        discard(data)?;
        let (errno, cause) = (Errno::ECONNREFUSED, Complaint::NoPort.cause(header.to.is_ipv4()));
        let trouble =
            Trouble { header: *header, errno, reporter: Some(header.to.ip()), cause, detail: 0 };
        self.hear(net, &trouble, true, data.slice(0, QUOTED[usize::from(header.to.is_ipv6())]))
    }

    fn transmit_widely(&self, net: &Net, heading: &Heading, data: Lease<'_>) -> Result<()> {
        let Heading { header, cast, mut path, .. } = *heading;
        let (to, options) = (header.to.ip(), &self.base.options);
        let protocol = IpProtocol::from(self.base.class.protocol as u8);
        let plain = ip::Header::new(header.from.ip(), to, protocol);
        let mut ip = ip::Header { hops: header.hops, class: header.class, ..plain };
        let len = match self.kind {
            Kind::Udp => ip.size() + UDP_HEADER_LEN + data.len(),
            Kind::Raw if options.has(Opt::WholePackets) => data.len(),
            Kind::Raw | Kind::Echo => ip.size() + data.len(),
        };
        if let Some(path) = &mut path {
            ip.dont_fragment = self.fit(net, heading, path, len)?;
        }
        let loops =
            options.has(if to.is_ipv4() { Opt::MulticastLoop } else { Opt::MulticastLoop6 });
        let stays = match cast {
            Cast::One => path.is_none(),
            Cast::Broad => true,
            Cast::Multi => (loops || path.is_none()) && net.ip.is_member(header.interface, to),
        };
        let path = path.filter(|_| cast != Cast::Multi || header.hops != 0);
        let build =
            |packet: &mut [u8], faults| self.build(net, (&ip, &header), data, packet, faults);
        // Where the caller's pages are present, they are copied once, into the link's batch.
        let in_place = |path| net.ip.try_send(path, len, |packet| build(packet, Faults::Refuse));
        if stays || path.as_ref().is_none_or(|path| in_place(path).is_err()) {
            let mut packet = zeroed(len)?;
            build(&mut packet, Faults::Take)?;
            path.inspect(|path| net.ip.send(path, len, |copy| copy.copy_from_slice(&packet)));
            if stays {
                net.loop_back(header.interface, &packet);
            }
        }
        net.ip.flush();
        Ok(())
    }

    /// Applies `IP_MTU_DISCOVER` to a packet's path. Returns whether routers must not fragment it.
    fn fit(&self, net: &Net, heading: &Heading, path: &mut Path, len: usize) -> Result<bool> {
        let (header, options) = (heading.header, &self.base.options);
        let mode = self.discovery(header.to.is_ipv4());
        let is_whole = options.has(Opt::WholePackets);
        if mode >= IP_PMTUDISC_PROBE || is_whole {
            path.mtu = net.ip.interface(path.interface)?.mtu() as u16;
        }
        let forbids = matches!(mode, IP_PMTUDISC_DO | IP_PMTUDISC_PROBE);
        if len <= path.mtu.into() {
            return Ok(forbids || mode == IP_PMTUDISC_WANT);
        }
        let must_fit =
            mode == IP_PMTUDISC_INTERFACE || heading.dont_fragment && header.to.is_ipv6();
        if !(forbids || must_fit || is_whole) {
            return Ok(false);
        }
        let (errno, detail) = (Errno::EMSGSIZE, path.mtu.into());
        let trouble = Trouble { header, errno, reporter: None, cause: [0; 2], detail };
        self.hear(net, &trouble, true, Lease::new(&[])).and(Err(errno))
    }

    pub(super) fn discovery(&self, v4: bool) -> u32 {
        self.base.options.get(if v4 { Opt::DiscoverMtu } else { Opt::DiscoverMtu6 }) as u32
    }

    /// Writes a whole packet.
    fn build(
        &self,
        net: &Net,
        (ip, header): (&ip::Header, &Header),
        data: Lease<'_>,
        packet: &mut [u8],
        faults: Faults,
    ) -> Result<()> {
        let start = packet.len() - data.len();
        if data.read(&mut packet[start..], faults) < data.len() {
            return Err(Errno::EFAULT);
        }
        let ident = net.ip.ident() as u16;
        if start == 0 {
            return complete_header(ip, ident, packet);
        }
        let (v4, payload) = (ip.target.is_ipv4(), ip.write(ident, packet));
        let pseudo = Sum::pseudo(ip.source, ip.target, ip.protocol, payload.len());
        match self.kind {
            Kind::Udp => self.seal_udp(header, pseudo, payload),
            Kind::Echo => {
                if payload.len() < ECHO_HEADER_LEN || payload[..2] != [ip::echo_types(v4)[0], 0] {
                    return Err(Errno::EINVAL);
                }
                payload[4..6].copy_from_slice(&header.from.port().to_be_bytes());
                checksum::fill_payload(ip.source, ip.target, ip.protocol, payload);
            }
            Kind::Raw => match self.checksum_offset() {
                Some(at) if at + 2 > payload.len() => return Err(Errno::EINVAL),
                Some(at) => pseudo.write(payload, at),
                None => {}
            },
        }
        Ok(())
    }

    fn seal_udp(&self, header: &Header, pseudo: Sum, datagram: &mut [u8]) {
        let is_lite = self.base.class.protocol == SOL_UDPLITE;
        let (len, covered) = (datagram.len(), self.coverage(datagram.len() - UDP_HEADER_LEN));
        let mut udp = UdpPacket::new_unchecked(&mut *datagram);
        udp.set_src_port(header.from.port());
        udp.set_dst_port(header.to.port());
        udp.set_len(if is_lite { covered } else { len } as u16);
        udp.set_checksum(0);
        if is_lite || header.to.is_ipv6() || !self.base.options.has(Opt::NoChecksum) {
            pseudo.write_udp(&mut datagram[..if covered == 0 { len } else { covered }]);
        }
    }
}

/// Fills in what the sender of a whole packet may leave out of an IPv4 header (`raw(7)`).
fn complete_header(expected: &ip::Header, ident: u16, packet: &mut [u8]) -> Result<()> {
    let given = Packet::quoted(0, packet).map(|given| (given.header, given.payload.len()));
    let is_v4 = expected.target.is_ipv4();
    let (given, rest) =
        given.filter(|given| given.0.target.is_ipv4() == is_v4).ok_or(Errno::EINVAL)?;
    if let IpAddr::V4(source) = expected.source {
        let len = packet.len();
        let mut ip = Ipv4Packet::new_unchecked(&mut *packet);
        ip.set_total_len(len as u16);
        if given.source.is_unspecified() {
            ip.set_src_addr(source);
        }
        if ip.ident() == 0 {
            ip.set_ident(ident);
        }
        checksum::fill_header(&mut packet[..len - rest]);
    }
    Ok(())
}
