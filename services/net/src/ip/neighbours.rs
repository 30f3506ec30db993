//! A link's neighbours and their hardware addresses. ARP and NDP share RFC 4861's states.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::net::IpAddr;
use core::sync::atomic::Ordering::Relaxed;

use smoltcp::wire::EthernetAddress;
use tessera_interfaces::Result;
use tessera_runtime::{Errno, Instant};

use super::links::Link;
use super::output::ether_type;
use super::{Interface, Stack};
use crate::Net;
use crate::timers::SECOND;

/// Linux's `gc_thresh3`, `unres_qlen_bytes`, `base_reachable_time` and `delay_first_probe_time`.
const MAX_NEIGHBOURS: usize = 1024;
const MAX_WAITING_EACH: usize = 212_992;
const REACHABLE_TIME: u64 = 30 * SECOND;
const DELAY_TIME: u64 = 5 * SECOND;
const MAX_WAITING: usize = 1 << 20;
/// What a waiting packet counts for beside its bytes.
const PACKET_COST: usize = 256;
const PROBES: u8 = 3;

/// With the values of `NUD_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// It is being asked for.
    Incomplete = 0x01,
    Reachable = 0x02,
    /// It has not answered lately. Its next use starts a check.
    Stale = 0x04,
    Delay = 0x08,
    Probe = 0x10,
    Failed = 0x20,
    Permanent = 0x80,
}

#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    pub hardware: Option<EthernetAddress>,
    pub reach: Reach,
    pub is_router: bool,
    /// When it got its state, or was last probed.
    since: Instant,
    probes: u8,
}

impl Neighbour {
    fn enter(&mut self, reach: Reach, now: Instant) {
        (self.reach, self.since, self.probes) = (reach, now, 0);
    }

    fn deadline(&self) -> Instant {
        self.since.after(match self.reach {
            Reach::Incomplete | Reach::Probe => SECOND,
            Reach::Reachable => REACHABLE_TIME,
            Reach::Delay => DELAY_TIME,
            Reach::Stale | Reach::Failed | Reach::Permanent => u64::MAX,
        })
    }
}

/// What a packet shows of a neighbour's hardware address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// It asked for us, so we shall need it.
    Question,
    /// It answered us.
    Answer,
    /// It spoke unasked. That only updates what is known.
    Hearsay,
    /// It answered, but not so as to override another address.
    TimidAnswer,
}

#[derive(Default)]
struct Waiting {
    packets: VecDeque<Vec<u8>>,
    cost: usize,
}

#[derive(Default)]
pub struct Neighbours {
    table: BTreeMap<IpAddr, Neighbour>,
    waiting: BTreeMap<IpAddr, Waiting>,
    waiting_cost: usize,
    /// What `known` last found, until the table changes.
    last: Option<(IpAddr, EthernetAddress)>,
}

impl Neighbours {
    /// The hardware address of a next hop, if sending to it sets nothing off.
    #[inline]
    pub fn known(&mut self, address: IpAddr) -> Option<EthernetAddress> {
        match self.last {
            Some((last, hardware)) if last == address => Some(hardware),
            _ => self.look_up(address).inspect(|hardware| self.last = Some((address, *hardware))),
        }
    }

    fn look_up(&self, address: IpAddr) -> Option<EthernetAddress> {
        match address {
            IpAddr::V4(all) if all.is_broadcast() => Some(EthernetAddress::BROADCAST),
            IpAddr::V4(group) if group.is_multicast() => {
                let [_, a, b, c] = group.octets();
                Some(EthernetAddress([0x01, 0x00, 0x5e, a & 0x7f, b, c]))
            }
            IpAddr::V6(group) if group.is_multicast() => {
                let [.., a, b, c, d] = group.octets();
                Some(EthernetAddress([0x33, 0x33, a, b, c, d]))
            }
            _ => self.table.get(&address).filter(|known| known.reach != Reach::Stale)?.hardware,
        }
    }

    /// Finds or makes an entry to change. A full table gives up the one that has been idle longest.
    fn entry(&mut self, address: IpAddr, now: Instant) -> Option<&mut Neighbour> {
        self.last = None;
        if self.table.len() >= MAX_NEIGHBOURS && !self.table.contains_key(&address) {
            let is_idle = |one: &Neighbour| matches!(one.reach, Reach::Stale | Reach::Failed);
            let idle = self.table.iter().filter(|(_, one)| is_idle(one));
            let oldest = *idle.min_by_key(|(_, one)| one.since)?.0;
            self.table.remove(&oldest);
        }
        let (hardware, reach) = (None, Reach::Failed);
        let new = Neighbour { hardware, reach, is_router: false, since: now, probes: 0 };
        Some(self.table.entry(address).or_insert(new))
    }

