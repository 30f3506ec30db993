//! Connecting, and listeners' queues.

use std::collections::HashSet;
use std::net::SocketAddr;

use linux_raw_sys::net::*;
use smoltcp::wire::{TcpControl, TcpSeqNumber};
use tessera_interfaces::sockets::Sockets;
use tessera_runtime::Errno;

use super::rig::*;
use super::streams::exchange;
use crate::inet::address;
use crate::tcp::segment::{BLANK, Segment};
use crate::timers::{MILLISECOND, SECOND};

#[test]
fn a_port_without_a_listener_refuses() {
    let mut rig = Rig::new(1);
    let client = rig.call();
    assert_eq!(rig.await_error(client), (Errno::ECONNREFUSED, 0));
    assert_eq!(rig.census(CLIENT), (0, 0));
}

#[test]
fn an_unanswered_call_times_out_as_its_options_say() {
    for (option, value, seconds) in
        [(TCP_SYNCNT, 6, 127), (TCP_SYNCNT, 2, 7), (TCP_USER_TIMEOUT, 5000, 5)]
    {
        let mut rig = Rig::new(2);
        rig.weather.lost = 1.0;
        let client = rig.socket(CLIENT);
        rig.set(client, SOL_TCP, option, value);
        assert_eq!(rig.connect(client), Err(Errno::EINPROGRESS));
        assert_eq!(rig.connect(client), Err(Errno::EALREADY));
        assert_eq!(rig.await_error(client), (Errno::ETIMEDOUT, seconds));
    }
}

#[test]
fn any_part_of_the_handshake_may_be_lost() {
    for lost in 1..=3 {
        let (mut rig, mut count) = (Rig::new(3), 0);
        rig.filter(move |_| (count += 1, count != lost).1);
        let [client, server] = rig.pair();
        rig.write(server, b"hello").unwrap();
        assert_eq!(rig.await_read(client).unwrap(), b"hello");
    }
}

#[test]
fn two_ends_may_call_each_other_at_once() {
    let mut rig = Rig::new(4);
    let ends = [CLIENT, SERVER].map(|host| rig.socket(host));
    for fd @ Fd(host, socket) in ends {
        rig.bind(fd, PORT).unwrap();
        let to = address::encode(AF_INET, SocketAddr::new(rig.addresses[host ^ 1], PORT));
        assert_eq!(rig.nets[host].connect(socket, &to, &ROOT, NOW), Err(Errno::EINPROGRESS));
    }
    assert!(exchange(&mut rig, ends, [50_000; 2]) < SECOND / 10);
}

#[test]
fn a_full_backlog_makes_callers_wait_and_loses_none() {
    let mut rig = Rig::new(5);
    let listener = rig.listener(2);
    let clients: Vec<_> = (0..8).map(|_| (rig.call(), rig.pass(10 * MILLISECOND)).0).collect();
    let connected = clients.iter().filter(|&&client| rig.connect(client).is_ok());
    assert_eq!(connected.count(), 3);
    let mut accepted = 0;
    rig.until(|rig| {
        clients.iter().for_each(|&client| _ = rig.write(client, b"x"));
        accepted += core::iter::from_fn(|| rig.accept(listener).ok()).count();
        accepted == clients.len()
    });
}

#[test]
fn one_listener_of_both_families_serves_this_machine_and_others() {
    let mut rig = Rig::new(6);
    let listener = Fd(SERVER, rig.nets[SERVER].create(AF_INET6, SOCK_STREAM, 0, &ROOT).unwrap());
    let any = address::encode(AF_INET6, SocketAddr::new(address::any(AF_INET6), PORT));
    rig.nets[SERVER].bind(listener.1, &any, &ROOT).unwrap();
    rig.nets[SERVER].listen(listener.1, 5, &ROOT).unwrap();
    for host in [CLIENT, SERVER] {
        let client = rig.socket(host);
        assert_eq!(rig.connect(client), Err(Errno::EINPROGRESS));
        let server = rig.await_caller(listener);
        rig.write(server, &[host as u8]).unwrap();
        assert_eq!(rig.await_read(client).unwrap(), [host as u8]);
    }
    assert_eq!(rig.census(SERVER).0, 1);
}

