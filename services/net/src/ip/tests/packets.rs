//! What one host makes of packets: fragments, extension headers, errors and groups.

use std::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::net::*;
use smoltcp::wire::IpProtocol;
use tessera_interfaces::sockets::{SocketId, Sockets};
use tessera_runtime::Errno;

use super::frames::*;
use super::rig::*;
use crate::ip::Reach;
use crate::tests::ROOT;
use crate::timers::SECOND;

const PAIRS: [[&str; 2]; 2] = [["10.0.0.9", "10.0.0.1"], ["fd00::9", "fd00::1"]];

/// A host that knows its peer, and its socket on port 7.
fn host() -> (Host, SocketId) {
    let host = Host::quiet(&["10.0.0.1/24", "fd00::1/64"]);
    for [peer, _] in PAIRS {
        host.net.ip.set_neighbour((ETH0, ip(peer)), (PEER, Reach::Permanent), true, true).unwrap();
    }
    let socket = host.bound(SOCK_DGRAM, 7);
    (host, socket)
}

fn numbered(len: usize) -> Vec<u8> {
    (0..251).cycle().take(len).collect()
}

/// The type, the code and the last byte of the word in each ICMP message.
fn causes(frames: &[Vec<u8>]) -> Vec<[u8; 3]> {
    frames.iter().map(|frame| [0, 1, 7].map(|at| inside(frame).payload[at])).collect()
}

#[test]
fn the_answers_to_a_batch_leave_as_one() {
    let (host, _) = host();
    let before = host.cards[0].batches.load(Relaxed);
    assert_eq!(host.answers(vec![echo("10.0.0.9", "10.0.0.1"); 20]).len(), 20);
    assert_eq!(host.cards[0].batches.load(Relaxed), before + 1);
}

#[test]
fn a_datagram_follows_changes_since_the_last() {
    let (host, socket) = host();
    let next = || {
        host.send(socket, b"x", at("192.0.2.1", 9))?;
        let header = inside(&host.sent()[0]).header;
        Ok((header.source, header.hops))
    };
    host.add_default("10.0.0.9");
    assert_eq!(next(), Ok((ip("10.0.0.1"), 64)));
    host.set(socket, SOL_IP, IP_TTL, 5);
    assert_eq!(next(), Ok((ip("10.0.0.1"), 5)));
    host.set(socket, SOL_SOCKET, SO_BINDTOIFINDEX, 1);
    assert_eq!(next(), Err(Errno::ENETUNREACH));
    host.set(socket, SOL_SOCKET, SO_BINDTOIFINDEX, 0);
    assert!(next().is_ok());
    host.net.ip.remove_route(|route| route.to.len == 0).unwrap();
    assert_eq!(next(), Err(Errno::ENETUNREACH));
}

#[test]
fn a_damaged_datagram_is_dropped_and_counted() {
    let (host, socket) = host();
    for [peer, own] in PAIRS {
        let mut frame = udp(peer, own, 7, b"data");
        *frame.last_mut().unwrap() ^= 1;
        assert!(host.answers([frame]).is_empty());
    }
    assert_eq!((host.read(socket), host.link().received.read()[3]), (Err(Errno::EAGAIN), 2));
}

#[test]
fn addresses_that_cannot_come_from_a_link_are_dropped() {
    let (host, socket) = host();
    let forged = ["127.0.0.1", "10.0.0.1", "224.0.0.1", "10.0.0.255", "0.0.0.0"]
        .map(|from| (from, "10.0.0.1"));
    let more = [
        ("10.0.0.9", "127.0.0.1"),
        ("fd00::9", "::1"),
        ("::1", "fd00::1"),
        ("::ffff:10.0.0.9", "fd00::1"),
    ];
    assert!(
        host.answers(forged.iter().chain(&more).map(|(from, to)| udp(from, to, 7, b"x")))
            .is_empty()
    );
    assert_eq!(host.read(socket), Err(Errno::EAGAIN));
}

#[test]
fn fragments_join_in_any_order_and_despite_repeats() {
    let ((host, socket), mut random) = (host(), fastrand::Rng::with_seed(1));
    for ([peer, own], ident) in PAIRS.into_iter().cycle().zip(0..20) {
        let whole = udp(peer, own, 7, &numbered(8000));
        let mut parts: Vec<_> = (0..8008).step_by(1000).map(|at| at..8008.min(at + 1000)).collect();
        random.shuffle(&mut parts);
        parts.insert(4, parts[1].clone());
        host.answers(parts.into_iter().map(|part| fragment(&whole, ident, part)));
        assert_eq!(host.read(socket), Ok(numbered(8000)));
        assert_eq!(host.read(socket), Err(Errno::EAGAIN));
    }
}

#[test]
fn an_overlap_spoils_the_whole_packet() {
    let (host, socket) = host();
    for [peer, own] in PAIRS {
        let whole = udp(peer, own, 7, &numbered(92));
        host.answers([0..48, 40..56, 48..100].map(|part| fragment(&whole, 1, part)));
        assert_eq!(host.read(socket), Err(Errno::EAGAIN));
    }
}

