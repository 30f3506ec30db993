//! File systems that are described by tables, and whose inodes each lookup makes anew.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::files::StatFs;
use tessera_runtime::{Errno, SpaceId};

use crate::Fs;
use crate::filesystem::{Emit, Entry, FileSystem, Link, Node};
use crate::generated::Text;
use crate::inode::{Attributes, Inode, Kind};
use crate::mount::Volume;

/// The highest bit in the number of every generated inode.
const GENERATED: u64 = 1 << 52;
/// Where the numbered entries of a directory start, among positions and in inode numbers.
const NUMBERED: u64 = 256;
/// How many of a family's members are asked for at once.
const BATCH: usize = 32;

pub fn is_generated(inode: &Inode) -> bool {
    inode.number / GENERATED == 1
}

/// The numbers of the numbered entries above a file, and its own: in procfs a process, a thread and
/// a descriptor.
pub type Ids = [u32; 3];

type Generator = fn(&Fs, Ids, &mut Text) -> Result<()>;
type Writer = fn(&Fs, Ids, &[u8]) -> Result<()>;
type Linker = fn(&Fs, Ids) -> Result<Link<'static>>;
type Finder = fn(&Fs, Ids) -> Result<SpaceId>;
type Guard = fn(&Fs, Ids) -> Result<()>;
type Namer = fn(&Fs, u32) -> Result<String>;

pub struct Item {
    name: &'static str,
    permissions: u32,
    /// Must agree before it is opened, read or followed.
    guard: Option<Guard>,
    /// Those inside a member may use it as its owner, even if the member is shielded.
    open_to_insiders: bool,
    /// For a family's member whose name is not made of its number.
    namer: Option<Namer>,
    is_mount_point: bool,
    shape: Shape,
}

enum Shape {
    /// Its fixed entries come in two lists, so that directories can share one.
    Directory([&'static [Item]; 2], Option<&'static Family>),
    File(Generator, Option<Writer>),
    Link(Linker),
    Memory(Finder),
}

/// Whose a member of a family is.
#[derive(Clone, Copy, Default)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    /// All in it but its open directories is root's instead.
    pub shielded: bool,
    pub is_callers: bool,
}

/// The entries of a directory that are named by the member's name and a number.
pub struct Family {
    /// Which of the [`Ids`] they set.
    pub level: usize,
    /// The members from a number on, as far as they fit.
    pub list: fn(&Fs, Ids, u32, &mut [u32]) -> Result<usize>,
    /// It fails if there is no such member.
    pub owner: fn(&Fs, Ids) -> Result<Owner>,
    pub member: Item,
}

const OPEN_DIRECTORY: u32 = 0o555;

impl Item {
    const fn new(name: &'static str, permissions: u32, shape: Shape) -> Self {
        Self {
            name,
            permissions,
            guard: None,
            open_to_insiders: false,
            namer: None,
            is_mount_point: false,
            shape,
        }
    }

    pub const fn directory(name: &'static str, items: &'static [Self]) -> Self {
        Self::merged(name, items, &[])
    }

    /// An empty directory that can be mounted on.
    pub const fn mount_point(name: &'static str) -> Self {
        Self { is_mount_point: true, ..Self::directory(name, &[]) }
    }

    pub const fn merged(name: &'static str, items: &'static [Self], more: &'static [Self]) -> Self {
        Self::new(name, OPEN_DIRECTORY, Shape::Directory([items, more], None))
    }

    pub const fn family(name: &'static str, items: &'static [Self], of: &'static Family) -> Self {
        Self::merged_family(name, [items, &[]], of)
    }

    pub const fn merged_family(
        name: &'static str,
        items: [&'static [Self]; 2],
        of: &'static Family,
    ) -> Self {
        Self::new(name, OPEN_DIRECTORY, Shape::Directory(items, Some(of)))
    }

    pub const fn file(name: &'static str, generator: Generator) -> Self {
        Self::new(name, 0o444, Shape::File(generator, None))
    }

    pub const fn setting(name: &'static str, generator: Generator, writer: Writer) -> Self {
        Self::new(name, 0o644, Shape::File(generator, Some(writer)))
    }

    pub const fn link(name: &'static str, linker: Linker) -> Self {
        Self::new(name, 0o777, Shape::Link(linker))
    }

    pub const fn memory(name: &'static str, finder: Finder) -> Self {
        Self::new(name, 0o600, Shape::Memory(finder))
    }

    /// Only its owner may use it.
    pub const fn private(self) -> Self {
        Self { permissions: self.permissions & 0o700, ..self }
    }

    pub const fn write_only(self) -> Self {
        Self { permissions: self.permissions & 0o222, ..self }
    }

    pub const fn guarded(self, guard: Guard) -> Self {
        Self { guard: Some(guard), ..self }
    }

    pub const fn open_to_insiders(self) -> Self {
        Self { open_to_insiders: true, ..self }
    }

    /// Its family must be small: a lookup tries one batch of members.
    pub const fn named_by(self, namer: Namer) -> Self {
        Self { namer: Some(namer), ..self }
    }

    fn kind(&self) -> Kind {
        match self.shape {
            Shape::Directory(..) => Kind::Directory,
            Shape::File(..) | Shape::Memory(_) => Kind::Regular,
            Shape::Link(_) => Kind::Symlink,
        }
    }
}

#[derive(Clone, Copy)]
struct Generated {
    item: &'static Item,
    ids: Ids,
    number: u64,
    owner: Owner,
}

/// The inode number of the entry at `position`: a hash, so that it is the same at each lookup.
fn number_of(directory: u64, position: u64) -> u64 {
    let mixed = (directory.rotate_left(32) ^ position).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed >> 12 | GENERATED
}

impl Generated {
    fn inode(self) -> Arc<Inode> {
        let (kind, permissions) = (self.item.kind(), self.item.permissions);
        let Owner { uid, gid, shielded, is_callers } = self.owner;
        let exposed = permissions == OPEN_DIRECTORY || is_callers && self.item.open_to_insiders;
        let (uid, gid) = if shielded && !exposed { (0, 0) } else { (uid, gid) };
        let attributes = Attributes { uid, gid, ..Attributes::new(kind, permissions) };
        let inode =
            Inode::numbered(self.number, 1 + u32::from(kind == Kind::Directory), attributes, self);
        // It is new, and cannot know whether it is covered, so a walk must look.
        inode.mounts.store(self.item.is_mount_point.into(), Relaxed);
        inode
    }

