//! What a socket does with its connection.

use alloc::sync::Arc;

use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::MessageFlags;
use tessera_runtime::sync::Condvar;
use tessera_runtime::transfer::{Retries, partial};
use tessera_runtime::{Errno, Wait, time};

use super::Connection;
use super::connection::{Guard, MAX_ORPHANS};
use super::control::Stage;
use crate::base::{Base, Shut};
use crate::options::Opt;
use crate::queue::Miss;
use crate::socket::{Incoming, Measure, Outgoing};
use crate::timers::SECOND;
use crate::wait::Patience;

/// Gives the pending error, unless the call has moved something already.
#[cold]
fn take_error(state: &Guard<'_>, has_moved: bool) -> Result<()> {
    if has_moved {
        return Ok(());
    }
    state
        .base
        .take_error()
        .inspect_err(|_| state.base.publish(PollEvents::empty(), || state.ready()))
}

impl Connection {
    #[inline]
    fn wait(&self, patience: &mut Patience<'_>, on: &Condvar, state: &mut Guard<'_>) -> Result<()> {
        patience.wait(on, state).map(|()| state.now = self.ip.timers.now())
    }

    /// Waits until the handshake has ended, and says whether it succeeded.
    pub fn await_answer(&self, base: &Base, flags: MessageFlags) -> Result<bool> {
        let (mut patience, mut state) =
            (Patience::new(&base.options.send_timeout, flags), self.lock());
        while state.is_opening() {
            self.wait(&mut patience, &self.writable, &mut state)?;
        }
        Ok(state.opened)
    }

    pub fn send(self: &Arc<Self>, base: &Base, message: &Outgoing<'_>) -> Result<usize> {
        let &Outgoing { data, flags, .. } = message;
        if flags.contains(MessageFlags::OOB) {
            return Err(Errno::EOPNOTSUPP);
        }
        let (mut done, mut retries) = (0, Retries::default());
        let mut patience = Patience::new(&base.options.send_timeout, flags);
        let continued = flags.contains(MessageFlags::CONTINUED);
        let stop = |done, errno| if continued { Ok(done) } else { partial(done, errno) };
        let mut state = self.lock();
        loop {
            if state.shut.contains(Shut::WRITE) {
                take_error(&state, continued || done != 0)?;
                return stop(done, Errno::EPIPE);
            }
            let room = state.room();
            if room == 0 && (!data.is_empty() || state.is_opening()) {
                // Memory may have run short since this was last published.
                base.publish(PollEvents::empty(), || state.ready());
                match self.wait(&mut patience, &self.writable, &mut state) {
                    Ok(()) => continue,
                    Err(errno) => return stop(done, errno),
                }
            }
            let len = state.reserve(room.min(data.len() - done));
            if len == 0 && !data.is_empty() {
                return stop(done, Errno::ENOBUFS);
            }
            let copied = state.write(data.slice(done, len), flags.contains(MessageFlags::MORE));
            let miss = Miss::check(done, copied, len);
            done += copied;
            self.settle(state);
            self.ip.flush();
            match miss.map(|miss| miss.mend_source(data, &mut retries)) {
                Some(Err(errno)) => return stop(done, errno),
                None if done == data.len() => return Ok(done),
                _ => state = self.lock(),
            }
        }
    }

    pub fn receive(self: &Arc<Self>, base: &Base, incoming: &mut Incoming<'_>) -> Result<usize> {
        let (flags, wanted) = (incoming.flags, incoming.data.len());
        if flags.contains(MessageFlags::OOB) {
            return Err(Errno::EINVAL);
        }
        let (peek, discard) =
            (flags.contains(MessageFlags::PEEK), flags.contains(MessageFlags::TRUNC));
        let continued = flags.contains(MessageFlags::CONTINUED);
        let stop = |done, errno| if continued { Ok(done) } else { partial(done, errno) };
        let enough = incoming.enough(&base.options);
        let (mut done, mut retries) = (0, Retries::default());
        let mut patience = Patience::new(&base.options.receive_timeout, flags);
        let mut state = self.lock();
        loop {
            // A peek leaves what it has seen in the ring.
            let there = state.unread().saturating_sub(if peek { done } else { 0 });
            if there == 0 {
                // The orderly end of the data is reported before a later reset.
                if state.is_finished() {
                    return Ok(done);
                }
                if state.shut.contains(Shut::READ) {
                    return take_error(&state, continued || done != 0).map(|()| done);
                }
                match self.wait(&mut patience, &self.readable, &mut state) {
                    Ok(()) => continue,
                    Err(errno) => return stop(done, errno),
                }
            }
            let into = incoming.data.slice(done, there);
            let len = into.len();
            let copied = match peek {
                true if discard => len,
                true => state.peek(done, into),
                false => state.read(into, discard),
            };
            let miss = Miss::check(done, copied, len);
            done += copied;
            self.settle(state);
            self.ip.flush();
            match miss.map(|miss| miss.mend_target(&mut incoming.data, &mut retries)) {
                Some(Err(errno)) => return stop(done, errno),
                None if done >= enough || done == wanted => return Ok(done),
                _ => state = self.lock(),
            }
        }
    }

    pub fn measure(&self, what: Measure) -> usize {
        self.inspect(|control| match what {
            Measure::Unread => control.unread(),
            Measure::Unsent => control.queued(),
            Measure::AtMark => 0,
        })
    }

    /// Takes up a change of options. Setting `TCP_NODELAY` or clearing `TCP_CORK` also pushes.
    pub fn configure(self: &Arc<Self>, changed: Opt) {
        self.change(|state| {
            state.configure();
            let options = &state.base.options;
            match changed {
                Opt::NoDelay if options.has(Opt::NoDelay) => state.push(),
                Opt::Cork if !options.has(Opt::Cork) => state.push(),
                _ => {}
            }
        });
    }

    /// Parts it from its socket. It goes on until the peer has everything, unless it is `abrupt`.
    pub fn close(self: &Arc<Self>, abrupt: bool) {
        self.change(|state| {
            if state.stage == Stage::Open {
                state.ticket = self.table.orphans.take(MAX_ORPHANS);
            }
            if abrupt || state.ticket.is_none() {
                state.abort(None);
            }
            state.orphan();
        });
    }

    /// After `close`, leaves the socket's error and readiness alone, because the socket lives on.
    pub fn detach(&self) {
        let mut state = self.lock();
        state.base = state.base.offspring();
    }

    /// After `close`, waits up to `seconds` for the peer to acknowledge all that was sent.
    pub fn linger(&self, seconds: u32) {
        let (deadline, mut state) = (time::now().after(u64::from(seconds) * SECOND), self.lock());
        while state.stage == Stage::Open
            && !state.is_delivered()
            && self.writable.wait(&mut state, Wait::Interruptible, deadline).is_ok()
        {}
    }
}
