//! How links get their addresses: DHCP and routers' advertisements.

use std::sync::atomic::Ordering::Relaxed;

use smoltcp::wire::DhcpMessageType::*;
use tessera_interfaces::network_info::Table;
use tessera_runtime::Errno;

use super::frames::*;
use super::rig::*;
use crate::timers::SECOND;

const LEASED: &str = "10.0.0.5";

/// A host that has its lease, with no time having passed, and knows its server.
fn leased() -> Host {
    let host = Host::new(1, &[&[]]);
    let [Plea { kind: Discover, transaction, .. }] = pleas(&host.sent())[..] else { panic!() };
    let request = pleas(&host.answers([grant(Offer, transaction, LEASED)]));
    assert!(matches!(request[..], [Plea { kind: Request, is_broadcast: true, .. }]));
    assert!(!host.has(LEASED));
    host.answers([grant(Ack, transaction, LEASED)]);
    host.net
        .ip
        .set_neighbour((ETH0, SERVER.into()), (PEER, crate::ip::Reach::Permanent), true, true)
        .unwrap();
    host
}

fn pleas_after(host: &Host, seconds: u64) -> Vec<Plea> {
    host.wait(seconds * SECOND);
    pleas(&host.sent())
}

#[test]
fn a_lease_gives_an_address_a_router_and_name_servers() {
    let host = leased();
    assert!(host.has(LEASED));
    assert_eq!(host.next_hop("192.0.2.1"), Ok(SERVER.into()));
    let expected = "#PROTO: DHCP\ndomain example.org\nnameserver 10.0.0.53\nnameserver 10.0.0.54\nbootserver 10.0.0.9\n";
    assert_eq!(host.table(Table::Lease), expected);
}

#[test]
fn an_answer_to_another_transaction_is_ignored() {
    let host = Host::new(1, &[&[]]);
    let other = pleas(&host.sent())[0].transaction ^ 1;
    assert!(
        pleas(&host.answers([grant(Offer, other, LEASED), grant(Ack, other, LEASED)])).is_empty()
    );
    assert!(!host.has(LEASED));
}

#[test]
fn a_lease_is_renewed_at_half_time() {
    let host = leased();
    for _ in 0..3 {
        assert!(pleas_after(&host, 45).is_empty());
        let renewal = pleas_after(&host, 6)[0];
        assert!(renewal.kind == Request && !renewal.is_broadcast);
        host.answers([grant(Ack, renewal.transaction, LEASED)]);
    }
    assert!(host.has(LEASED));
}

#[test]
fn a_lease_that_nobody_renews_is_offered_around_and_then_given_up() {
    let host = leased();
    assert!(pleas_after(&host, 84).iter().all(|plea| !plea.is_broadcast));
    let late = pleas_after(&host, 12);
    assert!(late.last().is_some_and(|plea| plea.kind == Request && plea.is_broadcast));
    assert!(host.has(LEASED));
    assert_eq!(pleas_after(&host, 6).last().unwrap().kind, Discover);
    assert!(!host.has(LEASED));
    assert_eq!(host.next_hop("192.0.2.1"), Err(Errno::ENETUNREACH));
}

#[test]
fn a_refusal_ends_the_lease_and_is_followed_by_a_pause() {
    let host = leased();
    let transaction = pleas_after(&host, 51)[0].transaction;
    assert!(pleas(&host.answers([grant(Nak, transaction, LEASED)])).is_empty());
    assert!(!host.has(LEASED));
    assert_eq!(pleas_after(&host, 1)[0].kind, Discover);
}

#[test]
fn dhcp_yields_to_an_address_set_by_hand_unless_its_own_survives() {
    let host = Host::quiet(&["10.0.0.1/24"]);
    assert!(pleas_after(&host, 200).is_empty());

    let host = leased();
    host.add_address(ETH0, "192.168.0.1/24").unwrap();
    assert!(!pleas_after(&host, 51).is_empty());
    let own = host.net.ip.addresses().into_iter().find(|own| own.local == ip(LEASED)).unwrap();
    host.net.ip.remove_address(&own).unwrap();
    assert!(pleas_after(&host, 200).is_empty());
    assert!(host.has("192.168.0.1") && !host.has(LEASED));
}

