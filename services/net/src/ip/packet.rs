//! What passes between IP and the protocols above it: headers, received packets and errors.

use core::net::{IpAddr, SocketAddr, SocketAddrV6};

use smoltcp::wire::*;
use tessera_runtime::Errno;

use super::checksum::{self, Sum};

const DEFAULT_HOPS: u8 = 64;
pub const UDP_LITE: u8 = 136;

/// The fields of an IP header of either version.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub source: IpAddr,
    pub target: IpAddr,
    pub protocol: IpProtocol,
    pub hops: u8,
    /// IPv4's type of service, or IPv6's traffic class.
    pub class: u8,
    pub dont_fragment: bool,
}

impl Header {
    pub fn new(source: IpAddr, target: IpAddr, protocol: IpProtocol) -> Self {
        Self { source, target, protocol, hops: DEFAULT_HOPS, class: 0, dont_fragment: false }
    }

    #[inline]
    pub fn size(&self) -> usize {
        if self.target.is_ipv4() { IPV4_HEADER_LEN } else { IPV6_HEADER_LEN }
    }

    /// Writes it, with its checksum, at the start of a whole packet, and returns the payload.
    #[inline]
    pub fn write<'a>(&self, ident: u16, packet: &'a mut [u8]) -> &'a mut [u8] {
        let (header, payload) = packet.split_at_mut(self.size());
        header[..8].fill(0);
        if let (IpAddr::V4(source), IpAddr::V4(target)) = (self.source, self.target) {
            let mut ip = Ipv4Packet::new_unchecked(&mut *header);
            ip.set_version(4);
            ip.set_header_len(IPV4_HEADER_LEN as u8);
            ip.set_dscp(self.class >> 2);
            ip.set_ecn(self.class & 3);
            ip.set_total_len((IPV4_HEADER_LEN + payload.len()) as u16);
            ip.set_ident(ident);
            ip.set_dont_frag(self.dont_fragment);
            ip.set_hop_limit(self.hops);
            ip.set_next_header(self.protocol);
            ip.set_src_addr(source);
            ip.set_dst_addr(target);
            checksum::fill_header(header);
        } else if let (IpAddr::V6(source), IpAddr::V6(target)) = (self.source, self.target) {
            let mut ip = Ipv6Packet::new_unchecked(header);
            ip.set_version(6);
            ip.set_traffic_class(self.class);
            ip.set_payload_len(payload.len() as u16);
            ip.set_next_header(self.protocol);
            ip.set_hop_limit(self.hops);
            ip.set_src_addr(source);
            ip.set_dst_addr(target);
        }
        payload
    }
}

/// Whether IPv4's options are well formed, and choose no route. The rest are ignored.
#[inline]
fn are_harmless(mut options: &[u8]) -> bool {
    const SOURCE_ROUTES: [u8; 2] = [131, 137];
    loop {
        options = match *options {
            [] | [0, ..] => return true,
            [1, ..] => &options[1..],
            [kind, len @ 2..=255, ..]
                if !SOURCE_ROUTES.contains(&kind) && options.len() >= len.into() =>
            {
                &options[len.into()..]
            }
            _ => return false,
        };
    }
}

/// Whether an address means nothing without an interface.
#[inline]
pub fn needs_scope(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local()
        || address.is_multicast() && address.octets()[1] & 0xf <= 2)
}

/// A socket address, with `interface` as its scope if it needs one.
#[inline]
pub fn scoped(address: IpAddr, port: u16, interface: u32) -> SocketAddr {
    match address {
        IpAddr::V6(v6) if needs_scope(address) => SocketAddrV6::new(v6, port, 0, interface).into(),
        _ => SocketAddr::new(address, port),
    }
}

/// A packet that has arrived. If it came in fragments, it has been put together.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    /// The index of the interface that it came in by.
    pub interface: u32,
    pub header: Header,
    /// All of it, from the IP header on.
    pub bytes: &'a [u8],
    /// What follows the IP headers.
    pub payload: &'a [u8],
    /// It was sent to a broadcast or multicast address, of IP or of the link.
    pub to_many: bool,
}

impl<'a> Packet<'a> {
    /// The start of a packet of either version, whose header is believed.
    pub fn quoted(interface: u32, bytes: &'a [u8]) -> Option<Self> {
        match bytes.first()? >> 4 {
            4 => Self::start_v4(interface, bytes),
            6 => Self::start_v6(interface, bytes),
            _ => None,
        }
    }

