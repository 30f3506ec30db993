//! A file system in RAM, which is also the root.

pub mod archive;
mod directory;
mod index;
mod names;
mod pages;
mod regular;
mod space;

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::{F_SEAL_SEAL, TMPFS_MAGIC};
use tessera_interfaces::Result;
use tessera_interfaces::files::{DeviceNumber, StatFs};
use tessera_runtime::Errno;

pub use self::directory::Directory;
use self::pages::{PAGE, Run};
use self::regular::Regular;
use self::space::UNLIMITED;
pub use self::space::{InodeShare, Space};
use crate::cache::Cache;
use crate::copy::joined;
use crate::filesystem::{Content, FileSystem, Link, Node, Rename, Size, Slot};
use crate::inode::{Attributes, Inode, Kind};
use crate::mount::Volume;
use crate::options::{self, Ownership};
use crate::pipe::Pipe;
use crate::{Fs, budget};

pub struct Tmpfs {
    root: Arc<Inode>,
    space: Arc<Space>,
}

pub fn ram_pages() -> u64 {
    // The host's tests have no RAM to speak of.
    Some(tessera_runtime::info().ram / PAGE).filter(|&pages| pages != 0).unwrap_or(1 << 18)
}

impl Tmpfs {
    /// It may fill half of RAM, and have an inode for each page of that.
    pub fn new(cache: &'static Cache, root: Attributes) -> Self {
        Self::with(Space::new(cache, ram_pages() / 2), root)
    }

    pub fn unlimited(cache: &'static Cache) -> Self {
        Self::with(Space::new(cache, UNLIMITED), Attributes::new(Kind::Directory, 0o1777))
    }

    fn with(space: Arc<Space>, root: Attributes) -> Self {
        space.inodes.adjust(0, 1);
        Self { root: Inode::detached(root, Directory::default()), space }
    }
}

/// A number with perhaps a binary suffix, such as `16k`.
fn parse_amount(text: &str) -> Result<u64> {
    let unit = |suffix| "kmgtpe".find(char::to_ascii_lowercase(&suffix));
    let (digits, shift) = match text.chars().next_back().and_then(unit) {
        Some(index) => (&text[..text.len() - 1], 10 * (index + 1)),
        None => (text, 0),
    };
    digits.parse::<u64>().ok().and_then(|count| count.checked_mul(1 << shift)).ok_or(Errno::EINVAL)
}

#[derive(Default)]
struct Options {
    ownership: Ownership,
    pages: Option<u64>,
    inodes: Option<u64>,
}

impl Options {
    fn parse(text: &[u8]) -> Result<Self> {
        let mut this = Self::default();
        let limit = |count| Some(if count == 0 { UNLIMITED } else { count });
        for option in str::from_utf8(text).map_err(|_| Errno::EINVAL)?.split(',') {
            match option.split_once('=').unwrap_or((option, "")) {
                ("size", size) => {
                    this.pages = limit(match size.strip_suffix('%') {
                        Some(percent) => parse_amount(percent)?.saturating_mul(ram_pages()) / 100,
                        None => parse_amount(size)?.div_ceil(PAGE),
                    });
                }
                ("nr_blocks", count) => this.pages = limit(parse_amount(count)?),
                ("nr_inodes", count) => this.inodes = limit(parse_amount(count)?),
                // These ask for what is so anyway.
                ("inode64" | "noswap", "") | ("huge", "never") => {}
                _ => options::parse(option.as_bytes(), &mut this.ownership.fields())?,
            }
        }
        Ok(this)
    }

    fn limit(&self, space: &Space) -> Result<()> {
        let wanted = [(&space.pages, self.pages), (&space.inodes, self.inodes)];
        let wanted = || wanted.iter().filter_map(|&(quota, limit)| Some((quota, limit?)));
        if wanted().any(|(quota, limit)| limit < quota.used()) {
            return Err(Errno::EINVAL);
        }
        wanted().for_each(|(quota, limit)| quota.set_limit(limit));
        Ok(())
    }
}

pub fn mount(fs: &Fs, options: &[u8]) -> Result<Arc<Volume>> {
    let options = Options::parse(options)?;
    let root = options.ownership.apply(Attributes::new(Kind::Directory, 0o1777));
    let system = Tmpfs::new(fs.cache, root);
    options.limit(&system.space)?;
    Ok(Volume::new("tmpfs", system))
}

/// A device node for another file system.
pub fn device_node(attributes: Attributes, number: DeviceNumber) -> Arc<Inode> {
    Inode::new(attributes, Special(number))
}

impl Space {
    fn new_inode(self: &Arc<Self>, attributes: Attributes, node: impl Node) -> Result<Arc<Inode>> {
        let share = self.take_inode()?;
        let inode = Inode::new(attributes, node);
        inode.state.lock().share = Some(share);
        Ok(inode)
    }

    fn create(
        self: &Arc<Self>,
        attributes: Attributes,
        content: Content<'_>,
    ) -> Result<Arc<Inode>> {
        let empty = |seals| Regular::new(self.clone(), Run::default(), 0, seals);
        match (attributes.kind, content) {
            (_, Content::Target(target)) => {
                self.new_inode(attributes, Symlink(joined(target, b"")?))
            }
            (_, Content::Device(number)) => self.new_inode(attributes, Special(number)),
            (_, Content::Sealed(seals)) => self.new_inode(attributes, empty(seals)),
            (Kind::Regular, _) => self.new_inode(attributes, empty(F_SEAL_SEAL)),
            (Kind::Directory, _) => self.new_inode(attributes, Directory::default()),
            (Kind::Fifo, _) => self.new_inode(attributes, Pipe::default()),
            _ => self.new_inode(attributes, Special(DeviceNumber::default())),
        }
    }
}

impl FileSystem for Tmpfs {
    fn root(&self) -> &Arc<Inode> {
        &self.root
    }

    fn describe(&self, _: &Fs, stat: &mut StatFs) -> Result<()> {
        stat.magic = TMPFS_MAGIC.into();
        (stat.blocks, stat.free_blocks) = self.space.pages.figures();
        (stat.files, stat.free_files) = self.space.inodes.figures();
        stat.available_blocks = stat.free_blocks;
        Ok(())
    }

    fn stores_names(&self) -> bool {
        true
    }

    fn create(&self, at: Slot<'_>, new: Attributes, content: Content<'_>) -> Result<Arc<Inode>> {
        budget::admit_stored(0)?;
        let inode = self.space.create(new, content)?;
        if !at.name.is_empty() {
            names::add(at, &inode)?;
            at.directory.mark_modified();
        }
        Ok(inode)
    }

    fn link(&self, at: Slot<'_>, child: &Arc<Inode>) -> Result<()> {
        budget::admit_stored(0)?;
        names::add(at, child)?;
        at.directory.mark_modified();
        child.mark_changed();
        Ok(())
    }

    fn unlink(&self, at: Slot<'_>, child: &Arc<Inode>) -> Result<()> {
        names::unlink(at, child)
    }

    fn rename(&self, rename: Rename<'_>) -> Result<()> {
        names::rename(rename)
    }

    /// As on Linux, only the limits change.
    fn reconfigure(&self, _: u32, options: &[u8]) -> Result<()> {
        Options::parse(options)?.limit(&self.space)
    }

    fn space(&self) -> Option<&Arc<Space>> {
        Some(&self.space)
    }
}

struct Symlink(Vec<u8>);

impl Node for Symlink {
    fn size(&self) -> Size {
        Size { bytes: self.0.len() as u64, sectors: 0 }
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
