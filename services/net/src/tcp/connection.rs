//! A connection as threads share it: its lock, its timer, who waits on it, and what it holds.

use alloc::sync::Arc;
use core::ops::{Deref, DerefMut};

use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::{Errno, budget};

use super::control::{Control, Stage};
use super::segment::{Ends, Outlet};
use super::table::{Key, Table, Ticket};
use crate::Net;
use crate::base::Base;
use crate::inet::tcp::{Door, Hold};
use crate::ip::{Path, Stack};
use crate::timers::{Timed, Timer};

/// Beyond these, a connection that is closed is reset, and one that has ended is forgotten at once.
pub const MAX_ORPHANS: usize = 16_384;
pub const MAX_TIME_WAITS: usize = 4096;

pub struct State {
    control: Control,
    /// Its place in the table, until it is closed.
    key: Option<Key>,
    port: Option<Hold>,
    /// The listener that it is on its way to.
    pub door: Option<Door>,
    /// What it counts against while no socket has it: as half open, an orphan, or in TIME-WAIT.
    pub ticket: Option<Ticket>,
    rests: bool,
    /// It is in the table's list for the end of a batch.
    pub touched: bool,
}

impl Deref for State {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl DerefMut for State {
    fn deref_mut(&mut self) -> &mut Control {
        &mut self.control
    }
}

pub struct Connection {
    state: Mutex<State>,
    pub(super) readable: Condvar,
    /// Also for the end of the handshake, and of lingering.
    pub(super) writable: Condvar,
    timer: Timer,
    pub(super) table: Arc<Table>,
    pub(super) ip: Arc<Stack>,
}

pub type Guard<'a> = MutexGuard<'a, State>;

impl Connection {
    /// Enters a new connection in the table, unless its ends are in use.
    pub(super) fn new(
        table: &Arc<Table>,
        control: Control,
        port: Option<Hold>,
        door: Option<Door>,
    ) -> Option<Arc<Self>> {
        let (key, ip) = (table.key(control.outlet.ends), control.outlet.ip.clone());
        let (ticket, readable, writable, timer) = Default::default();
        let state =
            State { control, key: Some(key), port, door, ticket, rests: false, touched: false };
        let (state, table) = (Mutex::new(state), table.clone());
        let connection = Arc::new(Self { state, readable, writable, timer, table, ip });
        connection.table.insert(key, &connection).then_some(connection)
    }

    /// Calls another machine.
    pub fn open(
        net: &Net,
        base: &Arc<Base>,
        ends: Ends,
        path: Path,
        port: Hold,
    ) -> Result<Arc<Self>> {
        budget::admit(0).map_err(|_| Errno::ENOBUFS)?;
        let origin = net.tcp.origin(&ends, net.ip.timers.now());
        let control = Control::new(base.clone(), Outlet::new(&net.ip, ends, path), origin);
        let connection =
            Self::new(&net.tcp, control, Some(port), None).ok_or(Errno::EADDRNOTAVAIL)?;
        connection.change(|state| state.greet());
        Ok(connection)
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_> {
        let mut state = self.state.lock();
        state.now = self.ip.timers.now();
        state
    }

    /// Looks at it without changing it.
    pub fn inspect<R>(&self, look: impl FnOnce(&Control) -> R) -> R {
        look(&self.lock())
    }

    /// Makes a change from a call, and sends what follows from it.
    pub fn change<R>(self: &Arc<Self>, body: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.lock();
        let result = body(&mut state);
        self.settle(state);
        self.ip.flush();
        result
    }

    /// Ends every change: queues what is due, sets the timer, and tells those who wait.
    pub(super) fn settle(self: &Arc<Self>, mut state: Guard<'_>) {
        state.transmit();
        if state.stage != Stage::Open {
            self.wind_down(&mut state);
        }
        state.trim();
        self.ip.timers.set(self, state.deadline());
        let news = core::mem::take(&mut state.news);
        state.base.publish(news, || state.ready());
        let wake_writers = news.is_all() || state.is_writable();
        drop(state);
        if news.contains(PollEvents::READABLE) {
            self.readable.notify_all();
        }
        if wake_writers {
            self.writable.notify_all();
        }
    }

    /// Gives up what a connection that has ended no longer needs.
    fn wind_down(&self, state: &mut State) {
        if state.stage == Stage::TimeWait && !core::mem::replace(&mut state.rests, true) {
            state.ticket = self.table.time_waits.take(MAX_TIME_WAITS);
            if state.ticket.is_none() {
                state.end(None);
            }
        }
        if state.stage == Stage::Closed
            && let Some(key) = state.key.take()
        {
            self.table.remove(&key);
            self.ip.timers.cancel(&self.timer);
            (state.port, state.door, state.ticket) = (None, None, None);
        }
    }
}

impl Timed for Connection {
    fn timer(&self) -> &Timer {
        &self.timer
    }

    fn expire(self: Arc<Self>, _: &Net) {
        let mut state = self.lock();
        state.expire();
        self.settle(state);
    }
}
