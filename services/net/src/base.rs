//! What every socket has, whatever its protocol: options, a pending error and a poll list.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU16, AtomicU32};

use tessera_interfaces::Result;
use tessera_interfaces::readiness::{self, ListId, PollEvents};
use tessera_interfaces::sockets::Parcel;
use tessera_runtime::account::{Charge, Kind};
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, thread};

use crate::options::Options;

/// About what a socket takes, without its buffers.
const SOCKET_BYTES: usize = 1024;

/// `socket`'s three arguments, with the protocol filled in.
#[derive(Clone, Copy)]
pub struct Class {
    pub family: u32,
    pub kind: u32,
    pub protocol: u32,
}

bitflags::bitflags! {
    /// The directions that have been shut down.
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub struct Shut: u8 {
        const READ = 1;
        const WRITE = 2;
    }
}

impl Shut {
    /// The same directions, as the other end sees them.
    pub fn mirrored(self) -> Self {
        Self::from_bits_truncate(self.bits() << 1 | self.bits() >> 1)
    }

    #[inline]
    pub fn events(self) -> PollEvents {
        let mut events = PollEvents::empty();
        events.set(PollEvents::READABLE | PollEvents::RDHUP, self.contains(Self::READ));
        events.set(PollEvents::HUP, self.is_all());
        events
    }
}

pub struct Base {
    pub class: Class,
    /// The user who made it.
    pub owner: u32,
    pub options: Options,
    /// It is the server's end of a connection that has not been accepted.
    pub unaccepted: AtomicBool,
    pub charge: Charge,
    /// It may have a keepsake.
    pub has_listened: AtomicBool,
    /// `SO_ERROR`.
    error: AtomicU16,
    list: AtomicU32,
    /// Parcels that will never be received, until `close` has handed them back.
    discarded: Mutex<Vec<Parcel>>,
}

impl Base {
    pub fn new(class: Class, owner: u32) -> Arc<Self> {
        let charge = Charge::to(thread::current(), Kind::Sockets, SOCKET_BYTES);
        Self::with(class, owner, Options::new(class), false, charge)
    }

    /// For a connection that this socket, a listener, has been offered.
    pub fn offspring(&self) -> Arc<Self> {
        let charge = self.charge.successor(Kind::Sockets, SOCKET_BYTES).unwrap_or_default();
        Self::with(self.class, self.owner, self.options.clone(), true, charge)
    }

    fn with(
        class: Class,
        owner: u32,
        options: Options,
        unaccepted: bool,
        charge: Charge,
    ) -> Arc<Self> {
        let (unaccepted, error, list) = (unaccepted.into(), 0.into(), 0.into());
        let (has_listened, discarded) = Default::default();
        Arc::new(Self {
            class,
            owner,
            options,
            unaccepted,
            charge,
            has_listened,
            error,
            list,
            discarded,
        })
    }

    pub fn set_error(&self, errno: Errno) {
        self.error.store(errno.0, Relaxed);
    }

    #[inline]
    pub fn has_error(&self) -> bool {
        self.error.load(Relaxed) != 0
    }

    /// Gives the pending error, once. The socket's readiness must then be published.
    pub fn take_error(&self) -> Result<()> {
        match self.error.swap(0, Relaxed) {
            0 => Ok(()),
            number => Err(Errno(number)),
        }
    }

    /// To stop publishing, set no list and then pass through the locks under which it happens.
    pub fn set_list(&self, list: ListId) {
        self.list.store(list.0, SeqCst);
    }

    pub fn list(&self) -> ListId {
        ListId(self.list.load(SeqCst))
    }

    #[inline]
    pub fn is_watched(&self) -> bool {
        self.list.load(SeqCst) != ListId::NONE.0
    }

    /// Tells whoever polls the socket. Call it under the lock that guards what `ready` reads.
    #[inline]
    pub fn publish(&self, renewed: PollEvents, ready: impl FnOnce() -> PollEvents) {
        let list = ListId(self.list.load(SeqCst));
        if list != ListId::NONE {
            let mut events = ready();
            if self.has_error() {
                events |= PollEvents::ERR;
            }
            readiness::publish(list, events, renewed);
        }
    }

    pub fn discard(&self, parcels: impl Iterator<Item = Parcel>) {
        self.discarded.lock().extend(parcels.filter(|parcel| *parcel != Parcel::NONE));
    }

    pub fn next_discarded(&self) -> Option<Parcel> {
        self.discarded.lock().pop()
    }
}
