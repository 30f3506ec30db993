//! What the disk drivers share: checking a call's extents, and cutting them into requests.

pub mod pages;
pub mod pipeline;

use tessera_interfaces::Result;
use tessera_interfaces::disks::{Extent, Geometry};
use tessera_runtime::{Errno, Faults, Lease, LeaseMut};

use crate::io::Dma;

pub trait Disk: Send + Sync {
    fn geometry(&self) -> Geometry;
    fn transfer(&self, transfer: &mut Transfer<'_>) -> Result<()>;
    fn flush(&self) -> Result<()>;
}

pub enum Data<'a> {
    Read(LeaseMut<'a>),
    Write(Lease<'a>),
}

/// A place in a list of extents.
#[derive(Clone, Copy, Default)]
struct Cursor {
    extent: u32,
    skip: u32,
}

/// What one request moves: `len` bytes from `offset` on the disk, from one extent or several.
#[derive(Clone, Copy)]
pub struct Piece {
    pub offset: u64,
    pub len: u32,
    start: Cursor,
}

/// A call that has been checked, and how much of it has been handed out.
pub struct Transfer<'a> {
    extents: &'a [Extent],
    data: Data<'a>,
    next: Cursor,
}

impl<'a> Transfer<'a> {
    #[inline]
    pub fn new(disk: Geometry, extents: &'a [Extent], data: Data<'a>) -> Result<Self> {
        let lent = match &data {
            Data::Read(into) => into.len(),
            Data::Write(_) if disk.read_only != 0 => return Err(Errno::EROFS),
            Data::Write(from) => from.len(),
        };
        let fits = |&Extent { offset, at, len }: &Extent| {
            (offset | u64::from(len)) & u64::from(disk.sector - 1) == 0
                && offset <= disk.bytes
                && u64::from(len) <= disk.bytes - offset
                && at as usize + len as usize <= lent
        };
        let next = Cursor::default();
        extents.iter().all(fits).then_some(Self { extents, data, next }).ok_or(Errno::EINVAL)
    }

    #[inline]
    pub fn is_write(&self) -> bool {
        matches!(self.data, Data::Write(_))
    }

    pub fn is_done(&self) -> bool {
        self.next.extent as usize == self.extents.len()
    }

    /// The next piece, of at most `most` bytes, which is whole sectors. Extents that follow one
    /// another on the disk are joined.
    #[inline]
    pub fn next_piece(&mut self, most: u32) -> Option<Piece> {
        let mut piece = Piece { offset: 0, len: 0, start: self.next };
        while let Some(extent) = self.extents.get(self.next.extent as usize) {
            let (offset, left) =
                (extent.offset + u64::from(self.next.skip), extent.len - self.next.skip);
            if piece.len == 0 {
                piece.offset = offset;
            } else if offset != piece.offset + u64::from(piece.len) {
                break;
            }
            if left > most - piece.len {
                self.next.skip += most - piece.len;
                piece.len = most;
                break;
            }
            piece.len += left;
            self.next = Cursor { extent: self.next.extent + 1, skip: 0 };
        }
        (piece.len != 0).then_some(piece)
    }

    /// Copies a piece between the lease and `buffer` at `at`, in the transfer's direction.
    #[inline]
    pub fn copy(&mut self, piece: Piece, buffer: Dma, mut at: usize) -> Result<()> {
        let (mut skip, end) = (piece.start.skip as usize, at + piece.len as usize);
        for extent in &self.extents[piece.start.extent as usize..] {
            let (start, len) =
                (extent.at as usize + skip, (extent.len as usize - skip).min(end - at));
            let copied = match &mut self.data {
                Data::Read(into) => buffer.copy_out(at, into.slice(start, len), Faults::Refuse),
                Data::Write(from) => buffer.copy_in(at, from.slice(start, len), Faults::Refuse),
            };
            if copied != len {
                return Err(Errno::EFAULT);
            }
            (at, skip) = (at + len, 0);
            if at == end {
                break;
            }
        }
        Ok(())
    }
}

/// Implements `Disks` for a service that has `fn disk(&self, index: u32) -> Result<&impl Disk>`.
macro_rules! serve_disks {
    ($service:ty) => {
        const _: () = {
            use tessera_interfaces::Result;
            use tessera_interfaces::disks::{Disks, Extent, Geometry};
            use tessera_runtime::{Lease, LeaseMut};
            use $crate::disk::{Data, Disk, transfer, whole};

            impl Disks for $service {
                fn geometry(&self, disk: u32, into: &mut Geometry) -> Result<()> {
                    self.disk(disk).map(|disk| *into = Disk::geometry(disk))
                }

                fn read(&self, disk: u32, extents: &[Extent], into: LeaseMut<'_>) -> Result<()> {
                    transfer(self.disk(disk)?, extents, Data::Read(into))
                }

                fn write(&self, disk: u32, extents: &[Extent], from: Lease<'_>) -> Result<()> {
                    transfer(self.disk(disk)?, extents, Data::Write(from))
                }

                fn flush(&self, disk: u32) -> Result<()> {
                    self.disk(disk)?.flush()
                }

                fn read_at(&self, disk: u32, offset: u64, into: LeaseMut<'_>) -> Result<()> {
                    transfer(self.disk(disk)?, &whole(offset, into.len())?, Data::Read(into))
                }

                fn write_at(&self, disk: u32, offset: u64, from: Lease<'_>) -> Result<()> {
                    transfer(self.disk(disk)?, &whole(offset, from.len())?, Data::Write(from))
                }
            }
        };
    };
}
pub(crate) use serve_disks;

#[inline]
pub fn transfer(disk: &(impl Disk + ?Sized), extents: &[Extent], data: Data<'_>) -> Result<()> {
    disk.transfer(&mut Transfer::new(disk.geometry(), extents, data)?)
}

#[inline]
pub fn whole(offset: u64, len: usize) -> Result<[Extent; 1]> {
    Ok([Extent { offset, at: 0, len: len.try_into().map_err(|_| Errno::EINVAL)? }])
}

/// Calls, as the tests of all drivers make them.
#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
        let word =
            |nth: u64| (nth + (seed << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
        let mut bytes = (0..len.div_ceil(8) as u64).map(word).collect::<Vec<_>>().into_flattened();
        bytes.truncate(len);
        bytes
    }

    pub fn read_extents(disk: &dyn Disk, extents: &[Extent], len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let data = Data::Read(LeaseMut::new(&mut bytes));
        disk.transfer(&mut Transfer::new(disk.geometry(), extents, data)?).map(|()| bytes)
    }

    pub fn read(disk: &dyn Disk, offset: u64, len: usize) -> Result<Vec<u8>> {
        read_extents(disk, &[Extent { offset, at: 0, len: len as u32 }], len)
    }

    pub fn write(disk: &dyn Disk, offset: u64, bytes: &[u8]) -> Result<()> {
        let extents = [Extent { offset, at: 0, len: bytes.len() as u32 }];
        disk.transfer(&mut Transfer::new(
            disk.geometry(),
            &extents,
            Data::Write(Lease::new(bytes)),
        )?)
    }
}
