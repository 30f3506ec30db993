//! Making, naming and connecting sockets, and their options.

mod address;
mod ancillary;
pub mod message;

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK};
use tessera_interfaces::files::{Anonymous, IoFlags};
use tessera_interfaces::recovery::{Until::Interrupted, outlast};
use tessera_interfaces::sockets::{Address, Caller, SocketId, Sockets, Whose};
use tessera_runtime::Errno;
use zerocopy::FromZeros;

use self::address::{Length, SocketAddress};
use crate::Result;
use crate::descriptors::Fd;
use crate::file::OpenFile;
use crate::socket::{SOCKETS, Socket, after_wait, caller};
use crate::task::Task;
use crate::user::{UserPtr, only};

/// The bits of a type that are not `SOCK_NONBLOCK` and `SOCK_CLOEXEC`, which are the `O_*`.
const KIND: u32 = 0xf;
/// No option that net has is longer.
const MAX_OPTION: usize = 64;

fn check_flags(flags: u32) -> Result<()> {
    only(flags, O_NONBLOCK | O_CLOEXEC)
}

fn open(task: &Task, socket: Socket, flags: u32) -> Result<Arc<OpenFile>> {
    OpenFile::for_object(task, Anonymous::Socket, socket, flags & O_NONBLOCK != 0)
}

/// A system may have no net, and so no route to it.
fn without_net(errno: Errno) -> Errno {
    let absent = errno == Errno::EPERM && crate::socket::is_absent();
    if absent { Errno::EAFNOSUPPORT } else { errno }
}

/// Making a socket waits out net's restarts.
fn make<T>(mut call: impl FnMut(&Caller) -> Result<T>) -> Result<T> {
    let caller = caller()?;
    outlast::<dyn Sockets, T>(Interrupted, || call(&caller)).map_err(without_net)
}

pub fn socket(task: &mut Task, family: u32, kind: u32, protocol: u32) -> Result<Fd> {
    check_flags(kind & !KIND)?;
    let id = make(|caller| SOCKETS.create(family, kind & KIND, protocol, caller))?;
    task.install(open(task, Socket::new(id, family, kind & KIND), kind)?, kind & O_CLOEXEC != 0)
}

pub fn socketpair(
    task: &mut Task,
    family: u32,
    kind: u32,
    protocol: u32,
    into: UserPtr<[u32; 2]>,
) -> Result<()> {
    check_flags(kind & !KIND)?;
    let mut ids = [SocketId::default(); 2];
    make(|caller| SOCKETS.create_pair(family, kind & KIND, protocol, caller, &mut ids))?;
    let [first, second] = ids.map(|id| Socket::new(id, family, kind & KIND));
    let install = |socket| task.install(open(task, socket, kind)?, kind & O_CLOEXEC != 0);
    let undo = |fd| _ = task.descriptors.close(fd);
    let first = install(first)?;
    let second = install(second).inspect_err(|_| undo(first))?;
    into.write(&[first.0, second.0]).inspect_err(|_| [first, second].into_iter().for_each(undo))
}

pub fn bind(task: &mut Task, fd: Fd, address: SocketAddress, len: i32) -> Result<()> {
    let file = task.descriptors.file(fd)?;
    let (socket, address) = (file.socket()?, address::read(address, len)?);
    let bind = |address: &Address| SOCKETS.bind(socket.id, address, &caller()?);
    match address.path().filter(|_| socket.is_unix()) {
        None => bind(&address),
        Some(path) => {
            address::with_new_node(task, &file, path, |node| bind(&Address { node, ..address }))
        }
    }
}

pub fn connect(task: &mut Task, fd: Fd, address: SocketAddress, len: i32) -> Result<()> {
    let file = task.descriptors.file(fd)?;
    let mut address = address::read(address, len)?;
    let (socket, flags) = (file.socket()?, file.message_flags(IoFlags::empty()));
    let _node = socket.is_unix().then(|| address::resolve(task, &mut address)).transpose()?;
    SOCKETS.connect(socket.id, &address, &caller()?, flags).map_err(after_wait)
}

pub fn listen(task: &mut Task, fd: Fd, backlog: u32) -> Result<()> {
    let file = task.descriptors.file(fd)?;
    let (socket, caller) = (file.socket()?, caller()?);
    socket.has_listened.store(true, Relaxed);
    socket.call(Interrupted, |id| SOCKETS.listen(id, backlog, &caller))
}

pub fn accept(task: &mut Task, fd: Fd, peer: SocketAddress, len: Length) -> Result<Fd> {
    accept4(task, fd, peer, len, 0)
}

pub fn accept4(
    task: &mut Task,
    fd: Fd,
    peer: SocketAddress,
    len: Length,
    flags: u32,
) -> Result<Fd> {
    let file = task.descriptors.file(fd)?;
    check_flags(flags)?;
    task.descriptors.check_room(task.descriptor_limit())?;
    let (listener, waiting) = (file.socket()?, file.message_flags(IoFlags::empty()));
    let id = listener.call(Interrupted, |id| SOCKETS.accept(id, waiting)).map_err(after_wait)?;
    let socket = Socket::new(id, listener.family, listener.kind);
    if !peer.is_null() {
        // If net has just ended, only this connection is lost, and servers go on after this error.
        report_name(&socket, Whose::LastPeer, peer, len)
            .map_err(|errno| if errno == Errno::EIO { Errno::ECONNABORTED } else { errno })?;
    }
    task.install(open(task, socket, flags)?, flags & O_CLOEXEC != 0)
}

fn report_name(socket: &Socket, whose: Whose, into: SocketAddress, len: Length) -> Result<()> {
    let mut name = Address::new_zeroed();
    socket.call(Interrupted, |id| SOCKETS.name(id, whose, &mut name))?;
    address::write(&name, into, len)
}

pub fn getsockname(task: &mut Task, fd: Fd, into: SocketAddress, len: Length) -> Result<()> {
    report_name(task.descriptors.file(fd)?.socket()?, Whose::Own, into, len)
}

pub fn getpeername(task: &mut Task, fd: Fd, into: SocketAddress, len: Length) -> Result<()> {
    report_name(task.descriptors.file(fd)?.socket()?, Whose::Peer, into, len)
}

pub fn shutdown(task: &mut Task, fd: Fd, how: u32) -> Result<()> {
    task.descriptors.file(fd)?.socket()?.call(Interrupted, |id| SOCKETS.shutdown(id, how))
}

pub fn setsockopt(
    task: &mut Task,
    fd: Fd,
    level: u32,
    name: u32,
    value: UserPtr<u8>,
    len: i32,
) -> Result<()> {
    let (file, mut room) = (task.descriptors.file(fd)?, [0; MAX_OPTION]);
    let (socket, bytes) = (file.socket()?, &mut room[..address::length(len)?.min(MAX_OPTION)]);
    value.read_slice(bytes)?;
    socket.call(Interrupted, |id| SOCKETS.set_option(id, level, name, bytes, &caller()?))
}

pub fn getsockopt(
    task: &mut Task,
    fd: Fd,
    level: u32,
    name: u32,
    value: UserPtr<u8>,
    len: Length,
) -> Result<()> {
    let file = task.descriptors.file(fd)?;
    let (socket, room) = (file.socket()?, address::length(len.read()?)?);
    let get = |id| SOCKETS.option(id, level, name, value.lend_mut(room)?);
    len.write(&(socket.call(Interrupted, get)? as i32))
}
