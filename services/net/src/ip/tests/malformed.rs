//! Damaged frames and netlink messages, made from seeds. None may panic or hang a stack, which must
//! answer afterwards.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use linux_raw_sys::net::*;
use linux_raw_sys::netlink::*;
use smoltcp::wire::{DhcpMessageType, ETHERNET_HEADER_LEN, IpProtocol};
use tessera_interfaces::network_info::Table;
use tessera_interfaces::sockets::{SocketId, Sockets};
use tessera_runtime::Lease;
use zerocopy::IntoBytes;

use super::frames::*;
use super::rig::*;
use crate::ip::{LOOPBACK, Name, checksum};
use crate::tests::{NOW, ROOT};
use crate::timers::SECOND;

/// For each seed.
const MUTANTS: usize = 2000;

fn mutate(original: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..5) {
        // Headers are worth more than data.
        let limit = if random.u8(..4) == 0 { bytes.len() } else { bytes.len().min(110) };
        let at = random.usize(..limit.max(1)).min(bytes.len());
        match (random.u8(..12), bytes.get_mut(at)) {
            (0..4, Some(byte)) => *byte ^= 1 << random.u8(..8),
            (4..6, Some(byte)) => *byte = random.u8(..),
            (6..8, Some(byte)) => {
                *byte = [0, 1, 4, 6, 8, 17, 44, 58, 0x7f, 0x80, 0xff][random.usize(..11)]
            }
            (8, Some(byte)) => *byte = byte.wrapping_add_signed(random.i8(-8..9)),
            (9, _) => bytes.truncate(at),
            (10, _) => drop(bytes.drain(at..bytes.len().min(at + 4 * random.usize(1..4)))),
            _ => drop(bytes.splice(at..at, vec![random.u8(..); 4 * random.usize(1..4)])),
        }
    }
    bytes
}

/// Makes a frame's lengths and checksums right, mostly, so that the parsers behind them are reached.
fn repair(frame: &mut [u8], random: &mut Rng) {
    let Some(packet @ [4..=255, _, _, _, _, _, ..]) = frame.get_mut(ETHERNET_HEADER_LEN..) else {
        return;
    };
    let (at, len) =
        if packet[0] >> 4 == 4 { (2, packet.len()) } else { (4, packet.len().saturating_sub(40)) };
    if random.u8(..4) != 0 {
        packet[at..at + 2].copy_from_slice(&(len as u16).to_be_bytes());
    }
    if random.u8(..16) != 0 {
        checksum::fill(packet);
    }
}

/// Has the hosts talk in every way that they can, and returns the router's sockets.
fn converse(internet: &mut Internet) -> Vec<SocketId> {
    let router = &internet.router;
    router.net.echo_groups.0[0].store(0, Relaxed);
    let mut sockets = vec![router.curious(7), router.bound(SOCK_STREAM, 80)];
    router.net.listen(sockets[1], 8, &ROOT).unwrap();
    for (family, icmp) in [(AF_INET, 1), (AF_INET6, 58)] {
        let kinds =
            [(SOCK_RAW, icmp), (SOCK_RAW, 17), (SOCK_DGRAM, icmp), (SOCK_DGRAM, SOL_UDPLITE)];
        sockets.extend(
            kinds.map(|(kind, protocol)| router.net.create(family, kind, protocol, &ROOT).unwrap()),
        );
    }
    // Their answers and errors come from the left.
    for (to, at_socket) in [("10.1.0.2", 4), ("fd01::2", 8)] {
        let request = [crate::ip::echo_types(ip(to).is_ipv4())[0], 0, 0, 0, 0, 0, 0, 1];
        router.send(sockets[at_socket], &request, at(to, 0)).unwrap();
        router.send(sockets[at_socket + 1], b"lite", at(to, 9)).unwrap();
        router.send(sockets[0], b"refused", at(to, 9)).unwrap();
    }
    for to in ["::ffff:10.1.0.1", "fd01::1", "::ffff:10.2.0.2", "fd02::2"] {
        let (udp, tcp) = (internet.left.bound(SOCK_DGRAM, 0), internet.left.bound(SOCK_STREAM, 0));
        for len in [5, 1400, 3000] {
            internet.left.send(udp, &vec![1; len], at(to, 7)).unwrap();
        }
        internet.left.net.connect(tcp, &at(to, 80), &ROOT, NOW).unwrap_err();
        internet.settle();
        let _ = internet.left.net.write(tcp, Lease::new(&[2; 300]), NOW, 1, 0, 0);
        internet.settle();
    }
    sockets
}

