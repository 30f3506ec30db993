//! Socket addresses: copying them, and finding or making the inode behind a Unix socket's path.

use alloc::sync::Arc;

use linux_raw_sys::general::{S_IFSOCK, W_OK};
use tessera_interfaces::files::{DeviceNumber, FileId, OpenFlags};
use tessera_interfaces::sockets::{Address, Node};
use tessera_runtime::Errno;
use zerocopy::FromZeros;

use crate::calls::status;
use crate::file::OpenFile;
use crate::task::Task;
use crate::user::UserPtr;
use crate::{FILES, Result};

/// A `struct sockaddr`, and a `socklen_t` that gives the room and gets the length.
pub type SocketAddress = UserPtr<u8>;
pub type Length = UserPtr<i32>;

pub fn length(len: i32) -> Result<usize> {
    usize::try_from(len).map_err(|_| Errno::EINVAL)
}

pub fn read(from: SocketAddress, len: i32) -> Result<Address> {
    let mut address = Address { len: len as u64, ..Address::new_zeroed() };
    from.read_slice(address.storage.get_mut(..length(len)?).ok_or(Errno::EINVAL)?)?;
    Ok(address)
}

/// Writes what fits, and the whole length.
pub fn write(address: &Address, into: SocketAddress, len: Length) -> Result<()> {
    let (bytes, room) = (address.bytes(), length(len.read()?)?);
    into.write_slice(&bytes[..room.min(bytes.len())])?;
    len.write(&(bytes.len() as i32))
}

/// Holds the inode at `path` open. Returns it, and its number if it is a socket's.
fn hold(task: &Task, path: &[u8], flags: OpenFlags) -> Result<(Arc<OpenFile>, Option<Node>)> {
    let file =
        OpenFile::new(FILES.open(task.at(FileId::NONE), path, flags | OpenFlags::PATH, 0)?, true);
    let stat = status::of_file(task, file.id)?;
    let node = Node { device: stat.device, inode: stat.inode };
    Ok((file, (status::kind(&stat) == S_IFSOCK).then_some(node)))
}

/// Fills in the inode of a Unix address that has a path. That is valid while the result lives.
pub fn resolve(task: &Task, address: &mut Address) -> Result<Option<Arc<OpenFile>>> {
    let Some(path) = address.path() else { return Ok(None) };
    let (file, node) = hold(task, path, OpenFlags::empty())?;
    FILES.access(task.at(file.id), b"", W_OK, false, true)?;
    address.node = node.ok_or(Errno::ECONNREFUSED)?;
    Ok(Some(file))
}

/// Makes an inode at `path` for the socket `file`, and removes it again unless `bind` succeeds.
pub fn with_new_node(
    task: &Task,
    file: &OpenFile,
    path: &[u8],
    bind: impl FnOnce(Node) -> Result<()>,
) -> Result<()> {
    let (at, mode) = (task.at(FileId::NONE), status::of_file(task, file.id)?.mode);
    FILES
        .make_node(at, path, mode, DeviceNumber::default())
        .map_err(|errno| if errno == Errno::EEXIST { Errno::EADDRINUSE } else { errno })?;
    let (held, node) = hold(task, path, OpenFlags::NO_FOLLOW)?;
    bind(node.ok_or(Errno::EADDRINUSE)?).inspect_err(|_| _ = FILES.unlink(at, path, false))?;
    file.socket()?.node.get_or_init(|| held);
    Ok(())
}
