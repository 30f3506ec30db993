//! The `sockets` interface: from handles to sockets.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::ioctl::{FIONREAD, SIOCATMARK, TIOCOUTQ};
use linux_raw_sys::net::*;
use tessera_interfaces::Result;
use tessera_interfaces::readiness::ListId;
use tessera_interfaces::sockets::*;
use tessera_runtime::{Errno, Lease, LeaseMut, budget};

use crate::base::Shut;
use crate::options::Opt;
use crate::socket::{Details, Incoming, Measure, Outgoing, Socket};
use crate::{Net, inet, ioctl, ip, keepsakes, netlink, options, unix};

/// Linux's default `net.core.somaxconn`.
const MAX_BACKLOG: u32 = 4096;
/// One more than the last `SOCK_*`.
const KINDS: u32 = 11;

impl Net {
    #[inline]
    fn handle(&self, id: SocketId) -> Result<u32> {
        if id.incarnation() == self.incarnation {
            Ok(id.0 as u32)
        } else {
            self.inherited_handle(id)
        }
    }

    #[cold]
    fn inherited_handle(&self, id: SocketId) -> Result<u32> {
        self.inherited.get(&id.0).copied().ok_or(Errno::EIO)
    }

    /// Makes a change that a listener must still show after a restart.
    #[inline]
    fn change<T>(
        &self,
        id: SocketId,
        change: impl FnOnce(&Arc<dyn Socket>) -> Result<T>,
    ) -> Result<T> {
        let socket = self.socket(id)?;
        let outcome = change(&socket);
        keepsakes::refresh(id, &*socket);
        outcome
    }

    #[inline]
    fn socket(&self, id: SocketId) -> Result<Arc<dyn Socket>> {
        self.sockets.get(self.handle(id)?)
    }

    fn id(&self, handle: u32) -> SocketId {
        SocketId(u64::from(self.incarnation) << 32 | u64::from(handle))
    }

    fn install(&self, socket: Arc<dyn Socket>) -> Result<SocketId> {
        let handle = self.sockets.insert(socket.clone()).inspect_err(|_| socket.close(self))?;
        Ok(self.id(handle))
    }
}

fn make(
    net: &Net,
    family: u32,
    kind: u32,
    protocol: u32,
    caller: &Caller,
) -> Result<Arc<dyn Socket>> {
    budget::admit(0)?;
    match family {
        ..AF_MAX if kind >= KINDS => Err(Errno::EINVAL),
        AF_UNIX => unix::create(kind, protocol, caller),
        AF_INET | AF_INET6 => inet::create(net, family, kind, protocol, caller),
        AF_NETLINK => netlink::create(kind, protocol, caller),
        _ => Err(Errno::EAFNOSUPPORT),
    }
}

impl Sockets for Net {
    fn create(&self, family: u32, kind: u32, protocol: u32, caller: &Caller) -> Result<SocketId> {
        self.install(make(self, family, kind, protocol, caller)?)
    }

    fn create_pair(
        &self,
        family: u32,
        kind: u32,
        protocol: u32,
        caller: &Caller,
        pair: &mut [SocketId; 2],
    ) -> Result<()> {
        if family != AF_UNIX || kind >= KINDS {
            make(self, family, kind, protocol, caller)?.close(self);
            return Err(Errno::EOPNOTSUPP);
        }
        budget::admit(0)?;
        let [first, second] = unix::create_pair(kind, protocol, caller)?;
        let first = self.install(first).inspect_err(|_| second.close(self))?;
        *pair = [first, self.install(second).inspect_err(|_| _ = self.close(first))?];
        Ok(())
    }

    fn close(&self, id: SocketId) -> Result<Parcel> {
        let socket = self.socket(id)?;
        socket.base().set_list(ListId::NONE);
        socket.close(self);
        keepsakes::refresh(id, &*socket);
        match socket.base().next_discarded() {
            Some(parcel) => Ok(parcel),
            None => self.sockets.remove(self.handle(id)?).map(|_| Parcel::NONE),
        }
    }

    fn bind(&self, socket: SocketId, address: &Address, caller: &Caller) -> Result<()> {
        self.socket(socket)?.bind(self, address, caller)
    }

    fn listen(&self, socket: SocketId, backlog: u32, caller: &Caller) -> Result<()> {
        self.change(socket, |socket| {
            socket.base().has_listened.store(true, Relaxed);
            socket.listen(self, backlog.min(MAX_BACKLOG) as usize, caller)
        })
    }

    fn accept(&self, socket: SocketId, flags: MessageFlags) -> Result<SocketId> {
        let listener = self.socket(socket)?;
        let accepted = listener.accept(flags)?;
        accepted.base().unaccepted.store(false, Relaxed);
        let installed = self.install(accepted.clone());
        if installed.is_err() {
            listener.base().discard(core::iter::from_fn(|| accepted.base().next_discarded()));
        }
        installed
    }

    fn connect(
        &self,
        socket: SocketId,
        address: &Address,
        caller: &Caller,
        flags: MessageFlags,
    ) -> Result<()> {
        self.change(socket, |socket| socket.clone().connect(self, address, caller, flags))
    }

