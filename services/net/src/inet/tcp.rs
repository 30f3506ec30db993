//! TCP sockets.

use alloc::sync::{Arc, Weak};
use core::mem::offset_of;
use core::net::SocketAddr;

use linux_raw_sys::net::*;
use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::{Address, Caller, MessageFlags, Whose};
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;

use super::ports::Port;
use super::route::Route;
use super::{Binding, address};
use crate::Net;
use crate::base::{Base, Shut};
use crate::ip::scoped;
use crate::keepsakes::Listening;
use crate::options::{Opt, Value, integer};
use crate::socket::{Incoming, Measure, Outgoing, Socket};
use crate::stream::{Arrival, End, Listener, Phase};
use crate::tcp::{Connection, Ends, Info, Porch, Shown, Stage};

/// What a connection finds at a port that is listened on.
#[derive(Clone)]
pub struct Door {
    pub listener: Arc<Listener>,
    pub port: Weak<Port<Door>>,
    pub porch: Arc<Porch>,
}

/// Keeps a port taken.
pub type Hold = Arc<Port<Door>>;

#[derive(Clone, Default)]
enum Role {
    #[default]
    Idle,
    Listening(Arc<Listener>),
    /// Connected within this machine, without packets.
    Local(End),
    Remote(Arc<Connection>),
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
    /// The [`Base`] of a connection that comes to it.
    pub fn offspring(&self) -> Arc<Base> {
        let base = self.listener.base.offspring();
        base.options.tune_for_connection();
        base
    }

    /// The socket for the server's end of a connection.
    fn socket(&self, base: Arc<Base>, Ends { local, remote }: Ends, role: Role) -> Arc<Tcp> {
        let asked = Binding::<Self>::new(&base).asked;
        let binding = Binding { asked, local, remote: Some(remote), port: self.port.upgrade() };
        Arc::new(Tcp { base, state: Mutex::new(State { binding, role, connecting: false }) })
    }

    /// Offers the listener the server's end of a connection from this machine, and returns the
    /// client's.
    fn knock(&self, client: &Arc<Base>, from: SocketAddr, to: SocketAddr) -> Result<End> {
        let (base, ends) = (self.offspring(), Ends { local: to, remote: from });
        let [own, end] = End::pair([client.clone(), base.clone()], Phase::Waiting);
        let socket = self.socket(base, ends, Role::Local(end.clone()));
        self.listener.offer(Arrival { socket, end }).map(|()| own)
    }

    /// Gives the listener a connection from another machine.
    pub fn welcome(&self, base: Arc<Base>, ends: Ends, connection: &Arc<Connection>) -> Result<()> {
        let socket = self.socket(base, ends, Role::Remote(connection.clone()));
        self.listener.welcome(socket, connection.clone())
    }
}

impl Role {
    /// A connection's phase, in which every way of being over counts as broken.
    fn phase(&self) -> Option<Phase> {
        match self {
            Self::Idle | Self::Listening(_) => None,
            Self::Local(end) => Some(end.phase()),
            Self::Remote(connection) => Some(connection.inspect(|control| match control.stage {
                Stage::Calling | Stage::Answering => Phase::Waiting,
                Stage::Open => Phase::Open,
                Stage::TimeWait | Stage::Closed => Phase::Broken,
            })),
        }
    }

    /// Waits for the answer to a connection, and says whether it was taken.
    fn await_answer(&self, base: &Base, flags: MessageFlags) -> Result<bool> {
        match self {
            Self::Idle | Self::Listening(_) => Ok(false),
            Self::Local(end) => end.await_answer(base, flags).map(|()| end.was_answered()),
            Self::Remote(connection) => connection.await_answer(base, flags),
        }
    }
}

impl Tcp {
    pub fn new(base: Arc<Base>) -> Arc<Self> {
        let state = State { binding: Binding::new(&base), role: Role::Idle, connecting: false };
        Arc::new(Self { base, state: Mutex::new(state) })
    }

    /// One with the name that a listener had. The links, and so its address, may be yet to come back.
    pub fn bound(net: &Net, base: Arc<Base>, listening: &Listening) -> Result<Arc<Self>> {
        let local = address::decode_own(base.class.family, &listening.name)?;
        let (port, mut asked) = (Some(Arc::new(net.ports.tcp.reserve(&base, local)?)), local);
        if listening.chose_port == 0 {
            asked.set_port(0);
        }
        let socket = Self::new(base);
        socket.state.lock().binding = Binding { asked, local, remote: None, port };
        Ok(socket)
    }

    #[inline]
    fn role(&self) -> Role {
        self.state.lock().role.clone()
    }

