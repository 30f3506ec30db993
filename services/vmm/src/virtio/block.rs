//! A disk (virtio 1.2, section 5.2), which is the whole of one of a driver's.

use alloc::vec;
use alloc::vec::Vec;

use tessera_interfaces::disks::{Disks, Geometry};
use tessera_interfaces::recovery::{Until, outlast};
use tessera_runtime::{Errno, Lease, LeaseMut, Peer};
use zerocopy::IntoBytes;

use super::queue::{Chain, MAX_SIZE, Queue};
use super::{Device, Kind};
use crate::memory::Memory;
use crate::{Fault, Result};

const SECTOR: u64 = 512;
const PIECE: usize = 128 << 10;
// Requests,
const READ: u32 = 0;
const WRITE: u32 = 1;
const FLUSH: u32 = 4;
// and their statuses.
const FAILED: u8 = 1;
const UNSUPPORTED: u8 = 2;
const HEADER_LEN: usize = 16;

static DISKS: Peer<dyn Disks> = Peer::new();

pub struct Block {
    index: u32,
    geometry: Geometry,
    /// A guest's memory cannot be lent.
    room: Vec<u8>,
}

fn ask(call: impl FnMut() -> tessera_interfaces::Result<()>) -> tessera_interfaces::Result<()> {
    outlast::<dyn Disks, _>(Until::Done, call)
}

impl Block {
    /// The `nth` that its driver has.
    pub fn open(nth: u32) -> Option<Self> {
        let mut geometry = Geometry::default();
        let index = super::find(nth, |index| ask(|| DISKS.geometry(index, &mut geometry)).is_ok())?;
        Some(Self { index, geometry, room: vec![0; PIECE] })
    }

    fn transfer(
        &mut self,
        chain: &Chain,
        is_read: bool,
        sector: u64,
        len: usize,
    ) -> tessera_interfaces::Result<()> {
        let fits = |start: &u64| {
            start.checked_add(len as u64).is_some_and(|end| end <= self.geometry.bytes)
        };
        let start = sector.checked_mul(SECTOR).filter(fits).ok_or(Errno::EINVAL)?;
        for at in (0..len).step_by(PIECE) {
            let (room, offset) = (&mut self.room[..PIECE.min(len - at)], start + at as u64);
            if is_read {
                ask(|| DISKS.read_at(self.index, offset, LeaseMut::new(room)))?;
                chain.writable.write(at, room);
            } else {
                chain.readable.read(HEADER_LEN + at, room);
                ask(|| DISKS.write_at(self.index, offset, Lease::new(room)))?;
            }
            tessera_runtime::thread::progress();
        }
        Ok(())
    }

    /// The status is the last byte that can be written.
    fn perform(&mut self, chain: &Chain) -> Result<usize> {
        let [kind, sector] = chain.readable.header::<[u64; 2]>()?;
        let last = chain
            .writable
            .len()
            .checked_sub(1)
            .ok_or(Fault::Queue("it has no room for a status"))?;
        let outcome = match kind as u32 {
            READ => self.transfer(chain, true, sector, last),
            WRITE => self.transfer(chain, false, sector, chain.readable.len() - HEADER_LEN),
            FLUSH => ask(|| DISKS.flush(self.index)),
            _ => Err(Errno::ENOSYS),
        };
        let status = outcome
            .map_or_else(|errno| if errno == Errno::ENOSYS { UNSUPPORTED } else { FAILED }, |()| 0);
        Ok(last + chain.writable.write(last, &[status]))
    }
}

impl Device for Block {
    fn kind(&self) -> Kind {
        const SEGMENTS_SECTOR_AND_FLUSH: u64 = 1 << 2 | 1 << 6 | 1 << 9;
        const READ_ONLY: u64 = 1 << 5;
        let Geometry { bytes, sector, read_only } = self.geometry;
        let configuration =
            [(bytes / SECTOR).as_bytes(), [0, MAX_SIZE / 2 - 2, 0, sector].as_bytes()].concat();
        let features = SEGMENTS_SECTOR_AND_FLUSH | if read_only != 0 { READ_ONLY } else { 0 };
        Kind { id: 2, queues: 1, features, configuration, feeder: None }
    }

    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<()> {
        queues[0].drain(memory, |chain| self.perform(chain))
    }
}
