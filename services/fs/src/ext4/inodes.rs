//! The inodes that are in memory: finding them by number, loading them and saving their attributes.
//!
//! Cached names and open files keep an inode alive, and so does having times that are not saved. A
//! regular file's dirty pages may outlive it, and are found again with it.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use tessera_ext4::{Change, Ino, Kind as Stored, Reservation, Tid, Volume};
use tessera_interfaces::Result;
use tessera_interfaces::files::DeviceNumber;
use tessera_runtime::sync::Mutex;

use super::blocks::Blocks;
use super::mounted::{Mounted, Outcome, stamp_of, time_of};
use super::names::Names;
use super::node::{Body, DiskNode};
use crate::cache::CachedFile;
use crate::filesystem::{Size, SyncScope};
use crate::inode::{self, Attributes, Inode, Kind};

/// With this many inodes waiting to have their times saved, the next caller saves them.
const MOST_UNSAVED: usize = 1024;
/// `relatime` records a read if the last one is this many seconds old.
const DAY: i64 = 24 * 60 * 60;

struct Known {
    inode: Weak<Inode>,
    record: Weak<Record>,
    file: Weak<CachedFile>,
}

#[derive(Default)]
pub struct Inodes {
    /// Nothing that is found here may be dropped under this lock, or under the metadata's.
    known: Mutex<BTreeMap<Ino, Known>>,
    unsaved: Mutex<BTreeMap<Ino, Arc<Inode>>>,
    /// Its holder is saving times.
    saving: Mutex<()>,
}

/// What an inode and its cached pages both need. It changes under the metadata's lock.
pub struct Record {
    pub mounted: Arc<Mounted>,
    pub number: Ino,
    /// What the disk says, unless that has changed since anyone asked.
    size: Mutex<Option<Size>>,
    /// The last transactions that `fsync` and `fdatasync` must commit.
    changed: AtomicU64,
    reshaped: AtomicU64,
    pub reservation: Mutex<Reservation>,
    /// The size on the disk is at least this.
    pub stored_size: AtomicU64,
    /// Every block from this one on is a hole.
    pub holes_from: AtomicU64,
    /// Whoever last opened it for writing may have root's blocks.
    pub privileged: AtomicBool,
    /// It has no name, and is freed with its inode.
    pub orphan: AtomicBool,
}

impl Record {
    /// Notes that the running transaction has changed its attributes.
    pub fn note_change(&self, volume: &Volume) {
        self.changed.store(volume.running().0, Relaxed);
    }

    /// Likewise for its size, its blocks or a directory's names.
    pub fn note_reshaping(&self, volume: &Volume) {
        self.note_change(volume);
        self.reshaped.store(volume.running().0, Relaxed);
        *self.size.lock() = None;
    }

    pub fn set_orphan(&self, orphan: bool) {
        match (self.orphan.swap(orphan, Relaxed), orphan) {
            (false, true) => self.mounted.orphans.fetch_add(1, Relaxed),
            (true, false) => self.mounted.orphans.fetch_sub(1, Relaxed),
            _ => 0,
        };
    }

    pub fn size(&self) -> Size {
        let known = *self.size.lock();
        known.unwrap_or_else(|| {
            let read = self.mounted.read(|volume| {
                let stored = volume.attributes(self.number)?;
                Ok(*self.size.lock().insert(Size { bytes: stored.size, sectors: stored.sectors }))
            });
            read.unwrap_or_default()
        })
    }

    /// The end of `fsync` or `fdatasync`.
    pub fn secure(&self, scope: SyncScope) -> Result<()> {
        let Self { mounted, number, .. } = self;
        if scope == SyncScope::Data {
            return mounted.secure(Tid(self.reshaped.load(Relaxed)));
        }
        let saved = mounted.inodes.find(*number).map_or(Ok(()), |it| mounted.save_if_stale(&it));
        // An attempt to save fails if commits have, and `secure` says so in the right way.
        mounted.secure(Tid(self.changed.load(Relaxed))).and(saved)
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let mut known = self.mounted.inodes.known.lock();
        if known.get(&self.number).is_some_and(|it| core::ptr::eq(it.record.as_ptr(), self)) {
            known.remove(&self.number);
        }
    }
}

impl Inodes {
    pub fn find(&self, number: Ino) -> Option<Arc<Inode>> {
        self.known.lock().get(&number)?.inode.upgrade()
    }

    /// The pages of an inode that has left memory.
    fn remains(&self, number: Ino) -> Option<(Arc<Record>, Arc<CachedFile>)> {
        let (record, file) =
            self.known.lock().get(&number).map(|it| (it.record.clone(), it.file.clone()))?;
        file.upgrade().and_then(|file| Some((record.upgrade()?, file)))
    }

    /// Stops an inode that has lost its last name from being kept for the sake of its times.
    pub fn abandon(&self, number: Ino) {
        let _inode = self.unsaved.lock().remove(&number);
    }
}

pub fn kind_of(stored: Stored) -> Kind {
    Kind::of((stored as u32) << 12).unwrap_or(Kind::Unknown)
}

