//! Stand-ins for a disk's container, and for a file system that checks the cache's side of the bargain.

use core::ops::Range;

use tessera_interfaces::disks::{Disks, Extent, Geometry};
use tessera_interfaces::files::DeviceNumber;
use tessera_interfaces::hardware::Export;
use tessera_runtime::Faults;

use super::std::collections::BTreeMap;
use super::std::sync::{Arc, Mutex, MutexGuard};
use super::*;
use crate::cache::{Backing, Funds, Placement};

pub const VDA: DeviceNumber = DeviceNumber { major: 254, minor: 0 };
/// What a new disk is full of.
pub const STALE: u8 = 0xee;

#[derive(Default)]
pub struct Platter {
    pub bytes: Vec<u8>,
    /// The lengths of the calls so far.
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
    pub flushes: u32,
    pub bad: Range<u64>,
    /// How many more calls find the container down.
    pub down: u32,
    /// Whether the last call did.
    pub has_died: bool,
}

#[derive(Default)]
pub struct Drive(Mutex<Platter>);

impl Drive {
    /// Registers one as `/dev/vda`, and mounts `/dev`.
    pub fn attach(client: Client, bytes: Vec<u8>) -> &'static Self {
        let drive = Box::leak(Box::new(Self(Mutex::new(Platter { bytes, ..Platter::default() }))));
        drive.register(client).unwrap();
        client.mount("/dev", "devtmpfs", "").unwrap();
        drive.platter().reads.clear();
        drive
    }

    pub fn register(&'static self, client: Client) -> Result<()> {
        let export = Export { number: VDA, minors: 16, mode: 0o660, ..Export::default() };
        client.fs.add_disk("vda", &export, self)
    }

    pub fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().unwrap()
    }

    fn transfer(
        &self,
        extents: &[Extent],
        mut f: impl FnMut(&mut [u8], usize) -> usize,
    ) -> Result<usize> {
        let mut platter = self.platter();
        platter.has_died = platter.down > 0;
        if let Some(left) = platter.down.checked_sub(1) {
            platter.down = left;
            return Err(Errno::EIO);
        }
        for &Extent { offset, at, len } in extents {
            assert!(len != 0 && (offset | u64::from(len)).is_multiple_of(512));
            if offset < platter.bad.end && platter.bad.start < offset + u64::from(len) {
                return Err(Errno::EREMOTEIO);
            }
            let bytes = &mut platter.bytes[offset as usize..][..len as usize];
            assert_eq!(f(bytes, at as usize), len as usize);
        }
        Ok(extents.iter().map(|extent| extent.len as usize).sum())
    }
}

impl Disks for Drive {
    fn geometry(&self, _: u32, into: &mut Geometry) -> Result<()> {
        if self.platter().has_died {
            return Err(Errno::EIO);
        }
        *into = Geometry { bytes: self.platter().bytes.len() as u64, sector: 512, read_only: 0 };
        Ok(())
    }

    fn read(&self, _: u32, extents: &[Extent], mut into: LeaseMut<'_>) -> Result<()> {
        let len = self.transfer(extents, |bytes, at| {
            into.slice(at, usize::MAX).write(bytes, Faults::Refuse)
        })?;
        self.platter().reads.push(len);
        Ok(())
    }

    fn write(&self, _: u32, extents: &[Extent], from: Lease<'_>) -> Result<()> {
        std::thread::yield_now();
        let len = self.transfer(extents, |bytes, at| {
            from.slice(at, usize::MAX).read(bytes, Faults::Refuse)
        })?;
        self.platter().writes.push(len);
        Ok(())
    }

    fn flush(&self, _: u32) -> Result<()> {
        self.platter().flushes += 1;
        Ok(())
    }

    fn read_at(&self, disk: u32, offset: u64, into: LeaseMut<'_>) -> Result<()> {
        self.read(disk, &[Extent { offset, at: 0, len: into.len() as u32 }], into)
    }

    fn write_at(&self, disk: u32, offset: u64, from: Lease<'_>) -> Result<()> {
        self.write(disk, &[Extent { offset, at: 0, len: from.len() as u32 }], from)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    Unwritten,
    /// Allocated for write-back. It already counts as written, as on ext4.
    Arriving,
    Written,
}

#[derive(Default)]
pub struct Layout {
    pub block: u64,
    pub size: u64,
    pub blocks: BTreeMap<u64, (u64, Contents)>,
    /// The last is the next to go.
    pub free: Vec<u64>,
    pub reserved: u64,
    pub outstanding: u32,
}

impl Layout {
    fn place(&mut self, block: u64, contents: Contents) -> Result<u64> {
        if !self.blocks.contains_key(&block) {
            if self.free.len() as u64 <= self.reserved {
                return Err(Errno::ENOSPC);
            }
            self.blocks.insert(block, (self.free.pop().unwrap(), Contents::Unwritten));
        }
        let (place, old) = self.blocks.get_mut(&block).unwrap();
        if *old == Contents::Unwritten {
            *old = contents;
        }
        Ok(*place)
    }

