//! TCP sockets.

use alloc::sync::{Arc, Weak};
use core::net::SocketAddr;

use linux_raw_sys::net::*;
use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::{Address, Caller, MessageFlags, Whose};
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;
use zerocopy::IntoBytes;

use super::ports::Port;
use super::route::Route;
use super::{Binding, address};
use crate::base::{Base, Shut};
use crate::options::{Value, integer};
use crate::socket::{Incoming, Measure, Outgoing, Socket};
use crate::stream::{Arrival, End, Listener, Phase};
use crate::{Net, interface};

/// What a connection finds at a port that is listened on.
#[derive(Clone)]
pub struct Door {
    listener: Arc<Listener>,
    port: Weak<Port<Door>>,
}

#[derive(Clone, Default)]
enum Role {
    #[default]
    Idle,
    Listening(Arc<Listener>),
    Connected(End),
}

/// The states that `TCP_INFO` shows, by Linux's numbers.
enum Shown {
    Established = 1,
    SynSent = 2,
    FinWait2 = 5,
    Closed = 7,
    CloseWait = 8,
    Listen = 10,
}

struct State {
    binding: Binding<Door>,
    role: Role,
    /// No call to `connect` has yet reported how it went.
    connecting: bool,
}

pub struct Tcp {
    base: Arc<Base>,
    state: Mutex<State>,
}

impl Door {
    /// Offers the listener the server's end of a connection from `from` over loopback, and returns
    /// the client's.
    fn knock(&self, client: &Arc<Base>, from: SocketAddr, to: SocketAddr) -> Result<End> {
        let base = self.listener.base.offspring();
        base.options.tune_for_connection();
        let [own, end] = End::pair([client.clone(), base.clone()], Phase::Waiting);
        let asked = Binding::<Self>::new(&base).asked;
        let binding = Binding { asked, local: to, remote: Some(from), port: self.port.upgrade() };
        let state = State { binding, role: Role::Connected(end.clone()), connecting: false };
        let socket = Arc::new(Tcp { base, state: Mutex::new(state) });
        self.listener.offer(Arrival { socket, end }).map(|()| own)
    }
}

impl Tcp {
    pub fn new(base: Arc<Base>) -> Arc<Self> {
        let state = State { binding: Binding::new(&base), role: Role::Idle, connecting: false };
        Arc::new(Self { base, state: Mutex::new(state) })
    }

    #[inline]
    fn role(&self) -> Role {
        self.state.lock().role.clone()
    }

    /// Starts a connection. A refusal comes later, as its error.
    fn open(&self, net: &Net, state: &mut State, address: &Address) -> Result<End> {
        let binding = &mut state.binding;
        let target = address::decode(self.base.class.family, address)?;
        let route = net.route(&self.base, binding.asked.ip(), target)?;
        if route.is_broadcast() {
            return Err(Errno::ENETUNREACH);
        }
        let Route { source, target, .. } = route;
        let port = binding.port(&net.ports.tcp, &self.base, Errno::EADDRNOTAVAIL)?;
        port.connect(source, target)?;
        (binding.local, binding.remote) = (SocketAddr::new(source, port.number), Some(target));
        let _ = self.base.take_error();
        self.base.options.tune_for_connection();
        let door = net.ports.tcp.find(binding.local, target).ok_or(Errno::ECONNREFUSED);
        let end = match door.and_then(|door| door.knock(&self.base, binding.local, target)) {
            Ok(end) => end,
            Err(_) => {
                let [own, nobody] =
                    End::pair([self.base.clone(), self.base.offspring()], Phase::Waiting);
                nobody.close(true);
                own
            }
        };
        (state.role, state.connecting) = (Role::Connected(end.clone()), true);
        end.refresh();
        Ok(end)
    }

