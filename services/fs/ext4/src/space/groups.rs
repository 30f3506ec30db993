//! Each group's descriptor and bitmaps. Descriptors are kept decoded, and stored at sealing.

use alloc::vec::Vec;
use core::ops::Range;

use tessera_journal::{Store, crc32c};

use super::blocks::Hints;
use super::{Held, Space, Zones, bitmap};
use crate::format::descriptor::{BLOCKS_UNINITIALISED, Bitmap, Descriptor, INODES_UNINITIALISED};
use crate::format::features::incompat;
use crate::geometry::Geometry;
use crate::{Error, Ino, Result, Volume, checksummed, grow, sound};

pub struct Group {
    pub descriptor: Descriptor,
    pub hints: Hints,
    /// No inode before this one is free.
    pub first_free_inode: u32,
    /// Which bitmaps the running transaction has changed.
    changed: [bool; 2],
}

fn uninitialised(kind: Bitmap) -> u16 {
    match kind {
        Bitmap::Blocks => BLOCKS_UNINITIALISED,
        Bitmap::Inodes => INODES_UNINITIALISED,
    }
}

fn bitmap_checksum(geometry: &Geometry, kind: Bitmap, bytes: &[u8]) -> u32 {
    let bits = [geometry.blocks_per_group, geometry.inodes_per_group][kind as usize];
    let sum = crc32c(geometry.seed, &bytes[..bits as usize / 8]);
    if geometry.descriptor_size >= 64 { sum } else { sum & 0xffff }
}

/// How many bits of a group's bitmap stand for something, and how many of them should be clear.
fn counts(geometry: &Geometry, group: u32, descriptor: &Descriptor, kind: Bitmap) -> (u32, u32) {
    match kind {
        Bitmap::Blocks => (geometry.group_len(group), descriptor.free_blocks),
        Bitmap::Inodes => (geometry.inodes_per_group, descriptor.free_inodes),
    }
}

/// The bits that must be set in a group's bitmap, since the volume itself uses what they stand for.
fn fixed_bits(
    geometry: &Geometry,
    zones: &Zones,
    group: u32,
    kind: Bitmap,
) -> impl Iterator<Item = Range<u32>> {
    let start = geometry.group_start(group);
    let blocks = zones.overlapping(start..start + u64::from(geometry.group_len(group)));
    let blocks = blocks.map(move |zone| (zone.start - start) as u32..(zone.end - start) as u32);
    let inodes = (geometry.first_inode - 1).saturating_sub(group * geometry.inodes_per_group);
    let inodes = (kind == Bitmap::Inodes).then_some(0..inodes.min(geometry.inodes_per_group));
    blocks.filter(move |_| kind == Bitmap::Blocks).chain(inodes)
}

fn read_descriptor(store: &mut Store, geometry: &Geometry, group: u32) -> Result<Descriptor> {
    let (block, bytes) = geometry.descriptor(group);
    if bytes.start == 0 && !geometry.has_incompat(incompat::META_BG) {
        let left = (geometry.groups - group) as usize * geometry.descriptor_size;
        store.read_ahead(block, left.div_ceil(geometry.block_size));
    }
    let descriptor = Descriptor::decode(geometry, group, &store.read(block)?[bytes])
        .ok_or(Error::checksum("a group descriptor's checksum is wrong"))?;
    let Descriptor { free_inodes, directories, unused_inodes, .. } = descriptor;
    let clusters = geometry.group_len(group).div_ceil(1 << geometry.cluster_shift);
    let plausible = descriptor.free_blocks <= clusters
        && free_inodes.max(directories).max(unused_inodes) <= geometry.inodes_per_group;
    sound(plausible, "a group has more free than it holds")?;
    let [blocks, inodes] = descriptor.bitmaps;
    let inside = blocks.max(inodes).max(descriptor.inode_table) < geometry.blocks;
    sound(inside, "metadata lies outside the volume").map(|()| descriptor)
}

impl Space {
    pub fn load(store: &mut Store, geometry: &Geometry, root_blocks: u64) -> Result<Self> {
        let mut groups = Vec::new();
        grow(&mut groups, geometry.groups as usize)?;
        for group in 0..geometry.groups {
            let descriptor = read_descriptor(store, geometry, group)?;
            let hints = Hints::UNKNOWN;
            groups.push(Group { descriptor, hints, first_free_inode: 0, changed: [false; 2] });
        }
        let descriptors = groups.iter().map(|group| &group.descriptor);
        let mut zones = Zones::new(geometry.first_block..geometry.blocks);
        zones.add((0..).zip(descriptors.clone()).flat_map(|(group, descriptor)| {
            let ([blocks, inodes], table) = (descriptor.bitmaps, descriptor.inode_table);
            let table = table..table + u64::from(geometry.inode_table_blocks());
            [geometry.group_header(group), blocks..blocks + 1, inodes..inodes + 1, table]
        }))?;
        let clusters: u64 = descriptors.clone().map(|it| u64::from(it.free_blocks)).sum();
        let extents = geometry.has_incompat(incompat::EXTENT);
        Ok(Self {
            free_blocks: clusters << geometry.cluster_shift,
            free_inodes: descriptors.map(|it| it.free_inodes).sum(),
            groups,
            changed: Vec::new(),
            zones,
            held: Held::default(),
            reserved: 0,
            root_blocks: root_blocks.min(geometry.blocks),
            emergency: if extents { (geometry.blocks / 50).min(4096) } else { 0 },
            last_taker: Ino(0),
        })
    }
}

