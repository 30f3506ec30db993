//! Files that mem has mapped.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use linux_raw_sys::general::{FS_APPEND_FL, MS_NOEXEC, MS_RDONLY};
use tessera_interfaces::Result;
use tessera_interfaces::files::FileId;
use tessera_interfaces::page_cache::{MAY_WRITE, NO_EXECUTE, ObjectId, Pager, SHADOW};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::account::BudgetId;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Access, Errno, Frame};

use crate::Fs;
use crate::block::Opened;
use crate::cache::Handle;
use crate::context::{READ, WRITE};
use crate::devices::Builtin;
use crate::file::{Backing, OpenFile};
use crate::filesystem::Data;
use crate::inode::{Kind, Use};
use crate::mount::{Mount, Place};

/// What names a file to mem.
pub fn new_key() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

struct Attached {
    place: Place,
    /// If it is on a disk.
    cached: Option<Arc<Handle>>,
    /// A block device stays open while it is mapped.
    _device: Option<Arc<Opened>>,
    count: u64,
    /// `exec` has mapped it, so it cannot be written until its last mapping goes.
    running: bool,
    /// It has been mapped through a file that was open for writing.
    writable: bool,
}

impl Drop for Attached {
    fn drop(&mut self) {
        if self.running {
            self.place.inode.end_use(Use::Running);
        }
        // Counting its pages charges those that faults have added.
        self.place.inode.node.size();
    }
}

/// Each attached file, by key.
#[derive(Default)]
pub struct Attachments(Mutex<BTreeMap<u64, Attached>>);

impl Attachments {
    pub fn place(&self, key: u64) -> Option<Place> {
        self.0.lock().get(&key).map(|attached| attached.place.clone())
    }

    /// Whether a file could be written through a mapping, and a mount that `picks` accepts.
    pub fn any_writable(&self, picks: impl Fn(&Mount) -> bool) -> bool {
        let stored = |it: &&Attached| it.place.inode.kind == Kind::Regular;
        self.0.lock().values().filter(stored).any(|it| it.writable && picks(&it.place.mount))
    }

    fn add(&self, key: u64, file: &OpenFile) {
        let mut all = self.0.lock();
        let new = || Attached {
            place: file.place.clone(),
            cached: file.cached.as_ref().map(|handle| Arc::new(Handle::new(&handle.file))),
            _device: file.block_device().cloned(),
            count: 0,
            running: false,
            writable: false,
        };
        let attached = all.entry(key).or_insert_with(new);
        attached.count += 1;
        attached.writable |= file.access & WRITE != 0;
        if file.usage == Some(Use::Running) && !attached.running {
            attached.running = file.place.inode.begin_use(Use::Running).is_ok();
        }
    }

    fn with_data<R>(&self, key: u64, f: impl FnOnce(&dyn Data) -> Result<R>) -> Result<R> {
        let found = self.0.lock().get(&key).map(|it| (it.place.inode.clone(), it.cached.clone()));
        match found.ok_or(Errno::EINVAL)? {
            (_inode, Some(handle)) => f(&*handle.file),
            (inode, None) => f(inode.node.data().ok_or(Errno::EINVAL)?),
        }
    }

    /// A file on a disk, unless its last mapping has gone.
    fn cached(&self, key: u64) -> Option<(Place, Arc<Handle>)> {
        self.0.lock().get(&key).and_then(|it| Some((it.place.clone(), it.cached.clone()?)))
    }
}

impl Pager for Fs {
    fn attach(&self, file: FileId, access: Access, shared: bool) -> Result<(ObjectId, u32)> {
        let file = self.files.get(file.0)?;
        file.require(0)?;
        let (place, data) = (&file.place, file.place.inode.node.data());
        let writable = file.access & WRITE != 0 && !(data.is_some() && place.mount.has(MS_RDONLY));
        if file.access & READ == 0 || shared && access.contains(Access::WRITE) && !writable {
            return Err(Errno::EACCES);
        }
        if shared && writable && place.inode.has(FS_APPEND_FL) {
            return Err(Errno::EACCES);
        }
        if access.contains(Access::EXECUTE) && place.mount.has(MS_NOEXEC) {
            return Err(Errno::EPERM);
        }
        let rights = if writable { MAY_WRITE } else { 0 }
            | if place.mount.has(MS_NOEXEC) { NO_EXECUTE } else { 0 };
        if matches!(file.backing, Backing::Builtin(Builtin::Zero)) {
            return Ok((ObjectId(0), rights));
        }
        if let Backing::Addressed(server, handle) = file.backing {
            return Ok((ObjectId(server.shadow(handle)?.0 as u32), rights | SHADOW));
        }
        let device = file.cached.as_ref().map(|handle| &*handle.file as &dyn Data);
        let data = data.or(device).ok_or(Errno::ENODEV)?;
        let (object, key) = (data.object()?, data.key());
        self.attachments.add(key, &file);
        file.mark_read();
        Ok((object, rights))
    }

    fn detach(&self, key: u64, count: u32) -> Result<()> {
        let mut attached = self.attachments.0.lock();
        let Entry::Occupied(mut entry) = attached.entry(key) else { return Err(Errno::EINVAL) };
        let left = entry.get().count.checked_sub(count.into()).ok_or(Errno::EINVAL)?;
        entry.get_mut().count = left;
        let _last = (left == 0).then(|| entry.remove());
        // The file may go with its last attachment, which is better done unlocked.
        drop(attached);
        Ok(())
    }

    fn pages(&self, key: u64, page: u64, into: &mut [Frame]) -> Result<usize> {
        self.attachments.with_data(key, |data| data.pages(page, into))
    }

    fn cached(&self, key: u64, page: u64) -> Result<(u64, u32)> {
        const PAGE: u64 = PAGE_SIZE as u64;
        let run = self.attachments.with_data(key, |data| {
            if let Some(file) = data.cached() {
                return Ok(file.next_resident(page));
            }
            let start = data.find(page.saturating_mul(PAGE), true)?;
            let pages = data.find(start, false)?.div_ceil(PAGE) - start / PAGE;
            Ok((start / PAGE, pages.try_into().unwrap_or(u32::MAX)))
        });
        if run == Err(Errno::ENXIO) { Ok((page, 0)) } else { run }
    }

    fn punch(&self, key: u64, start: u64, end: u64) -> Result<()> {
        if start >= end {
            return Err(Errno::EINVAL);
        }
        self.attachments.with_data(key, |data| data.punch(start, end))
    }

    fn reclaim(&self) -> Result<bool> {
        Ok(self.cache.reclaim())
    }

    fn reclaim_from(&self, budget: BudgetId, pages: u64) -> Result<bool> {
        Ok(self.cache.reclaim_from(budget, pages))
    }

    fn dirty(&self, key: u64, page: u64) -> Result<()> {
        let (place, handle) = self.attachments.cached(key).ok_or(Errno::EINVAL)?;
        if place.inode.kind == Kind::Regular {
            if place.mount.volume.is_read_only() {
                return Err(Errno::EROFS);
            }
            place.inode.mark_modified();
        }
        handle.file.allow_stores(page)
    }

    fn sync(&self, key: u64, start: u64, end: u64) -> Result<()> {
        let Some((_place, handle)) = self.attachments.cached(key) else { return Ok(()) };
        handle.sync(start..end, true)
    }

    fn advise(&self, key: u64, start: u64, end: u64, advice: u32) -> Result<()> {
        let Some((_place, handle)) = self.attachments.cached(key) else { return Ok(()) };
        handle.advise(start..end, advice)
    }
}
