//! A file system as a sorted map from absolute paths to nodes.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::cache;

/// The modification time of what xtask makes up: the start of 2025, as under `--icount`.
pub const MADE_AT: i64 = 1_735_689_600;
/// As on Linux.
const MAX_LINKS: u32 = 40;
const MAX_NAME: usize = 255;

#[derive(Debug)]
pub enum Content {
    Bytes(Vec<u8>),
    /// Part of an open archive.
    Part {
        archive: Rc<File>,
        offset: u64,
        len: u64,
    },
    Host {
        path: PathBuf,
        len: u64,
    },
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Part { len, .. } | Self::Host { len, .. } => *len,
        }
    }

    pub fn copy_to(&self, out: &mut impl Write) -> Result<()> {
        match self {
            Self::Bytes(bytes) => out.write_all(bytes)?,
            Self::Part { archive, offset, len } => {
                let mut archive: &File = archive;
                archive.seek(SeekFrom::Start(*offset))?;
                ensure!(io::copy(&mut archive.take(*len), out)? == *len, "an archive is cut short");
            }
            Self::Host { path, len } => {
                let file =
                    File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
                ensure!(io::copy(&mut file.take(*len), out)? == *len, "{} shrank", path.display());
            }
        }
        Ok(())
    }
}

#[derive(Debug)]
pub enum Kind {
    Folder,
    File(Content),
    Link(PathBuf),
    Character(u32, u32),
    Block(u32, u32),
    Fifo,
}

/// An inode. Hard links share one.
#[derive(Debug)]
pub struct Node {
    pub kind: Kind,
    pub permissions: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: i64,
    pub mtime_nanos: u32,
}

impl Node {
    /// A node that belongs to root.
    pub fn new(kind: Kind, permissions: u32) -> Self {
        Self { kind, permissions, uid: 0, gid: 0, mtime: MADE_AT, mtime_nanos: 0 }
    }

    pub fn file(bytes: impl Into<Vec<u8>>, permissions: u32) -> Self {
        Self::new(Kind::File(Content::Bytes(bytes.into())), permissions)
    }

    pub fn link(target: impl Into<PathBuf>) -> Self {
        Self::new(Kind::Link(target.into()), 0o777)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder)
    }

    /// As in `st_mode`.
    pub fn mode(&self) -> u32 {
        let kind = match self.kind {
            Kind::Fifo => 0o01,
            Kind::Character(..) => 0o02,
            Kind::Folder => 0o04,
            Kind::Block(..) => 0o06,
            Kind::File(_) => 0o10,
            Kind::Link(_) => 0o12,
        };
        kind << 12 | self.permissions & 0o7777
    }
}

/// A name in the tree, as an archive lists it.
pub struct Listed<'a> {
    pub path: &'a Path,
    pub node: &'a Node,
    /// The index of the node's first name.
    pub first: usize,
    /// How many names the node has.
    pub names: usize,
}

#[derive(Clone)]
pub struct Tree(BTreeMap<PathBuf, Rc<Node>>);

impl Default for Tree {
    fn default() -> Self {
        Self([("/".into(), Rc::new(Node::new(Kind::Folder, 0o755)))].into())
    }
}

