//! The connections that a listening socket has not yet accepted.

use alloc::collections::VecDeque;
use alloc::sync::Arc;

use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::{Address, MessageFlags, Parcel};
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::{Errno, budget};
use zerocopy::FromZeros;

use super::{End, Phase};
use crate::base::{Base, Shut};
use crate::keepsakes::Listening;
use crate::socket::Socket;
use crate::tcp::Connection;
use crate::wait::Patience;

/// The server's side of a new connection.
pub struct Arrival {
    pub socket: Arc<dyn Socket>,
    pub end: End,
}

/// A connection that can be accepted.
enum Ready {
    Local(Arrival),
    Remote(Arc<dyn Socket>, Arc<Connection>),
}

#[derive(Default)]
struct State {
    ready: VecDeque<Ready>,
    /// TCP: those that found the backlog full. Linux would have them try again later.
    waiting: VecDeque<Arrival>,
    backlog: usize,
    shut: Shut,
}

impl State {
    /// As in Linux, a backlog holds one more than its length.
    fn is_full(&self) -> bool {
        self.ready.len() > self.backlog
    }
}

pub struct Listener {
    pub base: Arc<Base>,
    state: Mutex<State>,
    arrived: Condvar,
    room: Condvar,
}

impl Listener {
    pub fn new(base: Arc<Base>) -> Arc<Self> {
        let (state, arrived, room) = Default::default();
        Arc::new(Self { base, state, arrived, room })
    }

    /// Lets waiting connections in, as far as there is room, and tells everyone of a change.
    fn settle(&self, mut state: MutexGuard<'_, State>, mut renewed: PollEvents) {
        while !state.is_full()
            && let Some(arrival) = state.waiting.pop_front()
        {
            if arrival.end.establish() {
                state.ready.push_back(Ready::Local(arrival));
                renewed |= PollEvents::READABLE;
            }
        }
        self.base.publish(renewed, || match state.ready.is_empty() {
            true => state.shut.events(),
            false => state.shut.events() | PollEvents::READABLE,
        });
        drop(state);
        self.room.notify_all();
        if !renewed.is_empty() {
            self.arrived.notify_all();
        }
    }

    pub fn refresh(&self) {
        self.settle(self.state.lock(), PollEvents::empty());
    }

    pub fn set_backlog(&self, backlog: usize) {
        let mut state = self.state.lock();
        state.backlog = backlog;
        self.settle(state, PollEvents::empty());
    }

    /// How many connections are ready, and the backlog.
    pub fn load(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.ready.len(), state.backlog)
    }

    /// The part of a keepsake that it has.
    pub fn describe(&self, name: Address) -> Listening {
        let state = self.state.lock();
        let (backlog, shut) = (state.backlog as u16, state.shut.bits());
        Listening { name, backlog, shut, ..Listening::new_zeroed() }
    }

    /// Unix: waits until an offer might succeed.
    pub fn await_room(&self, patience: &mut Patience<'_>) -> Result<()> {
        let mut state = self.state.lock();
        while state.is_full() && !state.shut.contains(Shut::READ) {
            patience.wait(&self.room, &mut state)?;
        }
        Ok(())
    }

    pub fn has_room(&self) -> bool {
        !self.state.lock().is_full()
    }

    /// Takes the lock, with memory for one more connection.
    fn make_room(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        if state.shut.contains(Shut::READ) {
            return Err(Errno::ECONNREFUSED);
        }
        budget::admit(0)?;
        state.ready.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
        Ok(state)
    }

    /// TCP: queues a connection from another machine, which opened because there [was room](Self::has_room).
    pub fn welcome(&self, socket: Arc<dyn Socket>, connection: Arc<Connection>) -> Result<()> {
        let mut state = self.make_room()?;
        state.ready.push_back(Ready::Remote(socket, connection));
        self.settle(state, PollEvents::READABLE);
        Ok(())
    }

    /// Queues a connection. If the backlog is full, one that is [waiting](Phase::Waiting) goes on
    /// doing so, and any other gives `EAGAIN`.
    pub fn offer(&self, arrival: Arrival) -> Result<()> {
        let mut state = self.make_room()?;
        if arrival.end.phase() == Phase::Waiting {
            if state.waiting.len() == state.waiting.capacity() {
                state.waiting.retain(|other| other.end.phase() == Phase::Waiting);
                let more = state.waiting.len() + 1;
                state.waiting.try_reserve(more).map_err(|_| Errno::ENOMEM)?;
            }
            state.waiting.push_back(arrival);
            self.settle(state, PollEvents::empty());
        } else if state.is_full() {
            return Err(Errno::EAGAIN);
        } else {
            state.ready.push_back(Ready::Local(arrival));
            self.settle(state, PollEvents::READABLE);
        }
        Ok(())
    }

    pub fn accept(&self, flags: MessageFlags) -> Result<Arc<dyn Socket>> {
        let mut patience = Patience::new(&self.base.options.receive_timeout, flags);
        let mut state = self.state.lock();
        loop {
            if let Some(ready) = state.ready.pop_front() {
                self.settle(state, PollEvents::empty());
                let (Ready::Local(Arrival { socket, .. }) | Ready::Remote(socket, _)) = ready;
                return Ok(socket);
            }
            if state.shut.contains(Shut::READ) && !flags.contains(MessageFlags::DONTWAIT) {
                return Err(Errno::EINVAL);
            }
            patience.wait(&self.arrived, &mut state)?;
        }
    }

    pub fn shut_down(&self, how: Shut) {
        let mut state = self.state.lock();
        state.shut |= how;
        self.settle(state, PollEvents::all());
    }

    /// Refuses new connections, and resets those that it holds.
    pub fn close(&self) {
        let mut state = self.state.lock();
        let State { ready, waiting, .. } = core::mem::take(&mut *state);
        state.shut = Shut::all();
        drop(state);
        self.arrived.notify_all();
        self.room.notify_all();
        for ready in ready.into_iter().chain(waiting.into_iter().map(Ready::Local)) {
            match ready {
                Ready::Local(Arrival { socket, end }) => {
                    end.close(true);
                    self.base.discard(core::iter::from_fn(|| socket.base().next_discarded()));
                }
                Ready::Remote(_, connection) => connection.close(true),
            }
        }
    }

    pub fn parcels(&self, visit: &mut dyn FnMut(Parcel)) {
        for ready in &self.state.lock().ready {
            if let Ready::Local(arrival) = ready {
                arrival.end.parcels(visit);
            }
        }
    }
}
