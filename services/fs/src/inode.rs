//! What every file has, whichever file system holds it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU32, AtomicU64};

use linux_raw_sys::general::{FS_APPEND_FL, FS_IMMUTABLE_FL, S_IFMT};
use tessera_interfaces::Result;
use tessera_interfaces::files::Timestamp;
use tessera_runtime::sync::{Mutex, MutexGuard};
use tessera_runtime::{Errno, time};

use crate::filesystem::Node;
use crate::tmpfs::InodeShare;
use crate::xattr::Xattr;

pub const NANOS_PER_SECOND: u64 = 1_000_000_000;
pub const NAME_MAX: usize = 255;
pub const PATH_MAX: usize = 4096;

/// The inode flags that stop all changes but appending.
pub const PROTECTED: u32 = FS_IMMUTABLE_FL | FS_APPEND_FL;

/// Set in the number of an inode on a disk, whose own number is the low half.
const ON_DISK: u64 = 1 << 63;

pub type Name = Arc<[u8]>;

/// The values are those of `d_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Linux gives its anonymous inodes no type.
    Unknown = 0,
    Fifo = 1,
    Character = 2,
    Directory = 4,
    Block = 6,
    Regular = 8,
    Symlink = 10,
    Socket = 12,
}

impl Kind {
    pub fn of(mode: u32) -> Option<Self> {
        use Kind::*;
        [Regular, Directory, Symlink, Character, Fifo, Block, Socket]
            .into_iter()
            .find(|kind| kind.bits() == mode & S_IFMT)
    }

    pub const fn bits(self) -> u32 {
        (self as u32) << 12
    }
}

/// What an inode starts with.
#[derive(Clone, Copy)]
pub struct Attributes {
    pub kind: Kind,
    pub permissions: u32,
    pub uid: u32,
    pub gid: u32,
    /// `FS_*_FL`.
    pub flags: u32,
    pub time: Timestamp,
}

impl Attributes {
    /// Root's, and made now.
    pub fn new(kind: Kind, permissions: u32) -> Self {
        Self { kind, permissions, uid: 0, gid: 0, flags: 0, time: now() }
    }
}

pub struct Inode<T: ?Sized = dyn Node> {
    /// Unique across all volumes. Programs see [`shown_number`](Inode::shown_number).
    pub number: u64,
    pub kind: Kind,
    // Atomics, so that a path walk reads them without a lock. They change under `state`.
    pub permissions: AtomicU32,
    pub uid: AtomicU32,
    pub gid: AtomicU32,
    /// `FS_*_FL`.
    pub flags: AtomicU32,
    /// How many have it open for writing or, if negative, run it.
    users: AtomicI32,
    /// Changes under the volume's lock on names, as does `mounts`.
    pub links: AtomicU32,
    /// How many mounts cover it.
    pub mounts: AtomicU32,
    /// It has changed since it was last read, which is when `relatime` records a read.
    unread: AtomicBool,
    /// [`Marks`].
    marks: AtomicU8,
    /// It has had several names at once.
    aliased: AtomicBool,
    pub state: Mutex<State>,
    pub node: T,
}

pub struct State {
    pub accessed: Timestamp,
    pub modified: Timestamp,
    pub changed: Timestamp,
    pub born: Timestamp,
    /// In the order of their names.
    pub xattrs: Vec<Xattr>,
    pub home: Home,
    /// It may be linked although it has no name: `O_TMPFILE` without `O_EXCL`.
    pub linkable: bool,
    /// It is on a disk, and its file system need not yet save it again.
    pub saved: bool,
    pub share: Option<InodeShare>,
}

bitflags::bitflags! {
    /// Why using a file may concern someone else. A file with none costs one load to check.
    #[derive(Clone, Copy)]
    pub struct Marks: u8 {
        const WATCHED = 1;
        /// This stays until the first event after it has ceased to be true.
        const IN_WATCHED_DIRECTORY = 2;
        const LEASED = 4;
    }
}

/// A use of a file that excludes the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Writing = 1,
    Running = -1,
}

/// The directory and name that an inode was last given or reached by. A directory has no other.
#[derive(Default)]
pub struct Home(pub Option<(Arc<Inode>, Name)>);

impl Drop for Home {
    /// Frees a chain of removed directories without recursion.
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some((mut parent, _)) = next {
            next = Arc::get_mut(&mut parent).and_then(|last| last.state.get_mut().home.0.take());
        }
    }
}

pub fn now() -> Timestamp {
    let nanos = time::wall_clock();
    Timestamp {
        seconds: (nanos / NANOS_PER_SECOND) as i64,
        nanos: (nanos % NANOS_PER_SECOND) as i64,
    }
}

/// The [`Inode::number`] of a disk's inode. Each mounting of a disk has its own `serial`.
pub fn number_on_disk(serial: u32, number: u32) -> u64 {
    ON_DISK | u64::from(serial) << 32 | u64::from(number)
}

