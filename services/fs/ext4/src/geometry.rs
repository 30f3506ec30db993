//! What a superblock fixes for a whole mount, checked once: sizes, features, and where things are.

use core::ops::Range;

use tessera_journal::crc32c;

use crate::directory::{Algorithm, Hasher};
use crate::format::features::{self, compat, incompat, ro_compat};
use crate::format::inode::{BASE, EXTRA};
use crate::format::superblock::{self, Superblock};
use crate::{Errno, Error, Ino, Result, checksummed, sound};

/// Bounds the memory that the descriptors take. It is 128 TiB with blocks of 4 KiB.
const MAX_GROUPS: u64 = 1 << 20;

#[derive(Clone)]
pub struct Geometry {
    pub block_size: usize,
    pub block_shift: u32,
    /// Free blocks are counted in clusters under `bigalloc`, which can only be read.
    pub cluster_shift: u32,
    pub blocks: u64,
    pub first_block: u64,
    pub blocks_per_group: u32,
    pub groups: u32,
    pub inodes: u32,
    pub inodes_per_group: u32,
    pub first_inode: u32,
    pub inode_shift: u32,
    /// The `extra_size` of a new inode.
    pub extra_size: u16,
    pub descriptor_size: usize,
    compat: u32,
    incompat: u32,
    ro_compat: u32,
    /// `metadata_csum`.
    pub checksums: bool,
    /// Bitmaps and inode tables may be uninitialised.
    pub lazy: bool,
    pub seed: u32,
    pub uuid: [u8; 16],
    /// With the algorithm for new indexes.
    pub hasher: Hasher,
    reserved_descriptor_blocks: u32,
    /// How many blocks of descriptors follow the superblock. Under `meta_bg`, others are scattered.
    leading_descriptor_blocks: u32,
    backup_groups: [u32; 2],
}

fn unsupported(reason: &'static str) -> Error {
    Error::new(Errno::EINVAL, reason)
}

/// Whether this is a volume that can be read at all.
fn recognise(raw: &Superblock) -> Result<()> {
    if raw.magic != superblock::MAGIC {
        return Err(unsupported("not an ext2, ext3 or ext4 volume"));
    }
    if raw.ro_compat & ro_compat::METADATA_CSUM != 0 {
        let matches = raw.checksum == raw.expected_checksum();
        checksummed(matches, "the superblock's checksum is wrong")?;
        sound(raw.checksum_type == superblock::CHECKSUM_CRC32C, "an unknown kind of checksum")?;
    }
    if let Some(reason) = features::obstacle_to_reading(raw.incompat) {
        return Err(unsupported(reason));
    }
    if raw.log_block_size > 2 {
        return Err(unsupported("blocks are larger than 4 KiB"));
    }
    if raw.revision > 1 || raw.creator == superblock::CREATOR_HURD {
        return Err(unsupported("an unknown revision of the format"));
    }
    Ok(())
}

impl Geometry {
    pub fn of(raw: &Superblock) -> Result<Self> {
        recognise(raw)?;
        let block_shift = 10 + raw.log_block_size;
        let (block_size, blocks) = (1usize << block_shift, raw.blocks());
        let bits = 8..=8 << block_shift;

        let clustered = raw.ro_compat & ro_compat::BIGALLOC != 0;
        let cluster_shift =
            if clustered { raw.log_cluster_size.wrapping_sub(raw.log_block_size) } else { 0 };
        let fits = cluster_shift <= 16 && bits.contains(&(raw.blocks_per_group >> cluster_shift));
        sound(fits && raw.blocks_per_group.is_multiple_of(8), "a bad number of blocks in a group")?;
        let first_block = u64::from(raw.first_data_block);
        let expected = u64::from(block_size == 1024 && !clustered);
        sound(first_block == expected && (3..1 << 48).contains(&blocks), "a bad number of blocks")?;
        let groups = (blocks - first_block).div_ceil(raw.blocks_per_group.into());
        if groups > MAX_GROUPS {
            return Err(unsupported("too many block groups"));
        }

        let (inode_size, first_inode) = match raw.revision {
            0 => (BASE, 11),
            _ => (usize::from(raw.inode_size), raw.first_inode),
        };
        let fits = inode_size.is_power_of_two() && (BASE..=block_size).contains(&inode_size);
        sound(fits, "a bad size of inode")?;
        sound(
            bits.contains(&raw.inodes_per_group)
                && u64::from(raw.inodes) == groups * u64::from(raw.inodes_per_group)
                && (11..=raw.inodes).contains(&first_inode),
            "a bad number of inodes",
        )?;
        let room = inode_size - BASE;
        let wanted = usize::from(raw.wanted_extra_size & !3);
        let extra_size = if (EXTRA..=room).contains(&wanted) { wanted } else { EXTRA.min(room) };

        let wide = raw.incompat & incompat::WIDE != 0;
        let descriptor_size = if wide { usize::from(raw.descriptor_size) } else { 32 };
        let fits = descriptor_size.is_power_of_two() && (64..=1024).contains(&descriptor_size);
        sound(!wide || fits, "a bad size of group descriptor")?;
        let descriptor_blocks = (groups as u32).div_ceil((block_size / descriptor_size) as u32);
        let scattered = raw.incompat & incompat::META_BG != 0;
        let leading = if scattered { raw.first_meta_group } else { descriptor_blocks };
        sound(leading <= descriptor_blocks, "a bad first meta block group")?;

        let algorithm = Algorithm::from_code(raw.default_hash).unwrap_or(Algorithm::HalfMd4);
        let signed = raw.flags & superblock::FLAG_UNSIGNED_HASH == 0;
        Ok(Self {
            block_size,
            block_shift,
            cluster_shift,
            blocks,
            first_block,
            blocks_per_group: raw.blocks_per_group,
            groups: groups as u32,
            inodes: raw.inodes,
            inodes_per_group: raw.inodes_per_group,
            first_inode,
            inode_shift: inode_size.ilog2(),
            extra_size: extra_size as u16,
            descriptor_size,
            compat: raw.compat,
            incompat: raw.incompat,
            ro_compat: raw.ro_compat,
            checksums: raw.ro_compat & ro_compat::METADATA_CSUM != 0,
            lazy: raw.ro_compat & (ro_compat::METADATA_CSUM | ro_compat::UNINIT_BG) != 0,
            seed: match raw.incompat & incompat::CSUM_SEED {
                0 => crc32c(!0, &raw.uuid),
                _ => raw.checksum_seed,
            },
            uuid: raw.uuid,
            hasher: Hasher::new(algorithm, raw.hash_seed, signed),
            reserved_descriptor_blocks: raw.reserved_descriptor_blocks.into(),
            leading_descriptor_blocks: leading,
            backup_groups: raw.backup_groups,
        })
    }

