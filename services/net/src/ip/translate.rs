//! Translating IPv4's addresses and ports, so that the machines inside share the address of one link.

use core::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use smoltcp::wire::IpProtocol;
use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;

use super::checksum::{self, Sum};
use super::flows::{Ends, Flows};
use super::{Packet, Stack, random_word};

const ICMP_HEADER_LEN: usize = 8;
const ECHO_REPLY: u8 = 0;
const ECHO_REQUEST: u8 = 8;
/// Unreachable, out of time, and a bad header.
const ERRORS: [u8; 3] = [3, 11, 12];

#[derive(Default)]
pub struct Translator {
    /// The index of the interface whose address is shared, or 0.
    outside: AtomicU32,
    flows: Mutex<Flows>,
}

/// What a packet's source becomes on its way out, or its target on its way in.
#[derive(Clone, Copy)]
pub struct Change {
    is_outbound: bool,
    new: SocketAddrV4,
}

/// The flow of a packet with a TCP, UDP or echo header. `near` is its source if it `is_outbound`.
fn ends_of(packet: &Packet<'_>, is_outbound: bool) -> Option<Ends> {
    let (IpAddr::V4(source), IpAddr::V4(target)) = (packet.header.source, packet.header.target)
    else {
        return None;
    };
    let head: &[u8; 8] = packet.payload.first_chunk()?;
    let port = |at: usize| u16::from_be_bytes([head[at], head[at + 1]]);
    let (from, to) = match (packet.header.protocol, head[0], is_outbound) {
        (IpProtocol::Tcp | IpProtocol::Udp, ..) => (port(0), port(2)),
        (IpProtocol::Icmp, ECHO_REQUEST, true) => (port(4), 0),
        (IpProtocol::Icmp, ECHO_REPLY, false) => (0, port(4)),
        _ => return None,
    };
    let (from, to) = (SocketAddrV4::new(source, from), SocketAddrV4::new(target, to));
    let (near, remote) = if is_outbound { (from, to) } else { (to, from) };
    Some(Ends { near, remote, protocol: packet.header.protocol.into() })
}

fn is_error(packet: &Packet<'_>) -> bool {
    let kind = packet.payload.first();
    packet.header.protocol == IpProtocol::Icmp && kind.is_some_and(|kind| ERRORS.contains(kind))
}

/// The flow and TCP's flags; or for an error, the flow of what it quotes, which went the other way.
fn classify(packet: &Packet<'_>, is_outbound: bool) -> Option<(Ends, Option<u8>)> {
    if is_error(packet) {
        let quoted = Packet::quoted(0, packet.payload.get(ICMP_HEADER_LEN..)?)?;
        let is_sound = Sum::default().add(packet.payload).is_valid()
            && quoted.header.source == packet.header.target;
        return Some((ends_of(&quoted, !is_outbound).filter(|_| is_sound)?, None));
    }
    let is_tcp = packet.header.protocol == IpProtocol::Tcp;
    let flags = if is_tcp { *packet.payload.get(..20)?.get(13)? } else { 0 };
    Some((ends_of(packet, is_outbound)?, Some(flags)))
}

impl Stack {
    /// The interface that translates, or 0.
    #[inline]
    pub fn outside(&self) -> u32 {
        self.translator.outside.load(Relaxed)
    }

    pub fn set_outside(&self, index: u32) -> Result<()> {
        if index != 0 && self.interface(index)?.is_loopback() {
            return Err(Errno::EINVAL);
        }
        let mut flows = self.translator.flows.lock();
        if self.translator.outside.swap(index, Relaxed) != index {
            *flows = Flows::default();
            flows.secret = u64::from(random_word()) << 32 | u64::from(random_word());
        }
        Ok(())
    }

    pub fn translated_flows(&self) -> usize {
        self.translator.flows.lock().count(self.timers.now())
    }

    /// For a whole packet that is to leave by the outside link. `None` means that it must not.
    pub(super) fn translate_outbound(&self, packet: &Packet<'_>) -> Option<Change> {
        let (ends, flags) = classify(packet, true)?;
        let way =
            self.way(Ipv4Addr::UNSPECIFIED.into(), packet.header.target, self.outside()).ok()?;
        let IpAddr::V4(address) = way.source else { return None };
        let mut flows = self.translator.flows.lock();
        let new = flows.outbound(ends, flags, address, self.timers.now())?;
        Some(Change { is_outbound: true, new })
    }

    /// For one that has come by that link. `None` means that it is this machine's own.
    pub(super) fn translate_inbound(&self, packet: &Packet<'_>) -> Option<Change> {
        let (ends, flags) = classify(packet, false)?;
        let new = self.translator.flows.lock().inbound(ends, flags, self.timers.now())?;
        Some(Change { is_outbound: false, new })
    }
}

impl Change {
    pub fn address(self) -> IpAddr {
        (*self.new.ip()).into()
    }

    /// Changes a copy of the packet that it was made for, but for the checksum of its IP header.
    pub fn apply(self, packet: &Packet<'_>, copy: &mut [u8]) {
        if !is_error(packet) {
            return replace(copy, self.is_outbound, self.new);
        }
        copy[if self.is_outbound { 12 } else { 16 }..][..4]
            .copy_from_slice(&self.new.ip().octets());
        let message = &mut copy[packet.payload_offset()..];
        let quoted = &mut message[ICMP_HEADER_LEN..];
        replace(quoted, !self.is_outbound, self.new);
        let header_len = header_len(quoted);
        checksum::fill_header(&mut quoted[..header_len]);
        Sum::default().write(message, 2);
    }
}

fn header_len(packet: &[u8]) -> usize {
    usize::from(packet[0] & 0xf) * 4
}

/// Replaces a packet's source or target. The checksum above IP is adjusted (RFC 1624) and not worked out
/// afresh, so a damaged packet stays damaged; a quoted one may end before it.
fn replace(packet: &mut [u8], is_source: bool, new: SocketAddrV4) {
    let (header, payload) = packet.split_at_mut(header_len(packet));
    let protocol = IpProtocol::from(header[9]);
    let (port_at, sum_at) = match protocol {
        IpProtocol::Icmp => (4, 2),
        _ => (if is_source { 0 } else { 2 }, if protocol == IpProtocol::Tcp { 16 } else { 6 }),
    };
    let swap = |place: &mut [u8], new: &[u8]| {
        let removed = Sum::default().add(place).finish();
        place.copy_from_slice(new);
        Sum::default().add(&removed).add(new).finish().map(|byte| !byte)
    };
    let by_address = swap(&mut header[if is_source { 12 } else { 16 }..][..4], &new.ip().octets());
    let by_port = swap(&mut payload[port_at..][..2], &new.port().to_be_bytes());
    let Some(field) = payload.get_mut(sum_at..).and_then(|rest| rest.first_chunk_mut::<2>()) else {
        return;
    };
    let sum = Sum::default().add(&field.map(|byte| !byte)).add(&by_port);
    *field = match (protocol, sum.add(&by_address).finish()) {
        (IpProtocol::Icmp, _) => sum.finish(),
        // In UDP, zero means that there is no checksum.
        (IpProtocol::Udp, _) if *field == [0; 2] => [0; 2],
        (IpProtocol::Udp, [0, 0]) => [0xff; 2],
        (_, adjusted) => adjusted,
    };
}
