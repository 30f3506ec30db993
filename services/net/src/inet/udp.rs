//! UDP and UDP-Lite sockets.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;

use linux_raw_sys::net::{AF_UNSPEC, SOL_UDPLITE};
use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::{Address, Caller, MessageFlags, Whose};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::transfer::Retries;
use tessera_runtime::{Errno, Lease};

use super::ancillary::{Header, Overrides};
use super::ports::Ports;
use super::route::Route;
use super::{Binding, address};
use crate::Net;
use crate::base::{Base, Shut};
use crate::options::Opt;
use crate::queue::Queue;
use crate::socket::{Incoming, Measure, Outgoing, Socket};
use crate::timestamp::Timestamp;
use crate::wait::Patience;

const UDP_HEADER: usize = 8;
const IPV4_HEADER: usize = 20;
/// How much of a refused datagram ICMP quotes, for IPv4 and for IPv6.
const QUOTED: [usize; 2] = [520, 1184];

/// A datagram's header, and whether it is a broadcast.
type Heading = (Header, bool);

struct State {
    binding: Binding<Arc<Udp>>,
    inbox: Queue<(Header, Timestamp)>,
    /// Its own datagrams that were refused, for `MSG_ERRQUEUE`.
    refused: Queue<(Header, Timestamp)>,
    /// A datagram to which more is to be added.
    corked: Option<(Heading, Vec<u8>)>,
    shut: Shut,
}

pub struct Udp {
    base: Arc<Base>,
    state: Mutex<State>,
    readable: Condvar,
}

fn check_length(header: &Header, len: usize) -> Result<()> {
    let headers = UDP_HEADER + if header.to.is_ipv4() { IPV4_HEADER } else { 0 };
    if len + headers <= u16::MAX.into() { Ok(()) } else { Err(Errno::EMSGSIZE) }
}

/// A datagram that nobody takes must still be readable.
fn discard(data: Lease<'_>) -> Result<()> {
    let mut pages = (0..data.len()).step_by(PAGE_SIZE).chain(data.len().checked_sub(1));
    pages.try_for_each(|at| data.slice(at, 1).read_exact(&mut [0]))
}

impl Udp {
    pub fn new(base: Arc<Base>) -> Arc<Self> {
        let (binding, (inbox, refused, corked, shut)) = (Binding::new(&base), Default::default());
        let state = Mutex::new(State { binding, inbox, refused, corked, shut });
        Arc::new(Self { base, state, readable: Condvar::new() })
    }

