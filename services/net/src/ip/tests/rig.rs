//! Hosts with mock links, and the calls that tests make on them.

use std::mem::take;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::net::*;
use tessera_interfaces::Result;
use tessera_interfaces::network_info::{NetworkInfo, Table};
use tessera_interfaces::sockets::*;
use tessera_runtime::{Errno, Lease, LeaseMut, Service};
use zerocopy::FromZeros;

use super::card::Card;
use crate::Net;
use crate::inet::address;
use crate::ip::routes::{Entry, Prefix};
use crate::ip::{Assigned, Interface, Name, Origin, Rival};
use crate::tests::{NOW, ROOT};
use crate::timers::SECOND;

/// The first link's index.
pub const ETH0: u32 = 2;

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub fn prefix(text: &str) -> Prefix {
    let (address, len) = text.split_once('/').unwrap();
    Prefix { address: ip(address), len: len.parse().unwrap() }
}

pub fn at(address: &str, port: u16) -> Address {
    let family = if ip(address).is_ipv4() { AF_INET } else { AF_INET6 };
    address::encode(family, SocketAddr::new(ip(address), port))
}

pub struct Host {
    pub net: Net,
    pub cards: Vec<&'static Card>,
}

impl Host {
    /// Each link has the addresses given. With none of IPv4's, it asks for a lease.
    pub fn new(number: u8, links: &[&[&str]]) -> Self {
        let mut host = Self { net: Net::new(), cards: Vec::new() };
        host.net.ip.timers.stopped_at.store(SECOND, SeqCst);
        for (nth, addresses) in links.iter().enumerate() {
            let (card, name) = (Card::new([2, 0, 0, 0, nth as u8, number]), format!("eth{nth}"));
            let index = host.net.ip.attach(Name::new(name.as_bytes()), card, 0).unwrap().index;
            host.cards.push(card);
            addresses.iter().for_each(|own| host.add_address(index, own).unwrap());
        }
        host
    }

    /// One with a single link, which has said all that it has to say on starting.
    pub fn quiet(addresses: &[&str]) -> Self {
        let host = Self::new(1, &[addresses]);
        host.wait(20 * SECOND);
        host.sent();
        host
    }

    pub fn link(&self) -> &Interface {
        self.net.ip.interface(ETH0).unwrap()
    }

    pub fn add_address(&self, index: u32, text: &str) -> Result<()> {
        let Prefix { address, len } = prefix(text);
        self.net.ip.add_address(Assigned::new(index, address, len, Origin::Manual), false)
    }

    pub fn add_default(&self, gateway: &str) {
        let route = Entry::default_through(ip(gateway), 0, 3, 0);
        self.net.ip.add_route(route, Rival::Refuse, false).unwrap();
    }

    pub fn has(&self, address: &str) -> bool {
        self.net.ip.owner(ip(address)).is_some()
    }

    pub fn next_hop(&self, target: &str) -> Result<IpAddr> {
        let way = self.net.ip.way(crate::ip::routes::unspecified(ip(target)), ip(target), 0)?;
        Ok(way.path.unwrap().next_hop)
    }

    /// Runs a link's thread until it has had every frame, and at least once.
    pub fn serve(&self, nth: usize) -> Result<()> {
        let mut batch = vec![0; 40 << 10];
        loop {
            self.net.serve_link(ETH0 + nth as u32, &mut batch)?;
            if self.cards[nth].arrived.lock().unwrap().is_empty() {
                return Ok(());
            }
        }
    }

    /// Takes what the first link has sent.
    pub fn sent(&self) -> Vec<Vec<u8>> {
        take(&mut self.cards[0].sent.lock().unwrap())
    }

    /// Gives the first link some frames, and takes what it has sent.
    pub fn answers(&self, frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
        self.cards[0].arrived.lock().unwrap().extend(frames);
        self.serve(0).unwrap();
        self.sent()
    }

    pub fn wait(&self, nanos: u64) {
        let timers = &self.net.ip.timers;
        let end = timers.now().after(nanos);
        while timers.now() < end {
            timers.stopped_at.fetch_max(timers.next().min(end).0, SeqCst);
            self.net.expire_timers();
        }
    }

    pub fn table(&self, which: Table) -> String {
        let mut text = vec![0; self.net.table(which, LeaseMut::new(&mut [])).unwrap()];
        self.net.table(which, LeaseMut::new(&mut text)).unwrap();
        String::from_utf8(text).unwrap()
    }

