//! The flows that are being translated, and the public port of each.

use alloc::collections::BTreeMap;
use core::hash::Hasher;
use core::net::{Ipv4Addr, SocketAddrV4};
use core::ops::Bound::{Excluded, Unbounded};
use core::ops::Range;

use siphasher::sip::SipHasher13;
use smoltcp::wire::IpProtocol;
use tessera_runtime::{Instant, budget};

use crate::timers::SECOND;

pub const MAX_FLOWS: usize = 16_384;
/// Below the ports that this machine's own connections get. Each is used once for each remote end.
const PORTS: Range<u32> = 8192..32768;
/// How many flows a new one looks at for one to drop: always, and when there is no room.
const SWEEP: [usize; 2] = [2, 64];

pub const FIN: u8 = 1;
pub const SYN: u8 = 2;
pub const RST: u8 = 4;
pub const ACK: u8 = 16;

/// A flow on one side of the router. An echo's identifier is its `near` port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ends {
    pub near: SocketAddrV4,
    pub remote: SocketAddrV4,
    pub protocol: u8,
}

struct Flow {
    inside: SocketAddrV4,
    expires: Instant,
    is_answered: bool,
    /// From inside, and from outside.
    has_finished: [bool; 2],
}

impl Flow {
    /// The times are those of RFC 4787, 5382 and 5508. A reset shortens one only until more comes (RFC 7857).
    fn note(&mut self, protocol: u8, is_inbound: bool, flags: u8, now: Instant) {
        if !is_inbound && flags & (SYN | ACK) == SYN && self.has_finished == [true; 2] {
            (self.is_answered, self.has_finished) = (false, [false; 2]);
        }
        self.is_answered |= is_inbound;
        self.has_finished[usize::from(is_inbound)] |= flags & FIN != 0;
        let is_open = self.is_answered && self.has_finished != [true; 2] && flags & RST == 0;
        let seconds = match (protocol.into(), is_open) {
            (IpProtocol::Tcp, true) => 7440,
            (IpProtocol::Tcp, false) => 240,
            (IpProtocol::Udp, true) => 300,
            (IpProtocol::Udp, false) => 120,
            _ => 60,
        };
        self.expires = now.after(seconds * SECOND);
    }
}

#[derive(Default)]
pub struct Flows {
    /// By their public ends.
    flows: BTreeMap<Ends, Flow>,
    /// From the ends inside to the public address and port.
    public: BTreeMap<Ends, SocketAddrV4>,
    swept: Option<Ends>,
    /// Keeps outsiders from foreseeing ports.
    pub secret: u64,
}

impl Flows {
    /// Those that have not expired.
    pub fn count(&self, now: Instant) -> usize {
        self.flows.values().filter(|flow| flow.expires > now).count()
    }

    fn live(&mut self, public: &Ends, now: Instant) -> Option<&mut Flow> {
        self.flows.get_mut(public).filter(|flow| flow.expires > now)
    }

    /// Who inside a packet is for. It has TCP's `flags`, or none if it is only quoted in an error.
    pub fn inbound(&mut self, ends: Ends, flags: Option<u8>, now: Instant) -> Option<SocketAddrV4> {
        let flow = self.live(&ends, now)?;
        flags.inspect(|&flags| flow.note(ends.protocol, true, flags, now));
        Some(flow.inside)
    }

    /// What a packet's source becomes. Likewise, an error neither starts a flow nor keeps one alive.
    pub fn outbound(
        &mut self,
        ends: Ends,
        flags: Option<u8>,
        address: Ipv4Addr,
        now: Instant,
    ) -> Option<SocketAddrV4> {
        let known = self.public.get(&ends).map(|&near| Ends { near, ..ends });
        let public = match known {
            Some(it) if *it.near.ip() == address && self.live(&it, now).is_some() => it,
            _ => {
                flags?;
                known.inspect(|stale| self.remove(stale));
                self.open(ends, address, now)?
            }
        };
        let flow = self.flows.get_mut(&public)?;
        flags.inspect(|&flags| flow.note(ends.protocol, false, flags, now));
        Some(public.near)
    }