    pub fn has_compat(&self, feature: u32) -> bool {
        self.compat & feature != 0
    }

    pub fn has_incompat(&self, feature: u32) -> bool {
        self.incompat & feature != 0
    }

    pub fn has_ro_compat(&self, feature: u32) -> bool {
        self.ro_compat & feature != 0
    }

    /// The superblock's block, and its offset there.
    pub fn superblock(&self) -> (u64, usize) {
        ((superblock::OFFSET / self.block_size) as u64, superblock::OFFSET % self.block_size)
    }

    pub fn group_start(&self, group: u32) -> u64 {
        self.first_block + u64::from(group) * u64::from(self.blocks_per_group)
    }

    pub fn group_len(&self, group: u32) -> u32 {
        (self.blocks - self.group_start(group)).min(self.blocks_per_group.into()) as u32
    }

    /// The group of a block of the volume, and its index there.
    pub fn locate_block(&self, block: u64) -> (u32, u32) {
        let (index, per_group) = (block - self.first_block, u64::from(self.blocks_per_group));
        ((index / per_group) as u32, (index % per_group) as u32)
    }

    /// The group of an inode of the volume, and its index there.
    pub fn locate_inode(&self, inode: Ino) -> (u32, u32) {
        ((inode.0 - 1) / self.inodes_per_group, (inode.0 - 1) % self.inodes_per_group)
    }

    /// Whether a directory may name it.
    pub fn is_ordinary(&self, inode: Ino) -> bool {
        (self.first_inode..=self.inodes).contains(&inode.0) || inode == Ino::ROOT
    }

    pub fn inodes_per_block(&self) -> u32 {
        1 << (self.block_shift - self.inode_shift)
    }

    pub fn inode_table_blocks(&self) -> u32 {
        self.inodes_per_group.div_ceil(self.inodes_per_block())
    }

    fn descriptors_per_block(&self) -> u32 {
        (self.block_size / self.descriptor_size) as u32
    }

    fn has_superblock(&self, group: u32) -> bool {
        let is_power_of = |base: u32| base.pow(group.ilog(base)) == group;
        if group == 0 {
            true
        } else if self.has_compat(compat::SPARSE_SUPER2) {
            self.backup_groups.contains(&group)
        } else {
            !self.has_ro_compat(ro_compat::SPARSE_SUPER) || [3, 5, 7].into_iter().any(is_power_of)
        }
    }

    /// The first block of a group after its superblock, if it has one.
    fn after_superblock(&self, group: u32) -> u64 {
        match group {
            0 => self.superblock().0 + 1,
            _ => self.group_start(group) + u64::from(self.has_superblock(group)),
        }
    }

    /// The block that holds a group's descriptor, and its bytes there.
    pub fn descriptor(&self, group: u32) -> (u64, Range<usize>) {
        let per_block = self.descriptors_per_block();
        let (index, within) = (group / per_block, group % per_block);
        let block = match index < self.leading_descriptor_blocks {
            true => self.after_superblock(0) + u64::from(index),
            false => self.after_superblock(group - within),
        };
        let offset = within as usize * self.descriptor_size;
        (block, offset..offset + self.descriptor_size)
    }

    /// The blocks at a group's start that hold the superblock and descriptors, or copies of them.
    pub fn group_header(&self, group: u32) -> Range<u64> {
        let per_block = self.descriptors_per_block();
        let descriptors = if group / per_block >= self.leading_descriptor_blocks {
            u32::from([0, 1, per_block - 1].contains(&(group % per_block)))
        } else if self.has_superblock(group) {
            self.leading_descriptor_blocks + self.reserved_descriptor_blocks
        } else {
            0
        };
        self.group_start(group)..self.after_superblock(group) + u64::from(descriptors)
    }

    /// The largest size of a file, which its block numbers and its count of sectors both limit.
    pub fn max_size(&self, extents: bool) -> u64 {
        let countable = match self.has_ro_compat(ro_compat::HUGE_FILE) {
            true => u64::from(u32::MAX),
            false => u64::from(u32::MAX) >> (self.block_shift - 9),
        };
        let fan = self.block_size as u64 / 4;
        let reachable = 12 + fan + fan * fan + fan * fan * fan;
        let blocks = if extents {
            countable
        } else if reachable <= countable {
            reachable
        } else {
            let deepest = countable - (12 + fan + fan * fan);
            countable - (3 + fan + deepest.div_ceil(fan) + deepest.div_ceil(fan * fan))
        };
        blocks << self.block_shift
    }
}