    fn shutdown(&self, socket: SocketId, how: u32) -> Result<()> {
        self.change(socket, |socket| {
            socket.shutdown(match how {
                SHUT_RD => Shut::READ,
                SHUT_WR => Shut::WRITE,
                SHUT_RDWR => Shut::all(),
                _ => return Err(Errno::EINVAL),
            })
        })
    }

    fn name(&self, socket: SocketId, whose: Whose, address: &mut Address) -> Result<()> {
        self.socket(socket)?.name(whose).map(|name| *address = name)
    }

    fn write(
        &self,
        socket: SocketId,
        data: Lease<'_>,
        flags: MessageFlags,
        pid: u32,
        uid: u32,
        gid: u32,
    ) -> Result<usize> {
        let (sender, parcel) = (Credentials { pid, uid, gid }, Parcel::NONE);
        let message =
            Outgoing { data, flags, to: None, sender, declared: false, parcel, control: &[] };
        self.socket(socket)?.send(self, &message)
    }

    fn read(&self, id: SocketId, data: LeaseMut<'_>, flags: MessageFlags) -> Result<(usize, u32)> {
        let mut incoming = Incoming { data, flags, details: None, parcel: Parcel::NONE };
        Ok((self.socket(id)?.receive(&mut incoming)?, incoming.parcel.0))
    }

    fn send(
        &self,
        socket: SocketId,
        data: Lease<'_>,
        flags: MessageFlags,
        envelope: &Envelope,
        control: &[u8],
    ) -> Result<usize> {
        let &Envelope { ref to, sender, parcel, declared } = envelope;
        let (to, declared) = ((to.len != 0).then_some(to), declared != 0);
        let message = Outgoing { data, flags, to, sender, declared, parcel, control };
        self.socket(socket)?.send(self, &message)
    }

    fn receive(
        &self,
        socket: SocketId,
        data: LeaseMut<'_>,
        flags: MessageFlags,
        control: LeaseMut<'_>,
        receipt: &mut Receipt,
    ) -> Result<(usize, u32)> {
        (receipt.from.len, receipt.flags) = (0, 0);
        let details = Some(Details { receipt, control: control::Writer::new(control, 0) });
        let mut incoming = Incoming { data, flags, details, parcel: Parcel::NONE };
        let len = self.socket(socket)?.receive(&mut incoming)?;
        if let Some(Details { receipt, control }) = incoming.details {
            receipt.control_len = control.len as u32;
            receipt.flags |= if control.truncated { MSG_CTRUNC } else { 0 };
        }
        Ok((len, incoming.parcel.0))
    }

    fn set_option(
        &self,
        socket: SocketId,
        level: u32,
        name: u32,
        value: &[u8],
        caller: &Caller,
    ) -> Result<()> {
        self.change(socket, |socket| {
            let is_corked = || socket.base().options.has(Opt::UdpCork);
            let was_corked = is_corked();
            options::set(self, &**socket, level, name, value, caller)?;
            if was_corked && !is_corked() { socket.flush(self) } else { Ok(()) }
        })
    }

    fn option(&self, id: SocketId, level: u32, name: u32, mut into: LeaseMut<'_>) -> Result<usize> {
        let value = options::get(self, &*self.socket(id)?, level, name)?;
        let len = value.len().min(into.len());
        into.write_all(&value[..len]).map(|()| len)
    }

    fn watch(&self, socket: SocketId, list: ListId) -> Result<()> {
        self.change(socket, |socket| {
            socket.base().set_list(list);
            socket.refresh();
            Ok(())
        })
    }

    fn measure(&self, socket: SocketId, command: u32) -> Result<u32> {
        let socket = self.socket(socket)?;
        let what = match command {
            FIONREAD => Measure::Unread,
            TIOCOUTQ => Measure::Unsent,
            SIOCOUTQNSD => return socket.unoffered().map(|amount| amount as u32),
            SIOCATMARK => Measure::AtMark,
            _ => return Err(Errno::ENOTTY),
        };
        socket.measure(what).map(|amount| amount as u32)
    }

    fn parcels(&self, socket: SocketId, mut skip: u32, into: &mut [Parcel]) -> Result<usize> {
        let mut count = 0;
        self.socket(socket)?.parcels(&mut |parcel| match into.get_mut(count) {
            _ if parcel == Parcel::NONE => {}
            _ if skip != 0 => skip -= 1,
            Some(place) => (*place, count) = (parcel, count + 1),
            None => {}
        });
        Ok(count)
    }

    fn configure(
        &self,
        command: u32,
        request: &[u8; INTERFACE_REQUEST],
        caller: &Caller,
        mut reply: LeaseMut<'_>,
    ) -> Result<()> {
        let answer = ioctl::serve(&self.ip, command, request, caller)?;
        answer.map_or(Ok(()), |answer| reply.write_all(&answer))
    }

    fn list_interfaces(&self, mut into: LeaseMut<'_>) -> Result<usize> {
        let records = ioctl::list(&self.ip);
        let fitting = records.len().min(into.len() / INTERFACE_REQUEST);
        into.write_all(records[..fitting].as_flattened())?;
        Ok(records.len() * INTERFACE_REQUEST)
    }

    fn change_table(
        &self,
        family: u32,
        command: u32,
        record: &[u8],
        device: &[u8],
        caller: &Caller,
    ) -> Result<()> {
        ioctl::change_table(&self.ip, (family, command), record, ip::Name::new(device), caller)
    }
}
