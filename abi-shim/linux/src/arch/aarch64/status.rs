//! A file's status on aarch64.

use tessera_interfaces::files::{self, Timestamp};
use zerocopy::{Immutable, IntoBytes};

use crate::calls::status::encode_device;

/// `struct stat`.
#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
pub struct Stat {
    device: u64,
    inode: u64,
    mode: u32,
    links: u32,
    uid: u32,
    gid: u32,
    rdev: u64,
    padding: u64,
    size: u64,
    block_size: u64,
    blocks: u64,
    times: [Timestamp; 3],
    unused: u64,
}

const _: () = assert!(size_of::<Stat>() == size_of::<linux_raw_sys::general::stat>());

impl From<files::Stat> for Stat {
    fn from(stat: files::Stat) -> Self {
        let files::Stat { inode, mode, links, uid, gid, size, blocks, .. } = stat;
        Self {
            device: encode_device(stat.device),
            rdev: encode_device(stat.rdev),
            block_size: stat.block_size.into(),
            times: [stat.accessed, stat.modified, stat.changed],
            ..Self { inode, mode, links, uid, gid, size, blocks, ..Self::default() }
        }
    }
}
