//! A datagram's IP header, as control messages set it and report it (RFC 3542, and `ip(7)`).

use core::net::{IpAddr, SocketAddr};

use linux_raw_sys::net::*;
use tessera_interfaces::Result;
use tessera_interfaces::sockets::control::{self, Writer};
use tessera_runtime::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::address;
use crate::base::Base;
use crate::ip::scoped;
use crate::options::Opt;
use crate::timestamp::Timestamp;

/// What the control messages of a send choose in place of the socket's options.
#[derive(Default)]
pub struct Overrides {
    pub source: Option<IpAddr>,
    /// 0 for any.
    pub interface: u32,
    pub dont_fragment: Option<bool>,
    hops: Option<u8>,
    class: Option<u8>,
}

fn exactly<T: FromBytes>(data: &[u8]) -> Result<T> {
    T::read_from_bytes(data).map_err(|_| Errno::EINVAL)
}

fn byte(value: i32) -> Result<Option<u8>> {
    u8::try_from(value).map(Some).map_err(|_| Errno::EINVAL)
}

impl Overrides {
    /// Messages for the version of IP that is not in use are ignored.
    #[inline]
    pub fn parse(messages: &[u8], v4: bool) -> Result<Self> {
        if messages.is_empty() { Ok(Self::default()) } else { Self::parse_some(messages, v4) }
    }

    fn parse_some(messages: &[u8], v4: bool) -> Result<Self> {
        let mut chosen = Self::default();
        for message in control::parse(messages) {
            let (level, kind, data) = message?;
            match (level, kind, v4) {
                (SOL_IP, IP_TTL, true) => match exactly(data)? {
                    0 => return Err(Errno::EINVAL),
                    hops => chosen.hops = byte(hops)?,
                },
                (SOL_IP, IP_TOS, true) => {
                    chosen.class =
                        exactly::<u8>(data).map(Some).or_else(|_| byte(exactly(data)?))?;
                }
                (SOL_IP, IP_PKTINFO, true) => {
                    let [index, source, _] = exactly::<[[u8; 4]; 3]>(data)?;
                    chosen.choose_source(source.into(), index);
                }
                (SOL_IPV6, IPV6_PKTINFO, _) => {
                    let (source, rest) = data.split_first_chunk::<16>().ok_or(Errno::EINVAL)?;
                    let index = *rest.first_chunk().ok_or(Errno::EINVAL)?;
                    chosen.choose_source(IpAddr::from(*source).to_canonical(), index);
                }
                (SOL_IPV6, IPV6_HOPLIMIT | IPV6_TCLASS, false) => {
                    let field =
                        if kind == IPV6_HOPLIMIT { &mut chosen.hops } else { &mut chosen.class };
                    *field = match exactly(data)? {
                        -1 => None,
                        value => byte(value)?,
                    };
                }
                (SOL_IPV6, IPV6_DONTFRAG, false) if matches!(exactly(data)?, 0..=1_i32) => {
                    chosen.dont_fragment = Some(exactly::<i32>(data)? != 0);
                }
                (SOL_IP, _, true) | (SOL_IPV6, _, false) | (SOL_UDP, ..) => {
                    return Err(Errno::EINVAL);
                }
                _ => {}
            }
        }
        Ok(chosen)
    }

    fn choose_source(&mut self, source: IpAddr, interface: [u8; 4]) {
        self.interface = u32::from_ne_bytes(interface);
        self.source = Some(source).filter(|source| !source.is_unspecified());
    }
}

#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Header {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub hops: u8,
    /// IPv4's type of service, or IPv6's traffic class.
    pub class: u8,
    pub interface: u32,
    /// The address from which the receiver would answer.
    pub answering: IpAddr,
}

