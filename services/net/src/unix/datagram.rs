//! Unix datagram sockets.
//!
//! A message counts against its sender's buffer until it is received, and a receiver takes only so
//! many from sockets other than its own peer. So whether a socket is writable depends on others,
//! which keep what it needs in atomics, and refresh it with no lock held.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use linux_raw_sys::net::{AF_UNSPEC, SO_PEERCRED, SOCK_DGRAM, SOL_SOCKET};
use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::{Address, Caller, Credentials, MessageFlags, Parcel, Whose};
use tessera_runtime::Errno;
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::transfer::Retries;
use zerocopy::IntoBytes;

use super::names::{Name, Target};
use super::{check_message, report_sender};
use crate::Net;
use crate::base::{Base, Shut};
use crate::options::{Opt, Value};
use crate::queue::{Queue, RECORD_COST};
use crate::socket::{Incoming, Measure, Outgoing, Socket};
use crate::stream::Tag;
use crate::timestamp::Timestamp;
use crate::wait::Patience;

/// Linux's default `net.unix.max_dgram_qlen`. A queue holds one more.
const QUEUE_LENGTH: usize = 10;

#[derive(Clone)]
struct Header {
    tag: Tag,
    from: Name,
    payer: Arc<Datagram>,
    arrived: Timestamp,
}

#[derive(Default)]
struct State {
    name: Name,
    peer: Option<Arc<Datagram>>,
    /// The sockets that have connected to this one. Some may have left.
    clients: Vec<Weak<Datagram>>,
    inbox: Queue<Header>,
    /// For one of a pair.
    creator: Option<Credentials>,
    shut: Shut,
    closed: bool,
}

pub struct Datagram {
    base: Arc<Base>,
    state: Mutex<State>,
    /// The cost of its messages in others' queues.
    owed: AtomicUsize,
    /// Its queue is too long to take more, but from `peer_address`.
    full: AtomicBool,
    peer_address: AtomicUsize,
    readable: Condvar,
    /// Its own queue has room, or it owes less.
    room: Condvar,
}

impl Datagram {
    pub fn new(base: Arc<Base>) -> Arc<Self> {
        let (state, owed, full, peer_address, readable, room) = Default::default();
        Arc::new(Self { base, state, owed, full, peer_address, readable, room })
    }

    pub fn pair(bases: [Arc<Base>; 2], creator: Credentials) -> [Arc<Self>; 2] {
        let pair = bases.map(Self::new);
        for (own, other) in [(&pair[0], &pair[1]), (&pair[1], &pair[0])] {
            let mut state = own.state.lock();
            own.set_peer(&mut state, Some(other.clone()));
            state.clients.push(Arc::downgrade(other));
            state.creator = Some(creator);
        }
        pair
    }

    fn set_peer(&self, state: &mut State, peer: Option<Arc<Self>>) -> Option<Arc<Self>> {
        self.peer_address.store(peer.as_ref().map_or(0, |peer| Arc::as_ptr(peer).addr()), SeqCst);
        core::mem::replace(&mut state.peer, peer)
    }

    fn has_peer(&self, other: &Self) -> bool {
        self.peer_address.load(SeqCst) == ptr::from_ref(other).addr()
    }

    fn is_full_for(&self, sender: &Self) -> bool {
        self.full.load(SeqCst) && !self.has_peer(sender)
    }

    fn owes_little(&self, owed: usize) -> bool {
        owed * 4 <= self.base.options.size(Opt::SendBuffer)
    }

    fn publish(&self, state: &State, renewed: PollEvents) {
        self.base.publish(renewed, || {
            let mut events = state.shut.events();
            if !state.inbox.is_empty() {
                events |= PollEvents::READABLE;
            }
            let blocked = state.peer.as_ref().is_some_and(|peer| peer.is_full_for(self));
            if self.owes_little(self.owed.load(SeqCst)) && !blocked {
                events |= PollEvents::WRITABLE | PollEvents::WRBAND;
            }
            events
        });
    }

    /// Ends a change to the queue, and tells the clients if it has become full or stopped being so.
    fn settle(&self, mut state: MutexGuard<'_, State>, renewed: PollEvents) {
        self.publish(&state, renewed);
        let full = state.inbox.records().len() > QUEUE_LENGTH;
        if full == self.full.load(Relaxed) {
            return;
        }
        self.full.store(full, SeqCst);
        state.clients.retain(|client| client.strong_count() != 0);
        let clients = state.clients.iter().filter_map(Weak::upgrade);
        let watched: Vec<_> = clients.filter(|client| client.base.is_watched()).collect();
        drop(state);
        self.room.notify_all();
        watched.iter().for_each(|client| client.refresh());
    }

