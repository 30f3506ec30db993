//! Receiving: from a batch of frames to the protocols above IP. `None` means dropped as malformed.

use core::net::{IpAddr, Ipv4Addr};
use core::sync::atomic::Ordering::Relaxed;

use smoltcp::wire::*;
use tessera_interfaces::links::{CHECKED, FrameHeader};
use zerocopy::FromBytes;

use super::checksum::Sum;
use super::fragments::Fragment;
use super::links::Link;
use super::output::zeroed;
use super::{Complaint, Interface, LOOPBACK, Packet, needs_scope};
use crate::{Net, tcp};

/// How a packet came.
#[derive(Default)]
pub struct Arrival {
    /// From this machine itself.
    pub is_looped: bool,
    /// Its TCP or UDP checksum is known to be right.
    pub is_checked: bool,
    /// Something in its batch went to TCP.
    had_tcp: bool,
    connection: tcp::Recent,
    /// The source and target of the batch's last packet that was for this machine alone.
    for_us: Option<(IpAddr, IpAddr)>,
}

/// Whom a packet is for.
#[derive(PartialEq, Eq)]
enum Addressee {
    Us,
    Several,
    Another,
    /// Its addresses cannot be right, or it is for a group that we are not in.
    Nobody,
}

impl Net {
    pub(super) fn receive_batch(&self, interface: &Interface, link: &Link, mut batch: &[u8]) {
        let (mut arrival, mut frames, mut bytes) = (Arrival::default(), 0, 0);
        while interface.is_up()
            && let Ok((header, rest)) = FrameHeader::read_from_prefix(batch)
            && let Some(frame) = rest.get(..header.len.into())
        {
            arrival.is_checked = header.flags & CHECKED != 0;
            if self.receive_frame((interface, link), frame, &mut arrival).is_none() {
                interface.received.dropped.fetch_add(1, Relaxed);
            }
            (frames, bytes) = (frames + 1, bytes + frame.len());
            batch = batch.get(header.stride()..).unwrap_or_default();
        }
        interface.received.count(frames, bytes);
        if arrival.had_tcp {
            tcp::end_batch(self);
        }
        self.ip.flush();
    }

    #[inline]
    fn receive_frame(
        &self,
        link: (&Interface, &Link),
        frame: &[u8],
        arrival: &mut Arrival,
    ) -> Option<()> {
        let frame = EthernetFrame::new_checked(frame).ok()?;
        let own = link.1.address();
        let to_many = frame.dst_addr() != own;
        // A switch may reflect our own multicasts.
        if to_many && (frame.dst_addr().is_unicast() || frame.src_addr() == own) {
            return Some(());
        }
        let bytes = frame.payload();
        let packet = match frame.ethertype() {
            EthernetProtocol::Ipv4 => Packet::whole_v4(link.0.index, bytes)?,
            EthernetProtocol::Ipv6 if link.0.carries_ipv6() => {
                Packet::whole_v6(link.0.index, bytes)?
            }
            EthernetProtocol::Arp => return self.ip.receive_arp(link, bytes),
            _ => return None,
        };
        self.receive_packet(Packet { to_many, ..packet }, arrival)
    }

    /// Receives a packet that this machine has sent to itself, as if on `interface`. No lock may
    /// be held. It recurses only as far as an echo's reply or an error, which get no answer.
    pub fn loop_back(&self, interface: u32, bytes: &[u8]) {
        if let Ok(loopback) = self.ip.interface(LOOPBACK) {
            loopback.sent.count(1, bytes.len());
            loopback.received.count(1, bytes.len());
        }
        let packet =
            Packet::whole_v4(interface, bytes).or_else(|| Packet::whole_v6(interface, bytes));
        let mut arrival = Arrival { is_looped: true, ..Arrival::default() };
        packet.and_then(|packet| self.receive_packet(packet, &mut arrival));
    }

    #[inline]
    fn addressee(&self, packet: &Packet<'_>, is_looped: bool) -> Addressee {
        let (source, target) = (packet.header.source, packet.header.target);
        let config = self.ip.config.lock();
        let is_all =
            |address| address == Ipv4Addr::BROADCAST || config.broadcaster(address).is_some();
        let is_forged = || {
            let is_mapped = |address: IpAddr| address.to_canonical() != address;
            [source, target].iter().any(|address| address.is_loopback() || is_mapped(*address))
                || source.is_ipv4() && config.owner(source, 0).is_some()
        };
        if source.is_multicast() || is_all(source) || !is_looped && is_forged() {
            Addressee::Nobody
        } else if target.is_multicast() {
            let is_member = config.is_member(packet.interface, target, self.ip.is_forwarding(true));
            if is_member { Addressee::Several } else { Addressee::Nobody }
        } else if let Some(own) = config.owner(target, packet.interface)
            && (own.local == target || !is_all(target))
        {
            if source.is_unspecified() { Addressee::Nobody } else { Addressee::Us }
        } else if is_all(target) {
            Addressee::Several
        } else if is_looped || needs_scope(target) || target.is_unspecified() {
            Addressee::Nobody
        } else {
            Addressee::Another
        }
    }

