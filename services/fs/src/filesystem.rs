//! What a file system implements. Permissions and mounts are handled above it.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::sync::atomic::AtomicU64;

use linux_raw_sys::general::{FS_NOATIME_FL, FS_NODUMP_FL};
use tessera_interfaces::Result;
use tessera_interfaces::files::{DeviceNumber, StatFs};
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::{Errno, Frame, Lease, LeaseMut};

use crate::Fs;
use crate::cache::CachedFile;
use crate::context::User;
use crate::generated::Text;
use crate::inode::{Attributes, Inode, Kind, PROTECTED};
use crate::mount::Place;
use crate::pipe::Pipe;
use crate::tmpfs::Space;
use crate::xattr::Xattrs;

pub trait FileSystem: Send + Sync {
    fn root(&self) -> &Arc<Inode>;

    /// Fills in the magic number, and whatever it counts.
    fn describe(&self, fs: &Fs, stat: &mut StatFs) -> Result<()>;

    /// Whether names can be made and removed. If so, its lookups may run under a lock.
    fn stores_names(&self) -> bool {
        false
    }

    // The caller of these four has made every check but that a directory is empty, and holds the
    // volume's lock on names. Each does all of its work or none, link counts, homes and times too.

    /// With an empty name it needs no lock, and makes a file that has none.
    fn create(&self, _at: Slot<'_>, _new: Attributes, _content: Content<'_>) -> Result<Arc<Inode>> {
        Err(Errno::EPERM)
    }

    fn link(&self, _at: Slot<'_>, _child: &Arc<Inode>) -> Result<()> {
        Err(Errno::EPERM)
    }

    fn unlink(&self, _at: Slot<'_>, _child: &Arc<Inode>) -> Result<()> {
        Err(Errno::EPERM)
    }

    fn rename(&self, _rename: Rename<'_>) -> Result<()> {
        Err(Errno::EPERM)
    }

    /// The flags that an inode has after `FS_IOC_SETFLAGS`.
    fn change_flags(&self, _old: u32, wanted: u32) -> Result<u32> {
        let known = PROTECTED | FS_NODUMP_FL | FS_NOATIME_FL;
        if wanted & !known == 0 { Ok(wanted) } else { Err(Errno::EOPNOTSUPP) }
    }

    /// Takes the `MS_*` flags and the options of a remount.
    fn reconfigure(&self, _flags: u32, options: &[u8]) -> Result<()> {
        crate::options::parse(options, &mut [])
    }

    /// Writes its options for procfs, each after a comma.
    fn show_options(&self, _text: &mut Text) -> Result<()> {
        Ok(())
    }

    /// Makes every change so far survive a power cut.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Forgets the names and inodes that it could read again.
    fn drop_names(&self) {}

    /// Whether an error has made it read-only. Only a volume on a disk is asked.
    fn has_failed(&self) -> bool {
        false
    }

    /// Its quotas, if it is a tmpfs.
    fn space(&self) -> Option<&Arc<Space>> {
        None
    }
}

/// A name, and the directory that it is in.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub directory: &'a Arc<Inode>,
    pub name: &'a [u8],
    /// Who changes it, unless that is the system itself.
    pub user: Option<&'a User>,
}

#[derive(Clone, Copy)]
pub struct Rename<'a> {
    pub from: Slot<'a>,
    pub to: Slot<'a>,
    pub source: &'a Arc<Inode>,
    /// What `to` names, which is not `source`.
    pub target: Option<&'a Arc<Inode>>,
    /// The target takes the source's name, and so does not lose one.
    pub exchange: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SyncScope {
    /// The contents, and what it takes to read them.
    Data,
    Everything,
}

/// What a new inode holds.
#[derive(Clone, Copy)]
pub enum Content<'a> {
    Empty,
    Target(&'a [u8]),
    Device(DeviceNumber),
    /// Nothing yet, with these `F_SEAL_*`.
    Sealed(u32),
}

/// Where a symbolic link leads.
pub enum Link<'a> {
    Path(Cow<'a, [u8]>),
    /// Straight to a file, which need not have a name.
    Place(Place),
}

pub struct Entry<'a> {
    pub name: &'a [u8],
    pub number: u64,
    pub kind: Kind,
    /// Where a listing goes on after it.
    pub next: u64,
}

/// Takes an entry, or returns `false` if it has no room.
pub type Emit<'a> = &'a mut dyn FnMut(Entry<'_>) -> bool;

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub bytes: u64,
    /// Of 512 bytes.
    pub sectors: u64,
}

/// The contents of an inode. Each kind of file implements its own group of methods.
pub trait Node: Any + Send + Sync {
    fn size(&self) -> Size {
        Size::default()
    }

