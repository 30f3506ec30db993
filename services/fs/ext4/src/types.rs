//! What callers pass to a volume, and get back.

/// An inode's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ino(pub u32);

impl Ino {
    pub const ROOT: Self = Self(2);
}

/// Since 1970. What an inode cannot hold is clamped: see [`Limits`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
}

/// The values are those of `d_type`, and of a mode's top four bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Fifo = 1,
    Character = 2,
    Directory = 4,
    Block = 6,
    Regular = 8,
    Symlink = 10,
    Socket = 12,
}

impl Kind {
    pub fn of(mode: u16) -> Option<Self> {
        Some(match mode >> 12 {
            1 => Self::Fifo,
            2 => Self::Character,
            4 => Self::Directory,
            6 => Self::Block,
            8 => Self::Regular,
            10 => Self::Symlink,
            12 => Self::Socket,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Device {
    pub major: u32,
    pub minor: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub kind: Kind,
    /// The low 12 bits of the mode.
    pub permissions: u16,
    pub uid: u32,
    pub gid: u32,
    /// 1 for a directory with too many subdirectories to count.
    pub links: u32,
    pub size: u64,
    /// The space allocated to it, in units of 512 bytes. Reservations are not counted.
    pub sectors: u64,
    /// What `FS_IOC_GETFLAGS` gives.
    pub flags: u32,
    pub generation: u32,
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
    /// Inodes of 128 bytes have none.
    pub born: Option<Time>,
    pub device: Device,
    /// The size that it cannot grow beyond.
    pub max_size: u64,
}

/// The attributes to set. No other changes, not even the time of change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    pub permissions: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// Only the bits of [`SETTABLE_FLAGS`] are taken. They are stored, and the caller enforces them.
    pub flags: Option<u32>,
    pub accessed: Option<Time>,
    pub modified: Option<Time>,
    pub changed: Option<Time>,
}

/// `chattr`'s `s`, `u`, `c`, `S`, `i`, `a`, `d`, `A`, `t`, `D` and `T`.
pub const SETTABLE_FLAGS: u32 = 0x3_80ff;

/// What a new inode is.
#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    Regular,
    Directory,
    /// Its target, which must be shorter than a block.
    Symlink(&'a [u8]),
    Character(Device),
    Block(Device),
    Fifo,
    Socket,
}

impl Content<'_> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Regular => Kind::Regular,
            Self::Directory => Kind::Directory,
            Self::Symlink(_) => Kind::Symlink,
            Self::Character(_) => Kind::Character,
            Self::Block(_) => Kind::Block,
            Self::Fifo => Kind::Fifo,
            Self::Socket => Kind::Socket,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct NewInode<'a> {
    pub content: Content<'a>,
    pub permissions: u16,
    pub uid: u32,
    pub gid: u32,
}

/// When an operation that may take space happens, and on whose behalf.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub now: Time,
    /// It may use the blocks that are set aside for root.
    pub privileged: bool,
}

/// One name in a directory.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub name: &'a [u8],
    pub inode: Ino,
    /// A volume without the `filetype` feature does not say.
    pub kind: Option<Kind>,
    /// Where a listing goes on after it: above 0, and at most 2<sup>62</sup>.
    pub next: u64,
}

/// An inode that has lost a name.
#[must_use = "an inode with no links left keeps its space until it is released"]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unlinked {
    pub inode: Ino,
    /// At 0 it is an orphan: usable until [`Volume::release`](crate::Volume::release), and freed by
    /// the next mount if that never comes.
    pub links: u32,
}

/// Whether an operation that goes in bounded steps needs another.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// Call again with the same arguments. The volume is consistent, and may be committed first.
    More,
}

/// Blocks of a file that are alike and, unless they are a hole, next to each other on the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub state: State,
    /// The first block on the disk, or 0 for a hole.
    pub start: u64,
    /// At least 1.
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Hole,
    /// Allocated, and reads as zeros.
    Unwritten,
    Written,
}

/// As `statfs` reports them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statistics {
    /// Without those that the format itself takes.
    pub blocks: u64,
    /// Without those reserved for delayed allocation.
    pub free_blocks: u64,
    /// To callers that are not privileged.
    pub available_blocks: u64,
    pub inodes: u64,
    pub free_inodes: u64,
}

/// What is fixed when a volume is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub block_size: usize,
    pub earliest_second: i64,
    pub latest_second: i64,
    /// Without them, times are whole seconds.
    pub nanoseconds: bool,
    /// The user and the group that may use root's blocks besides root.
    pub reserve_uid: u32,
    pub reserve_gid: u32,
    pub uuid: [u8; 16],
    pub label: [u8; 16],
}