#[test]
fn listeners_that_share_a_port_share_its_callers() {
    let mut rig = Rig::new(7);
    let listeners = [(); 2].map(|()| {
        let fd = rig.socket(SERVER);
        rig.set(fd, SOL_SOCKET, SO_REUSEPORT, 1);
        rig.listen_on(fd, 100)
    });
    (0..100).for_each(|_| _ = rig.call());
    rig.pass(5 * SECOND);
    let counts = listeners.map(|fd| core::iter::from_fn(|| rig.accept(fd).ok()).count());
    assert!(counts[0] + counts[1] == 100 && counts.iter().all(|&count| count > 20), "{counts:?}");
}

#[test]
fn a_flood_of_syns_takes_bounded_memory_and_keeps_nobody_out() {
    let mut rig = Rig::new(8);
    let listener = rig.listener(4096);
    // The flood comes from low ports, which never answer.
    rig.filter(|sent| sent.header().dst_port() >= 32_768 || sent.from == CLIENT);
    let (first, syn) = (rig.call(), Segment { control: TcpControl::Syn, dst_port: PORT, ..BLANK });
    rig.await_caller(listener);
    for src_port in 1..10_000 {
        rig.forge(SERVER, &Segment { src_port, ..syn });
    }
    assert_eq!(rig.census(SERVER), (1 + 1024, 0));
    for guess in 0..100 {
        let ack_number = Some(TcpSeqNumber(guess));
        rig.forge(SERVER, &Segment { src_port: 20_000, dst_port: PORT, ack_number, ..BLANK });
    }
    assert_eq!(rig.accept(listener).err(), Some(Errno::EAGAIN));
    let ends = [rig.call(), rig.await_caller(listener)];
    // The cookie has kept the size of a segment.
    assert_eq!(rig.word(ends[1], SOL_TCP, TCP_MAXSEG, 0), 1460);
    exchange(&mut rig, ends, [300_000; 2]);
    rig.pass(65 * SECOND);
    assert_eq!((rig.census(SERVER).0, rig.error(first)), (1, None));
}

#[test]
fn a_deferred_connection_is_accepted_with_its_data_or_after_its_time() {
    let mut rig = Rig::new(9);
    let listener = rig.listener(5);
    rig.set(listener, SOL_TCP, TCP_DEFER_ACCEPT, 3);
    let (speaker, _silent) = (rig.call(), rig.call());
    rig.pass(2 * SECOND);
    assert_eq!(rig.accept(listener).err(), Some(Errno::EAGAIN));
    rig.write(speaker, b"now").unwrap();
    rig.pass(10 * MILLISECOND);
    assert_eq!(rig.read(rig.accept(listener).unwrap()).unwrap(), b"now");
    assert!(rig.until(|rig| rig.accept(listener).is_ok()) > SECOND / 2);
}

#[test]
fn closing_a_listener_resets_those_that_wait() {
    let mut rig = Rig::new(10);
    let (listener, queued) = (rig.listener(5), rig.call());
    rig.pass(SECOND);
    let half_open = rig.call();
    rig.until(|rig| rig.census(SERVER).0 == 2);
    rig.close(listener);
    for client in [queued, half_open] {
        assert_eq!(rig.await_error(client), (Errno::ECONNRESET, 0));
    }
    assert_eq!(rig.census(SERVER), (0, 0));
}

#[test]
fn first_numbers_differ_between_connections_and_between_boots() {
    let mut high_bytes = HashSet::new();
    for _ in 0..2 {
        let mut rig = Rig::new(11);
        for port in 2000..2050 {
            let client = rig.socket(CLIENT);
            let _ = (rig.bind(client, port), rig.connect(client), rig.pass(5 * MILLISECOND));
            high_bytes.insert(rig.last_from(CLIENT).segment().seq_number.0 >> 20);
        }
    }
    assert!(high_bytes.len() > 85, "{}", high_bytes.len());
}
