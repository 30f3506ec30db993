//! Files that no directory names: pipes, and stand-ins for objects that other services keep.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::{ANON_INODE_FS_MAGIC, PIPEFS_MAGIC, SOCKFS_MAGIC};
use tessera_interfaces::Result;
use tessera_interfaces::files::{Anonymous, ContextId, FileId, OpenFlags, StatFs};

use crate::Fs;
use crate::cache::Cache;
use crate::file::{Backing, OpenFile};
use crate::filesystem::{FileSystem, Node};
use crate::inode::{Attributes, Inode, Kind};
use crate::mount::{Mount, Place, Volume};
use crate::tmpfs::{Directory, Tmpfs};

/// A file system whose files have no names.
struct Nameless {
    root: Arc<Inode>,
    magic: u32,
}

impl FileSystem for Nameless {
    fn root(&self) -> &Arc<Inode> {
        &self.root
    }

    fn describe(&self, _: &Fs, stat: &mut StatFs) -> Result<()> {
        stat.magic = self.magic.into();
        Ok(())
    }
}

pub struct NamelessMounts {
    pub pipes: Arc<Mount>,
    sockets: Arc<Mount>,
    pub others: Arc<Mount>,
    /// The tmpfs behind `memfd_create`.
    pub memory: Arc<Mount>,
}

impl NamelessMounts {
    pub fn new(cache: &'static Cache) -> Self {
        let mount = |kind, magic| {
            let root =
                Inode::detached(Attributes::new(Kind::Directory, 0o600), Directory::default());
            Mount::new(Volume::new(kind, Nameless { root, magic }), kind.as_bytes())
        };
        Self {
            pipes: mount("pipefs", PIPEFS_MAGIC),
            sockets: mount("sockfs", SOCKFS_MAGIC),
            others: mount("anon_inodefs", ANON_INODE_FS_MAGIC),
            memory: Mount::new(Volume::new("tmpfs", Tmpfs::unlimited(cache)), b"memfd"),
        }
    }

    /// How procfs names `place`, if it is one of these files.
    pub fn display(&self, place: &Place) -> Option<Vec<u8>> {
        let on = |mount| Arc::ptr_eq(&place.mount, mount);
        let text = match place.inode.node.label() {
            _ if on(&self.pipes) => format!("pipe:[{}]", place.inode.number),
            _ if on(&self.sockets) => format!("socket:[{}]", place.inode.number),
            label => format!("anon_inode:{}", label?),
        };
        Some(text.into_bytes())
    }
}

struct StandIn(Anonymous);

impl Node for StandIn {
    fn label(&self) -> Option<&'static str> {
        Some(match self.0 {
            Anonymous::Socket => return None,
            Anonymous::EventPoll => "[eventpoll]",
            Anonymous::Timer => "[timerfd]",
            Anonymous::Signals => "[signalfd]",
            Anonymous::Process => "[pidfd]",
            Anonymous::MessageQueue => "[mqueue]",
        })
    }
}

struct Labelled(&'static str);

impl Node for Labelled {
    fn label(&self) -> Option<&'static str> {
        Some(self.0)
    }
}

impl Fs {
    /// Opens a nameless file that is all in its `backing`.
    pub(crate) fn open_labelled(
        &self,
        label: &'static str,
        backing: Backing,
        flags: OpenFlags,
    ) -> Result<FileId> {
        let inode = Inode::detached(Attributes::new(Kind::Unknown, 0o600), Labelled(label));
        let place = Place { inode, mount: self.mounts.nameless.others.clone() };
        self.install(OpenFile::new(place, backing, flags, false))
    }

    pub(crate) fn open_stand_in(
        &self,
        context: ContextId,
        kind: Anonymous,
        nonblocking: bool,
    ) -> Result<FileId> {
        let (user, mounts) = (&self.context(context)?.user, &self.mounts.nameless);
        let (attributes, mount) = match kind {
            Anonymous::Socket => {
                let attributes = Attributes::new(Kind::Socket, 0o777);
                (Attributes { uid: user.uid, gid: user.gid, ..attributes }, &mounts.sockets)
            }
            _ => (Attributes::new(Kind::Unknown, 0o600), &mounts.others),
        };
        let place =
            Place { inode: Inode::detached(attributes, StandIn(kind)), mount: mount.clone() };
        let mut flags = OpenFlags::READ_WRITE;
        flags.set(OpenFlags::NONBLOCK, nonblocking);
        self.install(OpenFile::new(place, Backing::StandIn, flags, user.keeps_set_id()))
    }
}
