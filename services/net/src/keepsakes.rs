//! What outlasts a restart: each listening socket, with its name, options and poll list, under the id that
//! its owner has. Its connections do not.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNIX};
use tessera_interfaces::Result;
use tessera_interfaces::readiness::{self, ListId};
use tessera_interfaces::recovery::{MAX_KEEPSAKE, Shelf};
use tessera_interfaces::sockets::{Address, Caller, Credentials, SocketId};
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::{Base, Class, Shut};
use crate::inet::tcp::Tcp;
use crate::options::Snapshot;
use crate::socket::Socket;
use crate::{Net, unix};

static SHELF: Shelf = Shelf::of::<Net>();
/// Held from looking at a socket until init has what was seen. Taken before any other lock.
static ORDER: Mutex<()> = Mutex::new(());

/// A protocol's part of a listening socket.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct Listening {
    pub name: Address,
    /// Unix: what its peers are told.
    pub credentials: Credentials,
    pub backlog: u16,
    /// Unix: the bits of a [`Shut`].
    pub shut: u8,
    /// TCP: not 0 if `bind` named its port.
    pub chose_port: u8,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Record {
    listening: Listening,
    /// Its family, kind and protocol.
    class: [u32; 3],
    owner: u32,
    list: u32,
    options: Snapshot,
}

const _: () = assert!(size_of::<Record>() <= MAX_KEEPSAKE);

/// Follows each call that may have changed a socket which is, or was, listening.
#[inline]
pub fn refresh(id: SocketId, socket: &dyn Socket) {
    if socket.base().has_listened.load(Relaxed) {
        keep(id, socket);
    }
}

#[cold]
fn keep(id: SocketId, socket: &dyn Socket) {
    let (_order, base) = (ORDER.lock(), socket.base());
    let Some(listening) = socket.listening() else { return SHELF.remove(id.0) };
    let Base { class: Class { family, kind, protocol }, owner, .. } = *base;
    let (class, list, options) = ([family, kind, protocol], base.list().0, base.options.snapshot());
    SHELF.put(id.0, Record { listening, class, owner, list, options }.as_bytes());
}

impl Net {
    pub(crate) fn restore_listeners(&mut self) {
        SHELF.restore(|id, value| {
            let record = Record::read_from_bytes(value).map_err(|_| Errno::EINVAL)?;
            let socket = self.revive(&record)?;
            let handle = self.sockets.insert(socket.clone()).inspect_err(|_| socket.close(self))?;
            self.inherited.insert(id, handle);
            if readiness::was_mine(ListId(record.list)) {
                socket.base().set_list(ListId(record.list));
                socket.refresh();
            }
            Ok(())
        });
    }

    fn revive(&self, record: &Record) -> Result<Arc<dyn Socket>> {
        let (Record { listening, owner, .. }, [family, kind, protocol]) = (record, record.class);
        let base = Base::new(Class { family, kind, protocol }, *owner);
        base.options.resume(&record.options)?;
        base.has_listened.store(true, Relaxed);
        let caller = Caller { ids: listening.credentials, ..Caller::default() };
        let socket: Arc<dyn Socket> = match family {
            AF_UNIX => unix::bound(self, base, &listening.name)?,
            AF_INET | AF_INET6 if base.class.is_tcp() => Tcp::bound(self, base, listening)?,
            _ => return Err(Errno::EINVAL),
        };
        let shut = Shut::from_bits_truncate(listening.shut);
        (socket.listen(self, listening.backlog.into(), &caller))
            .and_then(|()| if shut.is_empty() { Ok(()) } else { socket.shutdown(shut) })
            .inspect_err(|_| socket.close(self))?;
        Ok(socket)
    }
}
