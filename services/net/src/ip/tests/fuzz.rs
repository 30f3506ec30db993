//! Damaged socket addresses, control messages, options and `ioctl` records.

use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::*;
use tessera_interfaces::network_info::Table;
use tessera_interfaces::sockets::control::Writer;
use tessera_interfaces::sockets::{Address, Envelope, INTERFACE_REQUEST, SocketId, Sockets};
use tessera_mutator::{Mutator, fuzz};
use tessera_runtime::{Lease, LeaseMut};
use zerocopy::{FromZeros, IntoBytes};

use super::rig::*;
use crate::tests::{NOW, ROOT};
use crate::timers::SECOND;

const PEERS: [&str; 6] = ["10.1.0.2", "127.0.0.1", "224.0.0.9", "fd01::2", "::1", "ff02::9"];

fn host() -> Host {
    Host::quiet(&["10.1.0.1/24", "fd01::1/64"])
}

fn any_socket(host: &Host, mutator: &mut Mutator) -> SocketId {
    let family = *mutator.pick(&[AF_INET, AF_INET6]);
    let (family, kind, protocol) = *mutator.pick(&[
        (family, SOCK_DGRAM, 0),
        (family, SOCK_DGRAM, SOL_UDPLITE),
        (family, SOCK_STREAM, 0),
        (family, SOCK_RAW, 17),
        (family, SOCK_RAW, 255),
        (AF_UNIX, SOCK_DGRAM, 0),
        (AF_UNIX, SOCK_STREAM, 0),
        (AF_NETLINK, SOCK_RAW, 0),
    ]);
    host.net.create(family, kind, protocol, &ROOT).unwrap()
}

fn any_address(mutator: &mut Mutator) -> Address {
    let original = match mutator.u8(..8) {
        0 => Address::of(&[(AF_UNIX as u16).as_bytes(), b"\0name"]),
        1 => Address::of(&[[AF_NETLINK, 0, 0].as_bytes()]),
        _ => at(mutator.pick::<&str>(&PEERS), 7),
    };
    let mut address = Address::of(&[&mutator.bytes(original.bytes())[..]]);
    address.len = if mutator.one_in(16) { mutator.number(64) } else { address.len };
    address
}

fn control_messages(mutator: &mut Mutator) -> Vec<u8> {
    let all: [(u32, u32, &[u32]); 7] = [
        (SOL_IP, IP_TTL, &[9]),
        (SOL_IP, IP_TOS, &[16]),
        (SOL_IP, IP_PKTINFO, &[ETH0, 0, 0]),
        (SOL_IPV6, IPV6_PKTINFO, &[0, 0, 0, 0, ETH0]),
        (SOL_IPV6, IPV6_HOPLIMIT, &[9]),
        (SOL_IPV6, IPV6_TCLASS, &[16]),
        (SOL_IPV6, IPV6_DONTFRAG, &[1]),
    ];
    let mut bytes = [0; 128];
    let mut writer = Writer::new(LeaseMut::new(&mut bytes), 0);
    for (level, kind, data) in [(); 2].map(|()| *mutator.pick(&all)) {
        writer.put(level, kind, data.as_bytes());
    }
    let len = writer.len;
    mutator.bytes(&bytes[..len])
}

/// What a stack has been told must not trip it up later.
fn carry_on(host: &Host, socket: SocketId) {
    for to in PEERS {
        let _ = (host.send(socket, &[0x45; 1600], at(to, 7)), host.trouble(socket));
    }
    host.wait(SECOND);
    for table in [Table::Routes, Table::Routes6, Table::Arp, Table::Udp6, Table::Tcp, Table::Unix] {
        host.table(table);
    }
    host.net.close(socket).unwrap();
}

#[test]
fn addresses_and_control_messages_are_refused_or_used() {
    fuzz(300, |mutator| {
        let host = host();
        let socket = any_socket(&host, mutator);
        let _ = host.net.bind(socket, &any_address(mutator), &ROOT);
        if mutator.bool() {
            let _ = host.net.connect(socket, &any_address(mutator), &ROOT, NOW);
        }
        let sent = [(); 8].map(|()| {
            let envelope = Envelope { to: any_address(mutator), ..Envelope::new_zeroed() };
            host.net.send(
                socket,
                Lease::new(&[0x45; 40]),
                NOW,
                &envelope,
                &control_messages(mutator),
            )
        });
        assert!(sent.iter().flatten().all(|&len| len == 40), "{sent:?}");
        carry_on(&host, socket);
        sent.iter().any(Result::is_ok)
    });
}