impl Header {
    #[inline]
    pub fn new(
        sender: &Base,
        (from, to): (SocketAddr, SocketAddr),
        interface: u32,
        chosen: &Overrides,
    ) -> Self {
        let option = |v4, v6| sender.options.get(if to.is_ipv4() { v4 } else { v6 }) as u8;
        let hops = chosen.hops.unwrap_or_else(|| match to.ip().is_multicast() {
            true => option(Opt::MulticastTimeToLive, Opt::MulticastHops),
            false => option(Opt::TimeToLive, Opt::Hops),
        });
        let class = chosen.class.unwrap_or_else(|| option(Opt::Service, Opt::TrafficClass));
        Self { from, to, hops, class, interface, answering: to.ip() }
    }

    /// Writes the control messages that `receiver` has asked for, in Linux's order.
    pub fn report(&self, receiver: &Base, arrived: Timestamp, control: &mut Writer<'_>) {
        arrived.report(receiver, control);
        let mut put = |option, level, kind, parts: &[&[u8]]| {
            if receiver.options.has(option) {
                control.put(level, kind, &parts.concat());
            }
        };
        let (index, target) = (self.interface.to_ne_bytes(), address::as_v6(self.to.ip()));
        let [hops, class] = [self.hops, self.class].map(|value| i32::from(value).to_ne_bytes());
        put(Opt::WantPacketInfo6, SOL_IPV6, IPV6_PKTINFO, &[&target.octets(), &index]);
        if let (IpAddr::V4(target), IpAddr::V4(answering)) = (self.to.ip(), self.answering) {
            let (target, whole) = (target.octets(), address::encode(AF_INET, self.to));
            put(Opt::WantPacketInfo, SOL_IP, IP_PKTINFO, &[&index, &answering.octets(), &target]);
            put(Opt::WantTimeToLive, SOL_IP, IP_TTL, &[&hops]);
            put(Opt::WantService, SOL_IP, IP_TOS, &[&[self.class]]);
            put(Opt::WantTarget, SOL_IP, IP_ORIGDSTADDR, &[whole.bytes()]);
        } else {
            let whole = address::encode(AF_INET6, self.to);
            put(Opt::WantHops, SOL_IPV6, IPV6_HOPLIMIT, &[&hops]);
            put(Opt::WantTrafficClass, SOL_IPV6, IPV6_TCLASS, &[&class]);
            put(Opt::WantOldHops, SOL_IPV6, IPV6_2292HOPLIMIT, &[&hops]);
            put(Opt::WantTarget6, SOL_IPV6, IPV6_ORIGDSTADDR, &[whole.bytes()]);
        }
    }
}

/// Why a datagram did not arrive.
#[derive(Clone, Copy)]
pub struct Trouble {
    pub header: Header,
    pub errno: Errno,
    /// Who said so with ICMP. None if it was never sent.
    pub reporter: Option<IpAddr>,
    /// ICMP's type and code.
    pub cause: [u8; 2],
    pub detail: u32,
}

impl Trouble {
    /// Writes the control messages, which end with a `sock_extended_err` and who reported it.
    pub fn report(&self, sender: &Base, arrived: Timestamp, control: &mut Writer<'_>) {
        let family = sender.class.family;
        let reporter = self.reporter.unwrap_or(self.header.to.ip());
        let mut offender = address::encode(family, scoped(reporter, 0, self.header.interface));
        // Its `SO_EE_ORIGIN_*`.
        let origin = match self.reporter {
            Some(reporter) => {
                self.header.report(sender, arrived, control);
                if reporter.is_ipv4() { 2 } else { 3 }
            }
            None => {
                offender.storage.fill(0);
                1
            }
        };
        let (level, kind) = match family {
            AF_INET => (SOL_IP, IP_RECVERR),
            _ => (SOL_IPV6, IPV6_RECVERR),
        };
        let cause = u32::from_ne_bytes([origin, self.cause[0], self.cause[1], 0]);
        let error = [self.errno.0.into(), cause, self.detail, 0];
        control.put(level, kind, &[error.as_bytes(), offender.bytes()].concat());
    }
}