/// What no stack here sends.
fn foreign_frames() -> Vec<Vec<u8>> {
    let chain = [[43, 0, 5, 2, 0, 0, 1, 0], [60, 0, 0, 0, 0, 0, 0, 0], [17, 0, 1, 4, 0, 0, 0, 0]];
    let deep = [chain.as_flattened(), &datagram([4000, 7], b"deep")].concat();
    let mut with_options = packet(
        "10.1.0.2",
        "10.1.0.1",
        IpProtocol::Udp,
        &[&[1, 7, 3, 4][..], &datagram([1, 7], b"x")].concat(),
    );
    with_options[ETHERNET_HEADER_LEN] += 1;
    let mut query = [0; 28];
    query[0] = 130;
    let deep = packet("fd01::2", "fd01::1", IpProtocol::HopByHop, &deep);
    vec![
        fragment(&deep, 3, 0..16),
        fragment(&deep, 3, 16..36),
        deep,
        with_options,
        echo("10.1.0.2", "10.1.0.1"),
        echo("fd01::2", "ff02::1"),
        question("fd01::2", "fd01::1"),
        question("10.1.0.2", "10.1.0.1"),
        advert("2001:db8::", 30, 60),
        packet("10.1.0.2", "224.0.0.1", IpProtocol::Igmp, &[0x11, 10, 0xee, 0xf5, 0, 0, 0, 0]),
        packet("fe80::9", "ff02::1", IpProtocol::Icmpv6, &query),
    ]
}

fn assert_answers(host: &Host, pairs: [[&str; 2]; 2]) {
    for [peer, own] in pairs {
        host.sent();
        let sent = host.answers([question(peer, own), echo(peer, own)]);
        let reply = sent.last().map(|frame| inside(frame).payload);
        let kind = crate::ip::echo_types(ip(own).is_ipv4())[1];
        assert!(
            reply.is_some_and(|reply| reply[0] == kind && reply.ends_with(b"ping")),
            "{own} is silent"
        );
    }
}

fn feed(host: &Host, corpus: &[Vec<u8>], random: &mut Rng) -> Vec<Vec<u8>> {
    host.answers((0..20).map(|_| {
        let original = &corpus[random.usize(..corpus.len())];
        let mut frame =
            if random.u8(..8) == 0 { original.clone() } else { mutate(original, random) };
        frame.truncate(1514);
        repair(&mut frame, random);
        frame
    }))
}

fn attack_a_router(random: &mut Rng) {
    let mut internet = Internet::new();
    let sockets = converse(&mut internet);
    let (router, corpus) = (&internet.router, [internet.log.clone(), foreign_frames()].concat());
    for round in 0..MUTANTS / 20 {
        router.net.ip.set_forwarding(true, round % 4 != 0);
        feed(router, &corpus, random);
        router.wait(random.u64(..SECOND));
        sockets.iter().for_each(|socket| drop((router.read(*socket), router.trouble(*socket))));
    }
    let [frames, _, _, dropped] = router.link().received.read();
    assert!(
        dropped > frames / 20 && dropped < frames * 3 / 4,
        "{dropped} of {frames} were dropped"
    );
    router.wait(70 * SECOND);
    assert_answers(router, [["10.1.0.77", "10.1.0.1"], ["fd01::77", "fd01::1"]]);
}

/// A server that goes along with the client, but garbles what it says.
fn attack_a_dhcp_client(random: &mut Rng) {
    use DhcpMessageType::*;
    let (host, mut transaction) = (Host::new(1, &[&[]]), 0);
    for _ in 0..MUTANTS / 80 {
        host.wait(random.u64(..60) * SECOND);
        transaction = pleas(&host.sent()).last().map_or(transaction, |plea| plea.transaction);
        let corpus = [Offer, Ack, Ack, Nak].map(|kind| grant(kind, transaction, "10.0.0.5"));
        feed(&host, &corpus[..random.usize(2..5)], random);
        host.table(Table::Lease);
    }
    ["192.168.0.1/24", "fd00::1/64"].iter().for_each(|own| host.add_address(ETH0, own).unwrap());
    assert_answers(&host, [["192.168.0.77", "192.168.0.1"], ["fd00::77", "fd00::1"]]);
}