#[test]
fn a_link_keeps_its_addresses_while_its_driver_or_device_is_away() {
    for errno in [Errno::EIO, Errno::ENODEV] {
        let host = leased();
        *host.cards[0].absence.lock().unwrap() = Some(errno);
        for _ in 0..2 {
            assert_eq!(host.serve(0), Err(errno));
        }
        assert!(!host.link().is_running() && host.has(LEASED));
        *host.cards[0].absence.lock().unwrap() = None;
        let sent = host.answers([echo("10.0.0.9", LEASED)]);
        assert!(matches!(pleas(&sent)[..], [Plea { kind: Request, is_broadcast: true, .. }]));
        assert_eq!(inside(sent.last().unwrap()).payload[..1], [0]);
    }
}

#[test]
fn another_adapter_in_a_links_place_starts_afresh_with_its_own_address() {
    let (host, other) = (leased(), [2, 0, 0, 0, 0, 0x77]);
    *host.cards[0].address.lock().unwrap() = other;
    let sent = host.answers([]);
    assert!(host.link().is_running() && host.link().hardware_address() == other);
    assert!(matches!(pleas(&sent)[..], [Plea { kind: Discover, .. }]));
    assert!(sent.iter().all(|frame| frame[6..12] == other));
    assert!(!host.has(LEASED) && !host.has("fe80::ff:fe00:1"));
    assert!(host.net.ip.addresses().iter().any(|own| own.local == ip("fe80::ff:fe00:77")));
}

#[test]
fn a_link_with_no_carrier_waits_for_one() {
    let host = Host::new(1, &[&[]]);
    for is_unplugged in [true, false] {
        host.sent();
        host.cards[0].is_unplugged.store(is_unplugged, Relaxed);
        host.serve(0).unwrap();
        assert_eq!(pleas_after(&host, 5).is_empty(), is_unplugged);
    }
}

#[test]
fn an_advertised_router_and_prefix_last_as_long_as_it_says() {
    let (host, own) = (Host::quiet(&[]), "2001:db8::ff:fe00:1");
    host.answers([advert("2001:db8::", 30, 60)]);
    let way = host.net.ip.way(ip("::"), ip("2001:db8:1::1"), 0).unwrap();
    assert_eq!(
        (way.source, way.path.unwrap().next_hop, way.path.unwrap().mtu),
        (ip(own), ip("fe80::9"), 1400)
    );
    host.wait(31 * SECOND);
    assert_eq!(host.next_hop("2001:db8:1::1"), Err(Errno::ENETUNREACH));
    assert_eq!(host.next_hop("2001:db8::7"), Ok(ip("2001:db8::7")));
    // Nobody can cut an address's life short.
    host.answers([advert("2001:db8::", 0, 0)]);
    assert!(host.has(own));
    host.wait(31 * SECOND);
    assert!(!host.has(own));
}

#[test]
fn routers_cannot_add_without_end_or_from_afar() {
    let host = Host::quiet(&[]);
    let mut far = advert("2001:db8::", 30, 60);
    far[14 + 7] = 254;
    host.answers([far]);
    assert!(!host.has("2001:db8::ff:fe00:1"));
    host.answers((0..500).map(|n| advert(&format!("2001:db8:{n:x}::"), 30, 60)));
    assert_eq!(host.net.ip.addresses().iter().filter(|own| own.interface == ETH0).count(), 16);
    assert_eq!(host.net.ip.routes().len(), 64);
}

#[test]
fn only_a_new_address_is_given_up_to_a_neighbour() {
    let host = Host::quiet(&["fd00::1/64"]);
    host.add_address(ETH0, "fd00::2/64").unwrap();
    host.answers(["fd00::1", "fd00::2"].map(|claimed| answer(claimed, "ff02::1")));
    assert!(host.has("fd00::1") && !host.has("fd00::2") && host.has(LINK_LOCAL));
}
