//! Who watches which inode, through inotify or `F_NOTIFY`.

mod events;
mod queue;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::{
    DN_ACCESS, DN_ATTRIB, DN_CREATE, DN_DELETE, DN_MODIFY, DN_MULTISHOT, DN_RENAME, IN_ACCESS,
    IN_ALL_EVENTS, IN_ATTRIB, IN_CREATE, IN_DELETE, IN_DONT_FOLLOW, IN_EXCL_UNLINK, IN_IGNORED,
    IN_ISDIR, IN_MASK_ADD, IN_MASK_CREATE, IN_MODIFY, IN_MOVED_FROM, IN_MOVED_TO, IN_ONESHOT,
    IN_ONLYDIR, IN_Q_OVERFLOW, IN_UNMOUNT,
};
use tessera_interfaces::Result;
use tessera_interfaces::files::{At, ContextId, DeviceNumber, FileId, FileOwner, OpenFlags};
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;

pub use self::queue::MAX_EVENTS;
use self::queue::{Event, Queue};
use crate::context::READ;
use crate::file::{Backing, OpenFile};
use crate::inode::{Inode, Marks};
use crate::mount::Place;
use crate::{Fs, budget};

/// Linux's default `max_user_instances`.
pub const MAX_INSTANCES: usize = 128;
/// For each instance, where Linux counts for each user.
pub const MAX_WATCHES: usize = 65536;
/// An event that only `F_NOTIFY` has: a rename within one directory.
const RENAMED: u32 = 1 << 28;
const KEPT_BITS: u32 = IN_ALL_EVENTS | IN_EXCL_UNLINK | IN_ONESHOT;
const KNOWN_BITS: u32 = KEPT_BITS
    | IN_UNMOUNT
    | IN_Q_OVERFLOW
    | IN_IGNORED
    | IN_ISDIR
    | IN_ONLYDIR
    | IN_DONT_FOLLOW
    | IN_MASK_ADD
    | IN_MASK_CREATE;

/// Static, because a volume tells its watchers when it is dropped.
static WATCHES: Mutex<Watches> = Mutex::new(Watches { inodes: BTreeMap::new(), users: Vec::new() });

pub struct Instance {
    pub queue: Queue,
    uid: u32,
    /// The inode of each of its watches, and the last number that it gave one.
    watched: Mutex<(BTreeMap<u32, u64>, u32)>,
}

enum Sink {
    /// With the watch's number.
    Queue(Arc<Instance>, u32),
    /// With the descriptor that the signal names.
    Signal(FileId, u32),
}

struct Watch {
    sink: Sink,
    mask: u32,
}

impl Watch {
    fn number_in(&self, instance: &Arc<Instance>) -> Option<u32> {
        match &self.sink {
            Sink::Queue(own, number) if Arc::ptr_eq(own, instance) => Some(*number),
            _ => None,
        }
    }

    fn signals(&self, file: FileId) -> bool {
        matches!(self.sink, Sink::Signal(own, _) if own == file)
    }

    fn post(&self, mask: u32) {
        if let Sink::Queue(instance, watch) = &self.sink {
            instance.queue.add(Event { watch: *watch, mask, cookie: 0, name: None });
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.post(IN_IGNORED);
        if let Sink::Queue(instance, number) = &self.sink {
            instance.watched.lock().0.remove(number);
        }
    }
}

struct Watched {
    inode: Arc<Inode>,
    volume: DeviceNumber,
    watches: Vec<Watch>,
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.inode.set_mark(Marks::WATCHED, false);
    }
}

struct Watches {
    /// By number.
    inodes: BTreeMap<u64, Watched>,
    /// The user of each instance.
    users: Vec<u32>,
}

impl Watches {
    fn find(&mut self, inode: &Inode, test: impl Fn(&Watch) -> bool) -> Option<&mut Watch> {
        self.inodes.get_mut(&inode.number)?.watches.iter_mut().find(|watch| test(watch))
    }

    fn add(&mut self, Place { inode, mount }: &Place, watch: Watch) {
        let new = || {
            inode.set_mark(Marks::WATCHED, true);
            inode.node.for_each_child(&|child| child.set_mark(Marks::IN_WATCHED_DIRECTORY, true));
            Watched { inode: inode.clone(), volume: mount.volume.device, watches: Vec::new() }
        };
        self.inodes.entry(inode.number).or_insert_with(new).watches.push(watch);
    }

    fn retain(&mut self, inode: u64, keep: impl FnMut(&Watch) -> bool) {
        let Some(watched) = self.inodes.get_mut(&inode) else { return };
        watched.watches.retain(keep);
        if watched.watches.is_empty() {
            self.inodes.remove(&inode);
        }
    }
}

/// Ends the watches on a volume that is going away.
pub fn unmounted(volume: DeviceNumber) {
    WATCHES.lock().inodes.retain(|_, watched| {
        let mask = if watched.inode.is_directory() { IN_UNMOUNT | IN_ISDIR } else { IN_UNMOUNT };
        let gone = watched.volume == volume;
        watched.watches.iter().filter(|_| gone).for_each(|watch| watch.post(mask));
        !gone
    });
}

