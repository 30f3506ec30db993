//! Giving datagram sockets what has arrived for them, and news of what they sent.

use core::net::{IpAddr, SocketAddr};
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::net::{IP_PMTUDISC_DONT, IP_PMTUDISC_INTERFACE, SOL_UDP, SOL_UDPLITE};
use smoltcp::wire::{IpProtocol, UDP_HEADER_LEN, UdpPacket};
use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::transfer::Retries;
use tessera_runtime::{Errno, Lease};

use super::{Datagram, State};
use crate::Net;
use crate::inet::ancillary::{Header, Trouble};
use crate::ip::routes::unspecified;
use crate::ip::{self, Failure, Packet, scoped};
use crate::options::Opt;
use crate::queue::Queue;
use crate::socket::Socket;
use crate::timestamp::Timestamp;

/// A datagram that nobody takes must still be readable.
pub fn discard(data: Lease<'_>) -> Result<()> {
    let mut pages = (0..data.len()).step_by(PAGE_SIZE).chain(data.len().checked_sub(1));
    pages.try_for_each(|at| data.slice(at, 1).read_exact(&mut [0]))
}

impl Datagram {
    /// Adds a datagram to one of this socket's queues, or drops it if that is full.
    #[inline]
    fn enqueue<T: Copy>(
        &self,
        queue: impl Fn(&mut State) -> &mut Queue<(T, Timestamp)>,
        tag: &T,
        data: Lease<'_>,
    ) -> Result<()> {
        let (mut state, mut retries) = (self.state.lock(), Retries::default());
        loop {
            let queue = queue(&mut state);
            let has_room = queue.cost() <= self.base.options.size(Opt::ReceiveBuffer);
            match has_room.then(|| queue.push(data, || (*tag, Timestamp::for_socket(&self.base)))) {
                Some(Ok(None)) => break,
                Some(Ok(Some(miss))) => {
                    MutexGuard::unlocked(&mut state, || miss.mend_source(data, &mut retries))?;
                }
                _ => return MutexGuard::unlocked(&mut state, || discard(data)),
            }
        }
        self.publish(&state, PollEvents::READABLE | PollEvents::ERR);
        drop(state);
        self.readable.notify_all();
        Ok(())
    }

    /// `coverage` is what UDP-Lite's checksum took in, or 0 for everything.
    #[inline]
    pub(super) fn accept_datagram(
        &self,
        header: &Header,
        coverage: usize,
        data: Lease<'_>,
    ) -> Result<()> {
        if coverage != 0 && coverage < self.base.options.size(Opt::ReceiveCoverage) {
            return discard(data);
        }
        self.enqueue(|state| &mut state.inbox, header, data)
    }

    /// Whether it takes what is sent to `packet`'s target, should that be a group.
    fn listens(&self, packet: &Packet<'_>) -> bool {
        let group = packet.header.target;
        let all = if group.is_ipv4() { Opt::MulticastAll } else { Opt::MulticastAll6 };
        !group.is_multicast()
            || self.base.options.has(all)
            || self.choices(|choices| choices.groups.contains(&(packet.interface, group)))
    }

    /// Only a socket that has asked hears of every trouble. A connected one hears what `is_fatal`.
    pub(super) fn hear(
        &self,
        net: &Net,
        trouble: &Trouble,
        is_fatal: bool,
        data: Lease<'_>,
    ) -> Result<()> {
        let (to, is_from_icmp) = (trouble.header.to, trouble.reporter.is_some());
        if trouble.errno == Errno::EMSGSIZE && is_from_icmp {
            let mode = self.discovery(to.is_ipv4());
            if mode < IP_PMTUDISC_INTERFACE {
                net.ip.learn_mtu(to.ip(), trouble.detail);
            }
            if mode == IP_PMTUDISC_DONT {
                return Ok(());
            }
        }
        let asked =
            self.base.options.has(if to.is_ipv4() { Opt::WantErrors } else { Opt::WantErrors6 });
        let is_peer =
            || self.state.lock().binding.remote.map(|remote| self.peer(remote)) == Some(to);
        // The error comes first, so that a reader who empties the queue leaves none behind.
        if is_from_icmp && (asked || is_fatal && is_peer()) {
            self.base.set_error(trouble.errno);
        }
        let outcome =
            if asked { self.enqueue(|state| &mut state.troubles, trouble, data) } else { Ok(()) };
        self.refresh();
        outcome
    }
}

/// The identifier of an echo's request or reply.
fn echo_ident(packet: &Packet<'_>) -> Option<u16> {
    packet.payload.get(4..)?.first_chunk().copied().map(u16::from_be_bytes)
}

impl Net {
    fn header_of(&self, packet: &Packet<'_>, (from, to): (SocketAddr, SocketAddr)) -> Header {
        let (ip::Header { hops, class, source, target, .. }, interface) =
            (packet.header, packet.interface);
        // What was sent to many is answered from an address of our own.
        let answering = match packet.to_many && target.is_ipv4() {
            true => self.ip.way(unspecified(target), source, interface).map(|way| way.source),
            false => Ok(target),
        };
        Header { from, to, hops, class, interface, answering: answering.unwrap_or(target) }
    }

