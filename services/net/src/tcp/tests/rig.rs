//! Two stacks on one simulated link, and on a clock that moves only from event to event.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::net::*;
use smoltcp::wire::{ETHERNET_HEADER_LEN, IpProtocol, TcpPacket};
use tessera_interfaces::Result;
use tessera_interfaces::sockets::*;
use tessera_runtime::{Errno, Lease, LeaseMut, Service};
use zerocopy::{FromZeros, IntoBytes};

use crate::Net;
use crate::inet::address;
use crate::ip::tests::card::Card;
use crate::ip::{Assigned, Header, Name, Origin, Packet, checksum};
use crate::tcp::segment::{self, Segment};
pub use crate::tests::{NOW, ROOT};
use crate::timers::{MILLISECOND, SECOND};

pub const PORT: u16 = 80;
/// The hosts.
pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;
/// The link's index on both.
const LINK: u32 = 2;
/// 100 Mbit/s.
const NANOS_PER_BYTE: u64 = 80;

/// What the link does to TCP's packets. The first four are shares of them.
#[derive(Clone, Copy, Default)]
pub struct Weather {
    pub lost: f64,
    pub doubled: f64,
    pub late: f64,
    /// A bit is flipped, and the checksum is left as it was.
    pub damaged: f64,
    /// Each way, in nanoseconds.
    pub delay: u64,
}

/// A socket, and its host.
#[derive(Clone, Copy)]
pub struct Fd(pub usize, pub SocketId);

/// A TCP packet that a host has sent.
#[derive(Clone)]
pub struct Sent {
    pub from: usize,
    pub packet: Vec<u8>,
}

impl Sent {
    fn start(&self) -> usize {
        if self.packet[0] >> 4 == 4 { 20 } else { 40 }
    }

    pub fn segment(&self) -> Segment<'_> {
        segment::parse(&self.packet[self.start()..]).unwrap()
    }

    pub fn header(&mut self) -> TcpPacket<&mut [u8]> {
        let start = self.start();
        TcpPacket::new_unchecked(&mut self.packet[start..])
    }
}

/// May change a packet, which then gets a new checksum. It says whether the packet goes on.
type Filter = Box<dyn FnMut(&mut Sent) -> bool>;

pub struct Rig {
    pub nets: [Net; 2],
    cards: [&'static Card; 2],
    pub addresses: [IpAddr; 2],
    pub now: u64,
    pub weather: Weather,
    pub random: fastrand::Rng,
    filter: Option<Filter>,
    /// Everything that TCP has sent, whatever became of it.
    pub log: Vec<Sent>,
    /// Frames by when they arrive, with their hosts.
    travelling: BTreeMap<(u64, u64), (usize, Vec<u8>)>,
    frames: u64,
    /// When each host's card will have sent what it has.
    busy_until: [u64; 2],
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        Self::between(["10.0.0.1", "10.0.0.2"], seed)
    }

    pub fn between(addresses: [&str; 2], seed: u64) -> Self {
        let mut rig = Self {
            nets: [Net::new(), Net::new()],
            cards: [1, 2].map(|number| Card::new([2, 0, 0, 0, 0, number])),
            addresses: addresses.map(|text| text.parse().unwrap()),
            now: SECOND,
            weather: Weather { delay: MILLISECOND / 2, ..Weather::default() },
            random: fastrand::Rng::with_seed(seed),
            filter: None,
            log: Vec::new(),
            travelling: BTreeMap::new(),
            frames: 0,
            busy_until: [0; 2],
        };
        for ((net, card), address) in rig.nets.iter().zip(rig.cards).zip(rig.addresses) {
            net.ip.timers.stopped_at.store(rig.now, SeqCst);
            net.ip.attach(Name::new(b"eth0"), card, 0).unwrap();
            let len = if address.is_ipv4() { 24 } else { 64 };
            net.ip.add_address(Assigned::new(LINK, address, len, Origin::Manual), false).unwrap();
        }
        rig.pass(3 * SECOND);
        rig
    }

    pub fn filter(&mut self, filter: impl FnMut(&mut Sent) -> bool + 'static) {
        self.filter = Some(Box::new(filter));
    }

