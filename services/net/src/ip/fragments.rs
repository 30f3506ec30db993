//! Cutting packets into fragments, and putting them together again within bounds.

use alloc::vec::Vec;
use core::net::IpAddr;
use core::ops::Range;

use smoltcp::wire::*;
use tessera_runtime::{Instant, budget};

use super::ipv6::FRAGMENT_HEADER_LEN;
use super::{Complaint, Header, Packet, Path, Stack, checksum};
use crate::Net;
use crate::timers::SECOND;

/// With 64 KiB each, this is Linux's `ipfrag_high_thresh`. The oldest makes way for a new one.
const MAX_PACKETS: usize = 64;
/// The separate stretches of one packet.
const MAX_STRETCHES: usize = 64;
/// For IPv4 and for IPv6.
const LIFETIMES: [u64; 2] = [30 * SECOND, 60 * SECOND];
/// How much of a first fragment is kept, to say that the rest never came.
const QUOTED: usize = 128;

#[derive(Clone, Copy)]
pub struct Fragment {
    ident: u32,
    pub offset: usize,
    pub has_more: bool,
}

impl Fragment {
    /// None for a packet that is whole.
    #[inline]
    pub fn of_v4(packet: &Packet<'_>) -> Option<Self> {
        let ip = Ipv4Packet::new_unchecked(packet.bytes);
        let (offset, has_more) = (ip.frag_offset().into(), ip.more_frags());
        (has_more || offset != 0).then(|| Self { ident: ip.ident().into(), offset, has_more })
    }

    pub fn of_v6(header: &[u8]) -> Self {
        let header = Ipv6FragmentHeader::new_unchecked(&header[2..]);
        let offset = usize::from(header.frag_offset()) * 8;
        Self { ident: header.ident(), offset, has_more: header.more_frags() }
    }
}

struct Partial {
    key: (IpAddr, IpAddr, u32, Option<IpProtocol>),
    interface: u32,
    expires: Instant,
    /// Room for a header, and then the payload.
    bytes: Vec<u8>,
    /// The parts of the payload that have come, in order and not touching.
    have: Vec<Range<usize>>,
    /// The payload's length, once the last fragment has come.
    len: Option<usize>,
    first: Option<(Header, Vec<u8>)>,
}

impl Partial {
    /// Fails if the fragment contradicts the others, which spoils them all (RFC 5722).
    fn add(&mut self, packet: &Packet<'_>, fragment: Fragment) -> Option<()> {
        let (start, new) =
            (packet.header.size(), fragment.offset..fragment.offset + packet.payload.len());
        let reach = self.have.last().map_or(0, |last| last.end).max(new.end);
        let len = if fragment.has_more { self.len } else { Some(*self.len.get_or_insert(new.end)) };
        if len.is_some_and(|len| reach > len || !fragment.has_more && len != new.end) {
            return None;
        }
        let at = self.have.partition_point(|old| old.end <= new.start);
        if let Some(old) = self.have.get(at).filter(|old| old.start < new.end) {
            // A repeat does no harm.
            return (old.start <= new.start && new.end <= old.end).then_some(());
        }
        let more = (start + reach).saturating_sub(self.bytes.len());
        budget::admit(more).ok()?;
        self.bytes.try_reserve(more).ok()?;
        self.bytes.resize(start + reach, 0);
        self.bytes[start..][new.clone()].copy_from_slice(packet.payload);
        if new.start == 0 {
            let quoted = if packet.to_many { 0 } else { packet.bytes.len().min(QUOTED) };
            self.first = Some((packet.header, packet.bytes[..quoted].into()));
        }
        self.have.insert(at, new);
        self.have
            .dedup_by(|next, last| (last.end == next.start).then(|| last.end = next.end).is_some());
        (self.have.len() <= MAX_STRETCHES).then_some(())
    }

    fn is_complete(&self) -> bool {
        matches!(&self.have[..], [all] if all.start == 0 && Some(all.end) == self.len)
    }
}

/// From the oldest on.
#[derive(Default)]
pub struct Reassembly(Vec<Partial>);

