//! Reading a directory as `struct linux_dirent64` records, or as the older `struct linux_dirent`.

use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_runtime::{Errno, LeaseMut};

use crate::Fs;
use crate::copy::room_for;
use crate::file::{Backing, OpenFile};
use crate::filesystem::Entry;
use crate::inode::Kind;

/// The most bytes that one call returns.
const BATCH: usize = 32 << 10;
const HEADER: usize = 19;
/// Offsets 0 and 1 are `.` and `..`, and the file system's own positions follow.
const DOTS: u64 = 2;

impl OpenFile {
    pub fn list(&self, fs: &Fs, mut into: LeaseMut<'_>, legacy: bool) -> Result<usize> {
        self.require(0)?;
        let inode = &self.place.inode;
        if !matches!(self.backing, Backing::Directory) {
            return Err(Errno::ENOTDIR);
        }
        if inode.is_removed() {
            return Err(Errno::ENOENT);
        }
        let room = into.len().min(BATCH);
        let mut records = room_for::<u8>(room)?;
        let start = self.offset.load(Relaxed);
        let (mut offset, mut full) = (start, false);
        let mut emit = |entry: Entry<'_>| {
            let len = (HEADER + entry.name.len() + 1).next_multiple_of(8);
            let end = records.len() + len;
            full |= end > room;
            if !full {
                offset = entry.next;
                records.extend_from_slice(&entry.number.to_ne_bytes());
                records.extend_from_slice(&entry.next.to_ne_bytes());
                records.extend_from_slice(&(len as u16).to_ne_bytes());
                records.extend((!legacy).then_some(entry.kind as u8));
                records.extend_from_slice(entry.name);
                records.resize(end - 1, 0);
                records.push(if legacy { entry.kind as u8 } else { 0 });
            }
            !full
        };
        if start == 0 {
            emit(Entry {
                name: b".",
                number: inode.shown_number(),
                kind: Kind::Directory,
                next: 1,
            });
        }
        if start < DOTS {
            let number = inode.parent().as_ref().unwrap_or(inode).shown_number();
            emit(Entry { name: b"..", number, kind: Kind::Directory, next: DOTS });
        }
        inode.node.list(fs, inode, start.saturating_sub(DOTS), &mut |entry| {
            emit(Entry { next: entry.next + DOTS, ..entry })
        })?;
        if full && records.is_empty() {
            return Err(Errno::EINVAL);
        }
        into.write_all(&records)?;
        self.offset.store(offset, Relaxed);
        self.mark_read();
        Ok(records.len())
    }
}