    /// `this` is the directory's own inode, and `name` is neither `.` nor `..`.
    fn lookup(&self, _fs: &Fs, _this: &Arc<Inode>, _name: &[u8]) -> Result<Arc<Inode>> {
        Err(Errno::ENOTDIR)
    }

    /// Lists from position `from`, where 0 is the start, without `.` and `..`.
    fn list(&self, _fs: &Fs, _this: &Arc<Inode>, _from: u64, _emit: Emit<'_>) -> Result<()> {
        Err(Errno::ENOTDIR)
    }

    /// Visits each inode that it stores a name for, or at least those that are in use.
    fn for_each_child(&self, _visit: &dyn Fn(&Inode)) {}

    /// Takes any one entry out, for good: its volume is going away.
    fn evict(&self) -> Option<Arc<Inode>> {
        None
    }

    fn link(&self, _fs: &Fs) -> Result<Link<'_>> {
        Err(Errno::EINVAL)
    }

    /// A regular file has either stored data or generated text.
    fn data(&self) -> Option<&dyn Data> {
        None
    }

    fn generate(&self, _fs: &Fs) -> Result<Vec<u8>> {
        Err(Errno::EINVAL)
    }

    /// Whether the caller may open a generated file, beyond what its mode says.
    fn admit(&self, _fs: &Fs, _writing: bool) -> Result<()> {
        Err(Errno::EACCES)
    }

    /// What is to take the writes to a generated file, if they depend on who opened it.
    fn opened_by(&self, _user: &User) -> Option<Box<dyn Node>> {
        None
    }

    /// The address space that a file stands for, if it is a process's memory.
    fn space(&self, _fs: &Fs) -> Option<Result<tessera_runtime::SpaceId>> {
        None
    }

    /// Acts on what has been written to a generated file.
    fn accept(&self, _fs: &Fs, _written: &[u8]) -> Result<()> {
        Err(Errno::EINVAL)
    }

    fn device(&self) -> DeviceNumber {
        DeviceNumber::default()
    }

    /// For a file with no name, what procfs shows after `anon_inode:`.
    fn label(&self) -> Option<&'static str> {
        None
    }

    fn pipe(&self) -> Option<&Pipe> {
        None
    }

    /// Its extended attributes, unless the inode keeps them in memory.
    fn xattrs(&self) -> Option<&dyn Xattrs> {
        None
    }

    /// Passes a change of `this` inode's attributes on to the disk, in order with other changes.
    fn save(&self, _this: &Inode) -> Result<()> {
        Ok(())
    }

    /// The inode's times have changed since they were [saved](crate::inode::State::saved).
    fn save_later(&self) {}

    /// `user` is about to make it take space on a disk, of which some is set aside for root.
    fn note_writer(&self, _user: &User) {}

    /// Whether every change of `this` inode must be on the disk when its call returns.
    fn is_synchronous(&self, _this: &Inode) -> bool {
        false
    }

    /// Makes `this` inode survive a power cut.
    fn sync(&self, _this: &Inode, _scope: SyncScope) -> Result<()> {
        Ok(())
    }
}

/// The bytes of a regular file. A transfer reads and advances `position` under the file's lock.
pub trait Data {
    fn read(&self, into: LeaseMut<'_>, position: &AtomicU64) -> Result<usize>;
    /// It stops at the offset `limit`, and gives `EFBIG` if it starts there.
    fn write(
        &self,
        from: Lease<'_>,
        position: &AtomicU64,
        append: bool,
        limit: u64,
    ) -> Result<usize>;
    /// `EFBIG` if that would make it grow past `limit`.
    fn resize(&self, size: u64, limit: u64) -> Result<()>;
    /// Offers `take` at most `len` bytes from `offset`, in place, until it takes less than it gets.
    /// That runs under the file's lock.
    fn lend(
        &self,
        offset: u64,
        len: usize,
        take: &dyn Fn(Lease<'_>) -> Result<usize>,
    ) -> Result<usize>;
    /// The start of the first data, or of the first hole, from `offset` on.
    fn find(&self, offset: u64, data: bool) -> Result<u64>;
    fn seals(&self) -> u32;
    fn add_seals(&self, seals: u32) -> Result<()>;
    fn allocate(&self, offset: u64, end: u64, keep_size: bool) -> Result<()>;
    fn punch(&self, offset: u64, end: u64) -> Result<()>;
    /// The object that mem maps.
    fn object(&self) -> Result<ObjectId>;
    /// As [`Pager::pages`](tessera_interfaces::page_cache::Pager::pages).
    fn pages(&self, page: u64, into: &mut [Frame]) -> Result<usize>;
    /// What names it to mem. It is unique, and not 0.
    fn key(&self) -> u64;
    /// Itself, if it is on a disk.
    fn cached(&self) -> Option<&CachedFile> {
        None
    }
}
