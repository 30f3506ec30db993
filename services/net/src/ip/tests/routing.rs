//! The routing table, and two stacks joined through a third.

use std::cmp::Reverse;
use std::net::Ipv4Addr;

use linux_raw_sys::net::*;
use tessera_interfaces::sockets::Sockets;
use tessera_runtime::{Errno, Lease};

use super::rig::*;
use crate::ip::routes::{Entry, Prefix, Table};
use crate::tests::{NOW, ROOT};

/// The host on the right, and the router's address on the left.
const FAR: [[&str; 2]; 2] = [["10.2.0.2", "10.1.0.1"], ["fd02::2", "fd01::1"]];

#[test]
fn the_longest_prefix_wins_and_then_the_lowest_metric() {
    let (mut table, mut random) = (Table::default(), fastrand::Rng::with_seed(1));
    let address =
        |random: &mut fastrand::Rng| Ipv4Addr::from_bits(random.u32(..) & 0xc0c0_c0c3).into();
    for metric in 0..500 {
        let direct = Entry::direct(Prefix::of(address(&mut random), random.u8(1..=32)), ETH0);
        table.insert(Entry { metric: metric * 7919 % 500, ..direct }, false).unwrap();
    }
    for _ in 0..1000 {
        let target = address(&mut random);
        let fitting = table.iter().filter(|route| route.to.contains(target));
        let best = fitting.min_by_key(|route| (Reverse(route.to.len), route.metric));
        assert_eq!(table.find(target, |_| true), best);
    }
}

#[test]
fn datagrams_of_every_size_cross_a_router_that_forwards() {
    let mut internet = Internet::new();
    let (sender, receiver) = (internet.left.curious(0), internet.right.bound(SOCK_DGRAM, 7));
    for (v6, [far, _]) in [false, true].into_iter().zip(FAR) {
        for len in [0, 1, 1452, 1453, 1472, 1473, 9000, 65_507] {
            let data: Vec<u8> = (0..251).cycle().take(len).collect();
            assert_eq!(internet.left.send(sender, &data, at(far, 7)), Ok(len));
            internet.settle();
            assert_eq!(internet.right.read(receiver), Ok(data));
        }
        internet.router.net.ip.set_forwarding(v6, false);
        internet.left.send(sender, b"x", at(far, 7)).unwrap();
        internet.settle();
        assert_eq!(internet.right.read(receiver), Err(Errno::EAGAIN));
    }
}

#[test]
fn the_sender_hears_why_a_datagram_went_no_further() {
    let strangers = [["10.2.0.99", "192.0.2.1"], ["fd02::99", "2001:db8::1"]];
    for ([far, router], [absent, unknown]) in FAR.into_iter().zip(strangers) {
        let mut internet = Internet::new();
        let socket = internet.left.curious(0);
        let mut fate = |to, hops| {
            internet.left.set(socket, SOL_IP, IP_TTL, hops);
            internet.left.set(socket, SOL_IPV6, IPV6_UNICAST_HOPS, hops);
            internet.left.send(socket, b"x", at(to, 7)).unwrap();
            internet.wait(4);
            internet.left.trouble(socket)
        };
        assert_eq!(fate(far, 1), Some((Errno::EHOSTUNREACH, 0, ip(router))));
        assert_eq!(fate(far, 2), Some((Errno::ECONNREFUSED, 0, ip(far))));
        assert_eq!(fate(absent, 2), Some((Errno::EHOSTUNREACH, 0, ip(router))));
        assert_eq!(fate(unknown, 2), Some((Errno::ENETUNREACH, 0, ip(router))));
    }
}

fn narrowed() -> Internet {
    let internet = Internet::new();
    let stack = &internet.router.net.ip;
    stack.set_mtu(stack.interface(ETH0 + 1).unwrap(), 1300).unwrap();
    internet
}

#[test]
fn a_narrow_link_is_learned_of_and_forgotten() {
    for [far, router] in FAR {
        let mut internet = narrowed();
        let (sender, receiver) = (internet.left.curious(0), internet.right.bound(SOCK_DGRAM, 7));
        for _ in 0..2 {
            for expected in [Some((Errno::EMSGSIZE, 1300, ip(router))), None] {
                internet.left.send(sender, &[1; 1400], at(far, 7)).unwrap();
                internet.settle();
                assert_eq!(internet.left.trouble(sender), expected);
                assert_eq!(internet.right.read(receiver).is_ok(), expected.is_none());
            }
            internet.left.wait(601 * crate::timers::SECOND);
        }
    }
}

#[test]
fn a_router_cuts_fragments_again() {
    let mut internet = narrowed();
    let (sender, receiver) = (internet.left.curious(0), internet.right.bound(SOCK_DGRAM, 7));
    internet.left.send(sender, &[7; 5000], at("10.2.0.2", 7)).unwrap();
    internet.settle();
    assert_eq!(internet.right.read(receiver), Ok(vec![7; 5000]));
}

#[test]
fn a_stream_crosses_a_narrow_link() {
    for far in ["::ffff:10.2.0.2", "fd02::2"] {
        let mut internet = narrowed();
        let (client, listener) =
            (internet.left.bound(SOCK_STREAM, 0), internet.right.bound(SOCK_STREAM, 80));
        internet.right.net.listen(listener, 1, &ROOT).unwrap();
        assert_eq!(
            internet.left.net.connect(client, &at(far, 80), &ROOT, NOW),
            Err(Errno::EINPROGRESS)
        );
        internet.settle();
        let server = internet.right.net.accept(listener, NOW).unwrap();
        let data: Vec<u8> = (0..251).cycle().take(10_000).collect();
        assert_eq!(
            internet.left.net.write(client, Lease::new(&data), NOW, 1, 0, 0),
            Ok(data.len())
        );
        internet.wait(3);
        assert_eq!(internet.right.read(server), Ok(data));
    }
}