    fn ports<'a>(&self, net: &'a Net) -> &'a Arc<Ports<Arc<Self>>> {
        if self.base.class.protocol == SOL_UDPLITE { &net.ports.udp_lite } else { &net.ports.udp }
    }

    fn publish(&self, state: &State, renewed: PollEvents) {
        self.base.publish(renewed, || {
            let mut events = state.shut.events() | PollEvents::WRITABLE | PollEvents::WRBAND;
            if !state.inbox.is_empty() {
                events |= PollEvents::READABLE;
            }
            events.set(PollEvents::ERR, !state.refused.is_empty());
            events
        });
    }

    #[inline]
    fn take_error(&self, state: &State) -> Result<()> {
        if !self.base.has_error() {
            return Ok(());
        }
        self.base.take_error().inspect_err(|_| self.publish(state, PollEvents::empty()))
    }

    fn autobind(self: &Arc<Self>, net: &Net, state: &mut State) -> Result<()> {
        if state.binding.port.is_none() {
            let port = state.binding.port(self.ports(net), &self.base, Errno::EAGAIN)?;
            port.set_receiver(Some(self.clone()));
        }
        Ok(())
    }

    fn route(&self, net: &Net, own: SocketAddr, target: SocketAddr) -> Result<Route> {
        let route = net.route(&self.base, own.ip(), target)?;
        let refused = route.is_broadcast() && !self.base.options.has(Opt::Broadcast);
        if refused { Err(Errno::EACCES) } else { Ok(route) }
    }

    fn head(&self, net: &Net, state: &State, message: &Outgoing<'_>) -> Result<Heading> {
        let named = message.to.map(|to| address::decode_target(self.base.class.family, to));
        let target = match named.transpose()?.flatten() {
            Some(target) if target.port() == 0 => return Err(Errno::EINVAL),
            Some(target) => target,
            None => state.binding.remote.ok_or(Errno::EDESTADDRREQ)?,
        };
        let (chosen, mut own) =
            (Overrides::parse(message.control, target.is_ipv4())?, state.binding.local);
        chosen.source.into_iter().for_each(|source| own.set_ip(source));
        let route = self.route(net, own, target)?;
        own.set_ip(route.source);
        Ok((Header::new(&self.base, own, route.target, &chosen), route.is_broadcast()))
    }

    /// Adds a datagram to one of this socket's queues, or drops it if that is full.
    fn enqueue(
        &self,
        queue: fn(&mut State) -> &mut Queue<(Header, Timestamp)>,
        header: Header,
        data: Lease<'_>,
    ) -> Result<()> {
        let (mut state, mut retries) = (self.state.lock(), Retries::default());
        loop {
            let queue = queue(&mut state);
            let has_room = queue.cost() <= self.base.options.size(Opt::ReceiveBuffer);
            let tag = || (header, Timestamp::for_socket(&self.base));
            match has_room.then(|| queue.push(data, tag)) {
                Some(Ok(None)) => break,
                Some(Ok(Some(miss))) => {
                    MutexGuard::unlocked(&mut state, || miss.mend_source(data, &mut retries))?;
                }
                _ => return MutexGuard::unlocked(&mut state, || discard(data)),
            }
        }
        self.publish(&state, PollEvents::READABLE | PollEvents::ERR);
        drop(state);
        self.readable.notify_all();
        Ok(())
    }

    /// UDP-Lite: whether the checksum of a datagram from `sender` covers as much as this asks for.
    fn trusts(&self, sender: &Self, len: usize) -> bool {
        let covered = sender.base.options.size(Opt::SendCoverage);
        let whole = covered == 0 || covered >= len + UDP_HEADER;
        whole || covered >= self.base.options.size(Opt::ReceiveCoverage)
    }

    /// Sends a datagram over loopback.
    fn transmit(&self, net: &Net, (header, broadcast): Heading, data: Lease<'_>) -> Result<()> {
        let (ports, Header { from, to, .. }) = (self.ports(net), header);
        let deliver = |receiver: Arc<Self>| match receiver.trusts(self, data.len()) {
            true => receiver.enqueue(|state| &mut state.inbox, header, data),
            false => discard(data),
        };
        if broadcast {
            return discard(data).and(ports.find_all(from, to).into_iter().try_for_each(deliver));
        }
        ports.find(from, to).map_or_else(|| self.hear_refusal(header, data), deliver)
    }

    /// Does what ICMP's answer would: only a socket that is connected, or has asked, hears of it.
    #[cold]
    fn hear_refusal(&self, header: Header, data: Lease<'_>) -> Result<()> {
        discard(data)?;
        let v6 = header.to.is_ipv6();
        let asked = self.base.options.has(if v6 { Opt::WantErrors6 } else { Opt::WantErrors });
        if asked {
            self.enqueue(|state| &mut state.refused, header, data.slice(0, QUOTED[v6 as usize]))?;
        }
        if asked || self.state.lock().binding.remote == Some(header.to) {
            self.base.set_error(Errno::ECONNREFUSED);
            self.refresh();
        }
        Ok(())
    }

    /// Adds to the corked datagram, and sends it unless there is `more`.
    #[cold]
    fn send_in_parts(
        &self,
        net: &Net,
        heading: Heading,
        data: Lease<'_>,
        more: bool,
    ) -> Result<()> {
        let mut part = tessera_runtime::transfer::room_for(data.len())?;
        part.resize(data.len(), 0);
        data.read_exact(&mut part)?;
        let mut state = self.state.lock();
        let (heading, mut whole) = state.corked.take().unwrap_or((heading, Vec::new()));
        check_length(&heading.0, whole.len() + part.len())?;
        whole.try_reserve(part.len()).map_err(|_| Errno::ENOBUFS)?;
        whole.append(&mut part);
        if more {
            state.corked = Some((heading, whole));
            return Ok(());
        }
        drop(state);
        self.transmit(net, heading, Lease::new(&whole))
    }
}

impl Socket for Udp {
    fn base(&self) -> &Base {
        &self.base
    }

    fn bind(self: Arc<Self>, net: &Net, address: &Address, caller: &Caller) -> Result<()> {
        let binding = &mut self.state.lock().binding;
        binding.bind((net, self.ports(net)), &self.base, address, caller)?;
        binding.port.iter().for_each(|port| port.set_receiver(Some(self.clone())));
        Ok(())
    }

    fn connect(
        self: Arc<Self>,
        net: &Net,
        to: &Address,
        _: &Caller,
        _: MessageFlags,
    ) -> Result<()> {
        let mut state = self.state.lock();
        if to.family()? == AF_UNSPEC {
            state.binding.disconnect();
            return Ok(());
        }
        self.autobind(net, &mut state)?;
        let binding = &mut state.binding;
        let target = address::decode_target(self.base.class.family, to)?;
        let Route { source, target, .. } =
            self.route(net, binding.asked, target.ok_or(Errno::EINVAL)?)?;
        binding.port.iter().try_for_each(|port| port.connect(source, target))?;
        binding.local.set_ip(source);
        binding.remote = Some(target);
        Ok(())
    }