    /// Starts a connection. A refusal comes later, as its error.
    fn open(&self, net: &Net, state: &mut State, address: &Address) -> Result<()> {
        let binding = &mut state.binding;
        let target = address::decode(self.base.class.family, address)?;
        let route = net.route(&self.base, binding.asked.ip(), target)?;
        if route.is_broadcast() || route.target.ip().is_multicast() {
            return Err(Errno::ENETUNREACH);
        }
        let Route { source, target: remote, path, interface, .. } = route;
        let port = binding.port(&net.ports.tcp, &self.base, Errno::EADDRNOTAVAIL)?.clone();
        port.connect(source, remote)?;
        let local = scoped(source, port.number, interface);
        (binding.local, binding.remote) = (local, Some(remote));
        let _ = self.base.take_error();
        self.base.options.tune_for_connection();
        state.role = match path {
            None => Role::Local(self.open_locally(net, local, remote, interface)),
            Some(path) => Connection::open(net, &self.base, Ends { local, remote }, path, port)
                .map(Role::Remote)
                .inspect_err(|_| binding.disconnect())?,
        };
        state.connecting = true;
        self.publish(state, PollEvents::empty());
        Ok(())
    }

    fn open_locally(&self, net: &Net, from: SocketAddr, to: SocketAddr, interface: u32) -> End {
        let door = net.ports.tcp.find(from, to, interface).ok_or(Errno::ECONNREFUSED);
        door.and_then(|door| door.knock(&self.base, from, to)).unwrap_or_else(|_| {
            let [own, nobody] =
                End::pair([self.base.clone(), self.base.offspring()], Phase::Waiting);
            nobody.close(true);
            own
        })
    }

    /// Stops listening, or ends the connection. Returns what it was.
    fn stop(&self, state: &mut State, abrupt: bool) -> Role {
        state.connecting = false;
        match &state.role {
            Role::Idle => {}
            Role::Listening(listener) => {
                state.binding.port.iter().for_each(|port| port.set_receiver(None));
                listener.close();
            }
            Role::Local(end) => end.close(abrupt),
            Role::Remote(connection) => connection.close(abrupt),
        }
        core::mem::take(&mut state.role)
    }

    /// Makes the socket as it was before it listened or connected.
    fn disconnect(&self, state: &mut State) {
        match self.stop(state, true) {
            Role::Local(end) => end.detach(),
            Role::Remote(connection) => connection.detach(),
            _ => {}
        }
        state.binding.disconnect();
        self.publish(state, PollEvents::all());
    }

    fn publish(&self, state: &State, renewed: PollEvents) {
        match &state.role {
            Role::Idle => self.base.publish(renewed, || PollEvents::WRITABLE | PollEvents::HUP),
            Role::Listening(listener) => listener.refresh(),
            Role::Local(end) => end.refresh(),
            Role::Remote(connection) => connection.change(|_| ()),
        }
    }

    /// With no packets, most of it is zero.
    fn info(&self) -> Info {
        match self.role() {
            Role::Idle => Info::new(Shown::Closed),
            Role::Listening(listener) => {
                let (mut info, (ready, backlog)) = (Info::new(Shown::Listen), listener.load());
                info.set(offset_of!(tcp_info, tcpi_unacked), ready);
                info.set(offset_of!(tcp_info, tcpi_sacked), backlog);
                info
            }
            Role::Local(end) => {
                let mut info = Info::new(match (end.phase(), end.finished()) {
                    (Phase::Waiting, _) => Shown::SynSent,
                    (Phase::Refused | Phase::Broken, _) => Shown::Closed,
                    (Phase::Open, (true, _)) => Shown::FinWait2,
                    (Phase::Open, (_, true)) => Shown::CloseWait,
                    (Phase::Open, _) => Shown::Established,
                });
                info.set(offset_of!(tcp_info, tcpi_pmtu), u16::MAX.into());
                info
            }
            Role::Remote(connection) => connection.inspect(|control| control.info()),
        }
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
        let unfinished = match state.role {
            Role::Idle => self.open(net, &mut state, address).map(|()| Errno::EINPROGRESS)?,
            _ if state.connecting => Errno::EALREADY,
            _ => return Err(Errno::EISCONN),
        };
        let role = state.role.clone();
        drop(state);
        // Linux says this even when loopback has answered already, and programs expect it.
        if unfinished == Errno::EINPROGRESS && flags.contains(MessageFlags::DONTWAIT) {
            return Err(unfinished);
        }
        let was_taken = role
            .await_answer(&self.base, flags)
            .map_err(|errno| if errno == Errno::EAGAIN { unfinished } else { errno })?;
        let mut state = self.state.lock();
        if !core::mem::take(&mut state.connecting) || was_taken {
            return if was_taken { Ok(()) } else { Err(Errno::ECONNABORTED) };
        }
        let outcome = self.base.take_error().and(Err(Errno::ECONNABORTED));
        self.disconnect(&mut state);
        outcome
    }

