//! Names and open files: served by fs, for the shim and proc.

use tessera_runtime::{Lease, LeaseMut, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;
use crate::capabilities::CapabilitySet;
use crate::readiness::{ListId, PollEvents};

/// An open file description, with a generation: a stale one gives `EBADF`. It has one owner, who
/// closes it once; the shim counts the descriptors that share it. Never 0.
#[repr(transparent)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct FileId(pub u32);

impl FileId {
    /// As the directory of an [`At`]: the working directory. In a mapping: no file.
    pub const NONE: Self = Self(0);
}

/// A root, a working directory, a umask and the credentials that are checked against files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ContextId(pub u32);

/// Whom a check on a file is made for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub capabilities: CapabilitySet,
}

/// Where a path starts, and on whose authority. An empty path names `directory` itself, which may
/// then be any file; the shim refuses one with `ENOENT` unless the call allows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct At {
    pub context: ContextId,
    pub directory: FileId,
}

impl tessera_runtime::Word for At {
    #[inline]
    fn into_word(self) -> u64 {
        u64::from(self.context.0) << 32 | u64::from(self.directory.0)
    }

    #[inline]
    fn from_word(word: u64) -> Option<Self> {
        Some(Self { context: ContextId((word >> 32) as u32), directory: FileId(word as u32) })
    }
}

bitflags::bitflags! {
    /// `O_*`, in the generic values, which are x86_64's. No access bit means read-only.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct OpenFlags: u32 {
        const WRITE_ONLY = 0o1;
        const READ_WRITE = 0o2;
        const CREATE = 0o100;
        const EXCLUSIVE = 0o200;
        const NO_CTTY = 0o400;
        const TRUNCATE = 0o1000;
        const APPEND = 0o2000;
        const NONBLOCK = 0o4000;
        const DSYNC = 0o10000;
        const ASYNC = 0o20000;
        const DIRECT = 0o40000;
        const LARGE_FILE = 0o100000;
        const DIRECTORY = 0o200000;
        const NO_FOLLOW = 0o400000;
        const NO_ATIME = 0o1000000;
        const SYNC = 0o4000000;
        const PATH = 0o10000000;
        const TMPFILE = 0o20000000;
        /// Not Linux's: open a regular file for reading if the caller may execute it, else `EACCES`.
        const EXECUTE = 1 << 31;
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct IoFlags: u8 {
        /// Act as if the file were non-blocking: for the later parts of a `readv`.
        const NO_WAIT = 1;
        /// Act as if the file had `O_APPEND`, or had not.
        const APPEND = 2;
        const NO_APPEND = 4;
    }

    /// `RESOLVE_*`: where a walk may not go.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Resolve: u8 {
        const NO_XDEV = 1;
        const NO_MAGICLINKS = 2;
        const NO_SYMLINKS = 4;
        const BENEATH = 8;
        const IN_ROOT = 0x10;
        /// Every name is in memory, so this forbids nothing.
        const CACHED = 0x20;
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct XattrFlags: u8 {
        const CREATE = 1;
        const REPLACE = 2;
        /// Not Linux's: follow a symbolic link at the end of the path.
        const FOLLOW = 0x80;
    }
}

word!(newtype FileId, ContextId);
word!(flags OpenFlags, IoFlags, Resolve, XattrFlags);

/// What a [stand-in](Files::open_anonymous) is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anonymous {
    Socket,
    EventPoll,
    Timer,
    Signals,
    Process,
    MessageQueue,
}

word!(
    enum Anonymous {
        Socket,
        EventPoll,
        Timer,
        Signals,
        Process,
        MessageQueue,
    }
);

/// Why a file's owner gets a signal: `POLL_IN`, `POLL_OUT` and `POLL_MSG`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Input = 1,
    Output = 2,
    Message = 3,
}

word!(
    enum Reason {
        Input,
        Output,
        Message,
    }
);

