//! Sockets for UDP and UDP-Lite, for ICMP's echoes, and raw ones. They differ in what a datagram's
//! bytes are, and in what their "port" is: an echo's identifier, or a raw socket's protocol.

mod choices;
mod deliver;
mod send;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::net::{AF_INET6, AF_UNSPEC, SOCK_RAW, SOL_UDP, SOL_UDPLITE};
use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::{Address, Caller, MessageFlags, Whose};
use tessera_runtime::Errno;
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::transfer::Retries;

use self::choices::Choices;
use self::send::{Habit, Heading};
use super::ancillary::{Header, Overrides, Trouble};
use super::ports::Ports;
use super::{Binding, address};
use crate::Net;
use crate::base::{Base, Shut};
use crate::ip::scoped;
use crate::options::{Opt, Value};
use crate::queue::{Message, Miss, Queue};
use crate::socket::{Incoming, Measure, Outgoing, Socket};
use crate::timestamp::Timestamp;
use crate::wait::Patience;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Udp,
    Echo,
    Raw,
}

struct State {
    binding: Binding<Arc<Datagram>>,
    inbox: Queue<(Header, Timestamp)>,
    /// Its own datagrams that came to grief, for `MSG_ERRQUEUE`.
    troubles: Queue<(Trouble, Timestamp)>,
    /// A datagram to which more is to be added.
    corked: Option<Box<(Heading, Vec<u8>)>>,
    /// Whatever changes an address or an option forgets it.
    habit: Option<Habit>,
    /// Made when the first of them is set.
    choices: Option<Box<Choices>>,
    shut: Shut,
}

pub struct Datagram {
    base: Arc<Base>,
    kind: Kind,
    state: Mutex<State>,
    readable: Condvar,
}

impl Datagram {
    pub fn new(net: &Net, base: Arc<Base>) -> Result<Arc<Self>> {
        let class = base.class;
        let kind = match (class.kind, class.protocol) {
            (SOCK_RAW, _) => Kind::Raw,
            (_, SOL_UDP | SOL_UDPLITE) => Kind::Udp,
            _ => Kind::Echo,
        };
        let (inbox, troubles, corked, habit, choices, shut) = Default::default();
        let state =
            State { binding: Binding::new(&base), inbox, troubles, corked, habit, choices, shut };
        let socket =
            Arc::new(Self { base, kind, state: Mutex::new(state), readable: Condvar::new() });
        if kind != Kind::Udp {
            socket.base.options.store(Opt::ReuseAddress, 1);
            socket.base.options.store(Opt::V6Only, (class.family == AF_INET6).into());
        }
        if kind == Kind::Raw {
            socket.base.options.store(Opt::WholePackets, (class.protocol == 255).into());
            let mut state = socket.state.lock();
            state.binding.asked.set_port(class.protocol as u16);
            socket.autobind(net, &mut state)?;
            net.ports.raw_count.fetch_add(1, Relaxed);
        }
        Ok(socket)
    }