    /// The two ends of a packet that has no ports, with `number` for the receiver's.
    fn ends_of(packet: &Packet<'_>, number: u16) -> (SocketAddr, SocketAddr) {
        let end = |address, port| scoped(address, port, packet.interface);
        (end(packet.header.source, 0), end(packet.header.target, number))
    }

    /// For a sound datagram of UDP or UDP-Lite. Returns whether any socket has its port.
    pub(crate) fn deliver_udp(&self, packet: &Packet<'_>) -> bool {
        let Some((from, to)) = packet.ends() else { return false };
        let (ports, coverage) = match usize::from(UdpPacket::new_unchecked(packet.payload).len()) {
            _ if packet.header.protocol == IpProtocol::Udp => (&self.ports.udp, 0),
            covered => {
                (&self.ports.udp_lite, if covered < packet.payload.len() { covered } else { 0 })
            }
        };
        let (header, data) =
            (self.header_of(packet, (from, to)), &packet.payload[UDP_HEADER_LEN..]);
        let deliver =
            |socket: &Datagram| _ = socket.accept_datagram(&header, coverage, Lease::new(data));
        if packet.to_many {
            let all = ports.find_all(from, to, packet.interface);
            all.iter().filter(|socket| socket.listens(packet)).for_each(|socket| deliver(socket));
            return !all.is_empty();
        }
        ports.find(from, to, packet.interface).inspect(|socket| deliver(socket)).is_some()
    }

    pub(crate) fn deliver_echo(&self, reply: &Packet<'_>) -> Option<()> {
        let (from, to) = Self::ends_of(reply, echo_ident(reply)?);
        let socket = self.ports.echo.find(from, to, reply.interface)?;
        socket
            .accept_datagram(&self.header_of(reply, (from, to)), 0, Lease::new(reply.payload))
            .ok()
    }

    /// Shows a packet to the raw sockets of its protocol. Returns whether there were any.
    #[inline]
    pub(crate) fn deliver_raw(&self, packet: &Packet<'_>) -> bool {
        self.ports.raw_count.load(Relaxed) != 0 && self.deliver_to_raw_sockets(packet)
    }

    fn deliver_to_raw_sockets(&self, packet: &Packet<'_>) -> bool {
        let (from, to) = Self::ends_of(packet, u8::from(packet.header.protocol).into());
        let all = self.ports.raw.find_all(from, to, packet.interface);
        for socket in all.iter().filter(|socket| socket.listens(packet)) {
            let is_spoilt = socket.checksum_offset().is_some() && !packet.sums_up(packet.payload);
            if !is_spoilt && !socket.filters_out(packet.payload) {
                // Only IPv4 shows its header.
                let data = Lease::new(if to.is_ipv4() { packet.bytes } else { packet.payload });
                let _ = socket.accept_datagram(&self.header_of(packet, (from, to)), 0, data);
            }
        }
        !all.is_empty()
    }

    /// Tells the sockets that may have sent a packet of its failure.
    pub(crate) fn deliver_failure(&self, failure: &Failure<'_>) {
        let &Failure { ref sent, errno, cause, detail, .. } = failure;
        let tell = |socket: &Datagram, (remote, local): (SocketAddr, SocketAddr), data| {
            let header = Header { hops: failure.hops, ..self.header_of(sent, (local, remote)) };
            let trouble =
                Trouble { header, errno, reporter: Some(failure.reporter), cause, detail };
            let _ = socket.hear(self, &trouble, failure.is_fatal, Lease::new(data));
        };
        let ip::Header { source, target, protocol, .. } = sent.header;
        let end = |address: IpAddr, port| scoped(address, port, sent.interface);
        let ends = |number| (end(target, 0), end(source, number));
        let (raw, protocol) = (ends(u8::from(protocol).into()), u8::from(protocol));
        for socket in self.ports.raw.find_all(raw.0, raw.1, 0) {
            let is_whole = socket.base.options.has(Opt::WholePackets);
            tell(&socket, raw, if is_whole { sent.bytes } else { sent.payload });
        }
        let is_echo = sent.header.protocol == ip::icmp_protocol(source.is_ipv4())
            && sent.payload.first() == Some(&ip::echo_types(source.is_ipv4())[0]);
        let ported = sent.ends().map(|(local, remote)| (remote, local));
        let (ports, ends, data) = match protocol.into() {
            SOL_UDP => (&self.ports.udp, ported, &sent.payload[UDP_HEADER_LEN..]),
            SOL_UDPLITE => (&self.ports.udp_lite, ported, &sent.payload[UDP_HEADER_LEN..]),
            _ => (&self.ports.echo, echo_ident(sent).filter(|_| is_echo).map(ends), sent.payload),
        };
        if let Some(ends) = ends
            && let Some(socket) = ports.find(ends.0, ends.1, 0)
        {
            tell(&socket, ends, data);
        }
    }
}