    /// Keeps a packet until its neighbour answers. Returns how many packets that costs.
    fn hold(&mut self, address: IpAddr, packet: Vec<u8>) -> u64 {
        let cost = |packet: &Vec<u8>| packet.len() + PACKET_COST;
        if self.waiting_cost + cost(&packet) > MAX_WAITING {
            return 1;
        }
        let (waiting, mut lost) = (self.waiting.entry(address).or_default(), 0);
        waiting.cost += cost(&packet);
        self.waiting_cost += cost(&packet);
        waiting.packets.push_back(packet);
        while waiting.cost > MAX_WAITING_EACH
            && let Some(oldest) = waiting.packets.pop_front()
        {
            waiting.cost -= cost(&oldest);
            self.waiting_cost -= cost(&oldest);
            lost += 1;
        }
        lost
    }

    fn release(&mut self, address: IpAddr) -> VecDeque<Vec<u8>> {
        let waiting = self.waiting.remove(&address).unwrap_or_default();
        self.waiting_cost -= waiting.cost;
        waiting.packets
    }

    pub fn clear(&mut self, permanent_too: bool) {
        let mut table = core::mem::take(&mut self.table);
        table.retain(|_, neighbour| neighbour.reach == Reach::Permanent && !permanent_too);
        *self = Self { table, ..Self::default() };
    }
}

impl Stack {
    /// Sends a packet to a neighbour that is unknown or stale.
    pub(super) fn send_to_stranger(&self, link: (&Interface, &Link), to: IpAddr, packet: Vec<u8>) {
        let (mut outbox, now) = (link.1.outbox.lock(), self.timers.now());
        if !link.0.resolves_neighbours() {
            return self.send_frame(link, &mut outbox, (link.1.address(), ether_type(to)), &packet);
        }
        let Some(neighbour) = outbox.neighbours.entry(to, now) else {
            link.0.sent.dropped.fetch_add(1, Relaxed);
            return;
        };
        let before = neighbour.reach;
        match before {
            Reach::Stale => neighbour.enter(Reach::Delay, now),
            Reach::Failed => neighbour.enter(Reach::Incomplete, now),
            _ => {}
        }
        self.timers.hasten(&link.1.neighbour_timer, neighbour.deadline());
        match neighbour.hardware {
            Some(hardware) => {
                self.send_frame(link, &mut outbox, (hardware, ether_type(to)), &packet)
            }
            None => _ = link.0.sent.dropped.fetch_add(outbox.neighbours.hold(to, packet), Relaxed),
        }
        drop(outbox);
        if before == Reach::Failed {
            self.probe(link, to, None);
        }
    }

    /// Asks for a neighbour: at the address that it is thought to have, or else everywhere.
    fn probe(&self, link: (&Interface, &Link), target: IpAddr, at: Option<EthernetAddress>) {
        let source = self.config.lock().source(link.0.index, target, target);
        match (source, target) {
            (Some(IpAddr::V4(source)), IpAddr::V4(target)) => {
                self.ask_arp(link, source, target, at)
            }
            (Some(IpAddr::V6(source)), IpAddr::V6(target)) => {
                self.solicit_neighbour(link, source, target, at.is_some());
            }
            _ => {}
        }
    }

    /// Changes an entry, and sends what was waiting if that gives it a hardware address.
    fn amend_neighbour(
        &self,
        link: (&Interface, &Link),
        address: IpAddr,
        may_create: bool,
        amend: impl FnOnce(&mut Neighbour, Instant) -> Result<()>,
    ) -> Result<()> {
        let (mut outbox, now) = (link.1.outbox.lock(), self.timers.now());
        if !may_create && !outbox.neighbours.table.contains_key(&address) {
            return Err(Errno::ENOENT);
        }
        let neighbour = outbox.neighbours.entry(address, now).ok_or(Errno::ENOBUFS)?;
        amend(neighbour, now)?;
        self.timers.hasten(&link.1.neighbour_timer, neighbour.deadline());
        if let Some(hardware) = neighbour.hardware {
            for packet in outbox.neighbours.release(address) {
                self.send_frame(link, &mut outbox, (hardware, ether_type(address)), &packet);
            }
        }
        Ok(())
    }

