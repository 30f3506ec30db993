//! ext2, ext3 and ext4 volumes, as a synchronous library with no threads and no clock.
//!
//! [`Volume::open`] gives a read-only volume, and [`Volume::start_writing`] the [`Writer`] that
//! commits its transactions. Inodes are named by number. File data never passes through a volume:
//! the caller [maps](Volume::map), [reserves](Volume::reserve) and [allocates](Volume::allocate)
//! blocks, and reads and writes them itself. Permissions are the caller's to check.
//! [`Standalone`] does all of this for a program that has a volume to itself.
//!
//! Each operation is atomic, and one that is refused has changed nothing. One that fails part-way
//! [stops](Volume::stopped_by) the volume, and nothing more is committed. The caller's duties:
//!
//! - Commit whenever [`Volume::must_commit`] says so. A few more operations still fit.
//! - Write the data of every block that [`Volume::allocate`] made [`State::Written`] before passing
//!   its transaction to [`Writer::commit`].
//! - After `ENOSPC`, write back, commit if [`Volume::commit_frees_space`], and try once more.
//! - [Release](Volume::release) an inode that has no links once nobody uses it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod data;
mod directory;
mod format;
mod geometry;
mod inode;
mod mapping;
mod mount;
mod names;
mod orphans;
mod rename;
mod space;
mod standalone;
mod types;
mod volume;
mod xattr;

pub use data::{Funds, Request};
pub use mount::suits_version;
pub use rename::Rename;
pub use space::Reservation;
pub use standalone::Standalone;
pub use tessera_abi::Errno;
pub use tessera_journal::{Disk, Error, Replay, Result, Sealed, Tid, Writer};
pub use types::*;
pub use volume::Volume;
pub use xattr::XattrMode;

const fn corrupt(reason: &'static str) -> Error {
    Error::corrupt(reason)
}

/// `errno`, unless the condition holds.
#[inline]
fn require(condition: bool, errno: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(errno.into()) }
}

/// The volume is corrupt, unless the condition holds.
#[inline]
fn sound(condition: bool, reason: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(corrupt(reason)) }
}

#[inline]
fn checksummed(matches: bool, reason: &'static str) -> Result<()> {
    if matches { Ok(()) } else { Err(Error::checksum(reason)) }
}

/// Makes room in a vector whose length the disk decides.
fn grow<T>(vector: &mut alloc::vec::Vec<T>, more: usize) -> Result<()> {
    vector.try_reserve(more).map_err(|_| Errno::ENOMEM.into())
}