    fn free(&mut self, blocks: Range<u64>) {
        assert_eq!(self.outstanding, 0);
        self.free.extend(self.blocks.extract_if(blocks, |_, _| true).map(|(_, (place, _))| place));
    }

    /// What the file would hold after a power cut.
    pub fn stored(&self, disk: &[u8]) -> Vec<u8> {
        let block = self.block as usize;
        let mut bytes = vec![0; (self.size as usize).next_multiple_of(block)];
        for (number, part) in (0..).zip(bytes.chunks_mut(block)) {
            if let Some(&(place, Contents::Written)) = self.blocks.get(&number) {
                part.copy_from_slice(&disk[place as usize * block..][..block]);
            }
        }
        assert!(bytes.drain(self.size as usize..).all(|byte| byte == 0), "the tail is not clear");
        bytes
    }
}

/// One file, which has some blocks of the disk to itself.
#[derive(Clone, Default)]
pub struct Blocks(pub Arc<Mutex<Layout>>);

impl Blocks {
    pub fn layout(&self) -> MutexGuard<'_, Layout> {
        self.0.lock().unwrap()
    }
}

impl Backing for Blocks {
    fn map(&self, blocks: Range<u64>) -> Result<(Placement, u64)> {
        let layout = self.layout();
        let placement = |block: u64| match layout.blocks.get(&block) {
            None => Placement::Hole,
            Some((_, Contents::Unwritten)) => Placement::Unwritten,
            Some((place, _)) => Placement::Written(place.wrapping_sub(block - blocks.start)),
        };
        let first = placement(blocks.start);
        Ok((first, blocks.clone().take_while(|&block| placement(block) == first).count() as u64))
    }

    fn reserve(&self, blocks: Range<u64>) -> Result<(Funds, u64)> {
        let mut layout = self.layout();
        let placed = layout.blocks.contains_key(&blocks.start);
        let count = blocks.take_while(|it| layout.blocks.contains_key(it) == placed).count() as u64;
        if placed {
            return Ok((Funds::Free, count));
        }
        if layout.reserved + count > layout.free.len() as u64 {
            return Err(Errno::ENOSPC);
        }
        layout.reserved += count;
        Ok((Funds::Reserved, count))
    }

    fn release(&self, count: u64) {
        self.layout().reserved -= count;
    }

    fn allocate(&self, blocks: Range<u64>, funds: Funds, may_wait: bool) -> Result<(u64, u64)> {
        let mut layout = self.layout();
        if !may_wait && layout.outstanding >= 20 {
            return Err(Errno::EAGAIN);
        }
        let mut found: Option<(u64, u64)> = None;
        for block in blocks {
            let next = layout.blocks.get(&block).map(|it| it.0).or(layout.free.last().copied());
            if found.is_some_and(|(first, count)| next != Some(first + count)) {
                break;
            }
            layout.reserved -= u64::from(funds == Funds::Reserved);
            let Ok(place) = layout.place(block, Contents::Arriving) else { break };
            found.get_or_insert((place, 0)).1 += 1;
        }
        found.inspect(|_| layout.outstanding += 1).ok_or(Errno::ENOSPC)
    }

    fn written(&self, blocks: Range<u64>, size: u64, succeeded: bool) -> Result<()> {
        let mut layout = self.layout();
        layout.outstanding -= 1;
        for (_, (_, contents)) in layout.blocks.range_mut(blocks) {
            if *contents == Contents::Arriving {
                *contents = if succeeded { Contents::Written } else { Contents::Unwritten };
            }
        }
        layout.size = layout.size.max(if succeeded { size } else { 0 });
        Ok(())
    }

    fn resize(&self, size: u64, grows: bool) -> Result<()> {
        let mut layout = self.layout();
        let past = if grows { u64::MAX } else { size.div_ceil(layout.block) };
        layout.size = size;
        layout.free(past..u64::MAX);
        Ok(())
    }

    fn punch(&self, blocks: Range<u64>) -> Result<()> {
        self.layout().free(blocks);
        Ok(())
    }

    fn preallocate(&self, mut blocks: Range<u64>) -> Result<()> {
        blocks.try_for_each(|block| self.layout().place(block, Contents::Unwritten).map(drop))
    }

    fn commit(&self, _: bool) -> Result<()> {
        Ok(())
    }
}
