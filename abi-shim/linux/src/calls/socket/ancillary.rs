//! The control messages that are the shim's to handle: files and credentials.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_raw_sys::general::{CAP_SETGID, CAP_SETUID, CAP_SYS_ADMIN};
use linux_raw_sys::net::{SCM_CREDENTIALS, SCM_RIGHTS, SOL_SOCKET};
use tessera_interfaces::sockets::control::{self, Writer};
use tessera_interfaces::sockets::{Credentials, Envelope, MessageFlags, Parcel};
use tessera_runtime::Errno;
use zerocopy::{FromBytes, IntoBytes};

use crate::descriptors::Fd;
use crate::socket::Socket;
use crate::task::Task;
use crate::user::require;
use crate::{Result, SIGNALS, parcels};

/// Linux's `SCM_MAX_FD`.
const MAX_FILES: usize = 253;

/// Lets a task give only its own real, effective or saved ids, unless it could take on others.
fn check_credentials(task: &Task, claimed: Credentials) -> Result<()> {
    let may_use = |own: &[AtomicU32; 4], id, capability| {
        own[..3].iter().any(|own| own.load(Relaxed) == id) || task.is_capable(capability)
    };
    require(claimed.uid != u32::MAX && claimed.gid != u32::MAX)?;
    let own_process = claimed.pid == task.pid().0;
    if !(own_process || task.is_capable(CAP_SYS_ADMIN))
        || !may_use(&task.persona.uids, claimed.uid, CAP_SETUID)
        || !may_use(&task.persona.gids, claimed.gid, CAP_SETGID)
    {
        return Err(Errno::EPERM);
    }
    let pid = claimed.pid as i32;
    let exists = own_process || pid > 0 && SIGNALS.kill(pid, 0) != Err(Errno::ESRCH);
    if exists { Ok(()) } else { Err(Errno::ESRCH) }
}

/// Puts a sender's files and credentials in the envelope. Only Unix sockets carry them.
pub fn enclose(
    task: &Task,
    socket: &Socket,
    messages: &[u8],
    envelope: &mut Envelope,
) -> Result<()> {
    let mut files = parcels::Files::new();
    for message in control::parse(messages) {
        match message? {
            (SOL_SOCKET, SCM_RIGHTS | SCM_CREDENTIALS, _) if !socket.is_unix() => {}
            (SOL_SOCKET, SCM_RIGHTS, data) => {
                let numbers = data.as_chunks().0;
                require(files.len() + numbers.len() <= MAX_FILES)?;
                for number in numbers {
                    files.push(task.descriptors.any_file(Fd(u32::from_ne_bytes(*number)))?);
                }
            }
            (SOL_SOCKET, SCM_CREDENTIALS, data) => {
                envelope.sender = Credentials::read_from_bytes(data).map_err(|_| Errno::EINVAL)?;
                envelope.declared = 1;
                check_credentials(task, envelope.sender)?;
            }
            (SOL_SOCKET, ..) => return Err(Errno::EINVAL),
            _ => {}
        }
    }
    envelope.parcel = parcels::pack(task, socket, files)?;
    Ok(())
}

/// Gives a receiver descriptors for as many of a parcel's files as it has room for.
pub fn unpack(task: &Task, parcel: Parcel, flags: MessageFlags, control: &mut Writer<'_>) {
    let peek = flags.contains(MessageFlags::PEEK);
    let files = if peek { parcels::peek(parcel) } else { parcels::take(parcel) };
    let install = |file: &_| {
        task.install(Clone::clone(file), flags.contains(MessageFlags::CMSG_CLOEXEC)).ok()
    };
    let fitting = files.iter().take(control.room() / size_of::<u32>());
    let numbers: Vec<u32> = fitting.map_while(install).map(|fd| fd.0).collect();
    control.truncated |= numbers.len() < files.len();
    if !numbers.is_empty() && !control.put(SOL_SOCKET, SCM_RIGHTS, numbers.as_bytes()) {
        numbers.into_iter().for_each(|number| _ = task.descriptors.close(Fd(number)));
    }
    parcels::release(files);
}
