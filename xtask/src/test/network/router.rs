//! The guest as a router between two links, and as a server of datagrams on them.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use smoltcp::wire::{IpProtocol, UDP_HEADER_LEN, UdpPacket};

use super::guest;
use super::station::{self, Station, address, contents, packet};
use crate::options::Options;

/// What `router.sh` gives the second link.
const NARROW_MTU: u16 = 1400;
const ECHO_PORT: u16 = 7;

pub fn forward(mut options: Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let left = station::add_link(&mut options, folder.path(), 1)?;
    let right = station::add_link(&mut options, folder.path(), 2)?;
    guest::serve(options, ECHO_PORT, |_| {
        let mut stations = [Station::new(&left, 1)?, Station::new(&right, 2)?];
        for v6 in [false, true] {
            let family = if v6 { "IPv6" } else { "IPv4" };
            pass(&mut stations, v6).with_context(|| format!("forwarding {family}"))?;
            refuse(&mut stations[0], v6).with_context(|| format!("errors of {family}"))?;
            echo(&mut stations[1], v6).with_context(|| format!("datagrams of {family}"))?;
        }
        Ok(())
    })
}

fn datagram(from: IpAddr, to: IpAddr, hops: u8, data: &[u8]) -> Vec<u8> {
    let mut udp = UdpPacket::new_unchecked([&[0; UDP_HEADER_LEN], data].concat());
    udp.set_src_port(4000);
    udp.set_dst_port(ECHO_PORT);
    udp.set_len((UDP_HEADER_LEN + data.len()) as u16);
    udp.fill_checksum(&from.into(), &to.into());
    packet(from, to, IpProtocol::Udp, hops, udp.as_ref())
}

/// Bursts arrive in order, changed only in having one hop less.
fn pass(stations: &mut [Station; 2], v6: bool) -> Result<()> {
    for (from, to) in [(1, 2), (2, 1)] {
        let nth = |n: u8, hops| {
            datagram(address(v6, from, 2), address(v6, to, 2), hops, &vec![n; 40 * usize::from(n)])
        };
        // While Linux looks for a neighbour, later packets can overtake the first.
        for burst in [0..1, 1..32] {
            burst.clone().try_for_each(|n| stations[usize::from(from) - 1].send(&nth(n, 9)))?;
            for n in burst {
                let got = stations[usize::from(to) - 1].receive()?;
                ensure!(got == nth(n, 8), "packet {n} from side {from} came as {got:02x?}");
            }
        }
    }
    Ok(())
}

/// Each error quotes its packet, and the one for a long packet gives the MTU.
fn refuse(left: &mut Station, v6: bool) -> Result<()> {
    let (from, to) = (address(v6, 1, 2), address(v6, 2, 2));
    let cases = [
        (datagram(from, to, 1, b"late"), [[11, 0], [3, 0]], 0),
        (datagram(from, to, 9, &[0; NARROW_MTU as usize]), [[3, 4], [2, 0]], NARROW_MTU),
        (datagram(from, address(v6, 2, 99), 9, b"anyone?"), [[3, 1], [1, 3]], 0),
    ];
    for (sent, causes, detail) in cases {
        left.send(&sent)?;
        let got = left.receive()?;
        let (header, quoted) = contents(&got).1.split_at(8);
        let is_right =
            header[..2] == causes[usize::from(v6)] && header[6..] == detail.to_be_bytes();
        ensure!(is_right, "the error is {header:?}, not {causes:?} with {detail}");
        ensure!(contents(&sent).1.starts_with(contents(quoted).1), "it quotes {quoted:02x?}");
    }
    Ok(())
}

/// `router.c` hears what goes to the guest, to everyone and to its group, and to no other group.
fn echo(right: &mut Station, v6: bool) -> Result<()> {
    let targets = match v6 {
        false => ["239.0.0.8", "192.168.2.1", "192.168.2.255", "239.0.0.7"],
        true => ["ff05::8", "fd02::1", "ff02::1", "ff05::7"],
    };
    for target in targets {
        right.send(&datagram(address(v6, 2, 2), target.parse()?, 9, target.as_bytes()))?;
    }
    for target in &targets[1..] {
        let got = right.receive()?;
        let udp = UdpPacket::new_checked(contents(&got).1)?;
        ensure!(udp.payload() == target.as_bytes(), "the answer for {target} is {got:02x?}");
        let [guest, host] = [1, 2].map(|machine| address(v6, 2, machine).into());
        ensure!(udp.verify_checksum(&guest, &host), "the answer for {target} has a bad checksum");
    }
    Ok(())
}
