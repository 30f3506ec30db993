//! Serving the requests of `rtnetlink(7)`.

use alloc::vec::Vec;

use linux_raw_sys::net::{AF_INET, AF_INET6};
use linux_raw_sys::netlink::*;
use tessera_interfaces::Result;
use tessera_runtime::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::message::{ALIGNMENT, Answer, Header};
use super::{addresses, links, neighbours, routes};
use crate::ip::Stack;

/// Linux's `NLMSG_GOODSIZE`: a reader with a page for a buffer loses nothing.
const DATAGRAM_SIZE: usize = 3776;

/// The types of request come in fours, for each kind of object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    New,
    Delete,
    Get,
    Set,
}

pub struct Request<'a> {
    pub ip: &'a Stack,
    pub verb: Verb,
    flags: u32,
    pub body: &'a [u8],
}

impl Request<'_> {
    /// Whether it has an `NLM_F_*`.
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

type Dump = fn(&Stack, &mut dyn FnMut(Answer));
type Serve = fn(&Request<'_>) -> Result<Option<Answer>>;

fn handlers(kind: u16) -> Result<(Dump, Serve)> {
    match kind & !3 {
        links::KIND => Ok((links::dump, links::serve)),
        addresses::KIND => Ok((addresses::dump, addresses::serve)),
        routes::KIND => Ok((routes::dump, routes::serve)),
        neighbours::KIND => Ok((neighbours::dump, neighbours::serve)),
        _ => Err(Errno::EOPNOTSUPP),
    }
}

/// Sends every object of the family asked for, several to a datagram.
fn send_dump(request: &Request<'_>, dump: Dump, to: Header, reply: &mut impl FnMut(&[u8])) {
    let family =
        request.body.first().filter(|&&family| matches!(family.into(), AF_INET | AF_INET6));
    let family = family.filter(|_| to.kind & !3 != links::KIND);
    let mut datagram = Vec::new();
    dump(request.ip, &mut |answer| {
        if family.is_none() || family == answer.body().first() {
            let message = answer.encode(to, NLM_F_MULTI);
            if datagram.len() + message.len() > DATAGRAM_SIZE {
                reply(&core::mem::take(&mut datagram));
            }
            datagram.extend(message);
        }
    });
    if !datagram.is_empty() {
        reply(&datagram);
    }
    reply(&Answer::new(NLMSG_DONE as u16, &0_u32).encode(to, NLM_F_MULTI));
}

/// Takes the first request from `requests`, and gives `reply` each datagram that answers it.
/// Returns whether there was one. `id` is the socket's.
pub fn serve_next(
    ip: &Stack,
    requests: &mut &[u8],
    (id, may_change): (u32, bool),
    mut reply: impl FnMut(&[u8]),
) -> bool {
    let Ok((header, _)) = Header::read_from_prefix(requests) else { return false };
    let Some(body) = requests.get(size_of::<Header>()..header.len as usize) else { return false };
    *requests = requests.get((header.len as usize).next_multiple_of(ALIGNMENT)..).unwrap_or(&[]);
    let verb = [Verb::New, Verb::Delete, Verb::Get, Verb::Set][usize::from(header.kind & 3)];
    let (request, to) =
        (Request { ip, verb, flags: header.flags.into(), body }, Header { id, ..header });
    let outcome = match handlers(header.kind) {
        _ if !request.has(NLM_F_REQUEST) || u32::from(header.kind) < NLMSG_MIN_TYPE => Ok(None),
        _ if verb != Verb::Get && !may_change && header.kind < __RTM_MAX as u16 => {
            Err(Errno::EPERM)
        }
        Ok((dump, _)) if verb == Verb::Get && request.has(NLM_F_DUMP) => {
            send_dump(&request, dump, to, &mut reply);
            return true;
        }
        handlers => handlers.and_then(|(_, serve)| serve(&request)),
    };
    if let Ok(Some(answer)) = &outcome {
        reply(&answer.encode(to, 0));
    }
    if outcome.is_err() || request.has(NLM_F_ACK) {
        let status = outcome.err().map_or(0, |errno| -i32::from(errno.0));
        let body = [status.as_bytes(), header.as_bytes()].concat();
        reply(&Answer::new(NLMSG_ERROR as u16, &body[..]).encode(to, NLM_F_CAPPED));
    }
    true
}
