//! Frames from a peer that is not a stack, for a host whose hardware address is [`OWN`].

use std::net::Ipv4Addr;

use smoltcp::time::Duration;
use smoltcp::wire::*;

use super::rig::ip;
use crate::ip::dhcp::blank_message;
use crate::ip::{Header, Packet, checksum};

pub const OWN: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const PEER: [u8; 6] = [2, 0, 0, 0, 0, 9];
pub const LINK_LOCAL: &str = "fe80::ff:fe00:1";
pub const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 9);

fn frame(kind: EthernetProtocol, payload: &[u8]) -> Vec<u8> {
    [&OWN[..], &PEER, &u16::from(kind).to_be_bytes(), payload].concat()
}

pub fn packet(from: &str, to: &str, protocol: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let header = Header { hops: 255, ..Header::new(ip(from), ip(to), protocol) };
    let mut bytes = vec![0; header.size() + payload.len()];
    header.write(7, &mut bytes).copy_from_slice(payload);
    checksum::fill(&mut bytes);
    frame(crate::ip::output::ether_type(header.target), &bytes)
}

/// The IP packet in a frame.
pub fn inside(frame: &[u8]) -> Packet<'_> {
    Packet::quoted(0, &frame[ETHERNET_HEADER_LEN..]).unwrap()
}

pub fn datagram(ports: [u16; 2], data: &[u8]) -> Vec<u8> {
    let words = [ports[0], ports[1], (UDP_HEADER_LEN + data.len()) as u16, 0];
    [words.map(u16::to_be_bytes).as_flattened(), data].concat()
}

pub fn udp(from: &str, to: &str, port: u16, data: &[u8]) -> Vec<u8> {
    packet(from, to, IpProtocol::Udp, &datagram([4000, port], data))
}

pub fn echo(from: &str, to: &str) -> Vec<u8> {
    let v4 = ip(to).is_ipv4();
    let message = [&[crate::ip::echo_types(v4)[0], 0, 0, 0, 0, 1, 0, 1][..], b"ping"].concat();
    packet(from, to, crate::ip::icmp_protocol(v4), &message)
}

/// The part of a whole packet's payload in `range`, as a fragment.
pub fn fragment(whole: &[u8], ident: u16, range: std::ops::Range<usize>) -> Vec<u8> {
    let Packet { header, payload, .. } = inside(whole);
    let (more, part) = (u16::from(range.end < payload.len()), &payload[range.clone()]);
    let mut bytes = vec![0; header.size() + part.len()];
    if header.target.is_ipv4() {
        header.write(ident, &mut bytes).copy_from_slice(part);
        bytes[6..8].copy_from_slice(&(more << 13 | (range.start as u16 / 8)).to_be_bytes());
        checksum::fill_header(&mut bytes[..IPV4_HEADER_LEN]);
    } else {
        let words =
            [u16::from(u8::from(header.protocol)) << 8, range.start as u16 | more, 0, ident];
        bytes.extend([0; 8]);
        Header { protocol: IpProtocol::Ipv6Frag, ..header }
            .write(0, &mut bytes)
            .copy_from_slice(&[words.map(u16::to_be_bytes).as_flattened(), part].concat());
    }
    [&whole[..ETHERNET_HEADER_LEN], &bytes].concat()
}

pub fn arp(operation: ArpOperation, from: &str, to: &str) -> Vec<u8> {
    let mut bytes = [0; 28];
    ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr: EthernetAddress(PEER),
        source_protocol_addr: from.parse().unwrap(),
        target_hardware_addr: EthernetAddress(OWN),
        target_protocol_addr: to.parse().unwrap(),
    }
    .emit(&mut ArpPacket::new_unchecked(&mut bytes));
    frame(EthernetProtocol::Arp, &bytes)
}

fn discovery(from: &str, to: &str, message: NdiscRepr<'_>) -> Vec<u8> {
    let mut bytes = vec![0; message.buffer_len()];
    message.emit(&mut Icmpv6Packet::new_unchecked(&mut bytes));
    packet(from, to, IpProtocol::Icmpv6, &bytes)
}

