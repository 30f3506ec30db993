//! What a volume should hold, kept in memory.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tessera_ext4::{Errno, Ino, Kind, Rename, Volume};

use crate::{ROOT, contents, names};

pub type Name = Vec<u8>;

pub struct Node {
    pub kind: Kind,
    /// How many directories name it, counting each time.
    pub names: u32,
    /// A file's bytes, or a link's target.
    pub data: Vec<u8>,
    pub children: BTreeMap<Name, Ino>,
    pub parent: Ino,
    pub xattrs: BTreeMap<Name, Vec<u8>>,
}

#[derive(Default)]
pub struct Model(pub BTreeMap<Ino, Node>);

impl Model {
    pub fn node(&mut self, inode: Ino) -> &mut Node {
        self.0.get_mut(&inode).unwrap()
    }

    pub fn add(&mut self, inode: Ino, kind: Kind, data: Vec<u8>) {
        let (children, xattrs) = Default::default();
        let node = Node { kind, names: 0, data, children, parent: ROOT, xattrs };
        assert!(self.0.insert(inode, node).is_none(), "{inode:?} is in use");
    }

    pub fn child(&self, (directory, name): (Ino, &[u8])) -> Option<Ino> {
        self.0[&directory].children.get(name).copied()
    }

    /// Sets or clears a name, and returns what it stood for.
    pub fn set(&mut self, (directory, name): (Ino, &[u8]), inode: Option<Ino>) -> Option<Ino> {
        let old = self.node(directory).children.remove(name);
        old.inspect(|&old| self.node(old).names -= 1);
        if let Some(inode) = inode {
            self.node(directory).children.insert(name.to_vec(), inode);
            self.node(inode).names += 1;
            self.node(inode).parent = directory;
        }
        old
    }

    fn contains(&self, outer: Ino, inner: Ino) -> bool {
        inner == outer || inner != ROOT && self.contains(outer, self.0[&inner].parent)
    }

    pub fn refusal_to_remove(&self, inode: Ino, as_directory: bool) -> Option<Errno> {
        let node = &self.0[&inode];
        match (as_directory, node.kind == Kind::Directory) {
            (true, false) => Some(Errno::ENOTDIR),
            (false, true) => Some(Errno::EISDIR),
            _ => (!node.children.is_empty()).then_some(Errno::ENOTEMPTY),
        }
    }

    pub fn refusal_to_rename(
        &self,
        from: (Ino, &[u8]),
        to: (Ino, &[u8]),
        how: Rename,
    ) -> Option<Errno> {
        let Some(moved) = self.child(from) else { return Some(Errno::ENOENT) };
        match (self.child(to), how) {
            (None, Rename::Exchange) => Some(Errno::ENOENT),
            (Some(_), Rename::NoReplace) => Some(Errno::EEXIST),
            (Some(same), _) if same == moved => None,
            _ if self.contains(moved, to.0) => Some(Errno::EINVAL),
            (Some(other), Rename::Exchange) => {
                self.contains(other, from.0).then_some(Errno::EINVAL)
            }
            (Some(victim), _) => {
                self.refusal_to_remove(victim, self.0[&moved].kind == Kind::Directory)
            }
            (None, _) => None,
        }
    }

    pub fn compare(&self, volume: &mut Volume) {
        for (&inode, node) in &self.0 {
            let attributes = volume.attributes(inode).unwrap();
            let is_directory = |child: &&Ino| self.0[child].kind == Kind::Directory;
            let links = match node.kind {
                Kind::Directory if node.names != 0 || inode == ROOT => {
                    2 + node.children.values().filter(is_directory).count() as u32
                }
                _ => node.names,
            };
            assert_eq!((attributes.kind, attributes.links), (node.kind, links), "{inode:?}");
            assert_eq!(BTreeMap::from_iter(volume.xattrs(inode).unwrap()), node.xattrs);
            match node.kind {
                Kind::Regular => assert!(contents(volume, inode) == node.data, "{inode:?} differs"),
                Kind::Symlink => assert_eq!(volume.read_link(inode).unwrap(), node.data),
                Kind::Directory if links != 0 => {
                    assert!(names(volume, inode).iter().eq(node.children.keys()), "{inode:?}");
                    assert_eq!(volume.parent(inode), Ok(node.parent));
                    for (name, &child) in &node.children {
                        assert_eq!(volume.lookup(inode, name), Ok(child));
                    }
                }
                _ => {}
            }
        }
    }

    /// Compares with the files, directories and links that debugfs has copied to the host.
    pub fn compare_copy(&self, inode: Ino, path: &Path) {
        let node = &self.0[&inode];
        match node.kind {
            Kind::Regular => assert!(std::fs::read(path).unwrap() == node.data, "{path:?} differs"),
            Kind::Symlink => {
                assert_eq!(path.read_link().unwrap().as_os_str().as_bytes(), node.data)
            }
            _ => {}
        }
        for (name, &child) in &node.children {
            self.compare_copy(child, &path.join(OsStr::from_bytes(name)));
        }
    }
}