impl Tree {
    /// Where `path` leads once links are followed, as they would be in the guest.
    fn follow(&self, mut at: PathBuf, path: &Path, links: &mut u32) -> Result<PathBuf> {
        for part in path.components() {
            match part {
                Component::RootDir => at = "/".into(),
                Component::ParentDir => drop(at.pop()),
                Component::Normal(name) => {
                    ensure!(name.len() <= MAX_NAME, "a name in {} is too long", path.display());
                    at.push(name);
                    if let Some(Kind::Link(target)) = self.0.get(&at).map(|node| &node.kind) {
                        *links += 1;
                        ensure!(*links <= MAX_LINKS, "{} leads in a circle", at.display());
                        at.pop();
                        at = self.follow(at, target, links)?;
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(at)
    }

    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.follow("/".into(), path, &mut 0)
    }

    /// The true place of the name `path`, which may itself be a link or be missing.
    pub fn locate(&self, path: &Path) -> Result<PathBuf> {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if name.len() <= MAX_NAME => {
                Ok(self.resolve(parent)?.join(name))
            }
            _ => self.resolve(path),
        }
    }

    /// The node that `path` leads to.
    pub fn get(&self, path: impl AsRef<Path>) -> Option<&Rc<Node>> {
        self.0.get(&self.resolve(path.as_ref()).ok()?)
    }

    /// The node named `path`, even if it is a link.
    pub fn entry(&self, path: impl AsRef<Path>) -> Option<&Rc<Node>> {
        self.0.get(&self.locate(path.as_ref()).ok()?)
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.get(&path).map(|node| &node.kind) {
            Some(Kind::File(content)) => content.copy_to(&mut bytes)?,
            _ => anyhow::bail!("there is no file {}", path.as_ref().display()),
        }
        Ok(bytes)
    }

    /// Every path under `folder`, at any depth.
    pub fn below(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let Some(top) = self.resolve(folder.as_ref()).ok().filter(|top| self.0.contains_key(top))
        else {
            return Vec::new();
        };
        let later = self.0.range(top.clone()..).skip(1).map(|(path, _)| path);
        later.take_while(|path| path.starts_with(&top)).cloned().collect()
    }

    /// Puts `node` at `path`, making folders as needed. A folder merges with one that is there, even
    /// through a link, which is how packages land in a merged `/usr`. All else replaces.
    pub fn insert(&mut self, path: impl AsRef<Path>, node: impl Into<Rc<Node>>) -> Result<()> {
        let (path, node) = (path.as_ref(), node.into());
        let place = match self.get(path).is_some_and(|old| old.is_folder()) && node.is_folder() {
            true => self.resolve(path)?,
            false => self.locate(path)?,
        };
        if !node.is_folder() && self.0.get(&place).is_some_and(|old| old.is_folder()) {
            let empty = place.parent().is_some() && self.below(&place).is_empty();
            ensure!(empty, "{} is a folder with files in it", place.display());
        }
        for parent in place.ancestors().skip(1) {
            if let Some(existing) = self.0.get(parent) {
                ensure!(existing.is_folder(), "{} is not a folder", parent.display());
                break;
            }
            self.0.insert(parent.to_owned(), Rc::new(Node::new(Kind::Folder, 0o755)));
        }
        self.0.insert(place, node);
        Ok(())
    }

    /// Inserts `node` unless the name is taken.
    pub fn supply(&mut self, path: impl AsRef<Path>, node: Node) -> Result<()> {
        if self.entry(&path).is_some() { Ok(()) } else { self.insert(path, node) }
    }

    /// How many names it has.
    pub fn names(&self) -> usize {
        self.0.len()
    }

    /// The bytes in its files, counted once for each name.
    pub fn size(&self) -> u64 {
        let size = |node: &Rc<Node>| if let Kind::File(it) = &node.kind { it.size() } else { 0 };
        self.0.values().map(size).sum()
    }

    /// Text that changes whenever the tree does. It reads no file on the host.
    pub fn fingerprint(&self) -> Result<String> {
        let (mut hash, mut archives) = (Sha256::new(), HashMap::new());
        for Listed { path, node, first, .. } in self.list() {
            let Node { kind, permissions, uid, gid, mtime, mtime_nanos } = node;
            write!(hash, "{path:?} {first} {permissions} {uid} {gid} {mtime} {mtime_nanos} ")?;
            match kind {
                Kind::File(Content::Bytes(bytes)) => writeln!(hash, "{}", cache::key([bytes]))?,
                Kind::File(Content::Part { archive, offset, len }) => {
                    if let Entry::Vacant(new) = archives.entry(Rc::as_ptr(archive)) {
                        new.insert(cache::version(&archive.metadata()?));
                    }
                    writeln!(hash, "{} {offset} {len}", archives[&Rc::as_ptr(archive)])?;
                }
                Kind::File(Content::Host { path, .. }) => {
                    writeln!(hash, "{}", cache::version(&path.metadata()?))?;
                }
                other => writeln!(hash, "{other:?}")?,
            }
        }
        Ok(format!("{:x}", hash.finalize()))
    }

    /// The node whose name is exactly `path`, with no link followed.
    pub fn at(&self, path: &Path) -> Option<&Node> {
        self.0.get(path).map(|node| &**node)
    }

    /// Every name, with the root first and each folder before what it holds.
    pub fn list(&self) -> Vec<Listed<'_>> {
        let mut seen = HashMap::new();
        for (index, node) in self.0.values().enumerate() {
            seen.entry(Rc::as_ptr(node)).or_insert((index, 0)).1 += 1;
        }
        let listed = self.0.iter().map(|(path, node)| {
            let (first, names) = seen[&Rc::as_ptr(node)];
            Listed { path, node, first, names }
        });
        listed.collect()
    }
}
