//! ICMP and ICMPv6: echoes, and errors in both directions.

use core::net::IpAddr;

use smoltcp::wire::{IPV6_MIN_MTU, Icmpv4Message, Icmpv6Message, Icmpv6Packet, IpProtocol};
use tessera_runtime::{Errno, Instant};

use super::fragments::Fragment;
use super::{Cast, Failure, Header, Packet, Stack};
use crate::timers::MILLISECOND;
use crate::{Net, tcp};

/// The type, the code, the checksum and a word.
const HEADER_LEN: usize = 8;
/// The longest error over IPv4 (RFC 1812, 4.3.2.3).
const MAX_ERROR_V4: usize = 576;
/// Linux's `icmp_msgs_per_sec` and `icmp_msgs_burst`.
const INTERVAL: u64 = MILLISECOND;
const BURST: u64 = 50;
/// The precedence of internetwork control.
const CONTROL: u8 = 0xc0;

/// Why a packet went no further.
#[derive(Clone, Copy, Debug)]
pub enum Complaint {
    NoRoute,
    NoHost,
    NoProtocol,
    NoPort,
    Prohibited,
    BeyondScope,
    TooBig(u16),
    OutOfHops,
    FragmentsMissing,
    /// ICMPv6's code, and the offset of the fault.
    BadHeader(u8, usize),
}

impl Complaint {
    /// ICMP's type and code.
    pub fn cause(self, v4: bool) -> [u8; 2] {
        let (for_v4, for_v6) = match self {
            Self::NoRoute => ([3, 0], [1, 0]),
            Self::NoHost => ([3, 1], [1, 3]),
            Self::NoProtocol => ([3, 2], [4, 1]),
            Self::NoPort => ([3, 3], [1, 4]),
            Self::Prohibited => ([3, 13], [1, 1]),
            Self::BeyondScope => ([3, 0], [1, 2]),
            Self::TooBig(_) => ([3, 4], [2, 0]),
            Self::OutOfHops => ([11, 0], [3, 0]),
            Self::FragmentsMissing => ([11, 1], [3, 1]),
            Self::BadHeader(code, _) => ([12, 0], [4, code]),
        };
        if v4 { for_v4 } else { for_v6 }
    }
}

/// What Linux makes of an error's type and code: a number, and whether it is fatal.
fn meaning(v4: bool, cause: [u8; 2]) -> Option<(Errno, bool)> {
    /// `ENONET`.
    const ISOLATED: Errno = Errno(64);
    Some(match (v4, cause) {
        (true, [3, 0 | 11]) | (false, [1, 0]) => (Errno::ENETUNREACH, false),
        (true, [3, 2]) => (Errno::ENOPROTOOPT, true),
        (true, [3, 3]) | (false, [1, 4]) => (Errno::ECONNREFUSED, true),
        (true, [3, 4]) | (false, [2, _]) => (Errno::EMSGSIZE, true),
        (true, [3, 5]) => (Errno::EOPNOTSUPP, false),
        (true, [3, 6 | 9]) => (Errno::ENETUNREACH, true),
        (true, [3, 7]) => (Errno::EHOSTDOWN, true),
        (true, [3, 8]) => (ISOLATED, true),
        (true, [3, 10 | 13..=15]) => (Errno::EHOSTUNREACH, true),
        (true, [3, 1 | 12] | [11, _]) | (false, [1, 2 | 3] | [3, _]) => {
            (Errno::EHOSTUNREACH, false)
        }
        (false, [1, 1 | 5 | 6]) => (Errno::EACCES, true),
        (true, [12, _]) | (false, [1 | 4, _]) => (Errno::EPROTO, true),
        _ => return None,
    })
}

/// The types of an echo's request and its reply.
pub fn echo_types(v4: bool) -> [u8; 2] {
    match v4 {
        true => [Icmpv4Message::EchoRequest, Icmpv4Message::EchoReply].map(u8::from),
        false => [Icmpv6Message::EchoRequest, Icmpv6Message::EchoReply].map(u8::from),
    }
}

pub fn protocol(v4: bool) -> IpProtocol {
    if v4 { IpProtocol::Icmp } else { IpProtocol::Icmpv6 }
}

/// When the errors sent so far will have been paid for.
#[derive(Default)]
pub struct Limiter(Instant);

impl Stack {
    /// Counts one message that a peer has provoked, unless there have been too many.
    pub(super) fn may_answer(&self) -> bool {
        let (mut limiter, now) = (self.limiter.lock(), self.timers.now());
        let paid = limiter.0.max(now).after(INTERVAL);
        let may = paid <= now.after(BURST * INTERVAL);
        if may {
            limiter.0 = paid;
        }
        may
    }
}

