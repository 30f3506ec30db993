//! A connection's data, in a smoltcp socket of its own: the two rings, reassembly, selective
//! acknowledgements and cutting the stream into segments.
//!
//! smoltcp's rings cannot change size, so a socket is made only when there is data, and replaced
//! when it needs to grow. Each is brought to where the connection stands by a made-up handshake,
//! and from then on hears only segments that are known to be acceptable. Its clock stands still,
//! so none of its timers, which are too slow, ever fires by itself.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::ops::Range;

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{ChecksumCapabilities, Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{
    HardwareAddress, IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv4Repr, TCP_HEADER_LEN, TcpControl,
    TcpSeqNumber,
};
use tessera_interfaces::Result;
use tessera_runtime::transfer::{room_for, zeroes};
use tessera_runtime::{Errno, budget};

use super::segment::{self, BLANK, Origin, Position, Segment};

/// What comes before the data in the packets that smoltcp sees and makes.
pub const HEADERS: usize = IPV4_HEADER_LEN + TCP_HEADER_LEN;
/// Room for any packet without data.
const BARE: usize = HEADERS + 40;
/// A segment from an Ethernet is handed over in one piece.
const MIN_SCRATCH: usize = 1500;
/// Longer than smoltcp's longest time-out.
const LEAP: Duration = Duration::from_secs(61);
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub receive: usize,
    pub send: usize,
    /// The most data in a segment that is sent.
    pub segment: usize,
    /// The shift of the peer's windows.
    pub scale: u8,
}

/// How much of a receiving ring can be offered. smoltcp rounds a large window down.
#[inline]
pub fn usable(ring: usize) -> usize {
    if ring > u16::MAX.into() { ring - 64 } else { ring }
}

/// Takes the segments that [`Rings::emit`] makes.
pub trait Sink {
    /// `fill` writes [`HEADERS`] bytes and then the data of `range`, to a slice of just that length.
    fn take<R>(&mut self, range: Range<Position>, fill: impl FnOnce(&mut [u8]) -> R) -> R;
}

/// Takes a packet from smoltcp.
trait Output {
    fn put<R>(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R;
}

/// A device that lasts for one packet each way.
struct Port<'a, O> {
    input: Option<&'a [u8]>,
    output: &'a mut O,
    mtu: usize,
}

struct Token<T>(T);

impl RxToken for Token<&[u8]> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<O: Output> TxToken for Token<&mut O> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        self.0.put(len, fill)
    }
}

impl<O: Output> Device for Port<'_, O> {
    type RxToken<'a>
        = Token<&'a [u8]>
    where
        Self: 'a;
    type TxToken<'a>
        = Token<&'a mut O>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Self::RxToken<'_>, Self::TxToken<'_>)> {
        Some((Token(self.input.take()?), Token(self.output)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Self::TxToken<'_>> {
        Some(Token(self.output))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, self.mtu);
        capabilities.checksum = ChecksumCapabilities::ignored();
        capabilities
    }
}

/// What smoltcp has answered, if anything: the sequence number, and the first selective block.
#[derive(Default)]
struct Answer(Option<(TcpSeqNumber, Option<(u32, u32)>)>);

impl Output for Answer {
    fn put<R>(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let packet = &mut [0; BARE][..len];
        let result = fill(packet);
        let answer = segment::parse(&packet[IPV4_HEADER_LEN..]);
        self.0 = answer.map(|answer| (answer.seq_number, answer.sack_ranges[0]));
        result
    }
}

/// Passes on the segment that holds `wanted`, and drops one that comes before it.
struct Sieve<'a, S> {
    sink: &'a mut S,
    scratch: &'a mut [u8],
    wanted: Position,
    cursor: &'a mut Position,
}

impl<S: Sink> Output for Sieve<'_, S> {
    #[inline]
    fn put<R>(&mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let range = *self.cursor..*self.cursor + (len - HEADERS) as Position;
        *self.cursor = range.end;
        if range.contains(&self.wanted) {
            self.sink.take(range, fill)
        } else {
            fill(&mut self.scratch[..len])
        }
    }
}

/// How far the peer has acknowledged, and its window from there, before it is shifted.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Credit {
    acked: Position,
    window: u16,
}

pub struct Rings {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    clock: Instant,
    scratch: Vec<u8>,
    pub shape: Shape,
    /// Of smoltcp's own numbers. What it receives is numbered by position.
    origin: Origin,
    /// What the peer has said, and what smoltcp has been told so far.
    credit: Credit,
    told: Credit,
    /// Where smoltcp's next segment starts.
    cursor: Position,
    /// The next byte for the application.
    read: Position,
    /// smoltcp takes what comes before this, which moves on only when it has sent an acknowledgement.
    edge: Position,
    /// Data that has come after a gap, if any has: the latest, or else the first.
    pub island: Option<Range<Position>>,
}

