//! File systems that are described by tables, and whose inodes each lookup makes anew.

use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use tessera_interfaces::Result;
use tessera_interfaces::files::StatFs;
use tessera_runtime::Errno;

use crate::Fs;
use crate::filesystem::{Emit, Entry, FileSystem, Link, Node};
use crate::inode::{Attributes, Inode, Kind};
use crate::mount::Volume;

/// Set in the number of every generated inode.
const GENERATED: u64 = 1 << 52;
/// Where the numbered entries of a directory start, among positions and in inode numbers.
const NUMBERED: u64 = 256;

pub fn is_generated(inode: &Inode) -> bool {
    inode.number & GENERATED != 0
}

/// The numbers of the numbered entries above a file, and its own: a process and a descriptor.
pub type Ids = [u32; 2];

/// The contents of a generated file.
#[derive(Default)]
pub struct Text(pub Vec<u8>);

impl Text {
    pub fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.try_reserve(bytes.len()).map_err(|_| Errno::ENOMEM)?;
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    /// What `write!` calls.
    pub fn write_fmt(&mut self, arguments: fmt::Arguments<'_>) -> Result<()> {
        fmt::write(self, arguments).map_err(|_| Errno::ENOMEM)
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.bytes(text.as_bytes()).map_err(|_| fmt::Error)
    }
}

type Generator = fn(&Fs, Ids, &mut Text) -> Result<()>;
type Linker = fn(&Fs, Ids) -> Result<Link<'static>>;

pub struct Item {
    name: &'static str,
    /// Only its owner may use it.
    private: bool,
    shape: Shape,
}

enum Shape {
    Directory(&'static [Item], Option<&'static Family>),
    File(Generator),
    Link(Linker),
}

/// The entries of a directory that are named by numbers.
pub struct Family {
    /// Which of the [`Ids`] they set.
    pub level: usize,
    /// The members from a number on, as far as they fit.
    pub list: fn(&Fs, Ids, u32, &mut [u32]) -> Result<usize>,
    /// The user and group of a member, if it exists.
    pub owner: fn(&Fs, Ids) -> Result<(u32, u32)>,
    pub member: Item,
}

impl Item {
    pub const fn directory(name: &'static str, items: &'static [Self]) -> Self {
        Self { name, private: false, shape: Shape::Directory(items, None) }
    }

    pub const fn family(name: &'static str, items: &'static [Self], of: &'static Family) -> Self {
        Self { name, private: false, shape: Shape::Directory(items, Some(of)) }
    }

    pub const fn file(name: &'static str, generator: Generator) -> Self {
        Self { name, private: false, shape: Shape::File(generator) }
    }

    pub const fn link(name: &'static str, linker: Linker) -> Self {
        Self { name, private: false, shape: Shape::Link(linker) }
    }

    pub const fn private(self) -> Self {
        Self { private: true, ..self }
    }

    fn kind(&self) -> Kind {
        match self.shape {
            Shape::Directory(..) => Kind::Directory,
            Shape::File(_) => Kind::Regular,
            Shape::Link(_) => Kind::Symlink,
        }
    }
}

#[derive(Clone, Copy)]
struct Generated {
    item: &'static Item,
    ids: Ids,
    number: u64,
    owner: (u32, u32),
}

/// The inode number of the entry at `position`: a hash, so that it is the same at each lookup.
fn number_of(directory: u64, position: u64) -> u64 {
    let mixed = (directory.rotate_left(32) ^ position).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed >> 12 | GENERATED
}

impl Generated {
    fn inode(self) -> Arc<Inode> {
        let kind = self.item.kind();
        let (permissions, links) = match kind {
            Kind::Directory => (0o555, 2),
            Kind::Symlink => (0o777, 1),
            _ => (0o444, 1),
        };
        let permissions = if self.item.private { permissions & 0o700 } else { permissions };
        let (uid, gid) = self.owner;
        let attributes = Attributes { uid, gid, ..Attributes::new(kind, permissions) };
        Inode::numbered(self.number, links, attributes, self)
    }
}

/// A decimal number, written in the one usual way.
fn parse(name: &[u8]) -> Option<u32> {
    let usual = matches!(name, b"0" | [b'1'..=b'9', ..]);
    str::from_utf8(name).ok().filter(|_| usual)?.parse().ok()
}

impl Node for Generated {
    fn lookup(&self, fs: &Fs, this: &Arc<Inode>, name: &[u8]) -> Result<Arc<Inode>> {
        let Shape::Directory(items, family) = self.item.shape else { return Err(Errno::ENOTDIR) };
        let mut child = *self;
        if let Some(index) = items.iter().position(|item| item.name.as_bytes() == name) {
            (child.item, child.number) = (&items[index], number_of(self.number, index as u64));
        } else {
            let (family, id) = family.zip(parse(name)).ok_or(Errno::ENOENT)?;
            child.ids[family.level] = id;
            child.owner = (family.owner)(fs, child.ids).map_err(|_| Errno::ENOENT)?;
            child.item = &family.member;
            child.number = number_of(self.number, NUMBERED + u64::from(id));
        }
        let inode = child.inode();
        inode.set_home(this, name.into());
        Ok(inode)
    }

    fn list(&self, fs: &Fs, _: &Arc<Inode>, from: u64, emit: Emit<'_>) -> Result<()> {
        let Shape::Directory(items, family) = self.item.shape else { return Err(Errno::ENOTDIR) };
        let mut emit = |name: &str, item: &Item, position| {
            let number = number_of(self.number, position);
            emit(Entry { name: name.as_bytes(), number, kind: item.kind(), next: position + 1 })
        };
        if !items.iter().zip(0..).skip(from as usize).all(|(item, at)| emit(item.name, item, at)) {
            return Ok(());
        }
        let Some(family) = family else { return Ok(()) };
        let (mut next, mut batch) = (u32::try_from(from.saturating_sub(NUMBERED)).ok(), [0; 32]);
        while let Some(first) = next.take() {
            let count = (family.list)(fs, self.ids, first, &mut batch)?;
            for &id in batch.iter().take(count) {
                if !emit(&id.to_string(), &family.member, NUMBERED + u64::from(id)) {
                    return Ok(());
                }
                next = id.checked_add(1);
            }
        }
        Ok(())
    }

    fn link(&self, fs: &Fs) -> Result<Link<'_>> {
        let Shape::Link(linker) = self.item.shape else { return Err(Errno::EINVAL) };
        linker(fs, self.ids).map_err(|_| Errno::ENOENT)
    }

    fn is_private(&self) -> bool {
        self.item.private
    }

    fn generate(&self, fs: &Fs) -> Result<Vec<u8>> {
        let Shape::File(generator) = self.item.shape else { return Err(Errno::EINVAL) };
        let mut text = Text::default();
        generator(fs, self.ids, &mut text).map(|()| text.0)
    }
}

struct Synthetic {
    root: Arc<Inode>,
    magic: u32,
}

/// A volume whose kind is the name of `root`.
pub fn mount(root: &'static Item, magic: u32, options: &[u8]) -> Result<Arc<Volume>> {
    crate::options::parse(options, &mut [])?;
    let number = number_of(magic.into(), 0);
    let inode = Generated { item: root, ids: [0; 2], number, owner: (0, 0) }.inode();
    Ok(Volume::new(root.name, Synthetic { root: inode, magic }))
}

impl FileSystem for Synthetic {
    fn root(&self) -> &Arc<Inode> {
        &self.root
    }

    fn describe(&self, _: &Fs, stat: &mut StatFs) -> Result<()> {
        stat.magic = self.magic.into();
        Ok(())
    }
}