/// Errors are not sent about errors, or later fragments, or what went to many (RFC 1122, 3.2.2).
fn deserves_error(packet: &Packet<'_>) -> bool {
    let v4 = packet.header.target.is_ipv4();
    let first = match v4 {
        true => {
            Fragment::of_v4(packet).is_none_or(|fragment| fragment.offset == 0).then_some(*packet)
        }
        false => Some(packet.skip_extensions().unwrap_or(*packet)),
    };
    let is_error = |inner: Packet<'_>| match inner.payload.first() {
        _ if inner.header.protocol != protocol(v4) => false,
        Some(&kind) if v4 => !matches!(kind, 0 | 8 | 13..=18),
        Some(&kind) => kind < 128,
        None => true,
    };
    !packet.to_many && !packet.header.source.is_unspecified() && first.is_some_and(|p| !is_error(p))
}

impl Net {
    /// Tells a packet's sender why it went no further. No lock may be held.
    pub(super) fn complain(&self, packet: &Packet<'_>, complaint: Complaint) {
        let (to, v4) = (packet.header.source, packet.header.source.is_ipv4());
        let was_ours =
            self.ip.config.lock().owner(packet.header.target, packet.interface).is_some();
        let Ok(way) = self.ip.way_back(packet, was_ours) else { return };
        if !deserves_error(packet)
            || way.cast != Cast::One
            || way.path.is_some() && !self.ip.may_answer()
        {
            return;
        }
        let detail = match complaint {
            Complaint::TooBig(mtu) => mtu.into(),
            Complaint::BadHeader(_, offset) => offset as u32,
            Complaint::NoProtocol if !v4 => packet.protocol_offset() as u32,
            _ => 0,
        };
        let class = if v4 { CONTROL } else { 0 };
        let header = Header { class, ..Header::new(way.source, to, protocol(v4)) };
        let room = if v4 { MAX_ERROR_V4 } else { IPV6_MIN_MTU } - header.size() - HEADER_LEN;
        let quoted = &packet.bytes[..packet.bytes.len().min(room)];
        self.send_message(&way, &header, HEADER_LEN + quoted.len(), |message| {
            message[..2].copy_from_slice(&complaint.cause(v4));
            message[4..HEADER_LEN].copy_from_slice(&detail.to_be_bytes());
            message[HEADER_LEN..].copy_from_slice(quoted);
        });
    }

    /// For a packet, ours or forwarded, whose neighbour on `interface` never answered.
    pub(super) fn report_unreachable(&self, interface: u32, bytes: &[u8]) {
        if let Some(packet) = Packet::quoted(interface, bytes) {
            self.complain(&packet, Complaint::NoHost);
        }
    }

    /// For a message whose checksum is right.
    pub(super) fn receive_icmp(&self, packet: &Packet<'_>) -> Option<()> {
        let (&[kind, code, _, _, word @ ..], rest) =
            packet.payload.split_first_chunk::<HEADER_LEN>()?;
        let v4 = packet.header.target.is_ipv4();
        let [request, reply] = echo_types(v4);
        if let Some((errno, is_fatal)) = meaning(v4, [kind, code]) {
            let sent = Packet::quoted(packet.interface, rest)?;
            let sent = match sent.header.target {
                IpAddr::V4(_) if v4 && Fragment::of_v4(&sent).is_none_or(|f| f.offset == 0) => sent,
                IpAddr::V6(_) if !v4 => sent.skip_extensions()?,
                _ => return None,
            };
            let detail = match (v4, errno) {
                (false, _) => u32::from_be_bytes(word),
                (true, Errno::EMSGSIZE) => u32::from_be_bytes(word) & 0xffff,
                (true, Errno::EPROTO) => word[0].into(),
                (true, _) => 0,
            };
            let (reporter, hops, cause) = (packet.header.source, packet.header.hops, [kind, code]);
            self.hear(&Failure { sent, reporter, hops, cause, detail, errno, is_fatal })?;
        } else if kind == request {
            self.answer_echo(packet, reply);
        } else if kind == reply {
            self.deliver_echo(packet);
        } else if !v4 && kind == Icmpv6Message::MldQuery.into() {
            // A query of the first version ends after the group.
            let group = Icmpv6Packet::new_unchecked(packet.payload.get(..24)?).mcast_addr();
            self.ip.answer_query(packet, group.into());
        } else if !v4 && Icmpv6Message::from(kind).is_ndisc() {
            self.ip.receive_discovery(packet)?;
        }
        Some(())
    }

    fn hear(&self, failure: &Failure<'_>) -> Option<()> {
        let sent = &failure.sent;
        if sent.payload.len() < 8 || self.ip.owner(sent.header.source).is_none() {
            return None;
        }
        self.deliver_failure(failure);
        if sent.header.protocol == IpProtocol::Tcp {
            tcp::hear_failure(self, failure);
        }
        Some(())
    }

    /// IPv4's broadcasts get no answer, as with Linux's `icmp_echo_ignore_broadcasts`.
    fn answer_echo(&self, request: &Packet<'_>, reply: u8) {
        let Header { source, protocol, class, .. } = request.header;
        if let Ok(way) = self.ip.way_back(request, true)
            && !(request.to_many && source.is_ipv4() || source.is_unspecified())
        {
            let header = Header { class, ..Header::new(way.source, source, protocol) };
            self.send_message(&way, &header, request.payload.len(), |message| {
                message.copy_from_slice(request.payload);
                message[0] = reply;
            });
        }
    }
}