    /// It takes effect even where it reports that there is no connection.
    fn shutdown(&self, how: Shut) -> Result<()> {
        self.state.lock().shut |= how;
        self.refresh();
        self.state.lock().binding.remote.map(drop).ok_or(Errno::ENOTCONN)
    }

    fn name(&self, whose: Whose) -> Result<Address> {
        let Binding { local, remote, .. } = self.state.lock().binding;
        let peer = remote.filter(|remote| remote.port() != 0).ok_or(Errno::ENOTCONN);
        Ok(address::encode(self.base.class.family, if whose == Whose::Own { local } else { peer? }))
    }

    fn send(self: Arc<Self>, net: &Net, message: &Outgoing<'_>) -> Result<usize> {
        let &Outgoing { data, flags, .. } = message;
        if flags.contains(MessageFlags::OOB) {
            return Err(Errno::EOPNOTSUPP);
        }
        let mut state = self.state.lock();
        self.autobind(net, &mut state)?;
        let corked = state.corked.as_ref().map(|(heading, _)| *heading);
        let heading = corked.map_or_else(|| self.head(net, &state, message), Ok)?;
        check_length(&heading.0, data.len())?;
        self.take_error(&state)?;
        if state.shut.contains(Shut::WRITE) {
            return Err(Errno::EPIPE);
        }
        drop(state);
        let more = flags.contains(MessageFlags::MORE) || self.base.options.has(Opt::UdpCork);
        match more || corked.is_some() {
            true => self.send_in_parts(net, heading, data, more),
            false => self.transmit(net, heading, data),
        }
        .map(|()| data.len())
    }

    fn receive(&self, incoming: &mut Incoming<'_>) -> Result<usize> {
        let (flags, refusal) = (incoming.flags, incoming.flags.contains(MessageFlags::ERRQUEUE));
        let mut patience = Patience::new(&self.base.options.receive_timeout, flags);
        let (mut state, mut retries) = (self.state.lock(), Retries::default());
        let message = loop {
            let taken = if refusal {
                state.refused.take(&mut incoming.data, MessageFlags::empty())
            } else if self.base.has_error() && flags.contains(MessageFlags::CONTINUED) {
                return Err(Errno::EAGAIN);
            } else {
                self.take_error(&state)?;
                state.inbox.take(&mut incoming.data, flags)
            };
            let ended = state.shut.contains(Shut::READ) && !flags.contains(MessageFlags::DONTWAIT);
            match taken {
                Some(Ok(message)) => break message,
                Some(Err(miss)) => MutexGuard::unlocked(&mut state, || {
                    miss.mend_target(&mut incoming.data, &mut retries)
                })?,
                None if refusal => return Err(Errno::EAGAIN),
                None if ended => return Ok(0),
                None => patience.wait(&self.readable, &mut state)?,
            }
        };
        if refusal && state.refused.is_empty() {
            let _ = self.base.take_error();
        }
        self.publish(&state, PollEvents::empty());
        drop(state);
        if let Some(details) = &mut incoming.details {
            let ((header, arrived), family) = (&message.tag, self.base.class.family);
            header.report(&self.base, *arrived, &mut details.control);
            details.receipt.from = address::encode(family, header.from);
            if refusal {
                header.report_refusal(&self.base, &mut details.control);
                details.receipt.from = address::encode(family, header.to);
                incoming.report(MessageFlags::ERRQUEUE);
            }
        }
        Ok(incoming.length_of(&message))
    }

    fn measure(&self, what: Measure) -> Result<usize> {
        let state = self.state.lock();
        match what {
            Measure::Unread => Ok(state.inbox.next_len()),
            Measure::Unsent => Ok(state.corked.as_ref().map_or(0, |(_, data)| data.len())),
            Measure::AtMark => Err(Errno::ENOTTY),
        }
    }

    fn flush(&self, net: &Net) -> Result<()> {
        let corked = self.state.lock().corked.take();
        corked.map_or(Ok(()), |(heading, data)| self.transmit(net, heading, Lease::new(&data)))
    }

    fn refresh(&self) {
        self.publish(&self.state.lock(), PollEvents::ERR);
        self.readable.notify_all();
    }

    fn close(&self, _: &Net) {
        self.state.lock().binding.port = None;
    }
}
