//! Unix sockets with connections: `SOCK_STREAM` and `SOCK_SEQPACKET`.

use alloc::sync::Arc;

use linux_raw_sys::net::{SO_ACCEPTCONN, SO_PEERCRED, SOCK_STREAM, SOL_SOCKET};
use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::{Address, Caller, Credentials, MessageFlags, Parcel, Whose};
use tessera_runtime::Errno;
use tessera_runtime::sync::{Mutex, Once};
use zerocopy::IntoBytes;

use super::names::{Name, Target};
use super::report_sender;
use crate::Net;
use crate::base::{Base, Shut};
use crate::keepsakes::Listening;
use crate::options::{Opt, Value, integer};
use crate::socket::{Incoming, Measure, Outgoing, Socket};
use crate::stream::{Arrival, End, Listener, Phase};
use crate::wait::Patience;

#[derive(Default)]
struct State {
    name: Name,
    /// It was bound to that name, and did not inherit it.
    owns_name: bool,
    peer_name: Name,
    /// The peer's. For a listener, its own.
    peer_credentials: Option<Credentials>,
    listener: Option<Arc<Listener>>,
    /// What was shut down before it listened or connected.
    shut: Shut,
}

pub struct Connected {
    base: Arc<Base>,
    state: Mutex<State>,
    /// It is set under the lock, and for good, so sending and receiving do without that.
    end: Once<End>,
}

impl Connected {
    pub fn new(base: Arc<Base>) -> Arc<Self> {
        Arc::new(Self { base, state: Mutex::default(), end: Once::new() })
    }

    fn joined(base: Arc<Base>, end: End, state: State) -> Arc<Self> {
        let socket = Self { base, state: Mutex::new(state), end: Once::new() };
        socket.end.get_or_init(|| end);
        Arc::new(socket)
    }

    pub fn pair(bases: [Arc<Base>; 2], creator: Credentials) -> [Arc<Self>; 2] {
        let ends = End::pair(bases.clone(), Phase::Open);
        [0, 1].map(|side| {
            let state = State { peer_credentials: Some(creator), ..State::default() };
            Self::joined(bases[side].clone(), ends[side].clone(), state)
        })
    }

    fn listener(&self) -> Option<Arc<Listener>> {
        self.state.lock().listener.clone()
    }

    /// Connects to `server`, or gives `None` if another took the room in its backlog first.
    fn try_connect(
        &self,
        server: &Self,
        caller: &Caller,
        patience: &mut Patience<'_>,
    ) -> Result<Option<()>> {
        let (listener, name, credentials) = match &*server.state.lock() {
            State { listener: Some(listener), name, peer_credentials, .. } => {
                (listener.clone(), name.clone(), *peer_credentials)
            }
            _ => return Err(Errno::ECONNREFUSED),
        };
        listener.await_room(patience)?;
        let mut state = self.state.lock();
        if self.end.get().is_some() {
            return Err(Errno::EISCONN);
        }
        if state.listener.is_some() {
            return Err(Errno::EINVAL);
        }
        let base = listener.base.offspring();
        let [own, end] = End::pair([self.base.clone(), base.clone()], Phase::Open);
        let accepted = State {
            name: name.clone(),
            peer_name: state.name.clone(),
            peer_credentials: Some(caller.ids),
            ..State::default()
        };
        match listener.offer(Arrival { socket: Self::joined(base, end.clone(), accepted), end }) {
            Err(Errno::EAGAIN) => return Ok(None),
            outcome => outcome?,
        }
        (state.peer_name, state.peer_credentials) = (name, credentials);
        self.end.get_or_init(|| own).shut_down(state.shut);
        Ok(Some(()))
    }
}

impl Socket for Connected {
    fn base(&self) -> &Base {
        &self.base
    }

    fn bind(self: Arc<Self>, net: &Net, address: &Address, _: &Caller) -> Result<()> {
        let (mut state, target) = (self.state.lock(), Target::Connected(self.clone()));
        let was_named = state.name.is_set();
        net.names.bind(&mut state.name, self.base.class.kind, address, target)?;
        state.owns_name |= !was_named;
        Ok(())
    }

    fn connect(
        self: Arc<Self>,
        net: &Net,
        address: &Address,
        caller: &Caller,
        flags: MessageFlags,
    ) -> Result<()> {
        let kind = self.base.class.kind;
        if self.base.options.has(Opt::PassCredentials) {
            self.clone().bind(net, &Name::default().shown(), caller)?;
        }
        let mut patience = Patience::new(&self.base.options.send_timeout, flags);
        loop {
            match net.names.find(kind, address)? {
                Target::Connected(server) if server.base.class.kind == kind => {
                    if self.try_connect(&server, caller, &mut patience)?.is_some() {
                        return Ok(());
                    }
                }
                _ => return Err(Errno::EPROTOTYPE),
            }
        }
    }

