//! The tree of mounts: finding, attaching, moving and detaching them.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::sync::{Mutex, MutexGuard};

use super::{Mount, Place, Volume, propagation};
use crate::anonymous::NamelessMounts;
use crate::cache::Cache;
use crate::inode::{Attributes, Inode, Kind};
use crate::tmpfs::Tmpfs;

/// The list is searched from end to end, and each recursive bind can double it.
const MAX_MOUNTS: usize = 1024;

/// Mounts. As a tree, its top comes first and each mount after its parent.
pub type List = Vec<Arc<Mount>>;

pub struct Mounts {
    root: Mutex<Arc<Mount>>,
    pub nameless: NamelessMounts,
    /// In the order of mounting.
    pub(super) list: Mutex<List>,
}

pub fn holds(list: &[Arc<Mount>], mount: &Mount) -> bool {
    list.iter().any(|other| other.id == mount.id)
}

pub fn require_attached(list: &List, mount: &Mount) -> Result<()> {
    if holds(list, mount) { Ok(()) } else { Err(Errno::EINVAL) }
}

/// `top` and the mounts below it, without those that are not `wanted` and their descendants.
pub fn subtree(list: &List, top: &Arc<Mount>, wanted: impl Fn(&Mount) -> bool) -> List {
    let (mut tree, mut next) = (vec![top.clone()], 0);
    while let Some(parent) = tree.get(next).map(|mount| mount.id) {
        tree.extend(list.iter().filter(|it| it.parent() == parent && wanted(it)).cloned());
        next += 1;
    }
    tree
}

/// A copy of `tree` whose top shows `root`, attached nowhere.
pub fn duplicate(tree: &[Arc<Mount>], root: &Arc<Inode>) -> List {
    let mut copies = vec![tree[0].copy(root)];
    for mount in &tree[1..] {
        let copy = mount.copy(&mount.root);
        let parent = tree.iter().position(|other| other.id == mount.parent());
        let moved =
            |(point, index): (Place, usize)| Place { mount: copies[index].clone(), ..point };
        copy.set_point(mount.point().zip(parent).map(moved));
        copies.push(copy);
    }
    copies
}

/// Puts a tree of `count` mounts on `point`, and copies wherever that propagates. `make` runs once
/// nothing can fail.
fn graft(
    list: &mut List,
    point: &Place,
    count: usize,
    make: impl FnOnce(&mut List) -> List,
) -> Result<()> {
    require_attached(list, &point.mount)?;
    let receivers = propagation::receivers(list, &point.mount);
    if list.len() + count * (1 + receivers.len()) > MAX_MOUNTS {
        return Err(Errno::ENOSPC);
    }
    crate::budget::admit_stored(0)?;
    let tree = make(list);
    let copies = propagation::spread(&tree, point, &receivers);
    tree[0].set_point(Some(point.clone()));
    list.extend(tree.into_iter().chain(copies));
    Ok(())
}

/// Keeps `point` from being removed, and checks that `root` may cover it.
fn hold_point<'p>(point: &'p Place, root: &Inode) -> Result<Option<MutexGuard<'p, ()>>> {
    let names = point.mount.lock_names();
    if point.inode.is_removed() {
        Err(Errno::ENOENT)
    } else if point.inode.is_directory() != root.is_directory() {
        Err(Errno::ENOTDIR)
    } else if names.is_none() && !point.is_top() && point.inode.mounts.load(Relaxed) == 0 {
        // A generated inode is made anew by each lookup, so unless it always has a walk look for a
        // mount, it would forget this one.
        Err(Errno::EINVAL)
    } else {
        Ok(names)
    }
}

impl Mounts {
    pub fn new(cache: &'static Cache) -> Self {
        let tree = Tmpfs::new(cache, Attributes::new(Kind::Directory, 0o755));
        let root = Mount::new(Volume::new("tmpfs", tree), b"tmpfs");
        let list = Mutex::new(vec![root.clone()]);
        Self { list, root: Mutex::new(root), nameless: NamelessMounts::new(cache) }
    }

    pub fn root(&self) -> Place {
        self.root.lock().top()
    }

    pub fn all(&self) -> List {
        self.list.lock().clone()
    }

