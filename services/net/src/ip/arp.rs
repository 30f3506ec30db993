//! ARP (RFC 826).

use core::net::{IpAddr, Ipv4Addr};

use smoltcp::wire::{ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetProtocol};

use super::links::Link;
use super::neighbours::Evidence;
use super::{Interface, Stack};

const LEN: usize = 28;

impl Stack {
    fn send_arp(
        &self,
        link: (&Interface, &Link),
        operation: ArpOperation,
        [source, target]: [Ipv4Addr; 2],
        to: EthernetAddress,
    ) {
        let is_reply = operation == ArpOperation::Reply;
        let message = ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: link.1.address(),
            source_protocol_addr: source,
            target_hardware_addr: if is_reply { to } else { EthernetAddress([0; 6]) },
            target_protocol_addr: target,
        };
        let mut bytes = [0; LEN];
        message.emit(&mut ArpPacket::new_unchecked(&mut bytes));
        self.send_frame(link, &mut link.1.outbox.lock(), (to, EthernetProtocol::Arp), &bytes);
    }

    pub(super) fn ask_arp(
        &self,
        link: (&Interface, &Link),
        source: Ipv4Addr,
        target: Ipv4Addr,
        at: Option<EthernetAddress>,
    ) {
        let to = at.unwrap_or(EthernetAddress::BROADCAST);
        self.send_arp(link, ArpOperation::Request, [source, target], to);
    }

    /// Like Linux, it answers for the addresses of every interface.
    pub(super) fn receive_arp(&self, link: (&Interface, &Link), bytes: &[u8]) -> Option<()> {
        let ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: hardware,
            source_protocol_addr: source,
            target_protocol_addr: target,
            ..
        } = ArpRepr::parse(&ArpPacket::new_checked(bytes).ok()?).ok()?
        else {
            return None;
        };
        let config = self.config.lock();
        let is_ours = |address: Ipv4Addr| config.owner(IpAddr::V4(address), 0).is_some();
        let is_odd = source.is_multicast() || source.is_broadcast() || is_ours(source);
        if is_odd || !hardware.is_unicast() || !link.0.resolves_neighbours() {
            return None;
        }
        let is_for_us = is_ours(target) && !target.is_loopback();
        drop(config);
        let evidence = match (operation, is_for_us) {
            (ArpOperation::Request, true) => {
                self.send_arp(link, ArpOperation::Reply, [target, source], hardware);
                Evidence::Question
            }
            (ArpOperation::Reply, true) => Evidence::Answer,
            (ArpOperation::Request | ArpOperation::Reply, false) => Evidence::Hearsay,
            _ => return None,
        };
        // One that is only probing for a free address has none yet (RFC 5227).
        if !source.is_unspecified() {
            self.hear_neighbour(link, source.into(), (Some(hardware), evidence), None);
        }
        Some(())
    }
}