    /// An inside end gets the same port for every remote one, unless another has that.
    fn open(&mut self, ends: Ends, address: Ipv4Addr, now: Instant) -> Option<Ends> {
        let is_full = self.flows.len() >= MAX_FLOWS || budget::admit(0).is_err();
        if !self.sweep(is_full, now) && is_full {
            return None;
        }
        let mut hasher = SipHasher13::new_with_keys(self.secret, !self.secret);
        hasher.write_u64(u64::from(ends.near.ip().to_bits()) << 16 | u64::from(ends.near.port()));
        let (first, count) = (hasher.finish() as u32 >> 1, PORTS.len() as u32);
        let nth = |n| SocketAddrV4::new(address, (PORTS.start + (first + n) % count) as u16);
        let mut candidates = (0..count).map(|n| Ends { near: nth(n), ..ends });
        let public = candidates.find(|it| !self.flows.contains_key(it))?;
        let (inside, expires) = (ends.near, now);
        self.flows
            .insert(public, Flow { inside, expires, is_answered: false, has_finished: [false; 2] });
        self.public.insert(ends, public.near);
        Some(public)
    }

    /// Drops expired flows, and if it must one that has had no answer. Returns whether it has dropped any.
    fn sweep(&mut self, is_full: bool, now: Instant) -> bool {
        let mut has_dropped = false;
        for _ in 0..SWEEP[usize::from(is_full)] {
            let mut rest = self.flows.range((self.swept.map_or(Unbounded, Excluded), Unbounded));
            let Some((&ends, flow)) = rest.next().or(self.flows.first_key_value()) else { break };
            self.swept = Some(ends);
            if flow.expires <= now || is_full && !has_dropped && !flow.is_answered {
                self.remove(&ends);
                has_dropped = true;
            }
        }
        has_dropped
    }

    fn remove(&mut self, public: &Ends) {
        if let Some(flow) = self.flows.remove(public) {
            self.public.remove(&Ends { near: flow.inside, ..*public });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUBLIC: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);

    fn ends(nth: usize, protocol: IpProtocol) -> Ends {
        let near = SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, nth as u8), (nth >> 8) as u16);
        Ends { near, remote: "198.51.100.7:443".parse().unwrap(), protocol: protocol.into() }
    }

    /// Opens a flow, and gives its public ends.
    fn open(flows: &mut Flows, inside: Ends, second: u64) -> Option<Ends> {
        let near = flows.outbound(inside, Some(SYN), PUBLIC, Instant(second * SECOND))?;
        Some(Ends { near, ..inside })
    }

    #[test]
    fn a_full_table_keeps_its_answered_flows_and_gives_way_otherwise() {
        let (mut flows, now) = (Flows::default(), Instant(0));
        let all: Vec<_> = (0..MAX_FLOWS).map(|n| ends(n, IpProtocol::Tcp)).collect();
        let public: Vec<_> = all.iter().map(|&it| open(&mut flows, it, 0).unwrap()).collect();
        for (inside, public) in all.iter().zip(&public) {
            assert_eq!(flows.inbound(*public, Some(SYN | ACK), now), Some(inside.near));
        }
        let late = ends(MAX_FLOWS, IpProtocol::Tcp);
        assert_eq!((open(&mut flows, late, 7439), flows.count(now)), (None, MAX_FLOWS));
        assert!(open(&mut flows, late, 7440).is_some());

        let mut flooded = Flows::default();
        assert!(
            (0..2 * MAX_FLOWS).all(|n| open(&mut flooded, ends(n, IpProtocol::Udp), 0).is_some())
        );
        assert_eq!((flooded.count(now), flooded.public.len()), (MAX_FLOWS, MAX_FLOWS));
    }

    #[test]
    fn a_connection_lasts_by_its_state() {
        let lifetime = |packets: &[(bool, u8)]| {
            let (mut flows, inside) = (Flows::default(), ends(1, IpProtocol::Tcp));
            let public = open(&mut flows, inside, 0).unwrap();
            for &(is_inbound, flags) in packets {
                match is_inbound {
                    true => flows.inbound(public, Some(flags), Instant(0)),
                    false => flows.outbound(inside, Some(flags), PUBLIC, Instant(0)),
                };
            }
            flows.flows[&public].expires.0 / SECOND
        };
        assert_eq!(lifetime(&[]), 240);
        assert_eq!(lifetime(&[(true, SYN | ACK), (false, FIN)]), 7440);
        assert_eq!(lifetime(&[(true, SYN | ACK), (false, FIN), (true, FIN), (false, ACK)]), 240);
        assert_eq!(lifetime(&[(true, RST)]), 240);
        assert_eq!(lifetime(&[(true, RST), (false, ACK)]), 7440);
        assert_eq!(lifetime(&[(true, FIN), (false, FIN), (false, SYN), (true, SYN | ACK)]), 7440);
    }
}
