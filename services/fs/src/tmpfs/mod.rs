//! A file system in RAM, which is also the root.

pub mod archive;
mod directory;
mod pages;
mod regular;

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::TMPFS_MAGIC;
use tessera_interfaces::Result;
use tessera_interfaces::files::{DeviceNumber, StatFs};
use tessera_interfaces::memory::SystemUsage;

pub use self::directory::Directory;
use self::pages::Run;
use self::regular::Regular;
use crate::copy::joined;
use crate::filesystem::{Content, FileSystem, Link, Node, Size};
use crate::inode::{Attributes, Inode, Kind};
use crate::mount::Volume;
use crate::options::{self, Ownership};
use crate::pipe::Pipe;
use crate::{FrameSource, Fs};

pub struct Tmpfs {
    root: Arc<Inode>,
    frames: FrameSource,
}

impl Tmpfs {
    pub fn new(frames: FrameSource, root: Attributes) -> Self {
        Self { root: Inode::detached(root, Directory::default()), frames }
    }
}

/// The options are `mode=`, `uid=` and `gid=`.
pub fn mount(fs: &Fs, options: &[u8]) -> Result<Arc<Volume>> {
    let mut ownership = Ownership::default();
    options::parse(options, &mut ownership.fields())?;
    let root = ownership.apply(Attributes::new(Kind::Directory, 0o1777));
    Ok(Volume::new("tmpfs", Tmpfs::new(fs.frames, root)))
}

pub fn create(
    frames: FrameSource,
    attributes: Attributes,
    content: Content<'_>,
) -> Result<Arc<Inode>> {
    Ok(match (attributes.kind, content) {
        (_, Content::Target(target)) => Inode::new(attributes, Symlink(joined(target, b"")?)),
        (_, Content::Device(number)) => Inode::new(attributes, Special(number)),
        (Kind::Regular, _) => Inode::new(attributes, Regular::new(frames, Run::default(), 0)),
        (Kind::Directory, _) => Inode::new(attributes, Directory::default()),
        (Kind::Fifo, _) => Inode::new(attributes, Pipe::default()),
        _ => Inode::new(attributes, Special(DeviceNumber::default())),
    })
}

impl FileSystem for Tmpfs {
    fn root(&self) -> &Arc<Inode> {
        &self.root
    }

    /// Every tmpfs may use all of RAM.
    fn describe(&self, fs: &Fs, stat: &mut StatFs) -> Result<()> {
        let mut usage = SystemUsage::default();
        fs.memory.system_usage(&mut usage)?;
        stat.magic = TMPFS_MAGIC.into();
        (stat.blocks, stat.free_blocks, stat.available_blocks) =
            (usage.total, usage.free, usage.free);
        Ok(())
    }

    fn stores_names(&self) -> bool {
        true
    }

    fn create(&self, attributes: Attributes, content: Content<'_>) -> Result<Arc<Inode>> {
        create(self.frames, attributes, content)
    }
}

struct Symlink(Vec<u8>);

impl Node for Symlink {
    fn size(&self) -> Size {
        Size { bytes: self.0.len() as u64, pages: 0 }
    }

    fn link(&self, _: &Fs) -> Result<Link<'_>> {
        Ok(Link::Path(self.0.as_slice().into()))
    }
}

/// A device or a socket.
struct Special(DeviceNumber);

impl Node for Special {
    fn device(&self) -> DeviceNumber {
        self.0
    }
}