/// Asks for an address with ARP or NDP, which also says who asks.
pub fn question(from: &str, to: &str) -> Vec<u8> {
    let Ok(target_addr) = to.parse() else { return arp(ArpOperation::Request, from, to) };
    let lladdr = Some(EthernetAddress(PEER).into());
    discovery(from, to, NdiscRepr::NeighborSolicit { target_addr, lladdr })
}

/// Says where `from` is.
pub fn answer(from: &str, to: &str) -> Vec<u8> {
    let Ok(target_addr) = from.parse() else { return arp(ArpOperation::Reply, from, to) };
    let mut flags = NdiscNeighborFlags::OVERRIDE;
    flags.set(NdiscNeighborFlags::SOLICITED, !ip(to).is_multicast());
    let (lladdr, source) =
        (Some(EthernetAddress(PEER).into()), if ip(to).is_multicast() { "fe80::9" } else { from });
    discovery(source, to, NdiscRepr::NeighborAdvert { flags, target_addr, lladdr })
}

/// A router that offers itself and a prefix for these many seconds.
pub fn advert(prefix: &str, router_lifetime: u64, lifetime: u64) -> Vec<u8> {
    let prefix_info = Some(NdiscPrefixInformation {
        prefix_len: 64,
        flags: NdiscPrefixInfoFlags::all(),
        valid_lifetime: Duration::from_secs(lifetime),
        preferred_lifetime: Duration::from_secs(lifetime),
        prefix: prefix.parse().unwrap(),
    });
    let message = NdiscRepr::RouterAdvert {
        hop_limit: 64,
        flags: NdiscRouterFlags::empty(),
        router_lifetime: Duration::from_secs(router_lifetime),
        reachable_time: Duration::ZERO,
        retrans_time: Duration::ZERO,
        lladdr: Some(EthernetAddress(PEER).into()),
        mtu: Some(1400),
        prefix_info,
    };
    discovery("fe80::9", "ff02::1", message)
}

/// What a DHCP client has said.
#[derive(Clone, Copy, Debug)]
pub struct Plea {
    pub kind: DhcpMessageType,
    pub transaction: u32,
    pub is_broadcast: bool,
}

pub fn pleas(frames: &[Vec<u8>]) -> Vec<Plea> {
    let plea = |frame: &Vec<u8>| {
        let packet = Packet::quoted(0, &frame[ETHERNET_HEADER_LEN..])?.as_udp(false)?;
        let bytes = DhcpPacket::new_checked(&packet.payload[UDP_HEADER_LEN..]).ok()?;
        let DhcpRepr { message_type: kind, transaction_id: transaction, .. } =
            DhcpRepr::parse(&bytes).ok()?;
        Some(Plea { kind, transaction, is_broadcast: packet.header.target != SERVER })
    };
    frames.iter().filter_map(plea).collect()
}

/// A server's message about `address`, which it grants for 100 seconds.
pub fn grant(message_type: DhcpMessageType, transaction_id: u32, address: &str) -> Vec<u8> {
    let extras = [(6, &[10, 0, 0, 53, 10, 0, 0, 54][..]), (15, b"example.org")];
    let extras = extras.map(|(kind, data)| DhcpOption { kind, data });
    let message = DhcpRepr {
        message_type,
        transaction_id,
        client_hardware_address: EthernetAddress(OWN),
        your_ip: address.parse().unwrap(),
        server_identifier: Some(SERVER),
        router: Some(SERVER),
        subnet_mask: Some(Ipv4Addr::new(255, 255, 255, 0)),
        lease_duration: Some(100),
        additional_options: &extras,
        ..blank_message()
    };
    let mut bytes = vec![0; message.buffer_len()];
    message.emit(&mut DhcpPacket::new_unchecked(&mut bytes)).unwrap();
    let ports = [DHCP_SERVER_PORT, DHCP_CLIENT_PORT];
    packet("10.0.0.9", address, IpProtocol::Udp, &datagram(ports, &bytes))
}