    fn listen(&self, net: &Net, backlog: usize, _: &Caller) -> Result<()> {
        let mut state = self.state.lock();
        let listener = match &state.role {
            Role::Local(_) | Role::Remote(_) => return Err(Errno::EINVAL),
            Role::Listening(listener) => listener.clone(),
            Role::Idle => {
                let listener = Listener::new(self.base.clone());
                let port = state.binding.port(&net.ports.tcp, &self.base, Errno::EADDRINUSE)?;
                let (weak, porch) = (Arc::downgrade(port), Arc::default());
                port.listen(Door { listener: listener.clone(), port: weak, porch })?;
                state.role = Role::Listening(listener.clone());
                listener
            }
        };
        listener.set_backlog(backlog);
        Ok(())
    }

    fn listening(&self) -> Option<Listening> {
        let State { binding, role: Role::Listening(listener), .. } = &*self.state.lock() else {
            return None;
        };
        let listening = listener.describe(address::encode(self.base.class.family, binding.local));
        Some(Listening { chose_port: (binding.asked.port() != 0).into(), ..listening })
    }

    fn accept(&self, flags: MessageFlags) -> Result<Arc<dyn Socket>> {
        let Role::Listening(listener) = self.role() else { return Err(Errno::EINVAL) };
        listener.accept(flags)
    }

    fn shutdown(&self, how: Shut) -> Result<()> {
        let mut state = self.state.lock();
        match (&state.role, state.role.phase()) {
            (Role::Listening(_), _) if !how.contains(Shut::READ) => {}
            (Role::Listening(_), _) | (_, Some(Phase::Waiting)) => self.disconnect(&mut state),
            (Role::Local(end), Some(Phase::Open)) => end.shut_down(how),
            (Role::Remote(connection), Some(Phase::Open)) => {
                connection.change(|state| state.shut_down(how));
            }
            _ => return Err(Errno::ENOTCONN),
        }
        Ok(())
    }

    fn name(&self, whose: Whose) -> Result<Address> {
        let state = self.state.lock();
        let address = match (whose, &state.role) {
            (Whose::Own, _) => Some(state.binding.local),
            (Whose::Peer, role) if role.phase() != Some(Phase::Open) => None,
            _ => state.binding.remote,
        };
        Ok(address::encode(self.base.class.family, address.ok_or(Errno::ENOTCONN)?))
    }

    fn send(self: Arc<Self>, net: &Net, message: &Outgoing<'_>) -> Result<usize> {
        match (self.role(), message.to) {
            (Role::Local(end), _) => end.send(&self.base, message),
            (Role::Remote(connection), _) => connection.send(&self.base, message),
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
            Role::Local(end) => end.receive_bytes(&self.base, incoming, &mut None),
            Role::Remote(connection) => connection.receive(&self.base, incoming),
            Role::Idle if incoming.flags.contains(MessageFlags::OOB) => Err(Errno::EINVAL),
            _ => Err(Errno::ENOTCONN),
        }
    }

    fn measure(&self, what: Measure) -> Result<usize> {
        match self.role() {
            Role::Local(end) => Ok(end.measure(what)),
            Role::Remote(connection) => Ok(connection.measure(what)),
            Role::Listening(_) if what != Measure::AtMark => Err(Errno::EINVAL),
            _ => Ok(0),
        }
    }

    fn unoffered(&self) -> Result<usize> {
        match self.role() {
            Role::Remote(connection) => Ok(connection.inspect(|control| control.unsent())),
            _ => self.measure(Measure::Unsent),
        }
    }

    fn fact(&self, level: u32, name: u32) -> Option<Result<Value>> {
        Some(Ok(match (level, name) {
            (SOL_SOCKET, SO_ACCEPTCONN) => {
                integer(matches!(self.role(), Role::Listening(_)).into())
            }
            (SOL_TCP, TCP_INFO) => self.info().0,
            (SOL_TCP, TCP_MAXSEG) => integer(match self.role() {
                Role::Remote(connection) => connection.inspect(|control| control.segment()) as u32,
                _ if self.base.options.has(Opt::MaxSegment) => return None,
                _ => TCP_MSS_DEFAULT,
            }),
            (SOL_IP, IP_MTU) | (SOL_IPV6, IPV6_MTU) => {
                let Role::Remote(connection) = self.role() else { return None };
                integer(connection.inspect(|control| control.outlet.path.mtu).into())
            }
            _ => return None,
        }))
    }

    fn configure(&self, option: Opt) {
        if let Role::Remote(connection) = self.role() {
            connection.configure(option);
        }
    }

    fn refresh(&self) {
        self.publish(&self.state.lock(), PollEvents::empty());
    }

    fn close(&self, _: &Net) {
        let (mut state, linger) = (self.state.lock(), self.base.options.linger());
        let role = self.stop(&mut state, linger == Some(0));
        state.binding.port = None;
        drop(state);
        match (role, linger) {
            (Role::Local(end), Some(seconds)) => end.linger(seconds),
            (Role::Remote(connection), Some(seconds)) => connection.linger(seconds),
            _ => {}
        }
    }
}