    /// A message of `len` bytes has left a queue. No lock may be held.
    fn repay(&self, len: usize) {
        let before = self.owed.fetch_sub(len + RECORD_COST, SeqCst);
        if !self.owes_little(before) && self.owes_little(before - len - RECORD_COST) {
            self.refresh();
        }
    }

    /// Drops every message, and returns whether there was one.
    fn purge(&self, mut state: MutexGuard<'_, State>) -> bool {
        let inbox = core::mem::take(&mut state.inbox);
        self.settle(state, PollEvents::empty());
        self.base.discard(inbox.records().iter().map(|record| record.tag.tag.parcel));
        inbox.records().iter().for_each(|record| record.tag.payer.repay(record.len));
        !inbox.is_empty()
    }

    fn find(net: &Net, address: &Address) -> Result<Arc<Self>> {
        match net.names.find(SOCK_DGRAM, address)? {
            Target::Datagram(socket) => Ok(socket),
            Target::Connected(_) => Err(Errno::EPROTOTYPE),
        }
    }

    /// Refuses a `sender` that this socket cannot hear from.
    fn admit(&self, state: &State, sender: &Self) -> Result<()> {
        match &state.peer {
            _ if state.closed => Err(Errno::ECONNREFUSED),
            Some(_) if !self.has_peer(sender) => Err(Errno::EPERM),
            _ => Ok(()),
        }
    }

    /// A socket that passes credentials needs a name to go with them.
    fn name_if_needed(self: &Arc<Self>, net: &Net, state: &mut State) -> Result<()> {
        if self.base.options.has(Opt::PassCredentials) && !state.name.is_set() {
            net.names.autobind(&mut state.name, SOCK_DGRAM, Target::Datagram(self.clone()))?;
        }
        Ok(())
    }

    fn deliver(
        &self,
        sender: &Arc<Self>,
        from: Name,
        message: &Outgoing<'_>,
        patience: &mut Patience<'_>,
    ) -> Result<()> {
        let (mut state, mut retries) = (self.state.lock(), Retries::default());
        loop {
            self.admit(&state, sender)?;
            if state.shut.contains(Shut::READ) {
                return Err(Errno::EPIPE);
            }
            if self.is_full_for(sender) {
                patience.wait(&self.room, &mut state)?;
                continue;
            }
            let header = || Header {
                tag: Tag::new(message, &sender.base, &self.base),
                from: from.clone(),
                payer: sender.clone(),
                arrived: Timestamp::for_socket(&self.base),
            };
            let Some(miss) = state.inbox.push(message.data, header)? else { break };
            MutexGuard::unlocked(&mut state, || miss.mend_source(message.data, &mut retries))?;
        }
        let cost = message.data.len() + RECORD_COST;
        let before = sender.owed.fetch_add(cost, SeqCst);
        self.settle(state, PollEvents::READABLE);
        self.readable.notify_all();
        if sender.owes_little(before) && !sender.owes_little(before + cost) {
            sender.refresh();
        }
        Ok(())
    }
}

impl Socket for Datagram {
    fn base(&self) -> &Base {
        &self.base
    }

    fn bind(self: Arc<Self>, net: &Net, address: &Address, _: &Caller) -> Result<()> {
        let target = Target::Datagram(self.clone());
        net.names.bind(&mut self.state.lock().name, SOCK_DGRAM, address, target)
    }

    fn connect(
        self: Arc<Self>,
        net: &Net,
        to: &Address,
        _: &Caller,
        _: MessageFlags,
    ) -> Result<()> {
        let peer = (to.family()? != AF_UNSPEC).then(|| Self::find(net, to)).transpose()?;
        if let Some(peer) = &peer {
            self.name_if_needed(net, &mut self.state.lock())?;
            let (mut state, own) = (peer.state.lock(), Arc::downgrade(&self));
            peer.admit(&state, &self)?;
            state.clients.retain(|client| client.strong_count() != 0 && !client.ptr_eq(&own));
            state.clients.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
            state.clients.push(own);
        }
        let mut state = self.state.lock();
        let old = self.set_peer(&mut state, peer);
        self.publish(&state, PollEvents::empty());
        // What the old peer sent is lost, and it is told so.
        if let Some(old) = old.filter(|old| !self.has_peer(old))
            && self.purge(state)
            && old.has_peer(&self)
        {
            old.base.set_error(Errno::ECONNRESET);
            old.refresh();
        }
        Ok(())
    }

