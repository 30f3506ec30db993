//! Building the root from its archive. Files keep the frames that they were loaded into.

use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::F_SEAL_SEAL;
use tessera_interfaces::Result;
use tessera_interfaces::files::{DeviceNumber, Timestamp};
use tessera_runtime::abi::archive::{Entry, Header, MAGIC};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Errno, Frame, Lease};
use zerocopy::IntoBytes;

use super::pages::{PAGE, Run};
use super::regular::Regular;
use super::space::{Space, UNLIMITED};
use crate::copy::room_for;
use crate::filesystem::{Content, FileSystem, Slot};
use crate::inode::{Attributes, Inode, Kind, NAME_MAX};

/// Entries in one copy.
const BATCH: usize = 16;

fn attributes(entry: &Entry) -> Result<Attributes> {
    Ok(Attributes {
        kind: Kind::of(entry.mode).ok_or(Errno::EINVAL)?,
        permissions: entry.mode & 0o7777,
        uid: entry.uid,
        gid: entry.gid,
        flags: 0,
        time: Timestamp { seconds: entry.mtime, nanos: entry.mtime_nanos.into() },
    })
}

fn text(names: &[u8], offset: u64, len: u64) -> Result<&[u8]> {
    names.get(offset as usize..).and_then(|rest| rest.get(..len as usize)).ok_or(Errno::EINVAL)
}

/// Whether a walk could find it in a directory.
fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && name.len() <= NAME_MAX
        && !name.iter().any(|byte| matches!(byte, b'/' | 0))
}

/// `free` is the archive's pages that follow those given out so far, so that no frame gets two owners.
fn build(
    space: &Arc<Space>,
    entry: &Entry,
    names: &[u8],
    (first, free): (Frame, &mut Range<u64>),
) -> Result<Arc<Inode>> {
    let attributes = attributes(entry)?;
    let content = match attributes.kind {
        Kind::Regular if entry.size != 0 => {
            let (page, count) = (entry.data / PAGE, entry.size.div_ceil(PAGE));
            if !entry.data.is_multiple_of(PAGE) || page < free.start || page + count > free.end {
                return Err(Errno::EINVAL);
            }
            free.start = page + count;
            let run = Run { first: Frame(first.0 + page as u32), count: count as u32 };
            let file = Regular::new(space.clone(), run, entry.size, F_SEAL_SEAL);
            return space.new_inode(attributes, file);
        }
        Kind::Symlink => Content::Target(text(names, entry.data, entry.size)?),
        Kind::Character | Kind::Block => Content::Device(DeviceNumber {
            major: (entry.data >> 32) as u32,
            minor: entry.data as u32,
        }),
        _ => Content::Empty,
    };
    space.create(attributes, content)
}

/// Fills the empty `system` from `archive`, whose bytes lie in the frames from `first` on.
pub fn adopt(system: &dyn FileSystem, archive: Lease<'_>, first: Frame) -> Result<()> {
    let (root, space) = (system.root(), system.space().ok_or(Errno::EINVAL)?);
    space.inodes.set_limit(UNLIMITED);
    let mut header = Header::default();
    archive.read_exact(header.as_mut_bytes())?;
    let (count, names_len) = (header.entries as usize, header.names_len as usize);
    let entry_at = |index| size_of::<Header>() + index * size_of::<Entry>();
    let header_len = entry_at(count) + names_len;
    if header.magic != MAGIC || header_len > archive.len() {
        return Err(Errno::EINVAL);
    }
    let mut names = room_for(names_len)?;
    names.resize(names_len, 0);
    archive.slice(entry_at(count), names_len).read_exact(&mut names)?;

    let mut free = header_len.div_ceil(PAGE_SIZE) as u64..(archive.len() / PAGE_SIZE) as u64;
    let mut inodes = room_for::<Arc<Inode>>(count)?;
    let mut batch = [Entry::default(); BATCH];
    while inodes.len() < count {
        let batch = &mut batch[..BATCH.min(count - inodes.len())];
        archive.slice(entry_at(inodes.len()), usize::MAX).read_exact(batch.as_mut_bytes())?;
        for entry in &*batch {
            if inodes.is_empty() {
                root.permissions.store(entry.mode & 0o7777, Relaxed);
                root.uid.store(entry.uid, Relaxed);
                root.gid.store(entry.gid, Relaxed);
                root.state.lock().modified = attributes(entry)?.time;
                inodes.push(root.clone());
                continue;
            }
            let earlier = |index: u32, directory: bool| {
                let inode = inodes.get(index as usize);
                inode.filter(|inode| inode.is_directory() == directory).ok_or(Errno::EINVAL)
            };
            let name = text(&names, entry.name_offset.into(), entry.name_len.into())?;
            if !is_name(name) {
                return Err(Errno::EINVAL);
            }
            let inode = match entry.link {
                0 => build(space, entry, &names, (first, &mut free))?,
                link => earlier(link, false)?.clone(),
            };
            super::names::add(
                Slot { directory: earlier(entry.parent, true)?, name, user: None },
                &inode,
            )?;
            inodes.push(inode);
        }
    }
    // What the root starts with does not count against it. It gets half of the rest.
    let more = super::ram_pages().saturating_sub(space.pages.used()) / 2;
    [&space.pages, &space.inodes].iter().for_each(|quota| quota.set_limit(quota.used() + more));
    Run { first, count: header_len.div_ceil(PAGE_SIZE) as u32 }.release(space.cache.frames)
}