impl Rings {
    /// Empty rings, for a connection that has got as far as `acked` and `read`.
    pub fn new(shape: Shape, acked: Position, read: Position) -> Result<Box<Self>> {
        let mtu = HEADERS + shape.segment;
        budget::admit(shape.receive + shape.send + mtu)?;
        let [receive, send] = [zeroes(shape.receive)?, zeroes(shape.send)?].map(SocketBuffer::new);
        let mut socket = Socket::new(receive, send);
        socket.set_congestion_control(CongestionControl::None);
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        socket.listen(BLANK.dst_port).map_err(|_| Errno::EINVAL)?;
        let mut sockets = SocketSet::new(room_for(1)?);
        let (handle, clock, mut answer) = (sockets.add(socket), Instant::ZERO, Answer::default());
        let mut port = Port { input: None, output: &mut answer, mtu };
        let mut interface = Interface::new(Config::new(HardwareAddress::Ip), &mut port, clock);
        interface.set_any_ip(true);
        let credit = Credit { acked, window: 1 };
        let mut rings = Box::new(Self {
            interface,
            sockets,
            handle,
            clock,
            scratch: zeroes(mtu.max(MIN_SCRATCH))?,
            shape,
            origin: Origin::default(),
            credit,
            told: credit,
            cursor: acked,
            read,
            edge: read + usable(shape.receive) as Position,
            island: None,
        });
        rings.feed(&Segment {
            control: TcpControl::Syn,
            seq_number: Origin(0).number(read - 1),
            max_seg_size: Some(shape.segment as u16),
            window_scale: Some(shape.scale),
            sack_permitted: true,
            ..BLANK
        });
        rings.interface.poll_egress(clock, &mut port, &mut rings.sockets);
        rings.origin = Origin::with(answer.0.ok_or(Errno::EINVAL)?.0, acked - 1);
        rings.tell(read, &[], credit);
        Ok(rings)
    }

    #[inline]
    fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    /// The end of what has come without a gap.
    #[inline]
    pub fn received(&mut self) -> Position {
        self.read + self.socket().recv_queue() as Position
    }

    fn feed(&mut self, segment: &Segment<'_>) {
        let payload_len = segment.buffer_len();
        let packet = &mut self.scratch[..IPV4_HEADER_LEN + payload_len];
        let (src_addr, dst_addr, next_header) = (ADDRESS, ADDRESS, IpProtocol::Tcp);
        Ipv4Repr { src_addr, dst_addr, next_header, payload_len, hop_limit: 1 }
            .emit(&mut Ipv4Packet::new_unchecked(&mut *packet), &ChecksumCapabilities::ignored());
        segment::write(segment, &mut packet[IPV4_HEADER_LEN..]);
        let mut answer = Answer::default();
        let mut port = Port { input: Some(packet), output: &mut answer, mtu: 0 };
        self.interface.poll_ingress_single(self.clock, &mut port, &mut self.sockets);
        if let Some((_, block)) = answer.0 {
            let position = |number| Origin(0).position(TcpSeqNumber(number as i32), self.read);
            self.island = block.map(|(start, end)| position(start)..position(end));
        }
    }

    #[inline]
    fn tell(&mut self, at: Position, payload: &[u8], credit: Credit) {
        (self.told, self.cursor) = (credit, self.cursor.max(credit.acked));
        let (seq_number, ack_number) =
            (Origin(0).number(at), Some(self.origin.number(credit.acked)));
        self.feed(&Segment { seq_number, ack_number, window_len: credit.window, payload, ..BLANK });
    }

    /// Notes how far the peer has acknowledged data, and where its window ends.
    #[inline]
    pub fn allow(&mut self, acked: Position, limit: Position) {
        // A closed window would make smoltcp forget that it has something to send again.
        let window = ((limit - acked) >> self.shape.scale).clamp(1, u16::MAX.into()) as u16;
        self.credit = Credit { acked, window };
    }

    #[inline]
    fn catch_up(&mut self) {
        if self.told != self.credit {
            let at = self.received();
            self.tell(at, &[], self.credit);
        }
    }

