//! Two stacks joined through a third, which hides the one on the left.

use linux_raw_sys::net::*;
use tessera_runtime::Errno;

use super::rig::*;

const FAR: &str = "10.2.0.2";

fn translating() -> Internet {
    let internet = Internet::new();
    internet.router.net.ip.set_outside(ETH0 + 1).unwrap();
    internet
}

/// Has the left send a datagram, and returns the source that it has on the far link.
fn source_outside(internet: &mut Internet, socket: tessera_interfaces::sockets::SocketId) -> u16 {
    internet.left.send(socket, b"x", at(FAR, 7)).unwrap();
    internet.settle();
    internet.left.send(socket, b"x", at(FAR, 7)).unwrap();
    let frames = internet.left.sent();
    internet.router.cards[0].arrived.lock().unwrap().extend(frames);
    internet.router.serve(0).unwrap();
    let frame = internet.router.cards[1].sent.lock().unwrap().pop().unwrap();
    assert_eq!(frame[26..30], [10, 2, 0, 1]);
    u16::from_be_bytes([frame[34], frame[35]])
}

#[test]
fn datagrams_of_every_size_are_answered_until_their_flow_expires() {
    let mut internet = translating();
    let (client, server) = (internet.left.curious(4000), internet.right.bound(SOCK_DGRAM, 7));
    let port = source_outside(&mut internet, client);
    internet.right.read(server).unwrap();
    for len in [0, 1, 1472, 1473, 9000, 65_507] {
        let data: Vec<u8> = (0..251).cycle().take(len).collect();
        internet.left.send(client, &data, at(FAR, 7)).unwrap();
        internet.right.send(server, &data, at("10.2.0.1", port)).unwrap();
        internet.settle();
        assert_eq!(internet.right.read(server), Ok(data.clone()));
        assert_eq!(internet.left.read(client), Ok(data));
    }
    assert_eq!(internet.router.net.ip.translated_flows(), 1);
    internet.wait(301);
    internet.right.send(server, b"late", at("10.2.0.1", port)).unwrap();
    internet.settle();
    assert_eq!(internet.left.read(client), Err(Errno::EAGAIN));
    assert_eq!(internet.router.net.ip.translated_flows(), 0);
}

#[test]
fn nothing_comes_in_unasked() {
    let mut internet = translating();
    let (client, _server) = (internet.left.curious(4000), internet.right.bound(SOCK_DGRAM, 7));
    let (port, stranger) = (source_outside(&mut internet, client), internet.right.curious(8));
    for target in [at("10.1.0.2", 4000), at("10.2.0.1", port)] {
        internet.right.send(stranger, b"x", target).unwrap();
        internet.settle();
    }
    assert_eq!(internet.left.read(client), Err(Errno::EAGAIN));
}

#[test]
fn errors_reach_the_sender_in_both_directions() {
    let mut internet = translating();
    let client = internet.left.curious(4000);
    internet.left.send(client, b"x", at(FAR, 9)).unwrap();
    internet.settle();
    assert_eq!(internet.left.trouble(client), Some((Errno::ECONNREFUSED, 0, ip(FAR))));

    let server = internet.right.curious(7);
    let port = source_outside(&mut internet, client);
    tessera_interfaces::sockets::Sockets::close(&internet.left.net, client).unwrap();
    internet.right.send(server, b"x", at("10.2.0.1", port)).unwrap();
    internet.settle();
    assert_eq!(internet.right.trouble(server), Some((Errno::ECONNREFUSED, 0, ip("10.2.0.1"))));
}
