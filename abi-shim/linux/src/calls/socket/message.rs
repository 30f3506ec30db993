//! Sending and receiving on sockets.

use core::mem::offset_of;

use linux_raw_sys::general::UIO_MAXIOV;
use tessera_core::app;
use tessera_interfaces::files::IoFlags;
use tessera_interfaces::sockets::control::Writer;
use tessera_interfaces::sockets::{Address, Envelope, MessageFlags, Parcel, Receipt};
use tessera_runtime::rpc::MAX_BUFFER;
use tessera_runtime::{Errno, Lease, time};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::address::{self, Length, SocketAddress};
use super::ancillary;
use crate::calls::io::{Part, with_parts};
use crate::descriptors::Fd;
use crate::file::OpenFile;
use crate::socket::{REAL, SOCKETS, Socket, after_wait, credentials};
use crate::task::Task;
use crate::timespec::Timespec;
use crate::user::{MAX_TRANSFER, UserPtr, require};
use crate::{Result, parcels};

/// Linux's default `net.core.optmem_max`.
const MAX_CONTROL: usize = 128 << 10;

type Buffer = UserPtr<u8>;

/// `struct msghdr`, with the padding named.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
pub struct Header {
    name: u64,
    name_len: i32,
    padding: u32,
    parts: u64,
    part_count: usize,
    control: u64,
    control_len: usize,
    flags: u32,
    trailing: u32,
}

/// `struct mmsghdr`: a header, and the length that was moved.
#[repr(C)]
pub struct Batched(Header, u32);

fn field<T, F>(of: UserPtr<T>, offset: usize) -> UserPtr<F> {
    of.cast::<u8>().at(offset).cast()
}

impl Header {
    fn read(from: UserPtr<Self>) -> Result<Self> {
        let mut header = from.read()?;
        let longest = size_of_val(&Address::new_zeroed().storage) as i32;
        header.name_len = if header.name == 0 { 0 } else { header.name_len.min(longest) };
        require(header.name_len >= 0)?;
        if header.part_count > UIO_MAXIOV as usize { Err(Errno::EMSGSIZE) } else { Ok(header) }
    }

    fn with_parts(&self, body: impl FnOnce(&[Part], usize) -> Result<usize>) -> Result<usize> {
        with_parts(UserPtr::new(self.parts), self.part_count, body)
    }
}

/// The socket, and a call's flags together with the file's.
#[inline]
fn prepare(file: &OpenFile, flags: u32) -> Result<(&Socket, MessageFlags)> {
    let flags = MessageFlags::from_bits_truncate(flags) - MessageFlags::CONTINUED;
    Ok((file.socket()?, flags | file.message_flags(IoFlags::empty())))
}

/// Sends a vector with the address and the control messages in `header`.
fn send(
    task: &Task,
    (socket, flags): (&Socket, MessageFlags),
    header: &Header,
    vector: (&[Part], usize),
) -> Result<usize> {
    if header.name_len == 0 && header.control_len == 0 {
        return socket.write_vector(vector, flags);
    }
    if header.control_len > if socket.is_unix() { MAX_CONTROL } else { MAX_BUFFER } {
        return Err(Errno::ENOBUFS);
    }
    let to = address::read(UserPtr::new(header.name), header.name_len)?;
    let mut envelope = Envelope { to, sender: credentials(REAL)?, ..Envelope::new_zeroed() };
    let uses_path = socket.is_unix() && socket.is_datagram();
    let _node = uses_path.then(|| address::resolve(task, &mut envelope.to)).transpose()?;
    let control = Buffer::new(header.control).read_vec(header.control_len)?;
    ancillary::enclose(task, socket, &control, &mut envelope)?;
    let for_net = if socket.is_unix() { &[][..] } else { &control };
    let first = |data: Lease<'_>, flags| SOCKETS.send(socket.id, data, flags, &envelope, for_net);
    let sent = socket.send_parts(vector, flags, !control.is_empty(), first).map_err(after_wait);
    let queued = sent.is_ok_and(|len| len != 0 || !socket.is_stream());
    if envelope.parcel != Parcel::NONE && !queued {
        parcels::discard(envelope.parcel);
    }
    socket.signal_if_broken(sent, flags)
}

/// Receives into a vector and a control buffer. The receipt covers the files too.
fn receive(
    task: &Task,
    (socket, flags): (&Socket, MessageFlags),
    vector: (&[Part], usize),
    (control, control_len): (Buffer, usize),
    receipt: &mut Receipt,
) -> Result<usize> {
    let room = || tessera_runtime::LeaseMut::application(control.address(), control_len);
    let mut parcel = Parcel::NONE;
    let outcome = socket.receive_parts(vector, flags, control_len != 0, |into| {
        let len;
        (len, parcel.0) = SOCKETS.receive(socket.id, into, flags, room(), receipt)?;
        Ok(len)
    });
    if parcel != Parcel::NONE {
        let used = if outcome.is_ok() { receipt.control_len as usize } else { control_len };
        let mut writer = Writer::new(room(), used);
        ancillary::unpack(task, parcel, flags, &mut writer);
        receipt.control_len = writer.len as u32;
        receipt.flags |= if writer.truncated { MessageFlags::CTRUNC.bits() } else { 0 };
    }
    outcome.map_err(after_wait)
}

