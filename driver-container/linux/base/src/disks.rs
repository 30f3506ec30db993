// SPDX-License-Identifier: GPL-2.0
//! Linux's disks, for fs.

use heapless::Vec;
use tessera_drivers::disk::{Data, Piece, Transfer, whole};
use tessera_interfaces::Result;
use tessera_interfaces::disks::{Disks, Extent, Geometry};
use tessera_runtime::{Errno, Lease, LeaseMut};

use crate::Base;
use crate::bounce::Bounce;
use crate::exports::EXPORTS;
use crate::request::{Operation, Request};

/// The most pieces in one request.
const PIECES: usize = 32;

/// After a restart, Linux holds a request back until it has found the disk again.
#[inline]
fn find(disk: u32, new_user: bool) -> Result<(Geometry, &'static Bounce)> {
    if let Some(found) = EXPORTS.disk(disk, new_user) {
        return found;
    }
    Request::new(Operation::DiskFlush, disk).perform()?;
    EXPORTS.disk(disk, new_user).unwrap_or(Err(Errno::EIO))
}

/// Moves as much as fits in one run of the bounce buffer. Returns whether there was any.
fn round(disk: u32, bounce: &Bounce, transfer: &mut Transfer<'_>) -> Result<bool> {
    let (mut pieces, mut len) = (Vec::<(Piece, usize), PIECES>::new(), 0);
    while !pieces.is_full()
        && len < bounce.longest()
        && let Some(piece) = transfer.next_piece((bounce.longest() - len) as u32)
    {
        pieces.extend([(piece, len)]);
        len += piece.len as usize;
    }
    if len == 0 {
        return Ok(false);
    }
    let (run, is_write) = (bounce.take(len), transfer.is_write());
    let mut copy = || {
        pieces.iter().try_for_each(|&(it, at)| transfer.copy(it, bounce.memory, run.offset + at))
    };
    // `struct tessera_piece`.
    let describe = |&(piece, at): &(Piece, usize)| {
        [piece.offset, bounce.address + (run.offset + at) as u64, piece.len.into()]
    };
    let described: Vec<_, PIECES> = pieces.iter().map(describe).collect();
    if is_write {
        copy()?;
        Request::new(Operation::DiskWrite, disk).from(&described).perform()?;
    } else {
        Request::new(Operation::DiskRead, disk).from(&described).perform()?;
        copy()?;
    }
    Ok(true)
}

fn transfer(disk: u32, extents: &[Extent], data: Data<'_>) -> Result<()> {
    let (geometry, bounce) = find(disk, false)?;
    let mut transfer = Transfer::new(geometry, extents, data)?;
    while round(disk, bounce, &mut transfer)? {}
    Ok(())
}

impl Disks for Base {
    fn geometry(&self, disk: u32, into: &mut Geometry) -> Result<()> {
        find(disk, true).map(|(geometry, _)| *into = geometry)
    }

    fn read(&self, disk: u32, extents: &[Extent], into: LeaseMut<'_>) -> Result<()> {
        transfer(disk, extents, Data::Read(into))
    }

    fn write(&self, disk: u32, extents: &[Extent], from: Lease<'_>) -> Result<()> {
        transfer(disk, extents, Data::Write(from))
    }

    fn flush(&self, disk: u32) -> Result<()> {
        find(disk, false)?;
        Request::new(Operation::DiskFlush, disk).perform().map(drop)
    }

    fn read_at(&self, disk: u32, offset: u64, into: LeaseMut<'_>) -> Result<()> {
        transfer(disk, &whole(offset, into.len())?, Data::Read(into))
    }

    fn write_at(&self, disk: u32, offset: u64, from: Lease<'_>) -> Result<()> {
        transfer(disk, &whole(offset, from.len())?, Data::Write(from))
    }
}