impl Volume {
    /// A bitmap that agrees with its descriptor, and everything else about the volume's space.
    #[inline]
    pub(super) fn bitmap(&mut self, group: u32, kind: Bitmap) -> Result<(&[u8], &mut Space)> {
        if self.space.descriptor(group).flags & uninitialised(kind) != 0 {
            self.initialise_bitmap(group, kind)?;
        }
        let Self { store, geometry, space, .. } = self;
        let block = space.descriptor(group).bitmaps[kind as usize];
        let bytes = store.read_verified(block, |it| verify(geometry, space, group, kind, it))?;
        Ok((bytes, space))
    }

    /// Sets or clears bits of a bitmap that has just been read. The caller updates the counts.
    #[inline]
    pub(super) fn mark(
        &mut self,
        group: u32,
        kind: Bitmap,
        bits: Range<u32>,
        used: bool,
    ) -> Result<&mut Group> {
        let block = self.space.descriptor(group).bitmaps[kind as usize];
        bitmap::fill(self.modify(block, None)?, bits, used);
        if self.space.groups[group as usize].changed == [false; 2] {
            // So that sealing finds it in the cache, and already counted.
            self.modify(self.geometry.descriptor(group).0, None)?;
            self.space.changed.push(group);
        }
        let group = &mut self.space.groups[group as usize];
        group.changed[kind as usize] = true;
        Ok(group)
    }

    #[cold]
    fn initialise_bitmap(&mut self, group: u32, kind: Bitmap) -> Result<()> {
        let descriptor = *self.space.descriptor(group);
        let (len, free) = counts(&self.geometry, group, &descriptor, kind);
        let fixed: Vec<_> = fixed_bits(&self.geometry, &self.space.zones, group, kind).collect();
        let used: u32 = fixed.iter().map(|bits| bits.end - bits.start).sum();
        sound(group != 0 && len - used == free, "a group that is in use is marked as unused")?;
        let bytes = self.overwrite(descriptor.bitmaps[kind as usize], None)?;
        fixed.into_iter().for_each(|bits| bitmap::fill(bytes, bits, true));
        let padding = len..8 * self.block_size() as u32;
        self.mark(group, kind, padding, true)?.descriptor.flags &= !uninitialised(kind);
        Ok(())
    }

    /// Brings the running transaction's descriptors, and the checksums of its bitmaps, up to date.
    pub(crate) fn store_descriptors(&mut self) -> Result<()> {
        let Self { store, geometry, space, .. } = self;
        for number in space.changed.drain(..) {
            let Group { descriptor, changed, .. } = &mut space.groups[number as usize];
            for kind in [Bitmap::Blocks, Bitmap::Inodes] {
                if core::mem::take(&mut changed[kind as usize]) && geometry.checksums {
                    let bytes = store.read(descriptor.bitmaps[kind as usize])?;
                    descriptor.bitmap_checksums[kind as usize] =
                        bitmap_checksum(geometry, kind, bytes);
                }
            }
            let (block, bytes) = geometry.descriptor(number);
            descriptor.encode(geometry, number, &mut store.modify(block)?[bytes]);
        }
        Ok(())
    }
}

#[cold]
fn verify(
    geometry: &Geometry,
    space: &Space,
    group: u32,
    kind: Bitmap,
    bytes: &[u8],
) -> Result<()> {
    let descriptor = space.descriptor(group);
    let matches = !geometry.checksums
        || descriptor.bitmap_checksums[kind as usize] == bitmap_checksum(geometry, kind, bytes);
    checksummed(matches, "a bitmap's checksum is wrong")?;
    let mut fixed = fixed_bits(geometry, &space.zones, group, kind);
    sound(fixed.all(|bits| bitmap::all(bytes, bits, true)), "a bitmap has metadata as free")?;
    let (len, free) = counts(geometry, group, descriptor, kind);
    sound(bitmap::count_clear(bytes, len) == free, "a bitmap disagrees with its descriptor")
}
