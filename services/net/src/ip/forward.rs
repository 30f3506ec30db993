//! Passing packets on from one link to another.

use core::net::IpAddr;

use smoltcp::wire::{Ipv4Packet, Ipv6Packet};
use tessera_runtime::Errno;

use super::fragments::Fragment;
use super::translate::Change;
use super::{Complaint, Packet, checksum, needs_scope};
use crate::Net;

impl Net {
    /// For a packet whose target is another machine. Its fragments pass as they are, unless it is translated.
    pub(super) fn forward(&self, packet: &Packet<'_>) -> Option<()> {
        let header = &packet.header;
        let is_confined = |address| matches!(address, IpAddr::V4(v4) if v4.is_link_local() || v4.octets()[0] == 0);
        if self.ip.is_forwarding(header.target.is_ipv6())
            && !(packet.to_many || header.source.is_unspecified())
            && !(is_confined(header.source) || is_confined(header.target))
            && let Err(Some(complaint)) = self.pass_on(packet, None)
        {
            self.complain(packet, complaint);
        }
        Some(())
    }

    /// For a whole packet to this machine's IPv4 address. Returns whether it was for one inside.
    #[inline]
    pub(super) fn pass_inside(&self, packet: &Packet<'_>) -> bool {
        let may = packet.interface == self.ip.outside() && self.ip.is_forwarding(false);
        let change = (may && !packet.to_many).then(|| self.ip.translate_inbound(packet)).flatten();
        if change.is_some()
            && let Err(Some(complaint)) = self.pass_on(packet, change)
        {
            self.complain(packet, complaint);
        }
        change.is_some()
    }

    /// `change` has the true target of a packet that is on its way inside.
    fn pass_on(
        &self,
        packet: &Packet<'_>,
        mut change: Option<Change>,
    ) -> Result<(), Option<Complaint>> {
        let (header, bytes) = (&packet.header, packet.bytes);
        let outside = if header.target.is_ipv4() { self.ip.outside() } else { 0 };
        // Nothing comes in that has not been asked for.
        if packet.interface == outside && change.is_none() {
            return Err(None);
        }
        let path = self.ip.path_onward(change.map_or(header.target, Change::address)).map_err(
            |errno| match errno {
                Errno::ENETUNREACH => Some(Complaint::NoRoute),
                Errno::EHOSTUNREACH => Some(Complaint::NoHost),
                Errno::EACCES => Some(Complaint::Prohibited),
                _ => None,
            },
        )?;
        if needs_scope(header.source) {
            return Err(Some(Complaint::BeyondScope));
        }
        if header.hops <= 1 {
            return Err(Some(Complaint::OutOfHops));
        }
        if bytes.len() > path.mtu.into() && (header.dont_fragment || header.target.is_ipv6()) {
            return Err(Some(Complaint::TooBig(path.mtu)));
        }
        if path.interface == outside && change.is_none() {
            // Only a packet's first fragment has its ports.
            if let Some(fragment) = Fragment::of_v4(packet) {
                let whole = self.ip.reassemble(packet, fragment).ok_or(None)?;
                return self
                    .pass_on(&Packet::whole_v4(packet.interface, &whole).ok_or(None)?, None);
            }
            change = Some(self.ip.translate_outbound(packet).ok_or(None)?);
        }
        self.ip.send(&path, bytes.len(), |copy| {
            copy.copy_from_slice(bytes);
            if let Some(change) = change {
                change.apply(packet, copy);
                // Two machines inside may have chosen the same one.
                if !header.dont_fragment {
                    Ipv4Packet::new_unchecked(&mut *copy).set_ident(self.ip.ident() as u16);
                }
            }
            count_hop(packet, copy);
        });
        Ok(())
    }
}

fn count_hop(packet: &Packet<'_>, copy: &mut [u8]) {
    let hops = packet.header.hops - 1;
    if packet.header.target.is_ipv4() {
        Ipv4Packet::new_unchecked(&mut *copy).set_hop_limit(hops);
        checksum::fill_header(&mut copy[..packet.payload_offset()]);
    } else {
        Ipv6Packet::new_unchecked(copy).set_hop_limit(hops);
    }
}