#[test]
fn options_are_refused_or_can_be_lived_with() {
    let group = |to| [[ETH0, 0].as_bytes(), &at(to, 0).storage].concat();
    let values = [
        [1_u32].as_bytes().to_vec(),
        [1_u64, 500].as_bytes().to_vec(),
        b"eth0".to_vec(),
        [&[224, 0, 0, 9, 0, 0, 0, 0], ETH0.as_bytes()].concat(),
        [&at("ff02::9", 0).storage[8..24], ETH0.as_bytes()].concat(),
        group("224.0.0.9"),
        group("ff02::9"),
    ];
    let levels =
        [SOL_SOCKET, SOL_IP, SOL_IPV6, SOL_TCP, SOL_UDP, SOL_UDPLITE, SOL_RAW, SOL_NETLINK];
    fuzz(150, |mutator| {
        let (host, mut taken) = (host(), 0);
        let socket = any_socket(&host, mutator);
        for _ in 0..60 {
            let (level, name) = (*mutator.pick(&levels), mutator.u32(..80));
            let value = mutator.pick(&values);
            let (value, room) = (mutator.bytes(value), mutator.usize(..40));
            taken += u32::from(host.net.set_option(socket, level, name, &value, &ROOT).is_ok());
            let read = host.net.option(socket, level, name, LeaseMut::new(&mut [0; 40][..room]));
            assert!(read.unwrap_or(0) <= room);
        }
        let _ = host.net.connect(socket, &at(mutator.pick::<&str>(&PEERS), 7), &ROOT, NOW);
        carry_on(&host, socket);
        taken > 2
    });
}

/// An `ioctl` that changes a table, with its family and a record that it takes.
fn table_changes() -> [(u32, [u32; 2], Vec<u8>); 4] {
    let v4 = |text| at(text, 0).bytes().to_vec();
    let v6 = |text| at(text, 0).bytes()[8..24].to_vec();
    let words = |words: &[u32]| words.as_bytes().to_vec();
    let route = [words(&[0, 0]), v4("10.9.0.0"), v4("10.1.0.2"), v4("255.255.0.0"), words(&[3])];
    let route6 = [v6("fd09::"), v6("::"), v6("fd01::2"), words(&[0, 64, 1, 0, 0, 0, 3, ETH0])];
    [
        (AF_INET, [SIOCADDRT, SIOCDELRT], [route.concat(), vec![0; 60]].concat()),
        (AF_INET6, [SIOCADDRT, SIOCDELRT], route6.concat()),
        (AF_INET6, [SIOCSIFADDR, SIOCDIFADDR], [v6("fd02::1"), words(&[64, ETH0])].concat()),
        (
            AF_INET,
            [SIOCSARP, SIOCDARP],
            [v4("10.1.0.2"), words(&[1, 9, 0, 0, 6]), vec![0; 32]].concat(),
        ),
    ]
}

#[test]
fn ioctl_records_are_refused_or_can_be_lived_with() {
    let changes = table_changes();
    fuzz(150, |mutator| {
        let (host, mut taken) = (host(), 0);
        for _ in 0..6 {
            let (family, commands, record) = mutator.pick(&changes);
            let (command, record) = (*mutator.pick(commands), mutator.bytes(record));
            taken +=
                u32::from(host.net.change_table(*family, command, &record, b"", &ROOT).is_ok());

            let mut request = [0; INTERFACE_REQUEST];
            request[..4].copy_from_slice(mutator.pick(&[b"eth0", b"lo\0\0"]).as_slice());
            let address = at(mutator.pick::<&str>(&["10.3.0.1", "255.0.0.0"]), 0);
            request[16..32].copy_from_slice(address.bytes());
            mutator.overwrite(&mut request);
            let command = mutator.u32(SIOCGIFNAME..=SIOCSIFTXQLEN);
            let _ =
                host.net.configure(command, &request, &ROOT, LeaseMut::new(&mut request.clone()));
        }
        carry_on(&host, host.curious(0));
        taken > 0
    });
}