    /// Takes in what fits of data that starts at `at`, which is not before [`Self::received`].
    pub fn deliver(&mut self, mut at: Position, data: &[u8]) {
        if at + data.len() as Position > self.edge {
            // A byte that it has had already gets an acknowledgement, with a new window.
            let old = self.received() - 1;
            self.tell(old, &[0], self.told);
            self.edge = self.read + usable(self.shape.receive) as Position;
        }
        let fits = data.len().min((self.edge - at).max(0) as usize);
        for part in data[..fits].chunks(self.scratch.len() - HEADERS) {
            let next = self.received();
            // The part before may have closed a gap, and so have gone past this one.
            if let Some(new @ [_, ..]) = part.get((next - at).max(0) as usize..) {
                self.tell(at.max(next), new, self.credit);
            }
            at += part.len() as Position;
        }
    }

    /// Gives `sink` the segment that holds the byte at `wanted`, if the peer's window lets it go.
    #[inline]
    pub fn emit(&mut self, wanted: Position, sink: &mut impl Sink) -> Option<Range<Position>> {
        self.catch_up();
        if self.cursor > wanted {
            // Its time-out makes it start again from what was last acknowledged.
            (self.clock, self.cursor) = (self.clock + LEAP, self.told.acked);
        }
        loop {
            let start = self.cursor;
            let mut sieve =
                Sieve { sink, scratch: &mut self.scratch, wanted, cursor: &mut self.cursor };
            let mut port = Port { input: None, output: &mut sieve, mtu: 0 };
            self.interface.poll_egress(self.clock, &mut port, &mut self.sockets);
            if self.cursor == start || self.cursor > wanted {
                return (self.cursor > start).then_some(start..self.cursor);
            }
        }
    }

    /// Offers `fill` the free parts of the sending ring until it leaves some, and returns how much
    /// it wrote. Its first argument is how much it has written so far.
    #[inline]
    pub fn write(&mut self, len: usize, mut fill: impl FnMut(usize, &mut [u8]) -> usize) -> usize {
        self.catch_up();
        in_two_parts(len, |done| {
            let part = self.socket().send(|free| {
                let moved = fill(done, free);
                (moved, (moved, free.len()))
            });
            part.unwrap_or_default()
        })
    }

    /// As [`write`](Self::write), for what has been received.
    #[inline]
    pub fn read(&mut self, len: usize, mut drain: impl FnMut(usize, &[u8]) -> usize) -> usize {
        let done = in_two_parts(len, |done| {
            let part = self.socket().recv(|data| {
                let moved = drain(done, data);
                (moved, (moved, data.len()))
            });
            part.unwrap_or_default()
        });
        self.read += done as Position;
        done
    }

    /// Shows `visit` the first `len` bytes that have been received, which must be there.
    pub fn peek<R>(&mut self, len: usize, visit: impl FnOnce(&[u8]) -> R) -> Result<R> {
        if let Some(data) = self.socket().peek(len).ok().filter(|data| data.len() == len) {
            return Ok(visit(data));
        }
        // smoltcp shows what lies past the ring's end only as a copy.
        let mut copy = zeroes(len)?;
        let len = self.socket().peek_slice(&mut copy).unwrap_or_default();
        Ok(visit(&copy[..len]))
    }

    /// Moves everything but the islands into rings of another shape, which must have room for it.
    pub fn reshape(self: &mut Box<Self>, shape: Shape) -> Result<()> {
        let Credit { acked, .. } = self.credit;
        let mut new = Self::new(shape, acked, self.read)?;
        new.credit = self.credit;
        let first = self.read;
        self.read(usize::MAX, |done, data| {
            new.deliver(first + done as Position, data);
            data.len()
        });
        // The only way out of the sending ring is as segments.
        let mut at = acked;
        self.credit.window = u16::MAX;
        while let Some(range) = self.emit(at, &mut *new) {
            at = range.end;
            if (at - self.credit.acked) as usize + self.shape.segment > u16::MAX.into() {
                self.credit.acked = at;
            }
        }
        *self = new;
        Ok(())
    }
}

impl Sink for Rings {
    fn take<R>(&mut self, range: Range<Position>, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let len = HEADERS + (range.end - range.start) as usize;
        if self.scratch.len() < len {
            self.scratch.resize(len, 0);
        }
        let result = fill(&mut self.scratch[..len]);
        let socket = self.sockets.get_mut::<Socket>(self.handle);
        let _ = socket.send_slice(&self.scratch[HEADERS..len]);
        result
    }
}

/// A ring's contents may wrap. `step` gives how much it moved and how much it could have.
#[inline]
fn in_two_parts(len: usize, mut step: impl FnMut(usize) -> (usize, usize)) -> usize {
    match step(0) {
        (moved, offered) if moved == offered && moved < len => moved + step(moved).0,
        (moved, _) => moved,
    }
}
