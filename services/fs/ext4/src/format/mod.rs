//! The structures on the disk, as Linux's `Documentation/filesystems/ext4` describes them.
//!
//! Every field is little-endian and naturally aligned, so they are plain integers here: on targets
//! with strict alignment, a byte-order wrapper would cost one load for each byte.

pub mod descriptor;
pub mod features;
pub mod inode;
pub mod superblock;

use tessera_journal::crc32c;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Result, corrupt};

const _: () = assert!(cfg!(target_endian = "little"));

/// The structure at `offset`.
#[inline]
pub fn view<T: FromBytes + KnownLayout + Immutable>(bytes: &[u8], offset: usize) -> Result<&T> {
    let found = bytes.get(offset..).and_then(|bytes| T::ref_from_prefix(bytes).ok());
    found.map(|(it, _)| it).ok_or(corrupt("a structure is out of its block or misaligned"))
}

#[inline]
pub fn view_mut<T: FromBytes + IntoBytes + KnownLayout>(
    bytes: &mut [u8],
    offset: usize,
) -> Result<&mut T> {
    let found = bytes.get_mut(offset..).and_then(|bytes| T::mut_from_prefix(bytes).ok());
    found.map(|(it, _)| it).ok_or(corrupt("a structure is out of its block or misaligned"))
}

/// As many structures as fit.
#[inline]
pub fn array<T: FromBytes + Immutable>(bytes: &[u8]) -> &[T] {
    <[T]>::ref_from_prefix_with_elems(bytes, bytes.len() / size_of::<T>()).map_or(&[], |it| it.0)
}

#[inline]
pub fn array_mut<T: FromBytes + IntoBytes + Immutable>(bytes: &mut [u8]) -> &mut [T] {
    let count = bytes.len() / size_of::<T>();
    <[T]>::mut_from_prefix_with_elems(bytes, count).map_or(&mut [], |it| it.0)
}

pub fn join(low: u32, high: impl Into<u64>) -> u64 {
    high.into() << 32 | u64::from(low)
}

pub fn join_halves(low: u16, high: u16) -> u32 {
    u32::from(high) << 16 | u32::from(low)
}

/// The low half and the high one.
pub fn halves(value: u32) -> (u16, u16) {
    (value as u16, (value >> 16) as u16)
}

/// The checksum of `bytes`, with zeros in place of the `len` bytes at `field`.
pub fn crc_without(seed: u32, bytes: &[u8], field: usize, len: usize) -> u32 {
    let before = crc32c(seed, &bytes[..field]);
    crc32c(crc32c(before, &[0; 4][..len]), &bytes[field + len..])
}