/// Every message of every dump, as a request of each kind.
fn netlink_requests(host: &Host, socket: SocketId) -> Vec<Vec<u8>> {
    let mut requests = Vec::new();
    for kind in [RTM_GETLINK as u32, RTM_GETADDR as u32, RTM_GETROUTE as u32, RTM_GETNEIGH as u32] {
        let dump = [20, (NLM_F_REQUEST | NLM_F_DUMP) << 16 | kind, 0, 0, 0].as_bytes().to_vec();
        host.net.write(socket, Lease::new(&dump), NOW, 1, 0, 0).unwrap();
        requests.push(dump);
        while let Ok(mut rest) = host.read(socket) {
            while let Some(&len) = rest.first_chunk() {
                let message: Vec<_> = rest.drain(..u32::from_ne_bytes(len) as usize).collect();
                // Links are described with attributes that cannot be set.
                let kept =
                    if kind == RTM_GETLINK as u32 { message.len().min(52) } else { message.len() };
                for (verb, flags) in
                    [(0, NLM_F_CREATE), (0, NLM_F_CREATE | NLM_F_REPLACE), (1, 0), (2, 0)]
                {
                    let start = [
                        kept as u32,
                        (NLM_F_REQUEST | NLM_F_ACK | flags) << 16 | (kind - 2 + verb),
                    ];
                    requests.push([start.as_bytes(), &message[8..kept]].concat());
                }
            }
        }
    }
    requests
}

fn attack_netlink(random: &mut Rng) {
    let mut internet = Internet::new();
    converse(&mut internet);
    let (host, stack) = (&internet.left, &internet.left.net.ip);
    let (socket, udp) = (host.net.create(AF_NETLINK, SOCK_RAW, 0, &ROOT).unwrap(), host.curious(0));
    let corpus = netlink_requests(host, socket);
    for round in 0..MUTANTS {
        let request = mutate(&corpus[random.usize(..corpus.len())], random);
        let _ = host.net.write(socket, Lease::new(&request), NOW, 1, 0, 0);
        while host.read(socket).is_ok() {}
        // What it has been told must not trip it up later.
        if round % 20 == 0 {
            stack.interfaces().for_each(|interface| stack.set_flags(interface, 1, 1));
            for to in ["10.1.0.1", "10.2.0.2", "fd02::2", "127.0.0.1", "ff02::1"] {
                let _ = (host.send(udp, &[0; 2000], at(to, 9)), host.trouble(udp));
            }
            host.wait(SECOND);
            for table in [Table::Routes, Table::Routes6, Table::Arp, Table::Addresses6] {
                host.table(table);
            }
        }
    }
    for interface in stack.interfaces() {
        stack.set_flags(interface, 0, !0);
        stack.set_mtu(interface, 1500).unwrap();
        stack.rename(interface, Name::new(&[b'a' + interface.index as u8; 9])).unwrap();
        stack.set_flags(interface, 1, 1);
    }
    let is_added = |own: &&crate::ip::Assigned| {
        own.interface != LOOPBACK || !own.local.is_loopback() || own.subnet.len < 8
    };
    stack.addresses().iter().filter(is_added).for_each(|own| _ = stack.remove_address(own));
    while stack.remove_route(|_| true).is_ok() {}
    ["192.168.0.1/24", "fd00::1/64"].iter().for_each(|own| host.add_address(ETH0, own).unwrap());
    let sent = host.answers([[&[0xff; 6], &question("192.168.0.77", "192.168.0.1")[6..]].concat()]);
    assert!(sent.last().is_some_and(|reply| reply[..6] == PEER), "ARP is silent");
}

fn attack(seeds: Range<u64>) {
    for seed in seeds {
        println!("seed {seed}");
        for attack in [attack_a_router, attack_a_dhcp_client, attack_netlink] {
            attack(&mut Rng::with_seed(seed));
        }
    }
}

#[test]
fn a_sample_does_no_harm() {
    attack(tessera_mutator::seeds(3));
}

#[test]
#[ignore = "`--suite network` runs it"]
fn many_do_no_harm() {
    attack(3..500);
}