/// Linux's `struct f_owner_ex`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct FileOwner {
    /// `F_OWNER_*`.
    pub kind: u32,
    /// 0 for nobody.
    pub id: u32,
}

/// From [`Files::write`]: it stopped short because the last reader has gone.
pub const BROKEN_PIPE: u32 = 1;

/// As an offset: use the file's own, and advance it.
pub const CURRENT_OFFSET: u64 = u64::MAX;

#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Timestamp {
    pub seconds: i64,
    /// In [`Files::set_times`], also `UTIME_NOW` or `UTIME_OMIT`.
    pub nanos: i64,
}

/// A device number.
#[repr(C)]
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
pub struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

impl tessera_runtime::Word for DeviceNumber {
    fn into_word(self) -> u64 {
        u64::from(self.major) << 32 | u64::from(self.minor)
    }

    fn from_word(word: u64) -> Option<Self> {
        Some(Self { major: (word >> 32) as u32, minor: word as u32 })
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Stat {
    pub device: DeviceNumber,
    pub rdev: DeviceNumber,
    pub inode: u64,
    pub size: u64,
    /// Of 512 bytes.
    pub blocks: u64,
    pub mode: u32,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub block_size: u32,
    pub mount: u32,
    pub accessed: Timestamp,
    pub modified: Timestamp,
    pub changed: Timestamp,
}

/// What `statx` adds to a [`Stat`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ExtraStat {
    pub born: Timestamp,
    /// 1 if the file system keeps that time.
    pub has_birth: u32,
    /// `STATX_ATTR_*`.
    pub attributes: u32,
    pub known_attributes: u32,
    pub padding: u32,
}

/// `mount`'s arguments beside its paths. The strings are padded with NUL bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct MountRequest {
    /// `MS_*`.
    pub flags: u32,
    pub kind: [u8; 64],
    pub options: [u8; 1024],
}

impl MountRequest {
    /// `None` if a string does not fit.
    pub fn new(kind: &[u8], flags: u32, options: &[u8]) -> Option<Self> {
        let mut request = Self { flags, kind: [0; _], options: [0; _] };
        request.kind.get_mut(..kind.len())?.copy_from_slice(kind);
        request.options.get_mut(..options.len())?.copy_from_slice(options);
        Some(request)
    }
}

/// Linux's 64-bit `struct statfs`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct StatFs {
    pub magic: u64,
    pub block_size: u64,
    pub blocks: u64,
    pub free_blocks: u64,
    pub available_blocks: u64,
    pub files: u64,
    pub free_files: u64,
    pub id: u64,
    pub max_name: u64,
    pub fragment_size: u64,
    pub flags: u64,
    pub spare: [u64; 4],
}

/// Linux's `struct flock`, with the padding named.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct RecordLock {
    pub kind: i16,
    pub whence: i16,
    pub padding: u32,
    pub start: i64,
    pub len: i64,
    pub pid: i32,
    pub trailing: u32,
}

