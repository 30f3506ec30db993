//! `NETLINK_ROUTE` sockets, which show and change links, addresses, routes and neighbours.

mod addresses;
mod links;
mod message;
mod neighbours;
mod requests;
mod routes;

use alloc::collections::BTreeSet;
use alloc::sync::Arc;

use linux_raw_sys::general::CAP_NET_ADMIN;
use linux_raw_sys::net::{AF_NETLINK, AF_UNSPEC, SOCK_DGRAM, SOCK_RAW};
use linux_raw_sys::netlink::NETLINK_ROUTE;
use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_interfaces::sockets::{Address, Caller, MessageFlags, Whose};
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::transfer::{Retries, room_for};
use tessera_runtime::{Errno, Lease};
use zerocopy::{FromBytes, IntoBytes};

use crate::Net;
use crate::base::{Base, Class};
use crate::options::Opt;
use crate::queue::Queue;
use crate::socket::{Incoming, Measure, Outgoing, Socket};
use crate::unix::check_message;
use crate::wait::Patience;

/// The id of net itself, which Linux gives to the kernel.
const KERNEL: u32 = 0;

/// The ids that sockets have.
#[derive(Default)]
pub struct Ids(Mutex<BTreeSet<u32>>);

#[derive(Default)]
struct State {
    /// 0 until it is bound.
    id: u32,
    /// The groups whose news it would get. None is ever sent.
    groups: u32,
    inbox: Queue<()>,
}

struct Netlink {
    base: Arc<Base>,
    /// Whoever made it had `CAP_NET_ADMIN`.
    may_change: bool,
    state: Mutex<State>,
    readable: Condvar,
}

pub fn create(kind: u32, protocol: u32, caller: &Caller) -> Result<Arc<dyn Socket>> {
    if !matches!(kind, SOCK_RAW | SOCK_DGRAM) {
        return Err(Errno::ESOCKTNOSUPPORT);
    }
    if protocol != NETLINK_ROUTE {
        return Err(Errno::EPROTONOSUPPORT);
    }
    let base = Base::new(Class { family: AF_NETLINK, kind, protocol }, caller.ids.uid);
    let may_change = caller.is_capable(CAP_NET_ADMIN);
    Ok(Arc::new(Netlink { base, may_change, state: Mutex::default(), readable: Condvar::new() }))
}

/// A `sockaddr_nl`.
fn encode(id: u32, groups: u32) -> Address {
    Address::of(&[[AF_NETLINK, id, groups].as_bytes()])
}

fn decode(address: &Address) -> Result<(u32, u32)> {
    match <[u32; 3]>::read_from_prefix(address.bytes()) {
        Ok(([_, id, groups], _)) if address.family()? == AF_NETLINK => Ok((id, groups)),
        _ => Err(Errno::EINVAL),
    }
}

/// Sockets cannot talk to each other.
fn check_target(address: &Address) -> Result<()> {
    if decode(address)? == (KERNEL, 0) { Ok(()) } else { Err(Errno::ECONNREFUSED) }
}

impl State {
    /// Takes the id of the process if that is free, and otherwise a negative one, as Linux does.
    fn autobind(&mut self, net: &Net, pid: u32) {
        if self.id == 0 {
            let mut ids = net.netlink_ids.0.lock();
            let mut candidates = [pid].into_iter().chain((1..-4096_i32 as u32).rev());
            self.id = candidates.find(|&id| id != KERNEL && ids.insert(id)).unwrap_or_default();
        }
    }
}

impl Netlink {
    fn publish(&self, state: &State, renewed: PollEvents) {
        let always = PollEvents::WRITABLE | PollEvents::WRBAND;
        let waiting =
            if state.inbox.is_empty() { PollEvents::empty() } else { PollEvents::READABLE };
        self.base.publish(renewed, || always | waiting);
    }
}

impl Socket for Netlink {
    fn base(&self) -> &Base {
        &self.base
    }

    fn bind(self: Arc<Self>, net: &Net, address: &Address, caller: &Caller) -> Result<()> {
        let (mut state, (id, groups)) = (self.state.lock(), decode(address)?);
        match state.id {
            0 if id == 0 => state.autobind(net, caller.ids.pid),
            0 if net.netlink_ids.0.lock().insert(id) => state.id = id,
            0 => return Err(Errno::EADDRINUSE),
            own if own != id => return Err(Errno::EINVAL),
            _ => {}
        }
        state.groups = groups;
        Ok(())
    }

    fn connect(
        self: Arc<Self>,
        net: &Net,
        to: &Address,
        by: &Caller,
        _: MessageFlags,
    ) -> Result<()> {
        if to.family()? != AF_UNSPEC {
            check_target(to)?;
            self.state.lock().autobind(net, by.ids.pid);
        }
        Ok(())
    }

    fn name(&self, whose: Whose) -> Result<Address> {
        let state = self.state.lock();
        Ok(if whose == Whose::Own { encode(state.id, state.groups) } else { encode(KERNEL, 0) })
    }

    fn send(self: Arc<Self>, net: &Net, message: &Outgoing<'_>) -> Result<usize> {
        check_message(&self.base, message)?;
        message.to.map_or(Ok(()), check_target)?;
        let mut requests = room_for(message.data.len())?;
        requests.resize(message.data.len(), 0);
        message.data.read_exact(&mut requests)?;
        let mut state = self.state.lock();
        state.autobind(net, message.sender.pid);
        let (mut rest, asker) = (&requests[..], (state.id, self.may_change));
        // A dump that has begun goes in whole, however long.
        let limit = self.base.options.size(Opt::ReceiveBuffer);
        while let has_room = state.inbox.cost() <= limit
            && requests::serve_next(&net.ip, &mut rest, asker, |reply| {
                if !has_room || state.inbox.push(Lease::new(reply), || ()).is_err() {
                    self.base.set_error(Errno::ENOBUFS);
                }
            })
        {}
        self.publish(&state, PollEvents::READABLE);
        self.readable.notify_all();
        Ok(requests.len())
    }

    fn receive(&self, incoming: &mut Incoming<'_>) -> Result<usize> {
        let mut patience = Patience::new(&self.base.options.receive_timeout, incoming.flags);
        let (mut state, mut retries) = (self.state.lock(), Retries::default());
        self.base.take_error().inspect_err(|_| self.publish(&state, PollEvents::empty()))?;
        let message = loop {
            match state.inbox.take(&mut incoming.data, incoming.flags) {
                Some(Ok(message)) => break message,
                Some(Err(miss)) => MutexGuard::unlocked(&mut state, || {
                    miss.mend_target(&mut incoming.data, &mut retries)
                })?,
                None => patience.wait(&self.readable, &mut state)?,
            }
        };
        self.publish(&state, PollEvents::empty());
        if let Some(details) = &mut incoming.details {
            details.receipt.from = encode(KERNEL, 0);
        }
        Ok(incoming.length_of(&message))
    }

    fn measure(&self, _: Measure) -> Result<usize> {
        Err(Errno::ENOTTY)
    }

    fn refresh(&self) {
        self.publish(&self.state.lock(), PollEvents::empty());
    }

    fn close(&self, net: &Net) {
        let id = core::mem::take(&mut self.state.lock().id);
        net.netlink_ids.0.lock().remove(&id);
    }
}