    fn pass_guard(&self, fs: &Fs) -> Result<()> {
        self.item.guard.map_or(Ok(()), |guard| guard(fs, self.ids))
    }
}

/// A decimal number, written in the one usual way.
fn parse(name: &[u8]) -> Option<u32> {
    let usual = matches!(name, b"0" | [b'1'..=b'9', ..]);
    str::from_utf8(name).ok().filter(|_| usual)?.parse().ok()
}

impl Family {
    fn name_of(&self, fs: &Fs, id: u32) -> Result<String> {
        self.member
            .namer
            .map_or_else(|| Ok(format!("{}{id}", self.member.name)), |name| name(fs, id))
    }

    fn id_of(&self, fs: &Fs, ids: Ids, name: &[u8]) -> Option<u32> {
        if self.member.namer.is_none() {
            return parse(name.strip_prefix(self.member.name.as_bytes())?);
        }
        let (mut from, mut batch) = (0, [0; BATCH]);
        let is_it = |id: &u32| self.name_of(fs, *id).is_ok_and(|own| own.as_bytes() == name);
        loop {
            let count = (self.list)(fs, ids, from, &mut batch).ok()?;
            match batch[..count].iter().copied().find(is_it) {
                None => from = batch[..count].last()?.checked_add(1)?,
                found => return found,
            }
        }
    }
}

impl Node for Generated {
    fn lookup(&self, fs: &Fs, this: &Arc<Inode>, name: &[u8]) -> Result<Arc<Inode>> {
        let Shape::Directory(items, family) = self.item.shape else { return Err(Errno::ENOTDIR) };
        let mut child = *self;
        let mut fixed = items.into_iter().flatten().zip(0..);
        if let Some((item, position)) = fixed.find(|(item, _)| item.name.as_bytes() == name) {
            (child.item, child.number) = (item, number_of(self.number, position));
        } else {
            let family = family.ok_or(Errno::ENOENT)?;
            let id = family.id_of(fs, self.ids, name).ok_or(Errno::ENOENT)?;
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
        let mut fixed = items.into_iter().flatten().zip(0..).skip(from as usize);
        if !fixed.all(|(item, at)| emit(item.name, item, at)) {
            return Ok(());
        }
        let Some(family) = family else { return Ok(()) };
        let (mut next, mut batch) = (u32::try_from(from.saturating_sub(NUMBERED)).ok(), [0; BATCH]);
        while let Some(first) = next.take() {
            let count =
                (family.list)(fs, self.ids, first, &mut batch).map_err(|_| Errno::ENOENT)?;
            for &id in batch.iter().take(count) {
                if !emit(&family.name_of(fs, id)?, &family.member, NUMBERED + u64::from(id)) {
                    return Ok(());
                }
                next = id.checked_add(1);
            }
        }
        Ok(())
    }

    fn link(&self, fs: &Fs) -> Result<Link<'_>> {
        let Shape::Link(linker) = self.item.shape else { return Err(Errno::EINVAL) };
        let target = self.pass_guard(fs).and_then(|()| linker(fs, self.ids));
        target.map_err(|errno| if errno == Errno::EACCES { errno } else { Errno::ENOENT })
    }

    fn admit(&self, fs: &Fs, writing: bool) -> Result<()> {
        if writing && matches!(self.item.shape, Shape::File(_, None)) {
            return Err(Errno::EACCES);
        }
        self.pass_guard(fs)
    }

    fn generate(&self, fs: &Fs) -> Result<Vec<u8>> {
        let Shape::File(generator, _) = self.item.shape else { return Err(Errno::EINVAL) };
        let mut text = Text::default();
        // Afterwards, in case what it describes has gained privilege meanwhile.
        generator(fs, self.ids, &mut text).and_then(|()| self.pass_guard(fs)).map(|()| text.0)
    }

    fn space(&self, fs: &Fs) -> Option<Result<SpaceId>> {
        let Shape::Memory(finder) = self.item.shape else { return None };
        Some(finder(fs, self.ids))
    }

    fn accept(&self, fs: &Fs, written: &[u8]) -> Result<()> {
        let Shape::File(_, Some(writer)) = self.item.shape else { return Err(Errno::EINVAL) };
        writer(fs, self.ids, written)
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
    let inode =
        Generated { item: root, ids: Ids::default(), number, owner: Owner::default() }.inode();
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
