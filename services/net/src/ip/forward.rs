//! Passing packets on from one link to another.

use core::net::IpAddr;

use smoltcp::wire::{Ipv4Packet, Ipv6Packet};
use tessera_runtime::Errno;

use super::{Complaint, Packet, checksum, needs_scope};
use crate::Net;

impl Net {
    /// For a packet whose target is another machine. Its fragments pass as they are.
    pub(super) fn forward(&self, packet: &Packet<'_>) -> Option<()> {
        let header = &packet.header;
        let is_confined = |address| matches!(address, IpAddr::V4(v4) if v4.is_link_local() || v4.octets()[0] == 0);
        if self.ip.is_forwarding(header.target.is_ipv6())
            && !(packet.to_many || header.source.is_unspecified())
            && !(is_confined(header.source) || is_confined(header.target))
            && let Err(Some(complaint)) = self.pass_on(packet)
        {
            self.complain(packet, complaint);
        }
        Some(())
    }

    fn pass_on(&self, packet: &Packet<'_>) -> Result<(), Option<Complaint>> {
        let (header, bytes) = (&packet.header, packet.bytes);
        let path = self.ip.path_onward(header.target).map_err(|errno| match errno {
            Errno::ENETUNREACH => Some(Complaint::NoRoute),
            Errno::EHOSTUNREACH => Some(Complaint::NoHost),
            Errno::EACCES => Some(Complaint::Prohibited),
            _ => None,
        })?;
        if needs_scope(header.source) {
            return Err(Some(Complaint::BeyondScope));
        }
        if header.hops <= 1 {
            return Err(Some(Complaint::OutOfHops));
        }
        if bytes.len() > path.mtu.into() && (header.dont_fragment || header.target.is_ipv6()) {
            return Err(Some(Complaint::TooBig(path.mtu)));
        }
        self.ip.send(&path, bytes.len(), |copy| {
            copy.copy_from_slice(bytes);
            rewrite(packet, copy);
        });
        Ok(())
    }
}

/// Makes every change that a packet undergoes on its way through, in the outgoing copy. Translating
/// its source belongs here; translating a target, before `receive_packet` asks whose it is.
fn rewrite(packet: &Packet<'_>, copy: &mut [u8]) {
    let hops = packet.header.hops - 1;
    if packet.header.target.is_ipv4() {
        Ipv4Packet::new_unchecked(&mut *copy).set_hop_limit(hops);
        checksum::fill_header(&mut copy[..packet.payload_offset()]);
    } else {
        Ipv6Packet::new_unchecked(copy).set_hop_limit(hops);
    }
}
