//! IPv6's extension headers (RFC 8200, section 4).

use smoltcp::wire::{IPV6_HEADER_LEN, IpProtocol, Ipv6ExtHeader, Ipv6Option, Ipv6OptionType};

use super::fragments::Fragment;
use super::input::Arrival;
use super::{Complaint, Packet};
use crate::Net;

/// More than any honest packet has.
const MAX_HEADERS: usize = 8;
pub const FRAGMENT_HEADER_LEN: usize = 8;
/// Where the fixed header names the next.
const NEXT_HEADER: usize = 6;

impl<'a> Packet<'a> {
    /// How far into the packet its payload is.
    pub(super) fn payload_offset(&self) -> usize {
        self.payload.as_ptr().addr() - self.bytes.as_ptr().addr()
    }

    /// Where the last header before the payload names its protocol.
    pub(super) fn protocol_offset(&self) -> usize {
        let (mut walker, mut named_at) = (Self::quoted(self.interface, self.bytes), NEXT_HEADER);
        while let Some(walker) = &mut walker
            && let at = walker.payload_offset()
            && let Some(Some(_)) = walker.step()
        {
            named_at = at;
        }
        named_at
    }

    /// If the payload starts with an extension header, steps over that and returns it.
    fn step(&mut self) -> Option<Option<&'a [u8]>> {
        let extension = || Ipv6ExtHeader::new_checked(self.payload).ok();
        let len = match self.header.protocol {
            IpProtocol::Ipv6Frag => FRAGMENT_HEADER_LEN,
            IpProtocol::HopByHop | IpProtocol::Ipv6Opts | IpProtocol::Ipv6Route => {
                8 + 8 * usize::from(extension()?.header_len())
            }
            _ => return Some(None),
        };
        let (header, rest) = self.payload.split_at_checked(len)?;
        (self.header.protocol, self.payload) = (header[0].into(), rest);
        Some(Some(header))
    }

    /// Steps over every extension header. It fails for a fragment other than the first.
    pub(super) fn skip_extensions(mut self) -> Option<Self> {
        for _ in 0..MAX_HEADERS {
            let kind = self.header.protocol;
            let Some(header) = self.step()? else { return Some(self) };
            if kind == IpProtocol::Ipv6Frag && Fragment::of_v6(header).offset != 0 {
                break;
            }
        }
        None
    }
}

impl Net {
    /// Acts on the extension headers of a packet for this machine, and delivers what follows them.
    pub(super) fn receive_v6(
        &self,
        mut packet: Packet<'_>,
        arrival: &mut Arrival,
        was_reassembled: bool,
    ) -> Option<()> {
        let (original, mut named_at) = (packet, NEXT_HEADER);
        for _ in 0..MAX_HEADERS {
            let (kind, at) = (packet.header.protocol, packet.payload_offset());
            let header = match packet.step()? {
                None if kind == IpProtocol::Ipv6NoNxt => return Some(()),
                None => return self.deliver(&packet, arrival),
                Some(header) => header,
            };
            let fault = match kind {
                IpProtocol::HopByHop if at != IPV6_HEADER_LEN => {
                    Some(Complaint::BadHeader(1, named_at))
                }
                IpProtocol::HopByHop | IpProtocol::Ipv6Opts => unknown_option(header, at)?,
                // No type of routing header is followed, so none may have segments left.
                IpProtocol::Ipv6Route => {
                    (header[3] != 0).then_some(Complaint::BadHeader(0, at + 2))
                }
                _ if was_reassembled => return None,
                _ => match Fragment::of_v6(header) {
                    Fragment { offset: 0, has_more: false, .. } => None,
                    fragment => {
                        let Some(whole) = self.ip.reassemble(&packet, fragment) else {
                            return Some(());
                        };
                        arrival.is_checked = false;
                        let whole = Packet::whole_v6(packet.interface, &whole)?;
                        return self.receive_v6(
                            Packet { to_many: packet.to_many, ..whole },
                            arrival,
                            true,
                        );
                    }
                },
            };
            if let Some(fault) = fault {
                self.complain(&original, fault);
                return None;
            }
            named_at = at;
        }
        None
    }
}

/// Finds an option that may not be skipped, in a header at offset `start` of its packet. The top
/// bits of an option's type say whether that is worth a complaint.
fn unknown_option(header: &[u8], start: usize) -> Option<Option<Complaint>> {
    let mut at = 2;
    while at < header.len() {
        let option = Ipv6Option::new_checked(&header[at..]).ok()?;
        match header[at] >> 6 {
            0 if option.option_type() == Ipv6OptionType::Pad1 => at += 1,
            0 => at += 2 + usize::from(option.data_len()),
            1 => return None,
            _ => return Some(Some(Complaint::BadHeader(2, start + at))),
        }
    }
    Some(None)
}
