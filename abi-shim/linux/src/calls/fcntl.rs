//! `fcntl` and `flock`.

use linux_raw_sys::general::{
    F_ADD_SEALS, F_DUPFD, F_DUPFD_CLOEXEC, F_GET_SEALS, F_GETFD, F_GETFL, F_GETLEASE, F_GETLK,
    F_GETOWN, F_GETOWN_EX, F_GETPIPE_SZ, F_GETSIG, F_NOTIFY, F_OFD_GETLK, F_OFD_SETLK,
    F_OFD_SETLKW, F_OWNER_PGRP, F_OWNER_PID, F_SETFD, F_SETFL, F_SETLEASE, F_SETLK, F_SETLKW,
    F_SETOWN, F_SETOWN_EX, F_SETPIPE_SZ, F_SETSIG, FD_CLOEXEC,
};
use tessera_interfaces::files::{FileOwner, RecordLock};
use tessera_runtime::Errno;

use super::descriptor::{decode_flags, encode_flags};
use crate::descriptors::{Descriptor, Fd};
use crate::file::OpenFile;
use crate::task::Task;
use crate::user::{UserPtr, require};
use crate::{FILES, Result};

const F_DUPFD_QUERY: u32 = 1027;

pub fn fcntl(task: &mut Task, fd: Fd, command: u32, argument: u64) -> Result<i64> {
    let (descriptors, value) = (&task.descriptors, argument as u32);
    let result = match command {
        F_DUPFD | F_DUPFD_CLOEXEC => {
            let file = descriptors.any_file(fd)?;
            require(value < task.descriptor_limit())?;
            let copy = Descriptor { file, close_on_exec: command == F_DUPFD_CLOEXEC };
            Ok(descriptors.insert(copy, value, task.descriptor_limit())?.0)
        }
        F_GETFD => descriptors.with(fd, |descriptor| descriptor.close_on_exec.into()),
        F_SETFD => descriptors.with(fd, |descriptor| {
            descriptor.close_on_exec = value & FD_CLOEXEC != 0;
            0
        }),
        F_GETFL => FILES.flags(descriptors.any_file(fd)?.id).map(encode_flags),
        F_SETFL => descriptors.file(fd)?.set_flags(decode_flags(value), fd.0).map(|()| 0),
        F_GETPIPE_SZ => FILES.pipe_size(descriptors.file(fd)?.id, 0),
        F_SETPIPE_SZ => FILES.pipe_size(descriptors.file(fd)?.id, value.max(1)),
        F_GET_SEALS => FILES.seals(descriptors.file(fd)?.id),
        F_ADD_SEALS => FILES.add_seals(descriptors.file(fd)?.id, value).map(|()| 0),
        F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => {
            lock_record(task, fd, command, UserPtr::new(argument)).map(|()| 0)
        }
        F_DUPFD_QUERY => {
            Ok((descriptors.any_file(fd)?.id == descriptors.any_file(Fd(value))?.id).into())
        }
        F_GETOWN => return owner(&*descriptors.file(fd)?).map(i64::from),
        _ => control_signals(task, fd, command, argument),
    };
    result.map(i64::from)
}

/// A process, or the negative of a group.
pub fn owner(file: &OpenFile) -> Result<i32> {
    let mut owner = FileOwner::default();
    FILES.owner(file.id, &mut owner)?;
    Ok(if owner.kind == F_OWNER_PGRP { -(owner.id as i32) } else { owner.id as i32 })
}

pub fn set_owner(task: &Task, file: &OpenFile, who: i32) -> Result<()> {
    require(who != i32::MIN)?;
    let kind = if who < 0 { F_OWNER_PGRP } else { F_OWNER_PID };
    FILES.set_file_owner(task.context.0, file.id, &FileOwner { kind, id: who.unsigned_abs() })
}

/// The commands that say who gets a signal from the file, and when.
fn control_signals(task: &Task, fd: Fd, command: u32, argument: u64) -> Result<u32> {
    let (file, context, value) = (task.descriptors.file(fd)?, task.context.0, argument as u32);
    let place = UserPtr::<FileOwner>::new(argument);
    let mut who = FileOwner { kind: F_OWNER_PID, id: task.pid().0 };
    match command {
        F_GETSIG => return FILES.owner_signal(file.id, false, 0),
        F_GETLEASE => return FILES.lease(file.id),
        F_SETSIG => _ = FILES.owner_signal(file.id, true, value)?,
        F_SETOWN => set_owner(task, &file, value as i32)?,
        F_GETOWN_EX => FILES.owner(file.id, &mut who).and_then(|()| place.write(&who))?,
        F_SETOWN_EX => {
            let who = place.read()?;
            require(who.kind <= F_OWNER_PGRP)?;
            FILES.set_file_owner(context, file.id, &who)?;
        }
        F_SETLEASE => FILES.set_lease(context, file.id, value, fd.0, &who)?,
        F_NOTIFY => FILES.set_notify(context, file.id, value, fd.0, &who)?,
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

fn lock_record(task: &Task, fd: Fd, command: u32, place: UserPtr<RecordLock>) -> Result<()> {
    let file = task.descriptors.file(fd)?;
    let lock = place.read()?;
    let mut found = lock;
    if matches!(command, F_SETLK | F_SETLKW) {
        task.descriptors.note_record_locks(task.pid());
    }
    FILES.lock_record(file.id, task.pid(), command, &lock, &mut found)?;
    if matches!(command, F_GETLK | F_OFD_GETLK) { place.write(&found) } else { Ok(()) }
}

pub fn flock(task: &mut Task, fd: Fd, operation: u32) -> Result<()> {
    FILES.lock_file(task.descriptors.file(fd)?.id, operation)
}