impl Instance {
    pub fn close(self: &Arc<Self>) {
        let mut all = WATCHES.lock();
        let inodes = core::mem::take(&mut self.watched.lock().0);
        for inode in inodes.into_values() {
            all.retain(inode, |watch| watch.number_in(self).is_none());
        }
        if let Some(index) = all.users.iter().position(|&uid| uid == self.uid) {
            all.users.swap_remove(index);
        }
    }

    pub fn remove_watch(self: &Arc<Self>, number: u32) -> Result<()> {
        let mut all = WATCHES.lock();
        let inode = *self.watched.lock().0.get(&number).ok_or(Errno::EINVAL)?;
        all.retain(inode, |watch| watch.number_in(self).is_none());
        Ok(())
    }

    fn add_watch(self: &Arc<Self>, place: &Place, mask: u32) -> Result<u32> {
        let mut all = WATCHES.lock();
        if let Some(watch) = all.find(&place.inode, |watch| watch.number_in(self).is_some()) {
            if mask & IN_MASK_CREATE != 0 {
                return Err(Errno::EEXIST);
            }
            watch.mask = mask & KEPT_BITS | if mask & IN_MASK_ADD != 0 { watch.mask } else { 0 };
            return watch.number_in(self).ok_or(Errno::EINVAL);
        }
        budget::admit_stored(0)?;
        let (inodes, last) = &mut *self.watched.lock();
        if inodes.len() == MAX_WATCHES {
            return Err(Errno::ENOSPC);
        }
        *last = Some(*last + 1).filter(|&next| next <= i32::MAX as u32).ok_or(Errno::ENOSPC)?;
        inodes.insert(*last, place.inode.number);
        all.add(place, Watch { sink: Sink::Queue(self.clone(), *last), mask: mask & KEPT_BITS });
        Ok(*last)
    }
}

impl OpenFile {
    pub fn instance(&self) -> Result<&Arc<Instance>> {
        if let Backing::Inotify(instance) = &self.backing {
            Ok(instance)
        } else {
            Err(Errno::EINVAL)
        }
    }
}

impl Fs {
    pub(crate) fn open_instance(&self, context: ContextId, flags: OpenFlags) -> Result<FileId> {
        let (uid, queue, mut all) =
            (self.context(context)?.user.uid, Queue::new()?, WATCHES.lock());
        if all.users.iter().filter(|&&user| user == uid).count() >= MAX_INSTANCES {
            return Err(Errno::EMFILE);
        }
        all.users.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
        all.users.push(uid);
        drop(all);
        let instance = Arc::new(Instance { queue, uid, watched: Mutex::default() });
        self.open_labelled("inotify", Backing::Inotify(instance), flags)
    }

    pub(crate) fn watch_path(
        &self,
        file: &OpenFile,
        at: At,
        path: &[u8],
        mask: u32,
    ) -> Result<u32> {
        let both = IN_MASK_ADD | IN_MASK_CREATE;
        if mask == 0 || mask & !KNOWN_BITS != 0 || mask & both == both {
            return Err(Errno::EINVAL);
        }
        let (instance, (context, place)) =
            (file.instance()?, self.find(at, path, mask & IN_DONT_FOLLOW == 0)?);
        if mask & IN_ONLYDIR != 0 && !place.inode.is_directory() {
            return Err(Errno::ENOTDIR);
        }
        context.user.check(&place.inode, READ)?;
        instance.add_watch(&place, mask)
    }

    /// `F_NOTIFY`.
    pub(crate) fn watch_directory(
        &self,
        context: ContextId,
        id: FileId,
        wanted: u32,
        descriptor: u32,
        owner: FileOwner,
    ) -> Result<()> {
        let events = [
            (DN_ACCESS, IN_ACCESS),
            (DN_MODIFY, IN_MODIFY),
            (DN_CREATE, IN_CREATE | IN_MOVED_TO),
            (DN_DELETE, IN_DELETE | IN_MOVED_FROM),
            (DN_RENAME, RENAMED),
            (DN_ATTRIB, IN_ATTRIB),
        ];
        let once = if wanted & DN_MULTISHOT == 0 { IN_ONESHOT } else { 0 };
        let mask = events.iter().filter(|it| wanted & it.0 != 0).fold(once, |all, it| all | it.1);
        let file = self.files.get(id.0)?;
        let (inode, mut all) = (&file.place.inode, WATCHES.lock());
        if wanted & !DN_MULTISHOT == 0 {
            all.retain(inode.number, |watch| !watch.signals(id));
            return Ok(());
        }
        if !inode.is_directory() {
            return Err(Errno::ENOTDIR);
        }
        self.give_owner(context, &file, owner, false)?;
        match all.find(inode, |watch| watch.signals(id)) {
            Some(watch) => watch.mask = (watch.mask | mask) & !IN_ONESHOT | watch.mask & once,
            None => all.add(&file.place, Watch { sink: Sink::Signal(id, descriptor), mask }),
        }
        Ok(())
    }
}