    /// Moves to the top of whatever is mounted on `place`, and says whether anything is.
    #[inline]
    pub fn cross(&self, place: &mut Place) -> bool {
        let mut crossed = false;
        while place.inode.mounts.load(Relaxed) != 0 {
            let Some(top) = self.covering(place) else { break };
            (*place, crossed) = (top, true);
        }
        crossed
    }

    fn covering(&self, place: &Place) -> Option<Place> {
        let list = self.list.lock();
        list.iter().rfind(|mount| mount.covers(&place.mount, &place.inode)).map(Mount::top)
    }

    pub(super) fn attach(&self, mount: Arc<Mount>, point: &Place) -> Result<()> {
        let _names = hold_point(point, &mount.root)?;
        graft(&mut self.list.lock(), point, 1, |_| vec![mount])
    }

    pub(super) fn bind(&self, source: &Place, point: &Place, recursive: bool) -> Result<()> {
        let _names = hold_point(point, &source.inode)?;
        let mut list = self.list.lock();
        require_attached(&list, &source.mount)?;
        if source.mount.sharing().unbindable {
            return Err(Errno::EINVAL);
        }
        let visible = |mount: &Mount| mount.point().is_some_and(|point| point.is_under(source));
        let wanted = |mount: &Mount| recursive && !mount.sharing().unbindable && visible(mount);
        let tree = subtree(&list, &source.mount, wanted);
        graft(&mut list, point, tree.len(), |_| duplicate(&tree, &source.inode))
    }

    pub(super) fn relocate(&self, source: &Place, point: &Place) -> Result<()> {
        if !source.is_top() || source.inode.is_directory() != point.inode.is_directory() {
            return Err(Errno::EINVAL);
        }
        let _names = hold_point(point, &source.inode)?;
        let mut list = self.list.lock();
        let tree = subtree(&list, &source.mount, |_| true);
        let unbindable = || tree.iter().any(|mount| mount.sharing().unbindable);
        if source.mount.point().is_none_or(|old| old.mount.sharing().is_shared())
            || point.mount.sharing().is_shared() && unbindable()
        {
            return Err(Errno::EINVAL);
        }
        if holds(&tree, &point.mount) {
            return Err(Errno::ELOOP);
        }
        graft(&mut list, point, tree.len(), |list| {
            list.retain(|mount| !holds(&tree, mount));
            tree
        })
    }

    /// Puts `new` in the place of `root`, and `root` on `old`.
    pub(super) fn pivot(&self, root: &Place, new: &Place, old: &Place) -> Result<()> {
        let _names = hold_point(old, &root.inode)?;
        let list = self.list.lock();
        let shared = |place: Option<Place>| place.is_some_and(|it| it.mount.sharing().is_shared());
        if [Some(old.clone()), new.mount.point(), root.mount.point()].into_iter().any(shared) {
            return Err(Errno::EINVAL);
        }
        require_attached(&list, &root.mount)?;
        if new.mount.id == root.mount.id || old.mount.id == root.mount.id {
            return Err(Errno::EBUSY);
        }
        if !(root.is_top() && new.is_top() && old.is_under(new) && new.is_under(root)) {
            return Err(Errno::EINVAL);
        }
        if root.mount.parent() == 0 {
            *self.root.lock() = new.mount.clone();
        }
        new.mount.set_point(root.mount.point());
        root.mount.set_point(Some(old.clone()));
        Ok(())
    }

    /// Detaches `target`, and if `lazy` whatever is mounted below it too.
    pub(super) fn detach(&self, target: &Arc<Mount>, lazy: bool) -> Result<()> {
        let mut list = self.list.lock();
        require_attached(&list, target)?;
        let mut doomed = subtree(&list, target, |_| true);
        propagation::add_copies(&list, &mut doomed);
        // Both lists hold a reference to each, and the caller one to the target.
        let busy = |it: &Arc<Mount>| Arc::strong_count(it) > 2 + usize::from(it.id == target.id);
        if target.parent() == 0 || !lazy && doomed.iter().any(busy) {
            return Err(Errno::EBUSY);
        }
        for mount in &doomed {
            propagation::leave_group(&list, mount);
            mount.set_point(None);
        }
        list.retain(|mount| !holds(&doomed, mount));
        // A volume may go with its last mount, which need not hold up every walk.
        drop(list);
        Ok(())
    }
}