    /// Takes note of what a neighbour has said of itself.
    pub(super) fn hear_neighbour(
        &self,
        link: (&Interface, &Link),
        address: IpAddr,
        (hardware, evidence): (Option<EthernetAddress>, Evidence),
        is_router: Option<bool>,
    ) {
        let _ =
            self.amend_neighbour(link, address, evidence == Evidence::Question, |known, now| {
                let hardware = hardware.or(known.hardware).filter(EthernetAddress::is_unicast);
                let differs = hardware != known.hardware;
                let reach = match evidence {
                    _ if hardware.is_none() || known.reach == Reach::Permanent => return Ok(()),
                    Evidence::TimidAnswer if differs && known.hardware.is_some() => return Ok(()),
                    Evidence::Answer | Evidence::TimidAnswer => Some(Reach::Reachable),
                    Evidence::Question | Evidence::Hearsay => differs.then_some(Reach::Stale),
                };
                (known.hardware, known.is_router) =
                    (hardware, is_router.unwrap_or(known.is_router));
                reach.into_iter().for_each(|reach| known.enter(reach, now));
                Ok(())
            });
    }

    /// Every neighbour, after its interface's index and its address.
    pub fn neighbours(&self) -> Vec<(u32, IpAddr, Neighbour)> {
        let mut all = Vec::new();
        for (interface, link) in self.interfaces().filter_map(|one| self.link(one.index)) {
            let table = &link.outbox.lock().neighbours.table;
            all.extend(table.iter().map(|(address, one)| (interface.index, *address, *one)));
        }
        all
    }

    /// Sets a neighbour by hand.
    pub fn set_neighbour(
        &self,
        (interface, address): (u32, IpAddr),
        (hardware, reach): ([u8; 6], Reach),
        may_create: bool,
        may_replace: bool,
    ) -> Result<()> {
        let link = self.link(interface).ok_or(Errno::EINVAL)?;
        let outcome = self.amend_neighbour(link, address, may_create, |known, now| {
            if known.hardware.is_some() && !may_replace {
                return Err(Errno::EEXIST);
            }
            known.hardware = Some(EthernetAddress(hardware));
            known.enter(reach, now);
            Ok(())
        });
        self.flush();
        outcome
    }

    pub fn forget_neighbour(&self, interface: u32, address: IpAddr) -> Result<()> {
        let neighbours = &mut self.link(interface).ok_or(Errno::ENOENT)?.1.outbox.lock().neighbours;
        neighbours.last = None;
        neighbours.release(address);
        neighbours.table.remove(&address).map(drop).ok_or(Errno::ENOENT)
    }
}

impl Net {
    /// Moves a link's neighbours on to their next states.
    pub(super) fn age_neighbours(&self, index: u32) {
        let Some(link) = self.ip.link(index) else { return };
        let (mut probed, mut failed, now) = (Vec::new(), Vec::new(), self.ip.timers.now());
        let mut outbox = link.1.outbox.lock();
        let neighbours = &mut outbox.neighbours;
        neighbours.last = None;
        for (&address, one) in neighbours.table.iter_mut().filter(|(_, one)| one.deadline() <= now)
        {
            match one.reach {
                Reach::Reachable => one.enter(Reach::Stale, now),
                Reach::Delay => one.enter(Reach::Probe, now),
                _ if one.probes + 1 < PROBES => (one.since, one.probes) = (now, one.probes + 1),
                _ => one.enter(Reach::Failed, now),
            }
            match one.reach {
                Reach::Incomplete | Reach::Probe => probed.push((address, one.hardware)),
                Reach::Failed => {
                    one.hardware = None;
                    failed.push(address);
                }
                _ => {}
            }
        }
        let lost: Vec<_> = failed.into_iter().flat_map(|one| neighbours.release(one)).collect();
        let next = neighbours.table.values().map(Neighbour::deadline).min();
        self.ip.timers.set(&link.1.neighbour_timer, next.unwrap_or(Instant::NEVER));
        drop(outbox);
        probed.into_iter().for_each(|(address, at)| self.ip.probe(link, address, at));
        lost.iter().for_each(|packet| self.report_unreachable(index, packet));
    }
}