impl Stack {
    /// Keeps a fragment. If it was the last one missing, returns the packet, with a plain header.
    pub(super) fn reassemble(&self, packet: &Packet<'_>, fragment: Fragment) -> Option<Vec<u8>> {
        let (header, len) = (&packet.header, packet.payload.len());
        let is_v4 = header.target.is_ipv4();
        let end = fragment.offset + len + if is_v4 { IPV4_HEADER_LEN } else { 0 };
        if len == 0 || fragment.has_more && len % 8 != 0 || end > u16::MAX.into() {
            return None;
        }
        let key = (header.source, header.target, fragment.ident, is_v4.then_some(header.protocol));
        let partials = &mut self.reassembly.lock().0;
        let at = partials.iter().position(|partial| partial.key == key).unwrap_or_else(|| {
            if partials.len() == MAX_PACKETS {
                partials.remove(0);
            }
            let expires = self.timers.now().after(LIFETIMES[usize::from(!is_v4)]);
            self.timers.hasten(&self.reassembly_timer, expires);
            let (interface, (bytes, have, len, first)) = (packet.interface, Default::default());
            partials.push(Partial { key, interface, expires, bytes, have, len, first });
            partials.len() - 1
        });
        let is_sound = partials[at].add(packet, fragment).is_some();
        if is_sound && !partials[at].is_complete() {
            return None;
        }
        let Partial { mut bytes, first, .. } = partials.remove(at);
        first.filter(|_| is_sound)?.0.write(fragment.ident as u16, &mut bytes);
        Some(bytes)
    }

    /// Sends a packet that is too long for its path. It may itself be an IPv4 fragment.
    pub(super) fn send_fragments(&self, path: &Path, bytes: &[u8]) {
        let Some(packet) = Packet::quoted(path.interface, bytes) else { return };
        let is_v4 = packet.header.target.is_ipv4();
        let mut header = Header { dont_fragment: false, ..packet.header };
        let whole = match is_v4.then(|| Ipv4Packet::new_unchecked(bytes)) {
            Some(ip) if !ip.dont_frag() => Fragment {
                ident: ip.ident().into(),
                offset: ip.frag_offset().into(),
                has_more: ip.more_frags(),
            },
            _ => Fragment { ident: self.ident(), offset: 0, has_more: false },
        };
        let extension = if is_v4 { 0 } else { FRAGMENT_HEADER_LEN };
        if !is_v4 {
            header.protocol = IpProtocol::Ipv6Frag;
        }
        let headers = header.size() + extension;
        let size = usize::from(path.mtu).saturating_sub(headers) & !7;
        if size == 0 || whole.offset + packet.payload.len() > u16::MAX.into() {
            return;
        }
        for (part, at) in packet.payload.chunks(size).zip((0..).step_by(size)) {
            let offset = (whole.offset + at) as u16;
            let has_more = whole.has_more || at + part.len() < packet.payload.len();
            self.send(path, headers + part.len(), |bytes| {
                let (extension, payload) =
                    header.write(whole.ident as u16, bytes).split_at_mut(extension);
                payload.copy_from_slice(part);
                if let [next, reserved, rest @ ..] = extension {
                    (*next, *reserved) = (packet.header.protocol.into(), 0);
                    let (frag_offset, ident) = (offset / 8, whole.ident);
                    rest.fill(0);
                    Ipv6FragmentRepr { frag_offset, more_frags: has_more, ident }
                        .emit(&mut Ipv6FragmentHeader::new_unchecked(rest));
                } else {
                    let mut ip = Ipv4Packet::new_unchecked(&mut *bytes);
                    ip.set_frag_offset(offset);
                    ip.set_more_frags(has_more);
                    checksum::fill_header(&mut bytes[..IPV4_HEADER_LEN]);
                }
            });
        }
    }
}

impl Net {
    pub(super) fn expire_fragments(&self) {
        let (mut reassembly, now) = (self.ip.reassembly.lock(), self.ip.timers.now());
        let expired: Vec<_> =
            reassembly.0.extract_if(.., |partial| partial.expires <= now).collect();
        let next = reassembly.0.iter().map(|partial| partial.expires).min();
        self.ip.timers.set(&self.ip.reassembly_timer, next.unwrap_or(Instant::NEVER));
        drop(reassembly);
        for Partial { interface, first, .. } in &expired {
            if let Some(packet) =
                first.as_ref().and_then(|first| Packet::quoted(*interface, &first.1))
            {
                self.complain(&packet, Complaint::FragmentsMissing);
            }
        }
    }
}