    fn shutdown(&self, how: Shut) -> Result<()> {
        self.state.lock().shut |= how;
        self.refresh();
        Ok(())
    }

    fn name(&self, whose: Whose) -> Result<Address> {
        if whose == Whose::Own {
            return Ok(self.state.lock().name.shown());
        }
        let peer = self.state.lock().peer.clone();
        peer.ok_or(Errno::ENOTCONN)?.name(Whose::Own)
    }

    fn send(self: Arc<Self>, net: &Net, message: &Outgoing<'_>) -> Result<usize> {
        let mut patience = Patience::new(&self.base.options.send_timeout, message.flags);
        let mut state = self.state.lock();
        if message.to.is_none() && state.peer.is_none() {
            return Err(Errno::ENOTCONN);
        }
        self.name_if_needed(net, &mut state)?;
        check_message(&self.base, message)?;
        loop {
            if self.base.has_error() {
                self.base
                    .take_error()
                    .inspect_err(|_| self.publish(&state, PollEvents::empty()))?;
            }
            if state.shut.contains(Shut::WRITE) {
                return Err(Errno::EPIPE);
            }
            if self.owed.load(SeqCst) < self.base.options.size(Opt::SendBuffer) {
                break;
            }
            patience.wait(&self.room, &mut state)?;
        }
        let (from, peer) = (state.name.clone(), state.peer.clone());
        drop(state);
        let target = message.to.map_or(peer.ok_or(Errno::ENOTCONN), |to| Self::find(net, to))?;
        let outcome = target.deliver(&self, from, message, &mut patience);
        if outcome == Err(Errno::ECONNREFUSED) {
            let mut state = self.state.lock();
            if self.has_peer(&target) {
                self.set_peer(&mut state, None);
                self.purge(state);
            }
        }
        outcome.map(|()| message.data.len())
    }

    fn receive(&self, incoming: &mut Incoming<'_>) -> Result<usize> {
        let flags = incoming.flags;
        if flags.contains(MessageFlags::OOB) {
            return Err(Errno::EOPNOTSUPP);
        }
        let mut patience = Patience::new(&self.base.options.receive_timeout, flags);
        let (mut state, mut retries) = (self.state.lock(), Retries::default());
        let message = loop {
            if self.base.has_error() {
                self.base
                    .take_error()
                    .inspect_err(|_| self.publish(&state, PollEvents::empty()))?;
            }
            match state.inbox.take(&mut incoming.data, flags) {
                Some(Ok(message)) => break message,
                Some(Err(miss)) => MutexGuard::unlocked(&mut state, || {
                    miss.mend_target(&mut incoming.data, &mut retries)
                })?,
                None if state.shut.contains(Shut::READ)
                    && !flags.contains(MessageFlags::DONTWAIT) =>
                {
                    return Ok(0);
                }
                None => patience.wait(&self.readable, &mut state)?,
            }
        };
        self.settle(state, PollEvents::empty());
        let Header { tag, from, payer, arrived } = &message.tag;
        if !flags.contains(MessageFlags::PEEK) {
            payer.repay(message.len);
        }
        if let Some(details) = &mut incoming.details {
            from.address().into_iter().for_each(|from| details.receipt.from = from);
            arrived.report(&self.base, &mut details.control);
            report_sender(&self.base, tag.sender, details);
        }
        incoming.parcel = tag.parcel;
        Ok(incoming.length_of(&message))
    }

    fn measure(&self, what: Measure) -> Result<usize> {
        Ok(match what {
            Measure::Unread => self.state.lock().inbox.next_len(),
            Measure::Unsent => self.owed.load(Relaxed),
            Measure::AtMark => 0,
        })
    }

    fn fact(&self, level: u32, name: u32) -> Option<Result<Value>> {
        let creator = self.state.lock().creator?;
        ((level, name) == (SOL_SOCKET, SO_PEERCRED)).then(|| Ok(creator.as_bytes().into()))
    }

    fn parcels(&self, visit: &mut dyn FnMut(Parcel)) {
        self.state.lock().inbox.records().iter().for_each(|record| visit(record.tag.tag.parcel));
    }

    fn refresh(&self) {
        self.publish(&self.state.lock(), PollEvents::empty());
        self.readable.notify_all();
        self.room.notify_all();
    }

    fn close(&self, net: &Net) {
        let mut state = self.state.lock();
        if !core::mem::replace(&mut state.closed, true) {
            net.names.release(&state.name);
        }
        self.set_peer(&mut state, None);
        self.purge(state);
    }
}