#[test]
fn fragments_are_forgotten_with_a_complaint_or_when_others_need_the_room() {
    for ([peer, own], cause) in PAIRS.into_iter().zip([[11, 1, 0], [3, 1, 0]]) {
        let ((host, socket), whole) = (host(), udp(peer, own, 7, &numbered(92)));
        host.answers([fragment(&whole, 1, 0..48)]);
        host.wait(61 * SECOND);
        assert_eq!(causes(&host.sent()), [cause]);
        host.answers((0..=64).map(|ident| fragment(&whole, ident, 48..100)));
        host.answers([64, 1, 0].map(|ident| fragment(&whole, ident, 0..48)));
        assert_eq!([(); 3].map(|()| host.read(socket).is_ok()), [true, true, false]);
    }
}

#[test]
fn extension_headers_are_stepped_over_or_complained_of() {
    let (host, socket) = host();
    let with = |first: IpProtocol, headers: &[[u8; 8]]| {
        let payload = [headers.as_flattened(), &datagram([4000, 7], b"deep")].concat();
        (
            causes(&host.answers([packet("fd00::9", "fd00::1", first, &payload)])),
            host.read(socket).is_ok(),
        )
    };
    let (hop, options, routing) =
        (IpProtocol::HopByHop, IpProtocol::Ipv6Opts, IpProtocol::Ipv6Route);
    let chain =
        [[43, 0, 0, 5, 2, 0, 0, 0], [60, 0, 0, 0, 0, 0, 0, 0], [17, 0, 0x1e, 4, 0, 0, 0, 0]];
    assert_eq!(with(hop, &chain), (vec![], true));
    assert_eq!(with(options, &[[17, 0, 0x5e, 4, 0, 0, 0, 0]]), (vec![], false));
    assert_eq!(with(options, &[[17, 0, 0x9e, 4, 0, 0, 0, 0]]), (vec![[4, 2, 42]], false));
    assert_eq!(with(routing, &[[17, 0, 0, 1, 0, 0, 0, 0]]), (vec![[4, 0, 42]], false));
    assert_eq!(with(options, &[[0; 8], [17, 0, 0, 0, 0, 0, 0, 0]]), (vec![[4, 1, 40]], false));
    assert_eq!(with(options, &[[253, 0, 0, 0, 0, 0, 0, 0]]), (vec![[4, 1, 40]], false));
}

#[test]
fn errors_are_limited_and_never_about_errors_or_broadcasts() {
    let (host, _) = host();
    let refusals = host.answers(PAIRS.map(|[peer, own]| udp(peer, own, 8, b"x")));
    assert_eq!(causes(&refusals), [[3, 3, 0], [1, 4, 0]]);
    let quiet = [
        udp("10.0.0.9", "10.0.0.255", 8, b"x"),
        udp("fd00::9", "ff02::1", 8, b"x"),
        echo("10.0.0.9", "10.0.0.255"),
    ];
    assert!(host.answers(quiet).is_empty());
    host.net.ip.set_forwarding(false, true);
    let error = packet("10.0.0.9", "192.0.2.1", IpProtocol::Icmp, inside(&refusals[0]).payload);
    assert_eq!(causes(&host.answers([error, echo("10.0.0.9", "192.0.2.1")])), [[3, 0, 0]]);

    host.wait(SECOND);
    let flood = || host.answers(vec![udp("10.0.0.9", "10.0.0.1", 8, b"x"); 400]).len();
    assert_eq!(flood(), 50);
    host.wait(SECOND / 100);
    assert_eq!(flood(), 10);
}

#[test]
fn a_group_is_announced_heard_and_left() {
    let requests = [
        (SOL_IP, IP_ADD_MEMBERSHIP, "239.0.0.7", &[239, 0, 0, 7, 0, 0, 0, 0][..], [0x16, 0x17]),
        (SOL_IPV6, IPV6_ADD_MEMBERSHIP, "ff05::7", &(0xff05_u128 << 112 | 7).to_be_bytes(), [4, 3]),
    ];
    for ((level, name, group, request, kinds), [peer, _]) in requests.into_iter().zip(PAIRS) {
        let (host, socket) = host();
        let is_heard =
            || host.answers([udp(peer, group, 7, b"x")]).is_empty() && host.read(socket).is_ok();
        // IGMP's type, or the type of MLD's record.
        let report = || inside(&host.sent()[0]).payload[if level == SOL_IP { 0 } else { 16 }];
        assert!(!is_heard());
        let member = host.bound(SOCK_DGRAM, 0);
        host.net
            .set_option(member, level, name, &[request, &ETH0.to_ne_bytes()].concat(), &ROOT)
            .unwrap();
        assert_eq!(report(), kinds[0]);
        assert!(is_heard());
        host.net.close(member).unwrap();
        assert_eq!(report(), kinds[1]);
        assert!(!is_heard());
    }
}