    fn launch(&mut self, from: usize, mut frame: Vec<u8>) {
        self.busy_until[from] =
            self.busy_until[from].max(self.now) + frame.len() as u64 * NANOS_PER_BYTE;
        let (mut copies, mut arrival) = (1, self.busy_until[from] + self.weather.delay);
        if matches!(
            frame[12..],
            [8, 0, _, _, _, _, _, _, _, _, _, 6, ..] | [0x86, 0xdd, _, _, _, _, _, _, 6, ..]
        ) {
            let mut sent = Sent { from, packet: frame.split_off(ETHERNET_HEADER_LEN) };
            self.log.push(sent.clone());
            if let Some(filter) = &mut self.filter {
                if !filter(&mut sent) {
                    return;
                }
                checksum::fill(&mut sent.packet);
            }
            let (random, weather) = (&mut self.random, self.weather);
            if random.f64() < weather.damaged {
                let at = random.usize(sent.start()..sent.packet.len());
                sent.packet[at] ^= 1 << random.u8(..8);
            }
            if random.f64() < weather.late {
                arrival += random.u64(..4 * weather.delay);
            }
            copies = if random.f64() < weather.lost {
                0
            } else {
                1 + usize::from(random.f64() < weather.doubled)
            };
            frame.extend(sent.packet);
        }
        for _ in 0..copies {
            self.frames += 1;
            self.travelling.insert((arrival, self.frames), (from ^ 1, frame.clone()));
        }
    }

    fn collect(&mut self) {
        for host in [CLIENT, SERVER] {
            self.nets[host].ip.flush();
            let sent = std::mem::take(&mut *self.cards[host].sent.lock().unwrap());
            sent.into_iter().for_each(|frame| self.launch(host, frame));
        }
    }

    /// Moves on to the next event, or to `limit` if that comes first.
    fn step(&mut self, limit: u64) {
        self.collect();
        // Frames that are close together come in one batch.
        let arrival = self
            .travelling
            .keys()
            .next()
            .map_or(limit, |key| key.0.next_multiple_of(MILLISECOND / 4));
        let timers = self.nets.iter().map(|net| net.ip.timers.next().0);
        self.now = timers.fold(arrival.min(limit), u64::min).max(self.now + 1);
        while let Some(entry) =
            self.travelling.first_entry().filter(|first| first.key().0 <= self.now)
        {
            let (to, frame) = entry.remove();
            self.cards[to].arrived.lock().unwrap().push_back(frame);
        }
        for (net, card) in self.nets.iter().zip(self.cards) {
            net.ip.timers.stopped_at.store(self.now, SeqCst);
            while !card.arrived.lock().unwrap().is_empty() {
                net.serve_link(LINK, &mut [0; 40 << 10]).unwrap();
            }
            net.expire_timers();
        }
        self.collect();
    }

    pub fn pass(&mut self, nanos: u64) {
        let end = self.now + nanos;
        while self.now < end {
            self.step(end);
        }
    }

    /// Runs until `done`, which is asked after each event, and returns how long that took.
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> u64 {
        let (start, limit) = (self.now, self.now + 3600 * SECOND);
        while !done(self) {
            assert!(self.now < limit, "it did not happen in an hour");
            self.step(limit);
        }
        self.now - start
    }

    fn header(&self, from: usize) -> Header {
        Header::new(self.addresses[from], self.addresses[from ^ 1], IpProtocol::Tcp)
    }

