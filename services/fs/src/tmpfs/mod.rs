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
use tessera_runtime::Errno;

pub use self::directory::Directory;
use self::pages::Run;
use self::regular::Regular;
use crate::copy::joined;
use crate::filesystem::{Content, FileSystem, Link, Node, Size};
use crate::inode::{Attributes, Inode, Kind};
use crate::mount::Volume;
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
    let mut root = Attributes::new(Kind::Directory, 0o1777);
    let options = str::from_utf8(options).map_err(|_| Errno::EINVAL)?;
    for option in options.split(',').filter(|option| !option.is_empty()) {
        let (field, value, radix) = match option.split_once('=') {
            Some(("mode", value)) => (&mut root.permissions, value, 8),
            Some(("uid", value)) => (&mut root.uid, value, 10),
            Some(("gid", value)) => (&mut root.gid, value, 10),
            _ => return Err(Errno::EINVAL),
        };
        *field = u32::from_str_radix(value, radix).map_err(|_| Errno::EINVAL)?;
    }
    root.permissions &= 0o7777;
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
