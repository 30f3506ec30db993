//! Segments: their numbering, what a handshake agrees, and how they are sent.

use alloc::sync::Arc;
use core::net::SocketAddr;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IpProtocol, TCP_HEADER_LEN, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};
use tessera_runtime::Errno;

use crate::ip::{Header, Packet, Path, Stack, checksum};
use crate::options::{Opt, Options};

/// A place in one direction's stream, which never wraps. The first byte is at 0, and SYN at -1.
pub type Position = i64;
pub type Segment<'a> = TcpRepr<'a>;

/// The least that Linux will put in a segment.
pub const MIN_SEGMENT: usize = 48;

pub const BLANK: Segment<'static> = TcpRepr {
    src_port: 1,
    dst_port: 1,
    control: TcpControl::None,
    seq_number: TcpSeqNumber(0),
    ack_number: None,
    window_len: 0,
    window_scale: None,
    max_seg_size: None,
    sack_permitted: false,
    sack_ranges: [None; 3],
    timestamp: None,
    payload: &[],
};

/// Reads a segment whose checksum is known to be right.
#[inline]
pub fn parse(bytes: &[u8]) -> Option<Segment<'_>> {
    let unused = core::net::Ipv4Addr::UNSPECIFIED.into();
    let packet = TcpPacket::new_unchecked(bytes);
    TcpRepr::parse(&packet, &unused, &unused, &ChecksumCapabilities::ignored()).ok()
}

/// Writes a segment, without a checksum, to exactly as many bytes as it takes.
#[inline]
pub fn write(segment: &Segment<'_>, bytes: &mut [u8]) {
    let unused = core::net::Ipv4Addr::UNSPECIFIED.into();
    let mut packet = TcpPacket::new_unchecked(bytes);
    segment.emit(&mut packet, &unused, &unused, &ChecksumCapabilities::ignored());
}

/// The sequence number of a stream's first byte.
#[derive(Clone, Copy, Default)]
pub struct Origin(pub i32);

impl Origin {
    /// The one that puts `number` at `position`.
    pub fn with(number: TcpSeqNumber, position: Position) -> Self {
        Self(number.0.wrapping_sub(position as i32))
    }

    #[inline]
    pub fn number(self, position: Position) -> TcpSeqNumber {
        TcpSeqNumber(self.0.wrapping_add(position as i32))
    }

    /// The position with this number that is closest to `near`.
    #[inline]
    pub fn position(self, number: TcpSeqNumber, near: Position) -> Position {
        near + Position::from(number.0.wrapping_sub(self.number(near).0))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ends {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

/// What the peer's SYN asks for.
#[derive(Clone, Copy)]
pub struct Terms {
    pub segment: u16,
    /// The shift of its windows. Without one, ours have none either.
    pub scale: Option<u8>,
    /// It takes selective acknowledgements.
    pub selective: bool,
}

impl Terms {
    /// What this end offers, and assumes until it has heard.
    pub const OFFERED: Self = Self { segment: 536, scale: Some(0), selective: true };

    pub fn of(syn: &Segment<'_>, ends: &Ends) -> Self {
        // RFC 9293, 3.7.1.
        let usual = if ends.remote.is_ipv4() { 536 } else { 1220 };
        let segment = syn.max_seg_size.filter(|&size| size != 0).unwrap_or(usual);
        Self { segment, scale: syn.window_scale, selective: syn.sack_permitted }
    }
}

/// Where one connection's segments go.
pub struct Outlet {
    pub ip: Arc<Stack>,
    pub ends: Ends,
    pub path: Path,
    /// Why the path could not be looked up again, if it could not.
    pub blocked: Option<Errno>,
    header: Header,
    ident: u16,
}

impl Outlet {
    pub fn new(ip: &Arc<Stack>, ends: Ends, path: Path) -> Self {
        let header = Header::new(ends.local.ip(), ends.remote.ip(), IpProtocol::Tcp);
        let header = Header { dont_fragment: true, ..header };
        Self { ip: ip.clone(), ends, path, blocked: None, header, ident: 0 }
    }

    /// The way to answer `packet`.
    pub fn back(ip: &Arc<Stack>, ends: Ends, packet: &Packet<'_>) -> Option<Self> {
        ip.path_back(packet).ok().map(|path| Self::new(ip, ends, path))
    }

    /// Takes up a socket's options for the IP header.
    pub fn configure(&mut self, options: &Options) {
        let (hops, class) = match self.ends.remote.is_ipv4() {
            true => (Opt::TimeToLive, Opt::Service),
            false => (Opt::Hops, Opt::TrafficClass),
        };
        (self.header.hops, self.header.class) = (options.get(hops) as u8, options.get(class) as u8);
        self.header.dont_fragment = options.has(Opt::DiscoverMtu);
    }

    /// Follows a change of routes.
    #[inline]
    pub fn refresh(&mut self) {
        let Header { source, target, .. } = self.header;
        self.blocked = self.ip.refresh(&mut self.path, source, target).err();
    }

    /// The most data that fits in one packet on the path, and that `TCP_MAXSEG` allows.
    #[inline]
    pub fn largest_segment(&self, options: &Options) -> usize {
        let fits = usize::from(self.path.mtu).saturating_sub(self.header.size() + TCP_HEADER_LEN);
        match options.size(Opt::MaxSegment) {
            0 => fits.max(MIN_SEGMENT),
            chosen => fits.min(chosen).max(MIN_SEGMENT),
        }
    }

    /// Sends `start`, with the connection's ports, and after it the `len` bytes that `fill` writes.
    #[inline]
    pub fn send_data(&mut self, start: &Segment<'_>, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.ident = self.ident.wrapping_add(1);
        self.ip.send(&self.path, self.header.size() + start.buffer_len() + len, |packet| {
            let Header { source, target, protocol, .. } = self.header;
            let segment = self.header.write(self.ident, packet);
            let (first, data) = segment.split_at_mut(segment.len() - len);
            write(start, first);
            fill(data);
            segment[..2].copy_from_slice(&self.ends.local.port().to_be_bytes());
            segment[2..4].copy_from_slice(&self.ends.remote.port().to_be_bytes());
            checksum::fill_payload(source, target, protocol, segment);
        });
    }

    pub fn send(&mut self, segment: &Segment<'_>) {
        self.send_data(segment, 0, |_| ());
    }

    /// Answers a segment that belongs to no connection (RFC 9293, 3.10.7.1).
    pub fn refuse(&mut self, segment: &Segment<'_>) {
        if segment.control != TcpControl::Rst {
            let end = segment.seq_number + segment.segment_len();
            self.send(&Segment {
                control: TcpControl::Rst,
                seq_number: segment.ack_number.unwrap_or_default(),
                ack_number: segment.ack_number.is_none().then_some(end),
                ..BLANK
            });
        }
    }
}
