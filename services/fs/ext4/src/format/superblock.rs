//! The superblock.

use core::mem::offset_of;

use tessera_journal::crc32c;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::features::incompat;
use super::join;

/// Where it is on the disk, in bytes.
pub const OFFSET: usize = 1024;
pub const MAGIC: u16 = 0xef53;
pub const STATE_CLEAN: u16 = 1;
pub const STATE_ERRORS: u16 = 2;
pub const FLAG_UNSIGNED_HASH: u32 = 2;
pub const CREATOR_HURD: u32 = 1;
pub const CHECKSUM_CRC32C: u8 = 1;

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Superblock {
    pub inodes: u32,
    blocks_low: u32,
    root_blocks_low: u32,
    free_blocks_low: u32,
    pub free_inodes: u32,
    pub first_data_block: u32,
    pub log_block_size: u32,
    pub log_cluster_size: u32,
    pub blocks_per_group: u32,
    pub clusters_per_group: u32,
    pub inodes_per_group: u32,
    mounted_low: u32,
    written_low: u32,
    pub mount_count: u16,
    _max_mount_count: u16,
    pub magic: u16,
    pub state: u16,
    _errors_to_check_interval: [u32; 3],
    pub creator: u32,
    pub revision: u32,
    pub reserve_uid: u16,
    pub reserve_gid: u16,
    pub first_inode: u32,
    pub inode_size: u16,
    _group: u16,
    pub compat: u32,
    pub incompat: u32,
    pub ro_compat: u32,
    pub uuid: [u8; 16],
    pub label: [u8; 16],
    _last_mounted_to_preallocation: [u8; 70],
    pub reserved_descriptor_blocks: u16,
    _journal_uuid: [u8; 16],
    pub journal_inode: u32,
    _journal_device: u32,
    pub last_orphan: u32,
    pub hash_seed: [u32; 4],
    pub default_hash: u8,
    _journal_backup_type: u8,
    pub descriptor_size: u16,
    _mount_options: u32,
    pub first_meta_group: u32,
    _made_and_journal_backup: [u32; 18],
    blocks_high: u32,
    root_blocks_high: u32,
    free_blocks_high: u32,
    _min_extra_size: u16,
    pub wanted_extra_size: u16,
    pub flags: u32,
    _raid_and_mmp: [u32; 4],
    pub log_groups_per_flex: u8,
    pub checksum_type: u8,
    _padding: u16,
    _statistics_to_quotas: [u32; 52],
    pub overhead: u32,
    pub backup_groups: [u32; 2],
    _encryption_to_project_quota: [u32; 7],
    pub checksum_seed: u32,
    written_high: u8,
    mounted_high: u8,
    _other_times_and_encoding: [u8; 10],
    pub orphan_file: u32,
    _reserved: [u32; 94],
    pub checksum: u32,
}

const _: () = {
    assert!(offset_of!(Superblock, journal_inode) == 0xe0);
    assert!(offset_of!(Superblock, blocks_high) == 0x150);
    assert!(offset_of!(Superblock, overhead) == 0x248);
    assert!(offset_of!(Superblock, orphan_file) == 0x280);
    assert!(size_of::<Superblock>() == 1024);
};

impl Superblock {
    fn wide(&self, low: u32, high: u32) -> u64 {
        join(low, if self.incompat & incompat::WIDE != 0 { high } else { 0 })
    }

    pub fn blocks(&self) -> u64 {
        self.wide(self.blocks_low, self.blocks_high)
    }

    /// How many only root may use.
    pub fn root_blocks(&self) -> u64 {
        self.wide(self.root_blocks_low, self.root_blocks_high)
    }

    pub fn set_free_blocks(&mut self, count: u64) {
        (self.free_blocks_low, self.free_blocks_high) = (count as u32, (count >> 32) as u32);
    }

    pub fn set_mounted(&mut self, seconds: i64) {
        (self.mounted_low, self.mounted_high) = (seconds as u32, (seconds >> 32) as u8);
    }

    pub fn set_written(&mut self, seconds: i64) {
        (self.written_low, self.written_high) = (seconds as u32, (seconds >> 32) as u8);
    }

    pub fn expected_checksum(&self) -> u32 {
        crc32c(!0, &self.as_bytes()[..offset_of!(Self, checksum)])
    }
}
