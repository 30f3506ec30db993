//! A socket as an open file. net keeps the socket; the shim keeps the files that are in flight.

mod ioctl;
pub mod vector;

use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use linux_raw_sys::net::{AF_UNIX, SOCK_SEQPACKET, SOCK_STREAM};
use tessera_interfaces::files::IoFlags;
use tessera_interfaces::processes::Persona;
use tessera_interfaces::readiness::ListId;
use tessera_interfaces::recovery::{Until, call_again};
use tessera_interfaces::sockets::{
    Caller, Credentials, INTERRUPTED_FOR_GOOD, MessageFlags, Parcel, SocketId, Sockets,
};
use tessera_runtime::sync::Once;
use tessera_runtime::{Errno, Lease, LeaseMut, Peer};

use crate::file::{Object, OpenFile, checked_count};
use crate::signal::restart;
use crate::task::persona;
use crate::{Result, parcels};

pub static SOCKETS: Peer<dyn Sockets> = Peer::new();

/// Indexes of a persona's ids.
pub const REAL: usize = 0;
pub const EFFECTIVE: usize = 1;

pub struct Socket {
    pub id: SocketId,
    pub family: u32,
    pub kind: u32,
    /// The inode that it is bound to, held open so that no other gets its number.
    pub node: Once<Arc<OpenFile>>,
    /// It has been asked to listen, so it may outlast a restart of net.
    pub has_listened: AtomicBool,
    /// Dropping it has nothing left to do in net.
    pub closed: AtomicBool,
}

/// Whether the system file gives the shim no route to a net.
pub fn is_absent() -> bool {
    Peer::<dyn Sockets>::routes().next().is_none()
}

#[inline]
pub fn credentials(which: usize) -> Result<Credentials> {
    let Persona { pid, uids, gids, .. } = persona()?;
    let (uid, gid) = (uids[which].load(Relaxed), gids[which].load(Relaxed));
    Ok(Credentials { pid: pid.load(Relaxed), uid, gid })
}

pub fn caller() -> Result<Caller> {
    let capabilities = persona()?.capabilities.load(Relaxed);
    Ok(Caller { capabilities, ids: credentials(EFFECTIVE)?, padding: 0 })
}

/// The shim's code for the error of a call that may have waited.
#[inline]
pub fn after_wait(errno: Errno) -> Errno {
    if errno == INTERRUPTED_FOR_GOOD { restart::NEVER } else { errno }
}

#[inline]
fn waiting(nonblocking: bool) -> MessageFlags {
    if nonblocking { MessageFlags::DONTWAIT } else { MessageFlags::empty() }
}

impl OpenFile {
    #[inline]
    pub fn socket(&self) -> Result<&Socket> {
        self.object().ok_or(Errno::ENOTSOCK)
    }

    /// What a call on a socket gets from the file's `O_NONBLOCK`, and from `flags`.
    #[inline]
    pub fn message_flags(&self, flags: IoFlags) -> MessageFlags {
        waiting(self.nonblocking(flags))
    }
}

impl Socket {
    pub fn new(id: SocketId, family: u32, kind: u32) -> Self {
        parcels::note_life(id.incarnation());
        Self {
            id,
            family,
            kind,
            node: Once::new(),
            has_listened: false.into(),
            closed: false.into(),
        }
    }

    /// Makes a call that can be made twice. For a listener, it waits out net's restarts.
    #[inline]
    pub fn call<T>(&self, until: Until, mut call: impl FnMut(SocketId) -> Result<T>) -> Result<T> {
        match call(self.id) {
            Err(Errno::EIO) if self.has_listened.load(Relaxed) => {
                call_again::<dyn Sockets, T>(until, || call(self.id))
            }
            outcome => outcome,
        }
    }

    pub fn is_unix(&self) -> bool {
        self.family == AF_UNIX
    }

    /// Only a stream has no boundaries between messages, and only a stream raises `SIGPIPE`.
    pub fn is_stream(&self) -> bool {
        self.kind == SOCK_STREAM
    }

    pub fn is_datagram(&self) -> bool {
        !matches!(self.kind, SOCK_STREAM | SOCK_SEQPACKET)
    }

    /// Sends data and nothing else.
    #[inline]
    pub fn send(&self, from: Lease<'_>, flags: MessageFlags) -> Result<usize> {
        let Credentials { pid, uid, gid } = credentials(REAL)?;
        let sent = SOCKETS.write(self.id, from, flags, pid, uid, gid).map_err(after_wait)?;
        checked_count(sent, from.len())
    }

    /// Receives data, and closes any files that came with it.
    #[inline]
    pub fn receive(&self, into: LeaseMut<'_>, flags: MessageFlags) -> Result<usize> {
        let (len, parcel) = SOCKETS.read(self.id, into, flags).map_err(after_wait)?;
        if Parcel(parcel) != Parcel::NONE && !flags.contains(MessageFlags::PEEK) {
            parcels::discard(Parcel(parcel));
        }
        Ok(len)
    }
}

impl Object for Socket {
    fn read(&self, into: LeaseMut<'_>, nonblocking: bool) -> Result<usize> {
        if into.is_empty() { Ok(0) } else { self.receive(into, waiting(nonblocking)) }
    }

    fn write(&self, from: Lease<'_>, nonblocking: bool) -> Result<(usize, u32)> {
        Ok((self.send(from, waiting(nonblocking))?, 0))
    }

    fn publisher(&self) -> u32 {
        crate::poll_list::server_of::<dyn Sockets>()
    }

    fn watch(&self, list: ListId) -> Result<()> {
        self.call(Until::Done, |id| SOCKETS.watch(id, list))
    }

    fn ioctl(&self, command: u32, argument: u64, _: Lease<'_>, _: LeaseMut<'_>) -> Result<u64> {
        ioctl::serve(self, command, argument).map(|()| 0)
    }
}
