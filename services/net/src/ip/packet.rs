//! What passes between IP and the protocols above it: headers, received packets and errors.

use core::net::{IpAddr, SocketAddr, SocketAddrV6};

use smoltcp::wire::{IPV4_HEADER_LEN, IPV6_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv6Packet};
use tessera_runtime::Errno;

use super::checksum;

pub const DEFAULT_HOPS: u8 = 64;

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

impl Packet<'_> {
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
    /// ICMP's type and code.
    pub cause: [u8; 2],
    /// For `EMSGSIZE` the next link's MTU, which [`learn_mtu`](super::Stack::learn_mtu) takes once
    /// the news is believed. For a bad header, the offset of the fault.
    pub detail: u32,
    pub errno: Errno,
    /// Trying again will not help.
    pub is_fatal: bool,
}
