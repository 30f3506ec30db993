//! Shared subtrees: how mounting and unmounting under one mount repeats under its peers and slaves.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_raw_sys::general::{MS_SHARED, MS_SLAVE, MS_UNBINDABLE};

use super::tree::{List, duplicate, holds};
use super::{Mount, Place};

#[derive(Clone, Copy, Default)]
pub struct Sharing {
    /// Its group of peers, or 0.
    pub group: u32,
    /// The group that it is a slave of, or 0.
    pub master: u32,
    pub unbindable: bool,
}

impl Sharing {
    pub fn is_shared(self) -> bool {
        self.group != 0
    }

    fn shared(self) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let group = if self.is_shared() { self.group } else { NEXT.fetch_add(1, Relaxed) };
        Self { group, master: self.master, unbindable: false }
    }
}

/// Takes `mount` out of its group. Returns the group that a slave of that one now follows.
pub fn leave_group(list: &List, mount: &Mount) -> u32 {
    let old = mount.sharing();
    mount.set_sharing(Sharing { group: 0, ..old });
    if !old.is_shared() {
        return old.master;
    }
    if list.iter().any(|other| other.sharing().group == old.group) {
        return old.group;
    }
    for slave in list.iter().filter(|other| other.sharing().master == old.group) {
        slave.set_sharing(Sharing { master: old.master, ..slave.sharing() });
    }
    old.master
}

/// `kind` is `MS_SHARED`, `MS_SLAVE`, `MS_PRIVATE` or `MS_UNBINDABLE`.
pub fn change(list: &List, mount: &Mount, kind: u32) {
    if kind == MS_SHARED {
        return mount.set_sharing(mount.sharing().shared());
    }
    let master = leave_group(list, mount);
    mount.set_sharing(match kind {
        MS_SLAVE => Sharing { master, ..mount.sharing() },
        _ => Sharing { unbindable: kind == MS_UNBINDABLE, ..Sharing::default() },
    });
}

/// The mounts that events under `origin` reach, masters before their slaves.
pub fn receivers(list: &List, origin: &Mount) -> List {
    let (mut found, mut groups, mut next) = (List::new(), vec![origin.sharing().group], 0);
    while let Some(&group @ 1..) = groups.get(next) {
        for mount in list.iter().filter(|mount| mount.id != origin.id) {
            let sharing = mount.sharing();
            if (sharing.group == group || sharing.master == group) && !holds(&found, mount) {
                found.push(mount.clone());
                if sharing.is_shared() && !groups.contains(&sharing.group) {
                    groups.push(sharing.group);
                }
            }
        }
        next += 1;
    }
    found
}

/// Attaches a copy of `tree`, which is going on `point`, to each receiver that shows that inode.
pub fn spread(tree: &[Arc<Mount>], point: &Place, receivers: &List) -> List {
    let (origin, mut copies) = (point.mount.sharing(), List::new());
    if !origin.is_shared() {
        return copies;
    }
    tree.iter().for_each(|mount| mount.set_sharing(mount.sharing().shared()));
    // For each group of receivers, how the mounts of its copies are shared.
    let mut plans = vec![(origin.group, tree.iter().map(|it| it.sharing()).collect::<Vec<_>>())];
    for receiver in receivers {
        let own = receiver.sharing();
        let plan_of = |group| plans.iter().find(|plan| plan.0 == group).map(|plan| plan.1.clone());
        let follow = |master: Sharing| {
            let slave = Sharing { master: master.group, ..Sharing::default() };
            if own.is_shared() { slave.shared() } else { slave }
        };
        let as_slave = || Some(plan_of(own.master)?.into_iter().map(follow).collect());
        let Some(plan) = plan_of(own.group).or_else(as_slave) else { continue };
        if receiver.root.contains(&point.inode) {
            let copy = duplicate(tree, &tree[0].root);
            copy.iter().zip(&plan).for_each(|(mount, &sharing)| mount.set_sharing(sharing));
            copy[0].set_point(Some(Place { inode: point.inode.clone(), mount: receiver.clone() }));
            copies.extend(copy);
        }
        if own.is_shared() {
            plans.push((own.group, plan));
        }
    }
    copies
}

/// Adds to a tree that is being detached its counterparts, unless they have children that stay.
pub fn add_copies(list: &List, doomed: &mut List) {
    for index in (0..doomed.len()).rev() {
        let Some(point) = doomed[index].point() else { continue };
        for receiver in receivers(list, &point.mount) {
            if let Some(copy) = list.iter().rfind(|mount| mount.covers(&receiver, &point.inode))
                && !holds(doomed, copy)
                && list.iter().all(|other| other.parent() != copy.id || holds(doomed, other))
            {
                doomed.push(copy.clone());
            }
        }
    }
}
