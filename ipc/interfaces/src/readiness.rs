//! What open files are ready for. The shim keeps a *poll list* for each file that has been polled,
//! and the file's server writes its readiness to that list's token, so polling makes no call.
//!
//! A server needs the `events` grant and a route to [`Readiness`].

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tessera_runtime::abi::token::{Record, Table};
use tessera_runtime::{Errno, Peer, info, interface, token, word};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Result;

bitflags::bitflags! {
    /// `POLL*`, which are also the low bits of `EPOLL*`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PollEvents: u16 {
        const IN = 0x1;
        const PRI = 0x2;
        const OUT = 0x4;
        const ERR = 0x8;
        const HUP = 0x10;
        const NVAL = 0x20;
        const RDNORM = 0x40;
        const RDBAND = 0x80;
        const WRNORM = 0x100;
        const WRBAND = 0x200;
        const RDHUP = 0x2000;

        const READABLE = Self::IN.bits() | Self::RDNORM.bits();
        const WRITABLE = Self::OUT.bits() | Self::WRNORM.bits();
    }
}

/// `struct pollfd`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Watch {
    pub fd: i32,
    pub wanted: u16,
    pub ready: u16,
}

/// A poll list, and the index of its [`ListRecord`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ListId(pub u32);

impl ListId {
    /// Watching with this only asks what the file is ready for now.
    pub const NONE: Self = Self(0);
}

word!(flags PollEvents);
word!(newtype ListId);

/// Each side stores its own field and then loads the other's, so a change is never missed.
#[repr(C)]
#[derive(FromBytes)]
pub struct ListRecord {
    /// The server's: what the file is ready for, and from bit 16 on its own domain.
    pub ready: AtomicU32,
    /// The shim's: the events that someone must be told of.
    pub wanted: AtomicU32,
}

impl ListRecord {
    /// What the shim puts in `ready` while the server, `domain`, restarts.
    pub const fn paused(domain: u32) -> u32 {
        1 << 31 | domain << 16
    }
}

/// For a server that has just restarted: whether it was publishing to `list`, which still waits for it.
pub fn was_mine(list: ListId) -> bool {
    let paused = ListRecord::paused(info().id);
    token::record::<ListRecord>(list.0).is_some_and(|record| record.ready.load(SeqCst) == paused)
}

impl Record for ListRecord {
    const TABLE: Table = Table::Events;
}

/// Served by the shim. A server may hold its own locks: the only call that the shim makes from it is
/// [`Files::signal_owner`](crate::files::Files::signal_owner), for a pipe, device or socket.
#[interface("readiness")]
pub trait Readiness {
    /// Wakes those who wait on `list` for any of `events`.
    fn announce(&self, list: ListId, events: PollEvents) -> Result<()>;
}

static SHIM: Peer<dyn Readiness> = Peer::new();

/// Says what a file is `ready` for now. `renewed` are events that count as having happened even if
/// they were set already, as when more data arrives: edge-triggered `epoll` reports those.
#[inline]
pub fn publish(list: ListId, ready: PollEvents, renewed: PollEvents) {
    let Some(record) = token::record::<ListRecord>(list.0) else { return };
    let before = record.ready.swap(info().id << 16 | u32::from(ready.bits()), SeqCst) as u16;
    let happened = ready.bits() & (renewed.bits() | !before);
    if happened & record.wanted.load(SeqCst) as u16 != 0 {
        let _ = SHIM.announce(list, PollEvents::from_bits_retain(happened));
    }
}

/// The lists that watch one object, each with the end or view `T` that it watches. It lives under
/// the object's lock, and the server calls [`publish`](Self::publish) after *every* change that may
/// alter readiness, in either direction.
pub struct Watchers<T = ()>(Vec<(ListId, T)>);

impl<T> Default for Watchers<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Watchers<T> {
    /// The body of a `watch` method: starts or, without `on`, stops. Returns `ready`.
    pub fn set(
        &mut self,
        list: ListId,
        on: bool,
        view: T,
        ready: PollEvents,
    ) -> Result<PollEvents> {
        if !on {
            self.0.retain(|(other, _)| *other != list);
        } else if list != ListId::NONE {
            token::record::<ListRecord>(list.0).ok_or(Errno::EACCES)?;
            self.0.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
            self.0.push((list, view));
            publish(list, ready, PollEvents::empty());
        }
        Ok(ready)
    }

    /// As [`publish`], for each list.
    #[inline]
    pub fn publish(&self, renewed: PollEvents, ready: impl Fn(&T) -> PollEvents) {
        for (list, view) in &self.0 {
            publish(*list, ready(view), renewed);
        }
    }
}