impl Inode {
    /// An inode with no name yet. A directory's own `.` counts as a link.
    pub fn new(attributes: Attributes, node: impl Node) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let links = u32::from(attributes.kind == Kind::Directory);
        Self::numbered(NEXT.fetch_add(1, Relaxed), links, attributes, node)
    }

    /// An inode that no directory will name: a volume's root, or a pipe.
    pub fn detached(attributes: Attributes, node: impl Node) -> Arc<Self> {
        let inode = Self::new(attributes, node);
        inode.links.fetch_add(1, Relaxed);
        inode
    }

    pub fn numbered(number: u64, links: u32, attributes: Attributes, node: impl Node) -> Arc<Self> {
        let Attributes { kind, permissions, uid, gid, flags, time } = attributes;
        Arc::new(Inode {
            number,
            kind,
            permissions: permissions.into(),
            uid: uid.into(),
            gid: gid.into(),
            flags: flags.into(),
            users: 0.into(),
            links: links.into(),
            mounts: 0.into(),
            unread: true.into(),
            marks: 0.into(),
            aliased: false.into(),
            state: Mutex::new(State {
                accessed: time,
                modified: time,
                changed: time,
                born: time,
                xattrs: Vec::new(),
                home: Home::default(),
                linkable: false,
                saved: false,
                share: None,
            }),
            node,
        })
    }

    /// `st_ino`, which is unique within its volume.
    #[inline]
    pub fn shown_number(&self) -> u64 {
        if self.number & ON_DISK == 0 { self.number } else { u64::from(self.number as u32) }
    }

    pub fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }

    pub fn is_removed(&self) -> bool {
        self.links.load(Relaxed) == 0
    }

    /// Whether it is `other`, or a directory above that.
    pub fn contains(&self, other: &Arc<Self>) -> bool {
        core::iter::successors(Some(other.clone()), |inode| inode.parent())
            .any(|inode| inode.number == self.number)
    }

    #[inline]
    pub fn has(&self, flags: u32) -> bool {
        self.flags.load(Relaxed) & flags != 0
    }

    #[inline]
    pub fn refuse_if(&self, flags: u32) -> Result<()> {
        if self.has(flags) { Err(Errno::EPERM) } else { Ok(()) }
    }

    pub fn has_writers(&self) -> bool {
        self.users.load(Relaxed) > 0
    }

    /// Starts a use, which must be [ended](Self::end_use).
    #[inline]
    pub fn begin_use(&self, kind: Use) -> Result<()> {
        let next = |users: i32| (users * kind as i32 >= 0).then_some(users + kind as i32);
        self.users.try_update(Relaxed, Relaxed, next).map(drop).map_err(|_| Errno::ETXTBSY)
    }

    #[inline]
    pub fn end_use(&self, kind: Use) {
        self.users.fetch_sub(kind as i32, Relaxed);
    }

    pub fn home(&self) -> Option<(Arc<Self>, Name)> {
        self.state.lock().home.0.clone()
    }

    pub fn parent(&self) -> Option<Arc<Self>> {
        self.state.lock().home.0.as_ref().map(|(parent, _)| parent.clone())
    }

    pub fn set_home(&self, directory: &Arc<Self>, name: Name) {
        let _old = self.state.lock().home.0.replace((directory.clone(), name));
        if directory.marks().contains(Marks::WATCHED) {
            self.set_mark(Marks::IN_WATCHED_DIRECTORY, true);
        }
    }

    #[inline]
    pub fn marks(&self) -> Marks {
        Marks::from_bits_retain(self.marks.load(Relaxed))
    }

    #[inline]
    pub fn is_marked(&self) -> bool {
        !self.marks().is_empty()
    }

    pub fn set_mark(&self, mark: Marks, on: bool) {
        match on {
            true => self.marks.fetch_or(mark.bits(), Relaxed),
            false => self.marks.fetch_and(!mark.bits(), Relaxed),
        };
    }

    /// Notes the name that a walk used, if there is a choice.
    #[inline]
    pub fn reached(&self, directory: &Arc<Self>, name: &[u8]) {
        if self.aliased.load(Relaxed) {
            self.set_home(directory, name.into());
        }
    }

    pub fn is_aliased(&self) -> bool {
        self.aliased.load(Relaxed)
    }

    pub fn set_aliased(&self) {
        self.aliased.store(true, Relaxed);
    }

    /// Accounts for the loss of `child`'s name here.
    pub fn forget_child(&self, child: &Self) {
        if child.is_directory() {
            child.links.store(0, Relaxed);
            self.links.fetch_sub(1, Relaxed);
        } else {
            child.links.fetch_sub(1, Relaxed);
        }
        child.mark_changed();
    }

    /// Updates the inode's attributes, if `update` agrees, and its time of change.
    pub fn change(&self, update: impl FnOnce(&mut State, Timestamp) -> Result<()>) -> Result<()> {
        let (mut state, now) = (self.state.lock(), now());
        update(&mut state, now)?;
        state.changed = now;
        self.unread.store(true, Relaxed);
        drop(state);
        self.node.save(self)
    }

    /// Ends a change of times, which can reach the disk later.
    #[inline]
    fn touched(&self, mut state: MutexGuard<'_, State>) {
        if state.saved {
            state.saved = false;
            drop(state);
            self.node.save_later();
        }
    }

    pub fn mark_changed(&self) {
        let mut state = self.state.lock();
        state.changed = now();
        self.unread.store(true, Relaxed);
        self.touched(state);
    }

    pub fn mark_modified(&self) {
        let (mut state, now) = (self.state.lock(), now());
        (state.modified, state.changed) = (now, now);
        self.unread.store(true, Relaxed);
        self.touched(state);
    }

    #[inline]
    pub fn is_unread(&self) -> bool {
        self.unread.load(Relaxed)
    }

    pub fn set_unread(&self, unread: bool) {
        self.unread.store(unread, Relaxed);
    }

    /// With `always`, the next read is recorded too.
    pub fn mark_accessed(&self, always: bool) {
        self.unread.store(always, Relaxed);
        let mut state = self.state.lock();
        state.accessed = now();
        self.touched(state);
    }
}