    #[inline]
    fn ports<'a>(&self, net: &'a Net) -> &'a Arc<Ports<Arc<Self>>> {
        match self.kind {
            Kind::Udp if self.base.class.protocol == SOL_UDP => &net.ports.udp,
            Kind::Udp => &net.ports.udp_lite,
            Kind::Echo => &net.ports.echo,
            Kind::Raw => &net.ports.raw,
        }
    }

    fn publish(&self, state: &State, renewed: PollEvents) {
        self.base.publish(renewed, || {
            let mut events = state.shut.events() | PollEvents::WRITABLE | PollEvents::WRBAND;
            if !state.inbox.is_empty() {
                events |= PollEvents::READABLE;
            }
            events.set(PollEvents::ERR, !state.troubles.is_empty());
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

    #[inline]
    fn autobind(self: &Arc<Self>, net: &Net, state: &mut State) -> Result<()> {
        if state.binding.port.is_none() {
            let port = state.binding.port(self.ports(net), &self.base, Errno::EAGAIN)?;
            port.set_receiver(Some(self.clone()));
        }
        Ok(())
    }

    /// Only UDP's peers have ports.
    #[inline]
    fn peer(&self, mut address: SocketAddr) -> SocketAddr {
        if self.kind != Kind::Udp {
            address.set_port(0);
        }
        address
    }

    /// Runs `attempt` until it takes a message or fails, faulting in the pages that it misses.
    #[inline]
    fn take<T>(
        &self,
        incoming: &mut Incoming<'_>,
        mut attempt: impl FnMut(
            &mut MutexGuard<'_, State>,
            &mut Incoming<'_>,
        ) -> Result<Option<core::result::Result<Message<T>, Miss>>>,
    ) -> Result<Option<Message<T>>> {
        let (mut state, mut retries) = (self.state.lock(), Retries::default());
        loop {
            match attempt(&mut state, incoming)? {
                None => return Ok(None),
                Some(Ok(message)) => {
                    self.publish(&state, PollEvents::empty());
                    return Ok(Some(message));
                }
                Some(Err(miss)) => MutexGuard::unlocked(&mut state, || {
                    miss.mend_target(&mut incoming.data, &mut retries)
                })?,
            }
        }
    }

    #[cold]
    fn receive_trouble(&self, incoming: &mut Incoming<'_>) -> Result<usize> {
        let message = self.take(incoming, |state, incoming| {
            let taken = state.troubles.take(&mut incoming.data, MessageFlags::empty());
            // The pending error is that of the next one from ICMP.
            if matches!(&taken, Some(Ok(message)) if message.tag.0.reporter.is_some()) {
                let next = state.troubles.records().front().map(|record| record.tag.0);
                let next = next.filter(|next| next.reporter.is_some());
                self.base.set_error(next.map_or(Errno(0), |next| next.errno));
            }
            Ok(taken)
        })?;
        let message = message.ok_or(Errno::EAGAIN)?;
        if let Some(details) = &mut incoming.details {
            let (trouble, arrived) = &message.tag;
            trouble.report(&self.base, *arrived, &mut details.control);
            details.receipt.from = address::encode(self.base.class.family, trouble.header.to);
            incoming.report(MessageFlags::ERRQUEUE);
        }
        Ok(incoming.length_of(&message))
    }
}

impl Socket for Datagram {
    fn base(&self) -> &Base {
        &self.base
    }

    fn bind(self: Arc<Self>, net: &Net, address: &Address, caller: &Caller) -> Result<()> {
        let State { binding, habit, .. } = &mut *self.state.lock();
        *habit = None;
        if self.kind == Kind::Raw {
            let mut asked = net.check_own(&self.base, address)?;
            asked.set_port(binding.asked.port());
            if binding.remote.is_some() {
                return Err(Errno::EINVAL);
            }
            binding.asked = asked;
            binding.disconnect();
            return Ok(());
        }
        // No identifier of an echo is privileged.
        let anyone = Caller { capabilities: !0, ..*caller };
        let caller = if self.kind == Kind::Echo { &anyone } else { caller };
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
        state.habit = None;
        if to.family()? == AF_UNSPEC {
            state.binding.disconnect();
            return Ok(());
        }
        self.autobind(net, &mut state)?;
        let target = address::decode_target(self.base.class.family, to)?.ok_or(Errno::EINVAL)?;
        let own = state.binding.asked.ip();
        let route = match target.ip().is_multicast() {
            true => self.route(net, &state, own, target, &Overrides::default())?,
            false => self.permit(net.route(&self.base, own, target)?)?,
        };
        let binding = &mut state.binding;
        binding
            .port
            .iter()
            .try_for_each(|port| port.connect(route.source, self.peer(route.target)))?;
        binding.local = scoped(route.source, binding.local.port(), route.interface);
        binding.remote = Some(route.target);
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
        self.send_message(net, message).map(|()| message.data.len())
    }

    fn receive(&self, incoming: &mut Incoming<'_>) -> Result<usize> {
        let flags = incoming.flags;
        if flags.contains(MessageFlags::ERRQUEUE) {
            return self.receive_trouble(incoming);
        }
        let mut patience = Patience::new(&self.base.options.receive_timeout, flags);
        let message = self.take(incoming, |state, incoming| {
            loop {
                if self.base.has_error() && flags.contains(MessageFlags::CONTINUED) {
                    return Err(Errno::EAGAIN);
                }
                self.take_error(state)?;
                let taken = state.inbox.take(&mut incoming.data, flags);
                let ended =
                    state.shut.contains(Shut::READ) && !flags.contains(MessageFlags::DONTWAIT);
                if taken.is_some() || ended {
                    return Ok(taken);
                }
                patience.wait(&self.readable, state)?;
            }
        })?;
        let Some(message) = message else { return Ok(0) };
        if let Some(details) = &mut incoming.details {
            let (header, arrived) = &message.tag;
            header.report(&self.base, *arrived, &mut details.control);
            details.receipt.from = address::encode(self.base.class.family, header.from);
        }
        Ok(incoming.length_of(&message))
    }

    fn measure(&self, what: Measure) -> Result<usize> {
        let state = self.state.lock();
        match what {
            Measure::Unread => Ok(state.inbox.next_len()),
            Measure::Unsent => Ok(state.corked.as_ref().map_or(0, |corked| corked.1.len())),
            Measure::AtMark => Err(Errno::ENOTTY),
        }
    }

    fn fact(&self, level: u32, name: u32) -> Option<Result<Value>> {
        self.choice(level, name)
    }

    fn choose(&self, net: &Net, level: u32, name: u32, value: &[u8]) -> Option<Result<()>> {
        self.set_choice(net, level, name, value)
    }

    fn configure(&self, _: Opt) {
        self.state.lock().habit = None;
    }

    fn flush(&self, net: &Net) -> Result<()> {
        let corked = self.state.lock().corked.take();
        corked.map_or(Ok(()), |corked| {
            self.transmit(net, &corked.0, tessera_runtime::Lease::new(&corked.1))
        })
    }

    fn refresh(&self) {
        self.publish(&self.state.lock(), PollEvents::ERR);
        self.readable.notify_all();
    }

    fn close(&self, net: &Net) {
        let mut state = self.state.lock();
        if state.binding.port.take().is_some() && self.kind == Kind::Raw {
            net.ports.raw_count.fetch_sub(1, Relaxed);
        }
        for (interface, group) in state.choices.take().into_iter().flat_map(|all| all.groups) {
            net.ip.leave(interface, group);
        }
    }
}