    pub fn packet<'a>(&self, from: usize, bytes: &'a [u8]) -> Packet<'a> {
        let header = self.header(from);
        Packet { interface: LINK, header, bytes, payload: &bytes[header.size()..], to_many: false }
    }

    /// Hands `to` a segment as if the other host had sent it.
    pub fn forge(&mut self, to: usize, segment: &Segment<'_>) {
        let header = self.header(to ^ 1);
        let mut bytes = vec![0; header.size() + segment.buffer_len()];
        segment::write(segment, header.write(0, &mut bytes));
        let packet = self.packet(to ^ 1, &bytes);
        crate::tcp::receive(&self.nets[to], &packet, &mut Default::default());
        crate::tcp::end_batch(&self.nets[to]);
        self.collect();
    }

    pub fn last_from(&self, host: usize) -> Sent {
        self.log.iter().rfind(|sent| sent.from == host).unwrap().clone()
    }

    fn family(&self) -> u32 {
        if self.addresses[0].is_ipv4() { AF_INET } else { AF_INET6 }
    }

    pub fn socket(&self, host: usize) -> Fd {
        Fd(host, self.nets[host].create(self.family(), SOCK_STREAM, 0, &ROOT).unwrap())
    }

    pub fn bind(&self, Fd(host, socket): Fd, port: u16) -> Result<()> {
        let any = SocketAddr::new(address::any(self.family()), port);
        self.nets[host].bind(socket, &address::encode(self.family(), any), &ROOT)
    }

    pub fn listen_on(&self, fd: Fd, backlog: u32) -> Fd {
        self.bind(fd, PORT).unwrap();
        self.nets[SERVER].listen(fd.1, backlog, &ROOT).unwrap();
        fd
    }

    pub fn listener(&self, backlog: u32) -> Fd {
        self.listen_on(self.socket(SERVER), backlog)
    }

    pub fn connect(&self, Fd(host, socket): Fd) -> Result<()> {
        let to = address::encode(self.family(), SocketAddr::new(self.addresses[SERVER], PORT));
        self.nets[host].connect(socket, &to, &ROOT, NOW)
    }

    /// A socket that has begun to connect.
    pub fn call(&self) -> Fd {
        let fd = self.socket(CLIENT);
        assert_eq!(self.connect(fd), Err(Errno::EINPROGRESS));
        fd
    }

    pub fn accept(&self, Fd(host, listener): Fd) -> Result<Fd> {
        self.nets[host].accept(listener, NOW).map(|socket| Fd(host, socket))
    }

    pub fn await_caller(&mut self, listener: Fd) -> Fd {
        let mut accepted = None;
        self.until(|rig| rig.accept(listener).map(|fd| accepted = Some(fd)).is_ok());
        accepted.unwrap()
    }

    /// The client's and the server's ends of a connection. The listener has been closed.
    pub fn pair(&mut self) -> [Fd; 2] {
        let (listener, client) = (self.listener(1), self.call());
        let server = self.await_caller(listener);
        self.close(listener);
        [client, server]
    }

    pub fn send(&self, Fd(host, socket): Fd, data: &[u8], flags: MessageFlags) -> Result<usize> {
        self.nets[host].write(socket, Lease::new(data), flags | NOW, 1, 0, 0)
    }

    pub fn write(&self, fd: Fd, data: &[u8]) -> Result<usize> {
        self.send(fd, data, NOW)
    }

    pub fn receive(
        &self,
        Fd(host, socket): Fd,
        most: usize,
        flags: MessageFlags,
    ) -> Result<Vec<u8>> {
        let mut data = vec![0; most];
        let (len, _) = self.nets[host].read(socket, LeaseMut::new(&mut data), flags | NOW)?;
        data.truncate(len);
        Ok(data)
    }

    pub fn read(&self, fd: Fd) -> Result<Vec<u8>> {
        self.receive(fd, 1 << 16, NOW)
    }

    /// The first result of reading that is not `EAGAIN`.
    pub fn await_read(&mut self, fd: Fd) -> Result<Vec<u8>> {
        let mut result = Err(Errno::EAGAIN);
        self.until(|rig| {
            result = rig.read(fd);
            result != Err(Errno::EAGAIN)
        });
        result
    }

    pub fn shut_down(&self, Fd(host, socket): Fd) {
        self.nets[host].shutdown(socket, SHUT_WR).unwrap();
    }

    pub fn close(&self, Fd(host, socket): Fd) {
        self.nets[host].close(socket).unwrap();
    }

    pub fn set(
        &self,
        Fd(host, socket): Fd,
        level: u32,
        name: u32,
        value: impl IntoBytes + zerocopy::Immutable,
    ) {
        self.nets[host].set_option(socket, level, name, value.as_bytes(), &ROOT).unwrap();
    }

    /// The word at `offset` in an option.
    pub fn word(&self, Fd(host, socket): Fd, level: u32, name: u32, offset: usize) -> u32 {
        let mut value = [0_u32; 32];
        self.nets[host].option(socket, level, name, LeaseMut::new(value.as_mut_bytes())).unwrap();
        value[offset / 4]
    }

    pub fn error(&self, fd: Fd) -> Option<Errno> {
        Some(Errno(self.word(fd, SOL_SOCKET, SO_ERROR, 0) as u16)).filter(|errno| errno.0 != 0)
    }

    /// The error that ends `fd`'s connection, and how many seconds it takes to come.
    pub fn await_error(&mut self, fd: Fd) -> (Errno, u64) {
        let mut error = None;
        let nanos = self.until(|rig| rig.error(fd).map(|errno| error = Some(errno)).is_some());
        (error.unwrap(), (nanos + SECOND / 2) / SECOND)
    }

    pub fn measure(&self, Fd(host, socket): Fd, command: u32) -> usize {
        self.nets[host].measure(socket, command).unwrap() as usize
    }

    pub fn port(&self, Fd(host, socket): Fd) -> u16 {
        let mut own = Address::new_zeroed();
        self.nets[host].name(socket, Whose::Own, &mut own).unwrap();
        address::decode(self.family(), &own).unwrap().port()
    }

    /// How many connections a host has, and how many bytes their rings take.
    pub fn census(&self, host: usize) -> (usize, usize) {
        let all = self.nets[host].tcp.all();
        (all.len(), all.iter().map(|one| one.inspect(|control| control.footprint())).sum())
    }
}
