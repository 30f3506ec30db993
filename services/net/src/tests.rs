//! What programs cannot bring about on purpose: restarts, exhaustion and a ring's exact layout.

use core::net::{Ipv4Addr, SocketAddr};

use linux_raw_sys::ioctl::SIOCSIFFLAGS;
use linux_raw_sys::net::*;
use tessera_interfaces::Result;
use tessera_interfaces::sockets::*;
use tessera_runtime::{Errno, Lease, LeaseMut, Service};
use zerocopy::FromZeros;

use crate::Net;
use crate::inet::address;
use crate::queue::Queue;

pub const ROOT: Caller =
    Caller { capabilities: !0, ids: Credentials { pid: 1, uid: 0, gid: 0 }, padding: 0 };
pub const NOW: MessageFlags = MessageFlags::DONTWAIT;

fn pair(net: &Net, kind: u32) -> [SocketId; 2] {
    let mut pair = [SocketId::default(); 2];
    net.create_pair(AF_UNIX, kind, 0, &ROOT, &mut pair).unwrap();
    pair
}

fn loopback(port: u16) -> Address {
    address::encode(AF_INET, SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port))
}

fn bound(net: &Net, kind: u32, port: u16) -> Result<SocketId> {
    let socket = net.create(AF_INET, kind, 0, &ROOT)?;
    net.bind(socket, &loopback(port), &ROOT).map(|()| socket)
}

#[test]
fn a_ring_keeps_its_bytes_in_order_as_it_wraps_and_grows() {
    let (mut queue, mut model) = (Queue::default(), Vec::new());
    let mut bytes = (0..251_u8).cycle();
    for step in 1..400 {
        let sent: Vec<_> = bytes.by_ref().take(step * 37 % 211).collect();
        assert_eq!(queue.stage(Lease::new(&sent)), Ok(sent.len()));
        queue.commit(sent.len(), (), |_, _| true);
        model.extend(sent);
        let mut got = vec![0; model.len().min(step * 53 % 199)];
        assert_eq!(queue.copy_out(0, LeaseMut::new(&mut got)), got.len());
        queue.consume(got.len(), |()| ());
        assert_eq!(got, model.drain(..got.len()).collect::<Vec<_>>());
    }
    assert_eq!(queue.bytes(), model.len());
}

#[test]
fn a_handle_from_before_a_restart_names_nothing() {
    let [stale, _] = pair(&Net::new(), SOCK_STREAM);
    let net = Net { incarnation: stale.incarnation() + 1, ..Net::new() };
    let [fresh, _] = pair(&net, SOCK_STREAM);
    assert_eq!(stale.0 as u32, fresh.0 as u32);
    assert_eq!(net.close(stale), Err(Errno::EIO));
    assert_eq!(net.close(fresh), Ok(Parcel::NONE));
    assert_eq!(net.close(fresh), Err(Errno::EBADF));
}

#[test]
fn each_parcel_comes_back_exactly_once() {
    for kind in [SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET] {
        let net = Net::new();
        let [sender, receiver] = pair(&net, kind);
        for number in 1..=3 {
            let envelope = Envelope { parcel: Parcel(number), ..Envelope::new_zeroed() };
            assert_eq!(net.send(sender, Lease::new(b"ab"), NOW, &envelope, &[]), Ok(2));
        }
        assert_eq!(net.read(receiver, LeaseMut::new(&mut [0]), NOW), Ok((1, 1)));
        let mut waiting = [Parcel::NONE; 4];
        assert_eq!(net.parcels(receiver, 1, &mut waiting), Ok(1));
        assert_eq!(waiting[0], Parcel(3));
        let mut returned = [(); 3].map(|()| net.close(receiver).unwrap().0);
        returned.sort_unstable();
        assert_eq!(returned, [0, 2, 3]);
    }
}

#[test]
fn every_ephemeral_port_is_used_before_they_run_out() {
    let net = Net::new();
    let sockets: Vec<_> = core::iter::from_fn(|| bound(&net, SOCK_DGRAM, 0).ok()).collect();
    assert_eq!(sockets.len(), 28_232);
    assert_eq!(bound(&net, SOCK_DGRAM, 0), Err(Errno::EADDRINUSE));
    assert!(bound(&net, SOCK_STREAM, 0).is_ok());
    net.close(sockets[100]).unwrap();
    assert!(bound(&net, SOCK_DGRAM, 0).is_ok());
}

#[test]
fn a_port_is_free_once_its_listener_and_connections_have_closed() {
    let net = Net::new();
    let [listener, client] = [80, 0].map(|port| bound(&net, SOCK_STREAM, port).unwrap());
    net.listen(listener, 1, &ROOT).unwrap();
    net.connect(client, &loopback(80), &ROOT, MessageFlags::empty()).unwrap();
    let server = net.accept(listener, NOW).unwrap();
    net.close(listener).unwrap();
    assert_eq!(bound(&net, SOCK_STREAM, 80), Err(Errno::EADDRINUSE));
    net.close(server).unwrap();
    assert!(bound(&net, SOCK_STREAM, 80).is_ok());
}

#[test]
fn nothing_is_reachable_while_loopback_is_down() {
    let (net, mut down) = (Net::new(), [0; INTERFACE_REQUEST]);
    down[..2].copy_from_slice(b"lo");
    net.configure(SIOCSIFFLAGS, &down, &ROOT, LeaseMut::new(&mut [])).unwrap();
    for kind in [SOCK_STREAM, SOCK_DGRAM] {
        let socket = bound(&net, kind, 0).unwrap();
        assert_eq!(net.connect(socket, &loopback(80), &ROOT, NOW), Err(Errno::ENETUNREACH));
    }
}

#[test]
fn datagram_senders_and_a_receiver_on_several_threads_lose_nothing() {
    let net = Net::new();
    let [sender, receiver] = pair(&net, SOCK_DGRAM);
    let wait = MessageFlags::empty();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in 0..2000 {
                    assert_eq!(net.write(sender, Lease::new(b"abc"), wait, 1, 0, 0), Ok(3));
                }
            });
        }
        for _ in 0..6000 {
            assert_eq!(net.read(receiver, LeaseMut::new(&mut [0; 8]), wait), Ok((3, 0)));
        }
    });
    assert_eq!(net.measure(sender, linux_raw_sys::ioctl::TIOCOUTQ), Ok(0));
}
