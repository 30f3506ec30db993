//! The answers to routing requests, in the format of `rtnetlink(7)`.

use alloc::vec::Vec;
use core::net::IpAddr;

use linux_raw_sys::net::{AF_INET, AF_INET6};
use linux_raw_sys::netlink::*;
use tessera_interfaces::Result;
use tessera_runtime::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::interface::{self, Interface};

const ALIGNMENT: usize = 4;
const GET_LINK: u16 = RTM_GETLINK as u16;
const GET_ADDRESS: u16 = RTM_GETADDR as u16;
/// `RT_SCOPE_HOST`.
const HOST_SCOPE: u8 = 254;

/// `struct nlmsghdr`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    id: u32,
}

/// `struct ifinfomsg`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct LinkInfo {
    family: u16,
    hardware: u16,
    index: u32,
    flags: u32,
    change: u32,
}

/// A message's type and what follows its header.
struct Answer(u16, Vec<u8>);

impl Answer {
    fn with(mut self, attribute: u16, value: &[u8]) -> Self {
        self.1.extend([(ALIGNMENT + value.len()) as u16, attribute].as_bytes().iter().chain(value));
        self.1.resize(self.1.len().next_multiple_of(ALIGNMENT), 0);
        self
    }

    fn encode(&self, request: Header, flags: u32) -> Vec<u8> {
        let len = (size_of::<Header>() + self.1.len()) as u32;
        [Header { len, kind: self.0, flags: flags as u16, ..request }.as_bytes(), &self.1].concat()
    }
}

fn link(lo: &Interface) -> Answer {
    /// `IF_OPER_UNKNOWN`, which is what loopback shows while it is up, and `IF_OPER_DOWN`.
    const STATES: [u8; 2] = [0, 2];
    let (hardware, index) = (interface::HARDWARE, interface::INDEX);
    let info = LinkInfo { family: 0, hardware, index, flags: lo.flags(), change: 0 };
    Answer(RTM_NEWLINK as u16, info.as_bytes().into())
        .with(IFLA_IFNAME as u16, interface::NAME)
        .with(IFLA_TXQLEN as u16, interface::QUEUE_LENGTH.as_bytes())
        .with(IFLA_OPERSTATE as u16, &[STATES[usize::from(!lo.is_up())]])
        .with(IFLA_MTU as u16, interface::MTU.as_bytes())
        .with(IFLA_ADDRESS as u16, &[0; 6])
        .with(IFLA_BROADCAST as u16, &[0; 6])
}

fn family_of(address: IpAddr) -> u8 {
    (if address.is_ipv4() { AF_INET } else { AF_INET6 }) as u8
}

fn address((address, prefix): (IpAddr, u8)) -> Answer {
    let info = [family_of(address), prefix, IFA_F_PERMANENT as u8, HOST_SCOPE];
    let answer = Answer(RTM_NEWADDR as u16, [&info, interface::INDEX.as_bytes()].concat());
    match address {
        IpAddr::V6(address) => answer.with(IFA_ADDRESS as u16, &address.octets()),
        IpAddr::V4(address) => answer
            .with(IFA_ADDRESS as u16, &address.octets())
            .with(IFA_LOCAL as u16, &address.octets())
            .with(IFA_LABEL as u16, interface::NAME),
    }
}

fn dump(lo: &Interface, kind: u16, body: &[u8]) -> Result<Vec<Answer>> {
    let asked = body.first().filter(|&&family| matches!(family.into(), AF_INET | AF_INET6));
    let wanted = |ip: IpAddr| {
        asked.is_none_or(|&family| family == family_of(ip)) && (ip.is_ipv4() || lo.is_up())
    };
    match kind {
        GET_LINK => Ok([link(lo)].into()),
        GET_ADDRESS => {
            Ok(interface::ADDRESSES.into_iter().filter(|own| wanted(own.0)).map(address).collect())
        }
        _ => Err(Errno::EOPNOTSUPP),
    }
}

/// Finds a link by its index or its name.
fn query(lo: &Interface, kind: u16, body: &[u8]) -> Result<Answer> {
    if kind != GET_LINK {
        return Err(Errno::EOPNOTSUPP);
    }
    let (info, mut attributes) = LinkInfo::read_from_prefix(body).map_err(|_| Errno::EINVAL)?;
    let mut found = info.index == interface::INDEX;
    while let Ok(([len, kind], _)) = <[u16; 2]>::read_from_prefix(attributes) {
        let value = attributes.get(ALIGNMENT..len.into()).ok_or(Errno::EINVAL)?;
        found |= info.index == 0 && kind == IFLA_IFNAME as u16 && interface::is_named(value);
        attributes = attributes.get(usize::from(len).next_multiple_of(ALIGNMENT)..).unwrap_or(&[]);
    }
    if found { Ok(link(lo)) } else { Err(Errno::ENODEV) }
}

/// Gives `reply` each datagram that answers the `requests` of the socket `id`.
pub fn serve(lo: &Interface, mut requests: &[u8], id: u32, mut reply: impl FnMut(&[u8])) {
    while let Ok((header, _)) = Header::read_from_prefix(requests)
        && let Some(body) = requests.get(size_of::<Header>()..header.len as usize)
    {
        requests = requests.get((header.len as usize).next_multiple_of(ALIGNMENT)..).unwrap_or(&[]);
        let (flags, to) = (u32::from(header.flags), Header { id, ..header });
        let outcome = if flags & NLM_F_REQUEST == 0 || u32::from(header.kind) < NLMSG_MIN_TYPE {
            Ok(())
        } else if flags & NLM_F_DUMP == 0 {
            query(lo, header.kind, body).map(|answer| reply(&answer.encode(to, 0)))
        } else {
            match dump(lo, header.kind, body) {
                Ok(mut answers) => {
                    answers.push(Answer(NLMSG_DONE as u16, [0; 4].into()));
                    answers.iter().for_each(|answer| reply(&answer.encode(to, NLM_F_MULTI)));
                    continue;
                }
                Err(errno) => Err(errno),
            }
        };
        if outcome.is_err() || flags & NLM_F_ACK != 0 {
            let status = outcome.err().map_or(0, |errno| -i32::from(errno.0));
            let answer =
                Answer(NLMSG_ERROR as u16, [status.as_bytes(), header.as_bytes()].concat());
            reply(&answer.encode(to, NLM_F_CAPPED));
        }
    }
}