    fn listen(&self, _: &Net, backlog: usize, caller: &Caller) -> Result<()> {
        let mut state = self.state.lock();
        if !state.name.is_set() || self.end.get().is_some() {
            return Err(Errno::EINVAL);
        }
        state.peer_credentials = Some(caller.ids);
        state.listener.get_or_insert_with(|| Listener::new(self.base.clone())).set_backlog(backlog);
        Ok(())
    }

    fn listening(&self) -> Option<Listening> {
        let state = self.state.lock();
        let listening = state.listener.as_ref()?.describe(state.name.as_bound()?);
        Some(Listening { credentials: state.peer_credentials?, ..listening })
    }

    fn accept(&self, flags: MessageFlags) -> Result<Arc<dyn Socket>> {
        self.listener().ok_or(Errno::EINVAL)?.accept(flags)
    }

    fn shutdown(&self, how: Shut) -> Result<()> {
        let mut state = self.state.lock();
        match (self.end.get(), &state.listener) {
            (Some(end), _) => end.shut_down(how),
            (_, Some(listener)) => listener.shut_down(how),
            _ => {
                state.shut |= how;
                drop(state);
                self.refresh();
            }
        }
        Ok(())
    }

    fn name(&self, whose: Whose) -> Result<Address> {
        let state = self.state.lock();
        match whose {
            Whose::Own => Ok(state.name.shown()),
            _ => self.end.get().map(|_| state.peer_name.shown()).ok_or(Errno::ENOTCONN),
        }
    }

    fn send(self: Arc<Self>, _: &Net, message: &Outgoing<'_>) -> Result<usize> {
        let (end, stream) = (self.end.get(), self.base.class.kind == SOCK_STREAM);
        if stream && message.to.is_some() {
            return Err(if end.is_some() { Errno::EISCONN } else { Errno::EOPNOTSUPP });
        }
        if message.flags.contains(MessageFlags::OOB) && message.data.is_empty() {
            return Err(Errno::EOPNOTSUPP);
        }
        end.ok_or(Errno::ENOTCONN)?.send(&self.base, message)
    }

    fn receive(&self, incoming: &mut Incoming<'_>) -> Result<usize> {
        let mut sender = None;
        let len = match (self.end.get(), self.base.class.kind) {
            (Some(end), SOCK_STREAM) => end.receive_bytes(&self.base, incoming, &mut sender),
            (None, SOCK_STREAM) => Err(Errno::EINVAL),
            (Some(_), _) if incoming.flags.contains(MessageFlags::OOB) => Err(Errno::EOPNOTSUPP),
            (Some(end), _) => end.receive_packet(&self.base, incoming, &mut sender),
            (None, _) => Err(Errno::ENOTCONN),
        }?;
        if let (Some(details), Some(sender)) = (&mut incoming.details, sender) {
            if let Some(from) = self.state.lock().peer_name.address() {
                details.receipt.from = from;
            }
            report_sender(&self.base, sender, details);
        }
        Ok(len)
    }

    fn measure(&self, what: Measure) -> Result<usize> {
        if what == Measure::Unread && self.listener().is_some() {
            return Err(Errno::EINVAL);
        }
        Ok(self.end.get().map_or(0, |end| end.measure(what)))
    }

    fn fact(&self, level: u32, name: u32) -> Option<Result<Value>> {
        let state = self.state.lock();
        match (level, name) {
            (SOL_SOCKET, SO_ACCEPTCONN) => Some(Ok(integer(state.listener.is_some().into()))),
            (SOL_SOCKET, SO_PEERCRED) => Some(Ok(state.peer_credentials?.as_bytes().into())),
            _ => None,
        }
    }

    fn parcels(&self, visit: &mut dyn FnMut(Parcel)) {
        self.end.get().into_iter().for_each(|end| end.parcels(visit));
        self.listener().into_iter().for_each(|listener| listener.parcels(visit));
    }

    fn refresh(&self) {
        let state = self.state.lock();
        match (self.end.get(), &state.listener) {
            (Some(end), _) => end.refresh(),
            (_, Some(listener)) => listener.refresh(),
            _ => self.base.publish(PollEvents::empty(), || {
                state.shut.events() | PollEvents::WRITABLE | PollEvents::WRBAND | PollEvents::HUP
            }),
        }
    }

    fn close(&self, net: &Net) {
        let State { name, owns_name, listener, .. } = core::mem::take(&mut *self.state.lock());
        if owns_name {
            net.names.release(&name);
        }
        listener.into_iter().for_each(|listener| listener.close());
        self.end.get().into_iter().for_each(|end| end.close(false));
    }
}