    /// Stops listening, or ends the connection. Returns that, if there was one.
    fn stop(&self, state: &mut State, abrupt: bool) -> Option<End> {
        state.connecting = false;
        match core::mem::take(&mut state.role) {
            Role::Idle => None,
            Role::Listening(listener) => {
                state.binding.port.iter().for_each(|port| port.set_receiver(None));
                listener.close();
                None
            }
            Role::Connected(end) => {
                end.close(abrupt);
                Some(end)
            }
        }
    }

    /// Makes the socket as it was before it listened or connected.
    fn disconnect(&self, state: &mut State) {
        self.stop(state, true).into_iter().for_each(|end| end.detach());
        state.binding.disconnect();
        self.publish(state, PollEvents::all());
    }

    fn publish(&self, state: &State, renewed: PollEvents) {
        match &state.role {
            Role::Idle => self.base.publish(renewed, || PollEvents::WRITABLE | PollEvents::HUP),
            Role::Listening(listener) => listener.refresh(),
            Role::Connected(end) => end.refresh(),
        }
    }

    /// The first part of `struct tcp_info`. With no packets, most of it is zero.
    fn info(&self) -> Value {
        const WORDS: usize = 26;
        let mut info = [0; WORDS];
        let at = |offset: usize| offset / size_of::<u32>();
        info[0] = match self.role() {
            Role::Idle => Shown::Closed,
            Role::Listening(listener) => {
                let (ready, backlog) = listener.load();
                info[at(core::mem::offset_of!(tcp_info, tcpi_unacked))] = ready as u32;
                info[at(core::mem::offset_of!(tcp_info, tcpi_sacked))] = backlog as u32;
                Shown::Listen
            }
            Role::Connected(end) => {
                info[at(core::mem::offset_of!(tcp_info, tcpi_pmtu))] = interface::MTU - 1;
                match (end.phase(), end.finished()) {
                    (Phase::Waiting, _) => Shown::SynSent,
                    (Phase::Refused | Phase::Broken, _) => Shown::Closed,
                    (Phase::Open, (true, _)) => Shown::FinWait2,
                    (Phase::Open, (_, true)) => Shown::CloseWait,
                    (Phase::Open, _) => Shown::Established,
                }
            }
        } as u32;
        info.as_bytes().into()
    }
}

impl Socket for Tcp {
    fn base(&self) -> &Base {
        &self.base
    }

    fn bind(self: Arc<Self>, net: &Net, address: &Address, caller: &Caller) -> Result<()> {
        self.state.lock().binding.bind((net, &net.ports.tcp), &self.base, address, caller)
    }

    fn connect(
        self: Arc<Self>,
        net: &Net,
        address: &Address,
        _: &Caller,
        flags: MessageFlags,
    ) -> Result<()> {
        let mut state = self.state.lock();
        if address.family()? == AF_UNSPEC {
            self.disconnect(&mut state);
            return Ok(());
        }
        let (end, unfinished) = match &state.role {
            Role::Idle => (self.open(net, &mut state, address)?, Errno::EINPROGRESS),
            Role::Connected(end) if state.connecting => (end.clone(), Errno::EALREADY),
            _ => return Err(Errno::EISCONN),
        };
        drop(state);
        // Linux says this even when loopback has answered already, and programs expect it.
        if unfinished == Errno::EINPROGRESS && flags.contains(MessageFlags::DONTWAIT) {
            return Err(unfinished);
        }
        end.await_answer(&self.base, flags)
            .map_err(|errno| if errno == Errno::EAGAIN { unfinished } else { errno })?;
        let mut state = self.state.lock();
        if !core::mem::take(&mut state.connecting) || end.was_answered() {
            return if end.was_answered() { Ok(()) } else { Err(Errno::ECONNABORTED) };
        }
        let outcome = self.base.take_error().and(Err(Errno::ECONNABORTED));
        self.disconnect(&mut state);
        outcome
    }

