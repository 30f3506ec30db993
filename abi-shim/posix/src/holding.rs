//! The steward holds the program's files, so that it can close them if the program dies, and pass them on.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::files::{FileId, IoFlags};
use tessera_interfaces::programs::Heirloom;
use tessera_interfaces::sockets::SocketId;
use tessera_runtime::Lease;
use zerocopy::IntoBytes;

use crate::descriptors::{Descriptor, Descriptors, Fd};
use crate::file::{Object, OpenFile};
use crate::socket::Socket;
use crate::{Result, STEWARD, room};

pub fn take(file: &OpenFile) {
    let socket = file.object::<Socket>().inspect(|socket| socket.closed.store(true, Relaxed));
    let _ = STEWARD.hold(file.id, socket.is_some(), socket.map_or(SocketId(0), |it| it.id));
}

pub fn close(file: FileId) {
    let _ = STEWARD.release(file);
}

fn describe(number: u32, Descriptor { file, close_on_exec }: &Descriptor) -> Heirloom {
    let plain = Heirloom {
        descriptor: number,
        file: file.id,
        close_on_exec: (*close_on_exec).into(),
        path_only: file.path_only.into(),
        nonblocking: file.nonblocking(IoFlags::empty()).into(),
        ..Heirloom::default()
    };
    file.object::<Socket>().map_or(plain, |socket| Heirloom {
        socket: socket.id,
        family: socket.family as u16,
        kind: socket.kind as u16,
        has_listened: socket.has_listened.load(Relaxed).into(),
        ..plain
    })
}

/// Leaves the descriptors for a fork, or for the next program those that outlast an `exec`.
pub fn bequeath(table: &Descriptors, is_fork: bool) -> Result<()> {
    let mut heirlooms: Vec<Heirloom> = Vec::new();
    for number in 0..table.span() as u32 {
        match table.with(Fd(number), |descriptor| describe(number, descriptor)) {
            Ok(heirloom) if is_fork || heirloom.close_on_exec == 0 => {
                room::reserve(&mut heirlooms, 1)?;
                heirlooms.push(heirloom);
            }
            _ => {}
        }
    }
    STEWARD.bequeath(Lease::new(heirlooms.as_bytes()))
}

pub fn inherit(table: &Descriptors) -> Result<()> {
    let (mut files, mut room) = (BTreeMap::new(), [Heirloom::default(); 16]);
    while let count @ 1.. = STEWARD.inherit(&mut room)? {
        for it in room.iter().take(count) {
            let file = files.entry(it.file.0).or_insert_with(|| {
                let socket = (it.family != 0).then(|| {
                    let socket = Socket::new(it.socket, it.family.into(), it.kind.into());
                    socket.has_listened.store(it.has_listened != 0, Relaxed);
                    Box::new(socket) as Box<dyn Object>
                });
                OpenFile::with(it.file, it.path_only != 0, socket, it.nonblocking != 0)
            });
            let descriptor =
                Descriptor { file: file.clone(), close_on_exec: it.close_on_exec != 0 };
            table.replace(Fd(it.descriptor), descriptor)?;
        }
    }
    Ok(())
}