pub fn sendto(
    task: &mut Task,
    fd: Fd,
    from: Buffer,
    len: usize,
    flags: u32,
    to: SocketAddress,
    to_len: i32,
) -> Result<usize> {
    let (data, file) = (from.lend(len.min(MAX_TRANSFER))?, task.descriptors.file(fd)?);
    let (socket, flags) = prepare(&file, flags)?;
    if to.is_null() {
        return socket.signal_if_broken(socket.send(data, flags), flags);
    }
    let header = Header { name: to.address(), name_len: to_len, ..Header::default() };
    let part = Part { base: from.address(), len: data.len() };
    send(task, (socket, flags), &header, (&[part], part.len))
}

pub fn recvfrom(
    task: &mut Task,
    fd: Fd,
    into: Buffer,
    len: usize,
    flags: u32,
    from: SocketAddress,
    from_len: Length,
) -> Result<usize> {
    let (room, file) = (into.lend_mut(len.min(MAX_TRANSFER))?, task.descriptors.file(fd)?);
    let (socket, flags) = prepare(&file, flags)?;
    if from.is_null() {
        return socket.receive(room, flags);
    }
    let (part, mut receipt) =
        (Part { base: into.address(), len: room.len() }, Receipt::new_zeroed());
    let len = receive(task, (socket, flags), (&[part], part.len), (Buffer::NULL, 0), &mut receipt)?;
    address::write(&receipt.from, from, from_len).map(|()| len)
}

/// Returns how much it sent, and whether that was all.
fn send_message(
    task: &Task,
    to: (&Socket, MessageFlags),
    at: UserPtr<Header>,
) -> Result<(usize, bool)> {
    let (header, mut wanted) = (Header::read(at)?, 0);
    let sent = header.with_parts(|parts, total| {
        wanted = total;
        send(task, to, &header, (parts, total))
    })?;
    Ok((sent, sent == wanted))
}

/// Returns the length, and the flags that it reported.
fn receive_message(
    task: &Task,
    from: (&Socket, MessageFlags),
    at: UserPtr<Header>,
) -> Result<(usize, MessageFlags)> {
    let (header, mut receipt) = (Header::read(at)?, Receipt::new_zeroed());
    let control_len = if header.control == 0 { 0 } else { header.control_len.min(MAX_CONTROL) };
    let control = (Buffer::new(header.control), control_len);
    let len = header
        .with_parts(|parts, total| receive(task, from, (parts, total), control, &mut receipt))?;
    if header.name != 0 {
        let name_len = field(at, offset_of!(Header, name_len));
        address::write(&receipt.from, UserPtr::new(header.name), name_len)?;
    }
    let flags =
        MessageFlags::from_bits_truncate(receipt.flags) | from.1 & MessageFlags::CMSG_CLOEXEC;
    // The length is a `size_t`, and the flags follow it.
    field(at, offset_of!(Header, control_len)).write(&[receipt.control_len, 0, flags.bits()])?;
    Ok((len, flags))
}

pub fn sendmsg(task: &mut Task, fd: Fd, header: UserPtr<Header>, flags: u32) -> Result<usize> {
    let file = task.descriptors.file(fd)?;
    Ok(send_message(task, prepare(&file, flags)?, header)?.0)
}

pub fn recvmsg(task: &mut Task, fd: Fd, header: UserPtr<Header>, flags: u32) -> Result<usize> {
    let file = task.descriptors.file(fd)?;
    Ok(receive_message(task, prepare(&file, flags)?, header)?.0)
}

/// Moves messages until `transfer` fails or says not to go on, and returns how many.
fn each_message(
    batch: UserPtr<Batched>,
    count: u32,
    mut transfer: impl FnMut(UserPtr<Header>) -> Result<(usize, bool)>,
) -> Result<usize> {
    for done in 0..count as usize {
        let outcome = transfer(batch.at(done).cast()).and_then(|(len, go_on)| {
            field(batch.at(done), offset_of!(Batched, 1)).write(&(len as u32)).map(|()| go_on)
        });
        match outcome {
            Ok(true) => app::preemption_point(),
            Ok(false) => return Ok(done + 1),
            Err(errno) => return tessera_runtime::transfer::partial(done, errno),
        }
    }
    Ok(count as usize)
}

pub fn sendmmsg(
    task: &mut Task,
    fd: Fd,
    batch: UserPtr<Batched>,
    count: u32,
    flags: u32,
) -> Result<usize> {
    let file = task.descriptors.file(fd)?;
    let to = prepare(&file, flags)?;
    each_message(batch, count.min(UIO_MAXIOV), |header| send_message(task, to, header))
}

/// As in Linux, the timeout is looked at only after each message.
pub fn recvmmsg(
    task: &mut Task,
    fd: Fd,
    batch: UserPtr<Batched>,
    count: u32,
    flags: u32,
    timeout: UserPtr<Timespec>,
) -> Result<usize> {
    let (deadline, file) = (timeout.deadline()?, task.descriptors.file(fd)?);
    let (socket, mut flags) = prepare(&file, flags)?;
    let received = each_message(batch, count, |header| {
        let (len, reported) = receive_message(task, (socket, flags), header)?;
        flags.set(MessageFlags::CONTINUED, !socket.is_stream());
        if flags.contains(MessageFlags::WAITFORONE) {
            flags |= MessageFlags::DONTWAIT;
        }
        Ok((len, !reported.contains(MessageFlags::OOB) && time::now() < deadline))
    })?;
    timeout.report_left(deadline);
    Ok(received)
}