impl Mounted {
    fn record(
        self: &Arc<Self>,
        volume: &Volume,
        number: Ino,
        stored: &tessera_ext4::Attributes,
    ) -> Arc<Record> {
        // It may have been changed just before it left memory.
        let tid = volume.running().0 - u64::from(!volume.is_dirty());
        let (reservation, privileged, orphan) = Default::default();
        Arc::new(Record {
            mounted: self.clone(),
            number,
            size: Mutex::new(Some(Size { bytes: stored.size, sectors: stored.sectors })),
            changed: tid.into(),
            reshaped: tid.into(),
            stored_size: stored.size.into(),
            holes_from: u64::MAX.into(),
            reservation,
            privileged,
            orphan,
        })
    }

    /// Brings an inode that is not in memory there. It is `new` if it has just been made.
    pub fn adopt(
        self: &Arc<Self>,
        volume: &Volume,
        number: Ino,
        stored: &tessera_ext4::Attributes,
        new: bool,
    ) -> Arc<Inode> {
        let regular = stored.kind == Stored::Regular;
        let remains = if regular && !new { self.inodes.remains(number) } else { None };
        let (record, file) = remains.unzip();
        let record = record.unwrap_or_else(|| self.record(volume, number, stored));
        if new {
            record.holes_from.store(0, Relaxed);
        }
        let mut known = Known {
            inode: Weak::<Inode<DiskNode>>::new(),
            record: Arc::downgrade(&record),
            file: Weak::new(),
        };
        let body = match stored.kind {
            Stored::Regular => {
                let blocks = || Box::new(Blocks(record.clone()));
                let file =
                    file.unwrap_or_else(|| self.files.file(stored.size, stored.max_size, blocks()));
                known.file = Arc::downgrade(&file);
                Body::Regular(file)
            }
            Stored::Directory => Body::Directory(Names::new(new)),
            Stored::Symlink => Body::Symlink(Default::default()),
            Stored::Fifo => Body::Fifo(Box::default()),
            _ => Body::Special(DeviceNumber {
                major: stored.device.major,
                minor: stored.device.minor,
            }),
        };
        let attributes = Attributes {
            kind: kind_of(stored.kind),
            permissions: stored.permissions.into(),
            uid: stored.uid,
            gid: stored.gid,
            flags: stored.flags,
            time: stamp_of(stored.born.unwrap_or_default()),
        };
        let unique = inode::number_on_disk(self.serial, number.0);
        let inode = Inode::numbered(unique, stored.links, attributes, DiskNode { record, body });
        let mut state = inode.state.lock();
        [state.accessed, state.modified, state.changed] =
            [stored.accessed, stored.modified, stored.changed].map(stamp_of);
        state.saved = true;
        drop(state);
        if !new {
            let stale = stored.accessed <= stored.modified.max(stored.changed);
            inode.set_unread(stale || stored.accessed.seconds <= inode::now().seconds - DAY);
        }
        if stored.links > 1 && !inode.is_directory() {
            inode.set_aliased();
        }
        known.inode = Arc::downgrade(&inode);
        self.inodes.known.lock().insert(number, known);
        inode
    }

    /// Puts an inode's attributes in the running transaction.
    pub fn store(&self, volume: &mut Volume, inode: &Inode) -> Outcome<()> {
        let (record, state) = (&DiskNode::of(inode).record, &mut *inode.state.lock());
        let times = [&mut state.accessed, &mut state.modified, &mut state.changed];
        let [accessed, modified, changed] = times.map(|time| {
            *time = self.storable(*time);
            Some(time_of(*time))
        });
        let change = Change {
            permissions: Some(inode.permissions.load(Relaxed) as u16),
            uid: Some(inode.uid.load(Relaxed)),
            gid: Some(inode.gid.load(Relaxed)),
            flags: Some(inode.flags.load(Relaxed)),
            accessed,
            modified,
            changed,
        };
        // Before it counts as saved, for an `fsync` that looks in between.
        record.note_change(volume);
        state.saved = true;
        volume.update(record.number, &change)
    }

    fn save_if_stale(&self, inode: &Inode) -> Result<()> {
        let saved = inode.state.lock().saved;
        if saved { Ok(()) } else { self.change(|volume| self.store(volume, inode)) }
    }

    /// Keeps an inode until its times have been saved, which will be within the interval.
    pub fn save_later(&self, record: &Record) {
        let Some(inode) = self.inodes.find(record.number) else { return };
        let mut unsaved = self.inodes.unsaved.lock();
        if record.orphan.load(Relaxed) {
            return;
        }
        unsaved.insert(record.number, inode);
        let crowded = unsaved.len() >= MOST_UNSAVED;
        drop(unsaved);
        if crowded { self.save_times() } else { self.commit_soon() }
    }

    /// A failure is in the log, or else the volume is read-only.
    pub fn save_times(&self) {
        let _turn = self.inodes.saving.lock();
        let unsaved = core::mem::take(&mut *self.inodes.unsaved.lock());
        unsaved.into_values().for_each(|inode| _ = self.save_if_stale(&inode));
    }
}
