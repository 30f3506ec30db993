//! What options do to the segments on the link.

use linux_raw_sys::ioctl::{FIONREAD, TIOCOUTQ};
use linux_raw_sys::net::*;
use tessera_interfaces::sockets::{MessageFlags, SIOCOUTQNSD};
use tessera_runtime::Errno;

use super::rig::*;
use super::streams::{exchange, pattern};
use crate::timers::{MILLISECOND, SECOND};

/// The lengths of the data that the client sends in the next `millis`.
fn lengths(rig: &mut Rig, millis: u64) -> Vec<usize> {
    rig.log.clear();
    rig.pass(millis * MILLISECOND);
    let own = rig.log.iter().filter(|sent| sent.from == CLIENT);
    own.map(|sent| sent.segment().payload.len()).filter(|&len| len != 0).collect()
}

#[test]
fn short_writes_are_joined_unless_there_is_to_be_no_delay() {
    let mut rig = Rig::new(1);
    let [client, _] = rig.pair();
    for (no_delay, expected) in [(0, &[1, 3][..]), (1, &[1; 4])] {
        rig.set(client, SOL_TCP, TCP_NODELAY, no_delay);
        (0..4).for_each(|_| _ = rig.write(client, b"x"));
        assert_eq!(lengths(&mut rig, 100), expected);
    }
}

#[test]
fn a_cork_or_more_holds_back_a_short_segment_for_a_fifth_of_a_second() {
    let mut rig = Rig::new(2);
    let [client, _] = rig.pair();
    rig.send(client, b"ab", MessageFlags::MORE).unwrap();
    assert_eq!(lengths(&mut rig, 100), []);
    rig.write(client, b"c").unwrap();
    assert_eq!(lengths(&mut rig, 100), [3]);
    rig.set(client, SOL_TCP, TCP_CORK, 1);
    rig.write(client, &pattern(1500)).unwrap();
    assert_eq!([TIOCOUTQ, SIOCOUTQNSD].map(|command| rig.measure(client, command)), [1500, 40]);
    assert_eq!(lengths(&mut rig, 199), [1460]);
    assert_eq!(lengths(&mut rig, 10), [40]);
    rig.write(client, b"d").unwrap();
    rig.set(client, SOL_TCP, TCP_CORK, 0);
    assert_eq!(lengths(&mut rig, 1), [1]);
}

#[test]
fn acknowledgements_travel_with_replies_unless_they_are_to_be_quick() {
    let mut rig = Rig::new(3);
    let [client, server] = rig.pair();
    for round in 0..10 {
        rig.log.clear();
        for (from, to) in [(client, server), (server, client)] {
            rig.write(from, b"x").unwrap();
            rig.await_read(to).unwrap();
        }
        assert!(round < 2 || rig.log.len() == 2);
    }
    for (quick, millis) in [(0, 40..43), (1, 0..3)] {
        rig.set(server, SOL_TCP, TCP_QUICKACK, quick);
        rig.write(client, b"x").unwrap();
        let nanos = rig.until(|rig| rig.measure(client, TIOCOUTQ) == 0);
        assert!(millis.contains(&(nanos / MILLISECOND)), "{nanos}");
    }
}

#[test]
fn keep_alives_spare_a_peer_that_answers_and_find_one_that_has_gone() {
    let mut rig = Rig::new(4);
    let [client, _] = rig.pair();
    for (name, value) in [(TCP_KEEPIDLE, 10), (TCP_KEEPINTVL, 2), (TCP_KEEPCNT, 3)] {
        rig.set(client, SOL_TCP, name, value);
    }
    rig.set(client, SOL_SOCKET, SO_KEEPALIVE, 1);
    rig.log.clear();
    rig.pass(101 * SECOND);
    assert_eq!((rig.log.len(), rig.error(client)), (20, None));
    rig.weather.lost = 1.0;
    assert_eq!(rig.await_error(client), (Errno::ETIMEDOUT, 9 + 3 * 2));
}

#[test]
fn a_user_timeout_limits_how_long_data_may_wait() {
    let mut rig = Rig::new(5);
    let [client, _] = rig.pair();
    rig.set(client, SOL_TCP, TCP_USER_TIMEOUT, 4000);
    rig.pass(10 * SECOND);
    rig.weather.lost = 1.0;
    rig.write(client, b"x").unwrap();
    assert_eq!(rig.await_error(client), (Errno::ETIMEDOUT, 4));
}

#[test]
fn a_listeners_segment_size_and_ip_options_reach_the_link() {
    let mut rig = Rig::new(6);
    let listener = rig.listener(1);
    for (level, name, value) in
        [(SOL_TCP, TCP_MAXSEG, 500), (SOL_IP, IP_TTL, 7), (SOL_IP, IP_TOS, 0x10)]
    {
        rig.set(listener, level, name, value);
    }
    let ends = [rig.call(), rig.await_caller(listener)];
    exchange(&mut rig, ends, [20_000; 2]);
    assert_eq!(rig.log.iter().map(|sent| sent.segment().payload.len()).max(), Some(500));
    for Sent { from, packet, .. } in &rig.log {
        assert_eq!([packet[8], packet[1]], if *from == SERVER { [7, 0x10] } else { [64, 0] });
    }
}

#[test]
fn chosen_buffer_sizes_limit_what_each_end_holds() {
    let mut rig = Rig::new(7);
    let listener = rig.listener(1);
    rig.set(listener, SOL_SOCKET, SO_RCVBUF, 3000);
    let (client, server) = (rig.call(), rig.await_caller(listener));
    rig.set(client, SOL_SOCKET, SO_SNDBUF, 10_000);
    for _ in 0..10 {
        let _ = (rig.write(client, &pattern(50_000)), rig.pass(SECOND));
    }
    assert!((4000..=6000).contains(&rig.measure(server, FIONREAD)));
    assert_eq!(rig.measure(client, TIOCOUTQ), 20_000);
}
