//! ARP and NDP.

use tessera_runtime::Errno;

use super::frames::*;
use super::rig::*;
use crate::ip::Reach;
use crate::timers::SECOND;

/// Our address and a neighbour's, in each family.
const PAIRS: [[&str; 2]; 2] = [["10.0.0.1", "10.0.0.9"], ["fd00::1", "fd00::9"]];

fn host() -> Host {
    Host::quiet(&["10.0.0.1/16", "fd00::1/64"])
}

fn reach(host: &Host) -> Reach {
    host.net.ip.neighbours()[0].2.reach
}

#[test]
fn packets_wait_for_an_answer_and_then_leave_in_order() {
    for [own, peer] in PAIRS {
        let (host, counts) = (host(), 0..5);
        let socket = host.curious(0);
        counts.clone().for_each(|n| assert_eq!(host.send(socket, &[n], at(peer, 9)), Ok(1)));
        let asked = host.sent();
        assert!(asked.len() == 1 && asked[0][0] & 1 != 0);
        let sent = host.answers([answer(peer, own)]);
        assert!(sent.iter().all(|frame| frame[..6] == PEER));
        assert!(sent.iter().map(|frame| inside(frame).payload[8]).eq(counts));
    }
}

#[test]
fn a_silent_neighbour_is_asked_three_times_and_then_unreachable() {
    for [own, peer] in PAIRS {
        let host = host();
        let socket = host.curious(0);
        host.send(socket, b"anyone?", at(peer, 9)).unwrap();
        host.wait(2 * SECOND);
        assert_eq!(host.trouble(socket), None);
        host.wait(2 * SECOND);
        assert_eq!(host.trouble(socket), Some((Errno::EHOSTUNREACH, 0, ip(own))));
        assert_eq!((host.sent().len(), reach(&host)), (3, Reach::Failed));
    }
}

#[test]
fn an_old_answer_is_used_while_it_is_checked() {
    for [own, peer] in PAIRS {
        let host = host();
        let socket = host.curious(0);
        let send = || host.send(socket, b"x", at(peer, 9)).map(|_| host.sent()).unwrap();
        send();
        for _ in 0..2 {
            host.answers([answer(peer, own)]);
            assert_eq!(reach(&host), Reach::Reachable);
            host.wait(31 * SECOND);
            assert!(reach(&host) == Reach::Stale && host.sent().is_empty());
            assert_eq!(inside(&send()[0]).payload[8..], *b"x");
            host.wait(5 * SECOND + SECOND / 2);
            assert!(reach(&host) == Reach::Probe && host.sent()[0][..6] == PEER);
        }
        host.wait(4 * SECOND);
        host.sent();
        assert!(reach(&host) == Reach::Failed && send()[0][..6] != PEER);
    }
}

#[test]
fn answers_that_nobody_asked_for_add_nothing() {
    let host = host();
    assert!(host.answers(PAIRS.map(|[own, peer]| answer(peer, own))).is_empty());
    assert!(host.answers([question("10.0.0.9", "10.0.0.2")]).is_empty());
    assert!(host.net.ip.neighbours().is_empty());
}

#[test]
fn a_crowd_is_answered_within_a_bounded_table() {
    let host = host();
    let crowd =
        (0..1500).map(|n| question(&format!("10.0.{}.{}", 1 + n / 250, n % 250), "10.0.0.1"));
    assert_eq!(host.answers(crowd).len(), 1500);
    assert_eq!(host.net.ip.neighbours().len(), 1024);
    assert_eq!(
        host.answers([question("10.0.0.9", "10.0.0.1"), echo("10.0.0.9", "10.0.0.1")]).len(),
        2
    );
}

#[test]
fn only_the_latest_packets_wait() {
    let host = host();
    let socket = host.curious(0);
    (0..=255).for_each(|n| assert!(host.send(socket, &[n; 1400], at("10.0.0.9", 9)).is_ok()));
    host.sent();
    let sent = host.answers([answer("10.0.0.9", "10.0.0.1")]);
    assert_eq!(sent.len(), 212_992 / (1428 + 256));
    assert_eq!(inside(sent.last().unwrap()).payload[8], 255);
    assert_eq!(host.link().sent.read()[3], 256 - sent.len() as u64);
}
