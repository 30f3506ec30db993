//! The root archive. File contents are page-aligned, so fs adopts their frames without copying.
//!
//! It is a [`Header`], then `entries` of [`Entry`], then `names_len` bytes of names, and from the
//! next page boundary the contents. Each file is padded with zeros to a whole page, and no page
//! belongs to two files.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const MAGIC: [u8; 8] = *b"TSRROOT\0";

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Header {
    pub magic: [u8; 8],
    pub entries: u32,
    pub names_len: u32,
}

/// A name in a directory. Entry 0 is the root, and a directory comes before what it holds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Entry {
    /// The index of the directory's entry.
    pub parent: u32,
    /// For a further hard link, the index of the earlier entry for the same file; otherwise 0.
    pub link: u32,
    /// The last path component, as a range of the names.
    pub name_offset: u32,
    pub name_len: u32,
    /// File type and permissions, as in `st_mode`.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Nanoseconds past `mtime`.
    pub mtime_nanos: u32,
    /// Seconds since 1970.
    pub mtime: i64,
    /// The length of a file's contents or of a symbolic link's target.
    pub size: u64,
    /// A file: the offset of its contents in the archive. A symbolic link: the offset of its target
    /// in the names. A device: its major number, shifted left by 32, and its minor.
    pub data: u64,
}