    #[inline]
    fn receive_packet(&self, mut packet: Packet<'_>, arrival: &mut Arrival) -> Option<()> {
        let addresses = Some((packet.header.source, packet.header.target));
        let addressee = match arrival.for_us == addresses {
            true => Addressee::Us,
            false => self.addressee(&packet, arrival.is_looped),
        };
        match addressee {
            Addressee::Us => arrival.for_us = addresses,
            Addressee::Several => packet.to_many = true,
            Addressee::Nobody => return Some(()),
            // A lease is offered to an address that is not ours yet.
            Addressee::Another if self.ip.offer_to_dhcp(&packet) => return Some(()),
            Addressee::Another => return self.forward(&packet),
        }
        if packet.header.target.is_ipv6() {
            return self.receive_v6(packet, arrival, false);
        }
        match Fragment::of_v4(&packet) {
            None if self.pass_inside(&packet) => Some(()),
            None => self.deliver(&packet, arrival),
            Some(fragment) => {
                let Some(whole) = self.ip.reassemble(&packet, fragment) else { return Some(()) };
                arrival.is_checked = false;
                let whole = Packet::whole_v4(packet.interface, &whole)?;
                let whole = Packet { to_many: packet.to_many, ..whole };
                if self.pass_inside(&whole) { Some(()) } else { self.deliver(&whole, arrival) }
            }
        }
    }

    /// Gives a whole packet that is for this machine to its protocol.
    #[inline]
    pub(super) fn deliver(&self, packet: &Packet<'_>, arrival: &mut Arrival) -> Option<()> {
        let (header, payload) = (&packet.header, packet.payload);
        let was_taken = self.deliver_raw(packet);
        match (header.protocol, header.target) {
            // Connections within this machine have no packets.
            (IpProtocol::Tcp, _) if packet.to_many || arrival.is_looped => {}
            (IpProtocol::Tcp, _) => {
                if payload.len() < TCP_HEADER_LEN
                    || !(arrival.is_checked || packet.sums_up(payload))
                {
                    return None;
                }
                arrival.had_tcp = true;
                match packet.bytes.len() == header.size() + payload.len() {
                    true => tcp::receive(self, packet, &mut arrival.connection),
                    false => self.deliver_plainly(packet),
                }
            }
            (IpProtocol::Udp, _) => {
                let packet = packet.as_udp(arrival.is_checked)?;
                if !(self.ip.offer_to_dhcp(&packet) | self.deliver_udp(&packet)) {
                    self.complain(&packet, Complaint::NoPort);
                }
            }
            (IpProtocol::Icmp, IpAddr::V4(_)) => {
                Sum::default().add(payload).is_valid().then(|| self.receive_icmp(packet))??;
            }
            (IpProtocol::Icmpv6, IpAddr::V6(_)) => {
                packet.sums_up(payload).then(|| self.receive_icmp(packet))??;
            }
            (IpProtocol::Igmp, IpAddr::V4(_)) => {
                let igmp =
                    IgmpPacket::new_checked(payload).ok().filter(IgmpPacket::verify_checksum)?;
                if let IgmpRepr::MembershipQuery { group_addr, .. } = IgmpRepr::parse(&igmp).ok()? {
                    self.ip.answer_query(packet, group_addr.into());
                }
            }
            (protocol, _) if u8::from(protocol) == super::packet::UDP_LITE => {
                if !packet.is_sound_udp_lite().then(|| self.deliver_udp(packet))? {
                    self.complain(packet, Complaint::NoPort);
                }
            }
            _ if was_taken => {}
            _ => self.complain(packet, Complaint::NoProtocol),
        }
        Some(())
    }

    /// Gives TCP a copy without the options or extension headers.
    #[cold]
    fn deliver_plainly(&self, packet: &Packet<'_>) {
        let start = packet.header.size();
        let Ok(mut bytes) = zeroed(start + packet.payload.len()) else { return };
        packet.header.write(0, &mut bytes).copy_from_slice(packet.payload);
        let plain = Packet { bytes: &bytes, payload: &bytes[start..], ..*packet };
        tcp::receive(self, &plain, &mut tcp::Recent::default());
    }
}