    /// A socket for both versions of IP, on a port.
    pub fn bound(&self, kind: u32, port: u16) -> SocketId {
        let socket = self.net.create(AF_INET6, kind, 0, &ROOT).unwrap();
        self.net.bind(socket, &at("::", port), &ROOT).unwrap();
        socket
    }

    pub fn set(&self, socket: SocketId, level: u32, name: u32, value: i32) {
        self.net.set_option(socket, level, name, &value.to_ne_bytes(), &ROOT).unwrap();
    }

    /// A UDP socket that hears of every error.
    pub fn curious(&self, port: u16) -> SocketId {
        let socket = self.bound(SOCK_DGRAM, port);
        self.set(socket, SOL_IP, IP_RECVERR, 1);
        self.set(socket, SOL_IPV6, IPV6_RECVERR, 1);
        socket
    }

    pub fn send(&self, socket: SocketId, data: &[u8], to: Address) -> Result<usize> {
        self.net.send(
            socket,
            Lease::new(data),
            NOW,
            &Envelope { to, ..Envelope::new_zeroed() },
            &[],
        )
    }

    pub fn read(&self, socket: SocketId) -> Result<Vec<u8>> {
        let mut bytes = vec![0; 1 << 16];
        let (len, _) = self.net.read(socket, LeaseMut::new(&mut bytes), NOW)?;
        Ok(bytes[..len].into())
    }

    /// The next entry of an error queue: its number, its detail and who reported it.
    pub fn trouble(&self, socket: SocketId) -> Option<(Errno, u32, IpAddr)> {
        let (mut bytes, mut receipt) = ([0; 256], Receipt::new_zeroed());
        let (data, control) = (LeaseMut::new(&mut []), LeaseMut::new(&mut bytes));
        self.net.receive(socket, data, MessageFlags::ERRQUEUE | NOW, control, &mut receipt).ok()?;
        let (_, _, error) = control::parse(&bytes[..receipt.control_len as usize]).last()?.ok()?;
        let word = |at: usize| u32::from_ne_bytes(error[at..at + 4].try_into().unwrap());
        let reporter = address::decode(AF_INET6, &Address::of(&[&error[16..]])).ok()?;
        Some((Errno(word(0) as u16), word(8), reporter.ip()))
    }
}

/// Two hosts on networks of their own, and a router between them.
pub struct Internet {
    pub left: Host,
    pub router: Host,
    pub right: Host,
    /// Every frame that the router has had from the left.
    pub log: Vec<Vec<u8>>,
}

impl Internet {
    pub fn new() -> Self {
        let left = Host::new(2, &[&["10.1.0.2/24", "fd01::2/64"]]);
        let router =
            Host::new(1, &[&["10.1.0.1/24", "fd01::1/64"], &["10.2.0.1/24", "fd02::1/64"]]);
        let right = Host::new(3, &[&["10.2.0.2/24", "fd02::2/64"]]);
        for (v6, gateways) in [(false, ["10.1.0.1", "10.2.0.1"]), (true, ["fd01::1", "fd02::1"])] {
            router.net.ip.set_forwarding(v6, true);
            left.add_default(gateways[0]);
            right.add_default(gateways[1]);
        }
        let mut internet = Self { left, router, right, log: Vec::new() };
        internet.wait(2);
        internet
    }

    /// Carries frames until there are none.
    pub fn settle(&mut self) {
        let [left, right] = [(&self.left, 0), (&self.right, 0)];
        let [near, far] = [(&self.router, 0), (&self.router, 1)];
        for _ in 0..1000 {
            let mut is_idle = true;
            for (nth, (from, to)) in
                [(left, near), (far, right), (right, far), (near, left)].into_iter().enumerate()
            {
                let frames = take(&mut *from.0.cards[from.1].sent.lock().unwrap());
                is_idle &= frames.is_empty();
                self.log.extend(frames.iter().filter(|_| nth == 0).cloned());
                to.0.cards[to.1].arrived.lock().unwrap().extend(frames);
                to.0.serve(to.1).unwrap();
            }
            if is_idle {
                return;
            }
        }
        panic!("the hosts keep each other busy");
    }

    pub fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.settle();
            [&self.left, &self.router, &self.right].iter().for_each(|host| host.wait(SECOND));
        }
        self.settle();
    }
}