/// Paths carry no NUL and are shorter than 4096 bytes. `follow` says whether a symbolic link at
/// the end of one is followed. A blocking call that is interrupted before it has done anything
/// gives `EINTR`, and the shim restarts it or not, by Linux's rules.
#[interface("files")]
pub trait Files {
    /// A copy of `from`; for `ContextId(0)`, root's at `/` with umask 022.
    fn context_clone(&self, from: ContextId) -> Result<ContextId>;
    fn context_release(&self, context: ContextId) -> Result<()>;
    /// A context that shares its root, working directory and umask with `with` from now on, but
    /// not its credentials.
    fn context_share(&self, with: ContextId) -> Result<ContextId>;
    /// A number that is the same for contexts that [share](Self::context_share), and for no others.
    fn context_family(&self, context: ContextId) -> Result<u32>;
    /// The first identity is for every check but `access`, which uses the second.
    fn set_credentials(
        &self,
        context: ContextId,
        identities: &[Identity; 2],
        groups: &[u32],
    ) -> Result<()>;
    /// Returns the old mask.
    fn umask(&self, context: ContextId, mask: u32) -> Result<u32>;
    fn chdir(&self, at: At, path: &[u8]) -> Result<()>;
    fn chroot(&self, at: At, path: &[u8]) -> Result<()>;
    /// Writes the absolute path of `at.directory`, without a NUL, and returns its length; `ERANGE`
    /// if it does not fit.
    fn path_of(&self, at: At, into: LeaseMut<'_>) -> Result<usize>;
    /// The same for the file behind a [mapping](crate::memory::Mapping::key), as procfs shows it.
    fn path_of_mapping(&self, context: ContextId, key: u64, into: &mut [u8]) -> Result<usize>;

    fn open(&self, at: At, path: &[u8], flags: OpenFlags, mode: u32) -> Result<FileId>;
    /// Returns the end for reading, and the number of the [`FileId`] for writing.
    fn pipe(&self, context: ContextId, flags: OpenFlags) -> Result<(FileId, u32)>;
    /// A stand-in for an object that another service keeps. It has flags, a status, locks and a name
    /// in procfs, but no I/O.
    fn open_anonymous(
        &self,
        context: ContextId,
        kind: Anonymous,
        nonblocking: bool,
    ) -> Result<FileId>;
    fn close(&self, file: FileId) -> Result<()>;
    fn read(&self, file: FileId, into: LeaseMut<'_>, offset: u64, flags: IoFlags) -> Result<usize>;
    /// Returns how much it wrote, and [`BROKEN_PIPE`] or 0. For that, as for `EPIPE`, the shim raises
    /// `SIGPIPE`.
    fn write(
        &self,
        file: FileId,
        from: Lease<'_>,
        offset: u64,
        flags: IoFlags,
    ) -> Result<(usize, u32)>;
    fn seek(&self, file: FileId, offset: i64, whence: u32) -> Result<u64>;
    /// Writes `struct linux_dirent64` records.
    fn read_directory(&self, file: FileId, into: LeaseMut<'_>) -> Result<usize>;
    /// [Publishes](crate::readiness::publish) the file's readiness to `list` until it is closed, and
    /// returns what that is now. `EPERM` means that the file never makes anyone wait.
    fn watch(&self, file: FileId, list: ListId) -> Result<PollEvents>;
    /// `argument` is the raw value; `input` and `output` lend the memory that it points to, as long
    /// as the command's number or the shim's table of older commands says.
    fn ioctl(
        &self,
        file: FileId,
        command: u32,
        argument: u64,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<u64>;
    fn flags(&self, file: FileId) -> Result<OpenFlags>;
    /// Changes those flags that `F_SETFL` can.
    fn set_flags(&self, file: FileId, flags: OpenFlags) -> Result<()>;
    /// `F_GETPIPE_SZ` for 0, otherwise `F_SETPIPE_SZ`.
    fn pipe_size(&self, file: FileId, size: u32) -> Result<u32>;
    /// Here and below, `limit` is `RLIMIT_FSIZE`: growing past it gives `EFBIG`.
    fn truncate_file(&self, file: FileId, size: u64, limit: u64) -> Result<()>;
    fn allocate(&self, file: FileId, mode: u32, offset: u64, len: u64, limit: u64) -> Result<()>;
    fn sync(&self, file: FileId) -> Result<()>;
    /// `flock`, with its `LOCK_*` operation.
    fn lock_file(&self, file: FileId, operation: u32) -> Result<()>;
    /// `fcntl` with `F_GETLK`, `F_SETLK` or `F_SETLKW`, for the process `owner`, or with their `F_OFD_*`
    /// forms. `F_GETLK` fills `found`.
    fn lock_record(
        &self,
        file: FileId,
        owner: crate::Pid,
        command: u32,
        lock: &RecordLock,
        found: &mut RecordLock,
    ) -> Result<()>;
    /// Drops `owner`'s record locks on the file, as closing any descriptor for it must.
    fn unlock_records(&self, file: FileId, owner: crate::Pid) -> Result<()>;

    fn stat(&self, at: At, path: &[u8], follow: bool, stat: &mut Stat) -> Result<()>;
    fn stat_fs(&self, at: At, path: &[u8], stat: &mut StatFs) -> Result<()>;
    fn access(&self, at: At, path: &[u8], mode: u32, follow: bool, effective: bool) -> Result<()>;
    fn read_link(&self, at: At, path: &[u8], into: LeaseMut<'_>) -> Result<usize>;
    fn make_directory(&self, at: At, path: &[u8], mode: u32) -> Result<()>;
    fn make_node(&self, at: At, path: &[u8], mode: u32, device: DeviceNumber) -> Result<()>;
    fn make_symlink(&self, at: At, path: &[u8], target: &[u8]) -> Result<()>;
    fn link(&self, from: At, from_path: &[u8], to: At, to_path: &[u8], follow: bool) -> Result<()>;
    fn unlink(&self, at: At, path: &[u8], directory: bool) -> Result<()>;
    /// `flags` are `RENAME_*`.
    fn rename(&self, from: At, from_path: &[u8], to: At, to_path: &[u8], flags: u32) -> Result<()>;
    fn truncate(&self, at: At, path: &[u8], size: u64, limit: u64) -> Result<()>;
    fn set_mode(&self, at: At, path: &[u8], follow: bool, mode: u32) -> Result<()>;
    /// `u32::MAX` leaves an id as it is.
    fn set_owner(&self, at: At, path: &[u8], follow: bool, uid: u32, gid: u32) -> Result<()>;
    /// The times of access and of modification.
    fn set_times(&self, at: At, path: &[u8], follow: bool, times: &[Timestamp; 2]) -> Result<()>;
    /// For a bind or a move, `source` is a path from `at` too.
    fn mount(&self, at: At, path: &[u8], how: &MountRequest, source: &[u8]) -> Result<()>;
    fn unmount(&self, at: At, path: &[u8], flags: u32) -> Result<()>;

    /// As [`write`](Self::write), but a regular file takes nothing from the offset `limit` on.
    fn write_within(
        &self,
        file: FileId,
        from: Lease<'_>,
        offset: u64,
        flags: IoFlags,
        limit: u64,
    ) -> Result<(usize, u32)>;
    fn eventfd(&self, count: u32, semaphore: bool, nonblocking: bool) -> Result<FileId>;
    /// `flags` are `MFD_*`, without `MFD_CLOEXEC`.
    fn memfd(&self, context: ContextId, name: &[u8], flags: u32) -> Result<FileId>;
    /// Its `F_SEAL_*`.
    fn seals(&self, file: FileId) -> Result<u32>;
    fn add_seals(&self, file: FileId, seals: u32) -> Result<()>;
    /// `openat2`.
    fn open_restricted(
        &self,
        at: At,
        path: &[u8],
        flags: OpenFlags,
        mode: u32,
        resolve: Resolve,
    ) -> Result<FileId>;
    /// Writes `struct linux_dirent` records.
    fn read_legacy_directory(&self, file: FileId, into: LeaseMut<'_>) -> Result<usize>;
    fn stat_extra(
        &self,
        at: At,
        path: &[u8],
        follow: bool,
        stat: &mut Stat,
        extra: &mut ExtraStat,
    ) -> Result<()>;
    /// Sets the `FS_*_FL` of `at.directory`.
    fn set_inode_flags(&self, at: At, flags: u32) -> Result<()>;
    /// This and the next return the length, and with an empty `into` only that.
    fn get_xattr(
        &self,
        at: At,
        path: &[u8],
        follow: bool,
        name: &[u8],
        into: LeaseMut<'_>,
    ) -> Result<usize>;
    fn list_xattrs(&self, at: At, path: &[u8], follow: bool, into: LeaseMut<'_>) -> Result<usize>;
    fn set_xattr(
        &self,
        at: At,
        path: &[u8],
        name: &[u8],
        value: Lease<'_>,
        flags: XattrFlags,
    ) -> Result<()>;
    fn remove_xattr(&self, at: At, path: &[u8], follow: bool, name: &[u8]) -> Result<()>;
    fn pivot_root(&self, at: At, new_root: &[u8], put_old: &[u8]) -> Result<()>;

    fn inotify(&self, context: ContextId, nonblocking: bool) -> Result<FileId>;
    /// `inotify_add_watch`.
    fn add_watch(&self, inotify: FileId, at: At, path: &[u8], mask: u32) -> Result<u32>;
    fn remove_watch(&self, inotify: FileId, watch: u32) -> Result<()>;
    fn owner(&self, file: FileId, owner: &mut FileOwner) -> Result<()>;
    fn set_file_owner(&self, context: ContextId, file: FileId, owner: &FileOwner) -> Result<()>;
    /// `F_SETSIG` with `set`, and otherwise `F_GETSIG`.
    fn owner_signal(&self, file: FileId, set: bool, signal: u32) -> Result<u32>;
    /// Signals the file's owner. It may be called while a server publishes readiness.
    fn signal_owner(&self, file: FileId, descriptor: u32, reason: Reason) -> Result<()>;
    /// `F_GETLEASE`.
    fn lease(&self, file: FileId) -> Result<u32>;
    /// `F_SETLEASE`. Here and in the next, `caller` becomes the owner if there is none.
    fn set_lease(
        &self,
        context: ContextId,
        file: FileId,
        kind: u32,
        descriptor: u32,
        caller: &FileOwner,
    ) -> Result<()>;
    /// `F_NOTIFY`.
    fn set_notify(
        &self,
        context: ContextId,
        file: FileId,
        events: u32,
        descriptor: u32,
        caller: &FileOwner,
    ) -> Result<()>;
    /// Waits for room in a pipe, and returns how much of `len` the next call may bring.
    fn pipe_room(&self, file: FileId, len: usize, nonblocking: bool) -> Result<usize>;
    /// Adds all of `from`, which must not fault, even if the room has been taken since.
    fn pipe_push(&self, file: FileId, from: Lease<'_>) -> Result<usize>;
    /// Reads a pipe without consuming; `into` must not fault. With `claim`, a result that is not 0
    /// makes other readers wait for the next call.
    fn pipe_peek(
        &self,
        file: FileId,
        into: LeaseMut<'_>,
        claim: bool,
        nonblocking: bool,
    ) -> Result<usize>;
    fn pipe_release(&self, file: FileId, consumed: usize) -> Result<()>;
    /// Copies part of `len` bytes between offsets of two files, and 0 only at the end of `from`.
    /// `EXDEV` asks the caller to read and write them itself.
    fn copy(
        &self,
        from: FileId,
        start: u64,
        to: FileId,
        offset: u64,
        len: usize,
        limit: u64,
    ) -> Result<usize>;
    /// `TIOCGPTPEER`: opens the other side of the pseudo-terminal `at.directory`.
    fn open_peer(&self, at: At, flags: OpenFlags) -> Result<FileId>;
    /// `fdatasync`.
    fn sync_data(&self, file: FileId) -> Result<()>;
    /// `syncfs`.
    fn sync_volume(&self, file: FileId) -> Result<()>;
    /// `sync`, which reports no disk's errors.
    fn sync_all(&self) -> Result<()>;
    /// `posix_fadvise`, with checked arguments, from one offset to another.
    fn advise(&self, file: FileId, start: u64, end: u64, advice: u32) -> Result<()>;
    /// Likewise `sync_file_range`.
    fn sync_range(&self, file: FileId, start: u64, end: u64, flags: u32) -> Result<()>;
    /// The domain that will write the file's readiness, once it is [watched](Self::watch).
    fn publisher(&self, file: FileId) -> Result<u32>;
}