    #[inline]
    fn start_v4(interface: u32, bytes: &'a [u8]) -> Option<Self> {
        let ip = Ipv4Packet::new_unchecked(bytes.get(..IPV4_HEADER_LEN)?);
        let start = usize::from(ip.header_len());
        let header = Header {
            source: ip.src_addr().into(),
            target: ip.dst_addr().into(),
            protocol: ip.next_header(),
            hops: ip.hop_limit(),
            class: ip.dscp() << 2 | ip.ecn(),
            dont_fragment: ip.dont_frag(),
        };
        let payload =
            bytes.get(start..).filter(|_| ip.version() == 4 && start >= IPV4_HEADER_LEN)?;
        Some(Self { interface, header, bytes, payload, to_many: false })
    }

    #[inline]
    fn start_v6(interface: u32, bytes: &'a [u8]) -> Option<Self> {
        let (ip, payload) = bytes.split_at_checked(IPV6_HEADER_LEN)?;
        let ip = Some(Ipv6Packet::new_unchecked(ip)).filter(|ip| ip.version() == 6)?;
        let plain = Header::new(ip.src_addr().into(), ip.dst_addr().into(), ip.next_header());
        let header = Header { hops: ip.hop_limit(), class: ip.traffic_class(), ..plain };
        Some(Self { interface, header, bytes, payload, to_many: false })
    }

    /// A sound IPv4 packet, without its frame's padding.
    #[inline]
    pub(super) fn whole_v4(interface: u32, bytes: &'a [u8]) -> Option<Self> {
        let len = Ipv4Packet::new_checked(bytes).ok()?.total_len();
        let packet = Self::start_v4(interface, &bytes[..len.into()])?;
        let header = &bytes[..packet.payload_offset()];
        let is_sound =
            Sum::default().add(header).is_valid() && are_harmless(&header[IPV4_HEADER_LEN..]);
        is_sound.then_some(packet)
    }

    #[inline]
    pub(super) fn whole_v6(interface: u32, bytes: &'a [u8]) -> Option<Self> {
        Self::start_v6(interface, &bytes[..Ipv6Packet::new_checked(bytes).ok()?.total_len()])
    }

    /// Whether the checksum in the payload is right for the part that it covers.
    #[inline]
    pub fn sums_up(&self, covered: &[u8]) -> bool {
        let Header { source, target, protocol, .. } = self.header;
        Sum::pseudo(source, target, protocol, self.payload.len()).add(covered).is_valid()
    }

    /// The same, cut to its UDP datagram, if that is sound. IPv4 lets it go without a checksum.
    #[inline]
    pub(super) fn as_udp(&self, is_checked: bool) -> Option<Self> {
        let udp = UdpPacket::new_checked(self.payload).ok()?;
        let cut = Self { payload: &self.payload[..udp.len().into()], ..*self };
        match udp.checksum() {
            0 => self.header.target.is_ipv4(),
            _ => is_checked || cut.sums_up(cut.payload),
        }
        .then_some(cut)
    }

    /// UDP-Lite's length is that of what the checksum covers, or 0 for all (RFC 3828).
    pub(super) fn is_sound_udp_lite(&self) -> bool {
        let Some(udp) = self.payload.get(..UDP_HEADER_LEN).map(UdpPacket::new_unchecked) else {
            return false;
        };
        let covered = match udp.len().into() {
            0 => Some(self.payload),
            1..UDP_HEADER_LEN => None,
            len => self.payload.get(..len),
        };
        udp.checksum() != 0 && covered.is_some_and(|covered| self.sums_up(covered))
    }

    /// The sender's and the receiver's addresses, if the payload starts with two ports.
    #[inline]
    pub fn ends(&self) -> Option<(SocketAddr, SocketAddr)> {
        let &[a, b, c, d] = self.payload.first_chunk()?;
        let end = |address, port| scoped(address, u16::from_be_bytes(port), self.interface);
        Some((end(self.header.source, [a, b]), end(self.header.target, [c, d])))
    }
}

/// ICMP's news of a packet that this machine sent. A neighbour that does not answer gives one too.
#[derive(Clone, Copy)]
pub struct Failure<'a> {
    /// The packet, as far as it was quoted: at least 8 bytes of its payload.
    pub sent: Packet<'a>,
    pub reporter: IpAddr,
    /// What the report had left when it came.
    pub hops: u8,
    /// ICMP's type and code.
    pub cause: [u8; 2],
    /// For `EMSGSIZE` the next link's MTU, which [`learn_mtu`](super::Stack::learn_mtu) takes once
    /// the news is believed. For a bad header, the offset of the fault.
    pub detail: u32,
    pub errno: Errno,
    /// Trying again will not help.
    pub is_fatal: bool,
}