    fn listen(&self, net: &Net, backlog: usize, _: &Caller) -> Result<()> {
        let mut state = self.state.lock();
        let listener = match &state.role {
            Role::Connected(_) => return Err(Errno::EINVAL),
            Role::Listening(listener) => listener.clone(),
            Role::Idle => {
                let listener = Listener::new(self.base.clone());
                let port = state.binding.port(&net.ports.tcp, &self.base, Errno::EADDRINUSE)?;
                port.listen(Door { listener: listener.clone(), port: Arc::downgrade(port) })?;
                state.role = Role::Listening(listener.clone());
                listener
            }
        };
        listener.set_backlog(backlog);
        Ok(())
    }

    fn accept(&self, flags: MessageFlags) -> Result<Arc<dyn Socket>> {
        let Role::Listening(listener) = self.role() else { return Err(Errno::EINVAL) };
        listener.accept(flags)
    }

    fn shutdown(&self, how: Shut) -> Result<()> {
        let mut state = self.state.lock();
        match &state.role {
            Role::Idle => return Err(Errno::ENOTCONN),
            Role::Listening(_) if how.contains(Shut::READ) => self.disconnect(&mut state),
            Role::Listening(_) => {}
            Role::Connected(end) => match end.phase() {
                Phase::Open => end.shut_down(how),
                Phase::Waiting => self.disconnect(&mut state),
                _ => return Err(Errno::ENOTCONN),
            },
        }
        Ok(())
    }

    fn name(&self, whose: Whose) -> Result<Address> {
        let state = self.state.lock();
        let address = match (whose, &state.role) {
            (Whose::Own, _) => Some(state.binding.local),
            (Whose::Peer, Role::Connected(end)) if end.phase() != Phase::Open => None,
            _ => state.binding.remote,
        };
        Ok(address::encode(self.base.class.family, address.ok_or(Errno::ENOTCONN)?))
    }

    fn send(self: Arc<Self>, net: &Net, message: &Outgoing<'_>) -> Result<usize> {
        match (self.role(), message.to) {
            (Role::Connected(end), _) => end.send(&self.base, message),
            (Role::Idle, Some(to)) if message.flags.contains(MessageFlags::FASTOPEN) => {
                self.clone().connect(net, to, &Caller::default(), message.flags)?;
                self.send(net, &Outgoing { to: None, ..*message })
            }
            _ => Err(Errno::EPIPE),
        }
    }

    fn receive(&self, incoming: &mut Incoming<'_>) -> Result<usize> {
        match self.role() {
            _ if incoming.flags.contains(MessageFlags::ERRQUEUE) => Err(Errno::EAGAIN),
            Role::Connected(end) => end.receive_bytes(&self.base, incoming, &mut None),
            Role::Idle if incoming.flags.contains(MessageFlags::OOB) => Err(Errno::EINVAL),
            _ => Err(Errno::ENOTCONN),
        }
    }

    fn measure(&self, what: Measure) -> Result<usize> {
        match self.role() {
            Role::Connected(end) => Ok(end.measure(what)),
            Role::Listening(_) if what != Measure::AtMark => Err(Errno::EINVAL),
            _ => Ok(0),
        }
    }

    fn fact(&self, level: u32, name: u32) -> Option<Result<Value>> {
        Some(Ok(match (level, name) {
            (SOL_SOCKET, SO_ACCEPTCONN) => {
                integer(matches!(self.role(), Role::Listening(_)).into())
            }
            (SOL_TCP, TCP_INFO) => self.info(),
            _ => return None,
        }))
    }

    fn refresh(&self) {
        self.publish(&self.state.lock(), PollEvents::empty());
    }

    fn close(&self, _: &Net) {
        let (mut state, linger) = (self.state.lock(), self.base.options.linger());
        let end = self.stop(&mut state, linger == Some(0));
        state.binding.port = None;
        drop(state);
        if let (Some(end), Some(seconds)) = (end, linger) {
            end.linger(seconds);
        }
    }
}
