//! cgroup2: a directory for each control group. proc keeps the groups, and this their names, owners and modes.

mod files;
mod values;

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::any::Any;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::CGROUP2_SUPER_MAGIC;
use tessera_interfaces::control_groups::{ControlGroups, GroupId, GroupStatus};
use tessera_interfaces::files::StatFs;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::sync::{Mutex, Once};
use tessera_runtime::{Errno, Peer};

use self::files::{FILES, File};
use crate::filesystem::{Content, Emit, Entry, FileSystem, Node, Slot};
use crate::generated::Text;
use crate::inode::{Attributes, Inode, Kind};
use crate::mount::Volume;
use crate::{Fs, budget, tmpfs};

/// There is one hierarchy, however often it is mounted, and it outlasts its mounts.
static VOLUME: Once<Arc<Volume>> = Once::new();
static DIRECTORIES: Mutex<BTreeMap<GroupId, Weak<Inode>>> = Mutex::new(BTreeMap::new());
static GROUPS: Peer<dyn ControlGroups> = Peer::new();

pub fn mount(_: &Fs, options: &[u8]) -> Result<Arc<Volume>> {
    // These concern namespaces and protection, of which there are none.
    let is_moot = |option: &[u8]| matches!(option, b"" | b"nsdelegate" | b"memory_recursiveprot");
    if !options.split(|&byte| byte == b',').all(is_moot) {
        return Err(Errno::EINVAL);
    }
    status_of(GroupId::ROOT).or(Err(Errno::ENODEV))?;
    let root = || {
        let root = new_directory(GroupId::ROOT, Attributes::new(Kind::Directory, 0o555));
        root.links.fetch_add(1, Relaxed);
        Volume::new("cgroup2", Hierarchy(root))
    };
    Ok(VOLUME.get_or_init(root).clone())
}

fn status_of(group: GroupId) -> Result<GroupStatus> {
    let mut status = GroupStatus::default();
    GROUPS.status(group, &mut status).map(|()| status)
}

fn directory_of(group: GroupId) -> Result<Arc<Inode>> {
    DIRECTORIES.lock().get(&group).and_then(Weak::upgrade).ok_or(Errno::ENODEV)
}

/// `/proc/PID/cgroup`.
pub fn describe_membership(process: Pid, text: &mut Text) -> Result<()> {
    let (group, _) = GROUPS.group_of(process)?;
    let home = directory_of(group).ok().and_then(|directory| directory.home());
    let homes: Vec<_> = core::iter::successors(home, |(parent, _)| parent.home()).collect();
    text.bytes(if homes.is_empty() { b"0::/" } else { b"0::" })?;
    homes
        .iter()
        .rev()
        .try_for_each(|(_, name)| text.bytes(b"/").and_then(|()| text.bytes(name)))?;
    writeln!(text)
}

struct Directory {
    group: GroupId,
    /// In the order of [`FILES`], whether or not the group has them now. Each is its maker's.
    files: Mutex<Vec<Arc<Inode>>>,
    children: tmpfs::Directory,
}

fn new_directory(group: GroupId, attributes: Attributes) -> Arc<Inode> {
    let file = |file: &'static File| {
        let attributes = Attributes { kind: Kind::Regular, permissions: file.mode(), ..attributes };
        Inode::detached(attributes, file.of(group))
    };
    let files: Vec<_> = FILES.iter().map(file).collect();
    let node = Directory { group, files: Mutex::new(files.clone()), children: Default::default() };
    let inode = Inode::new(attributes, node);
    files.iter().zip(FILES).for_each(|(it, file)| it.set_home(&inode, file.name.as_bytes().into()));
    DIRECTORIES.lock().insert(group, Arc::downgrade(&inode));
    inode
}

impl Directory {
    fn of(inode: &Inode) -> Result<&Self> {
        (&inode.node as &dyn Any).downcast_ref().ok_or(Errno::EPERM)
    }

    /// The files that it has now, with their places in [`FILES`].
    fn present(&self) -> impl Iterator<Item = (usize, &'static File)> {
        let (group, status) = (self.group, status_of(self.group).ok());
        FILES
            .iter()
            .enumerate()
            .filter(move |(_, file)| status.is_some_and(|it| file.is_in(group, &it)))
    }

    fn file(&self, place: usize) -> Result<Arc<Inode>> {
        self.files.lock().get(place).cloned().ok_or(Errno::ENOENT)
    }
}

impl Node for Directory {
    fn lookup(&self, _: &Fs, _: &Arc<Inode>, name: &[u8]) -> Result<Arc<Inode>> {
        if let Some(child) = self.children.get(name) {
            return Ok(child);
        }
        self.file(self.present().find(|(_, it)| it.name.as_bytes() == name).ok_or(Errno::ENOENT)?.0)
    }

    /// The children's positions are all far above the files'.
    fn list(&self, fs: &Fs, this: &Arc<Inode>, from: u64, emit: Emit<'_>) -> Result<()> {
        for (place, file) in self.present().filter(|&(place, _)| place as u64 >= from) {
            let (name, number) = (file.name.as_bytes(), self.file(place)?.number);
            let entry = Entry { name, number, kind: Kind::Regular, next: place as u64 + 1 };
            if self.children.get(name).is_none() && !emit(entry) {
                return Ok(());
            }
        }
        self.children.list(fs, this, from, emit)
    }

    fn for_each_child(&self, visit: &dyn Fn(&Inode)) {
        self.children.for_each_child(visit);
    }
}

struct Hierarchy(Arc<Inode>);

impl FileSystem for Hierarchy {
    fn root(&self) -> &Arc<Inode> {
        &self.0
    }

    fn describe(&self, _: &Fs, stat: &mut StatFs) -> Result<()> {
        stat.magic = CGROUP2_SUPER_MAGIC.into();
        Ok(())
    }

    fn stores_names(&self) -> bool {
        true
    }

    fn create(&self, at: Slot<'_>, new: Attributes, _: Content<'_>) -> Result<Arc<Inode>> {
        match new.kind {
            // It would break the line in `/proc/PID/cgroup`.
            Kind::Directory if at.name.contains(&b'\n') => return Err(Errno::EINVAL),
            Kind::Directory => budget::admit_stored(0)?,
            Kind::Regular => return Err(Errno::EACCES),
            _ => return Err(Errno::EPERM),
        }
        let parent = Directory::of(at.directory)?;
        let inode = new_directory(GROUPS.create(parent.group)?, new);
        inode.set_home(at.directory, at.name.into());
        inode.links.fetch_add(1, Relaxed);
        parent
            .children
            .insert(at.name.into(), inode.clone())
            .inspect_err(|_| _ = dissolve(&inode))?;
        at.directory.links.fetch_add(1, Relaxed);
        Ok(inode)
    }

    fn unlink(&self, at: Slot<'_>, child: &Arc<Inode>) -> Result<()> {
        dissolve(child)?;
        at.directory.forget_child(child);
        Directory::of(at.directory)?.children.remove(at.name)
    }
}

/// Ends a directory's group. Its files go too, since they and it hold each other.
fn dissolve(inode: &Inode) -> Result<()> {
    let directory = Directory::of(inode)?;
    GROUPS.remove(directory.group)?;
    DIRECTORIES.lock().remove(&directory.group);
    let files = core::mem::take(&mut *directory.files.lock());
    files.iter().for_each(|file| inode.forget_child(file));
    Ok(())
}
