//! Writes a tree to an ext4 volume.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tessera_ext4::{Caller, Change, Content, Device, Disk, Ino, NewInode, Standalone, Time};

use super::tree::{Listed, MADE_AT};
use super::{Kind, Node, Tree};

const NOW: Time = Time { seconds: MADE_AT, nanos: 0 };
const CALLER: Caller = Caller { now: NOW, privileged: true };

/// Puts `tree`, and nothing else, on a volume that `mkfs` has just made.
pub fn fill(disk: Arc<dyn Disk>, tree: &Tree) -> Result<()> {
    let mut writer = Writer::mount(disk)?;
    writer.remove(Path::new("/lost+found"), true)?;
    writer.apply(&Tree::default(), tree)
}

/// Brings a volume that holds `base` up to `tree`, which is `base` after some insertions.
pub fn update(disk: Arc<dyn Disk>, base: &Tree, tree: &Tree) -> Result<()> {
    Writer::mount(disk)?.apply(base, tree)
}

struct Writer<'a> {
    volume: Standalone,
    /// Those that have been made or looked up.
    inodes: HashMap<&'a Path, Ino>,
}

fn name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

impl<'a> Writer<'a> {
    fn mount(disk: Arc<dyn Disk>) -> Result<Self> {
        Ok(Self { volume: Standalone::mount(disk, NOW)?, inodes: HashMap::new() })
    }

    fn apply(mut self, base: &Tree, tree: &'a Tree) -> Result<()> {
        let (listed, mut touched) = (tree.list(), BTreeSet::new());
        for &Listed { path, node, first, .. } in &listed {
            let old = base.at(path);
            if old.is_none_or(|old| !std::ptr::eq(old, node)) {
                let placed = self.place(path, node, old, listed[first].path);
                placed.with_context(|| format!("cannot write {}", path.display()))?;
                touched.extend([path].into_iter().chain(path.parent()));
            }
        }
        // Last, because each new name changes its folder's times.
        for (path, node) in touched.into_iter().filter_map(|path| Some((path, tree.at(path)?))) {
            let time = Some(Time { seconds: node.mtime, nanos: node.mtime_nanos });
            let change = Change {
                permissions: Some(node.permissions as u16 & 0o7777),
                uid: Some(node.uid),
                gid: Some(node.gid),
                accessed: time,
                modified: time,
                changed: time,
                flags: None,
            };
            let inode = self.find(path)?;
            self.volume.run(|volume| volume.update(inode, &change))?;
        }
        Ok(self.volume.unmount(NOW)?)
    }

    fn find(&mut self, path: &'a Path) -> Result<Ino> {
        if let Some(&inode) = self.inodes.get(path) {
            return Ok(inode);
        }
        let Some(parent) = path.parent() else { return Ok(Ino::ROOT) };
        let folder = self.find(parent)?;
        let inode = self.volume.lookup(folder, name(path))?;
        Ok(*self.inodes.entry(path).or_insert(inode))
    }

    fn folder_of(&mut self, path: &'a Path) -> Result<Ino> {
        self.find(path.parent().context("the root must be a folder")?)
    }

    /// Puts `node` in place of `old`. `first` is the first of its names.
    fn place(
        &mut self,
        path: &'a Path,
        node: &Node,
        old: Option<&Node>,
        first: &'a Path,
    ) -> Result<()> {
        match old {
            Some(old) if old.is_folder() && node.is_folder() => return Ok(()),
            Some(old) => self.remove(path, old.is_folder())?,
            None => {}
        }
        let folder = self.folder_of(path)?;
        if first != path {
            let inode = self.find(first)?;
            return Ok(self.volume.run(|volume| volume.link(folder, name(path), inode, CALLER))?);
        }
        let content = match node.kind {
            Kind::Folder => Content::Directory,
            Kind::File(_) => Content::Regular,
            Kind::Link(ref target) => Content::Symlink(target.as_os_str().as_bytes()),
            Kind::Character(major, minor) => Content::Character(Device { major, minor }),
            Kind::Block(major, minor) => Content::Block(Device { major, minor }),
            Kind::Fifo => Content::Fifo,
        };
        let new = NewInode { content, permissions: 0, uid: 0, gid: 0 };
        let (inode, _) =
            self.volume.run(|volume| volume.create(folder, name(path), &new, CALLER))?;
        self.inodes.insert(path, inode);
        if let Kind::File(content) = &node.kind {
            let file = Appender { volume: &mut self.volume, inode, offset: 0 };
            let mut file =
                BufWriter::with_capacity(content.size().clamp(1, 1 << 20) as usize, file);
            content.copy_to(&mut file)?;
            file.flush()?;
        }
        Ok(())
    }

    fn remove(&mut self, path: &'a Path, is_folder: bool) -> Result<()> {
        let folder = self.folder_of(path)?;
        let gone = self.volume.run(|volume| match is_folder {
            true => volume.remove_directory(folder, name(path), NOW),
            false => volume.unlink(folder, name(path), NOW),
        })?;
        if gone.links == 0 {
            self.volume.finish(|volume| volume.release(gone.inode, NOW))?;
        }
        Ok(())
    }
}

struct Appender<'a> {
    volume: &'a mut Standalone,
    inode: Ino,
    offset: u64,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.volume.write(self.inode, self.offset, bytes).map_err(io::Error::other)?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
