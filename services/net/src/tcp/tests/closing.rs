//! The ways in which a connection ends, and what it leaves.

use linux_raw_sys::net::*;
use tessera_runtime::Errno;

use super::rig::*;
use super::streams::pattern;
use crate::tcp::connection::MAX_TIME_WAITS;
use crate::timers::{MILLISECOND, SECOND};

#[test]
fn an_orphan_delivers_what_was_written() {
    let mut rig = Rig::new(1);
    let ([client, server], data, mut got) = (rig.pair(), pattern(100_000), Vec::<u8>::new());
    rig.weather.lost = 0.1;
    assert_eq!(rig.write(client, &data), Ok(data.len()));
    rig.close(client);
    while let part @ [_, ..] = &rig.await_read(server).unwrap()[..] {
        got.extend(part);
    }
    assert!(got == data);
}

#[test]
fn unread_data_or_no_lingering_makes_a_close_a_reset() {
    for lingers in [true, false] {
        let mut rig = Rig::new(2);
        let [client, server] = rig.pair();
        match lingers {
            true => rig.write(server, b"unread").map(drop).unwrap(),
            false => rig.set(client, SOL_SOCKET, SO_LINGER, [1, 0]),
        }
        rig.write(client, b"last").unwrap();
        rig.pass(SECOND);
        rig.close(client);
        rig.pass(SECOND);
        assert_eq!(rig.read(server).unwrap(), b"last");
        assert_eq!(rig.read(server), Err(Errno::ECONNRESET));
        assert_eq!(rig.write(server, b"x"), Err(Errno::EPIPE));
        assert_eq!([CLIENT, SERVER].map(|host| rig.census(host)), [(0, 0); 2]);
    }
}

#[test]
fn writing_to_a_closed_socket_draws_a_reset() {
    let mut rig = Rig::new(3);
    let [client, server] = rig.pair();
    rig.close(client);
    assert_eq!(rig.await_read(server), Ok(Vec::new()));
    assert_eq!(rig.write(server, b"x"), Ok(1));
    assert_eq!(rig.await_error(server), (Errno::EPIPE, 0));
}

#[test]
fn an_orphan_does_not_wait_for_ever() {
    // For a FIN, for a window, and for a peer that has gone.
    for (len, lost, most) in [(0, 0.0, 61), (200_000, 0.0, 300), (1000, 1.0, 120)] {
        let mut rig = Rig::new(4);
        let ([client, _server], data, mut written) = (rig.pair(), pattern(len), 0);
        rig.weather.lost = lost;
        rig.until(|rig| {
            (written += rig.write(client, &data[written..]).unwrap_or(0), written == len).1
        });
        rig.close(client);
        let seconds = rig.until(|rig| rig.census(CLIENT) == (0, 0)) / SECOND;
        assert!((30..=most).contains(&seconds), "{seconds}");
    }
}

#[test]
fn a_peer_that_has_gone_is_given_up_after_a_quarter_of_an_hour() {
    let mut rig = Rig::new(5);
    let [client, _] = rig.pair();
    rig.weather.lost = 1.0;
    rig.write(client, b"anyone?").unwrap();
    let (errno, seconds) = rig.await_error(client);
    assert!(errno == Errno::ETIMEDOUT && (900..960).contains(&seconds), "{errno:?} {seconds}");
}

#[test]
fn time_wait_holds_the_port_for_a_minute_and_no_buffers() {
    let mut rig = Rig::new(6);
    let ends @ [client, server] = rig.pair();
    let (port, again) = (rig.port(client), rig.socket(CLIENT));
    rig.write(client, b"first").unwrap();
    rig.close(client);
    rig.pass(SECOND);
    // The last acknowledgement is lost, so TIME-WAIT has to repeat it.
    let mut is_first = true;
    rig.filter(move |sent| sent.from == SERVER || !core::mem::take(&mut is_first));
    assert_eq!(rig.read(server).unwrap(), b"first");
    rig.close(ends[1]);
    rig.pass(58 * SECOND);
    assert!(rig.log.iter().all(|sent| !sent.clone().header().rst()));
    assert_eq!([CLIENT, SERVER].map(|host| rig.census(host)), [(1, 0), (0, 0)]);
    assert_eq!(rig.bind(again, port), Err(Errno::EADDRINUSE));
    rig.pass(3 * SECOND);
    assert_eq!(rig.bind(again, port), Ok(()));
}

#[test]
fn a_server_can_restart_and_be_called_from_the_same_port_during_time_wait() {
    let mut rig = Rig::new(7);
    for _ in 0..3 {
        let [listener, client] = [SERVER, CLIENT].map(|host| rig.socket(host));
        rig.set(listener, SOL_SOCKET, SO_REUSEADDR, 1);
        rig.listen_on(listener, 1);
        rig.bind(client, 5000).unwrap();
        assert_eq!(rig.connect(client), Err(Errno::EINPROGRESS));
        let (start, server) = (rig.now, rig.await_caller(listener));
        assert!(rig.now - start < 10 * MILLISECOND);
        rig.close(server);
        assert_eq!(rig.await_read(client), Ok(Vec::new()));
        [client, listener].into_iter().for_each(|fd| rig.close(fd));
        rig.pass(SECOND);
        assert_eq!([CLIENT, SERVER].map(|host| rig.census(host)), [(0, 0), (1, 0)]);
    }
}

#[test]
fn only_so_many_connections_wait() {
    let mut rig = Rig::new(8);
    let listener = rig.listener(1);
    for _ in 0..MAX_TIME_WAITS + 100 {
        let (client, server) = (rig.call(), rig.await_caller(listener));
        rig.close(server);
        assert_eq!(rig.await_read(client), Ok(Vec::new()));
        rig.close(client);
    }
    rig.pass(SECOND);
    assert_eq!([CLIENT, SERVER].map(|host| rig.census(host)), [(0, 0), (MAX_TIME_WAITS, 0)]);
}
