//! The cache of names, present and absent. A lookup that it can answer locks only its directory.
//!
//! Entries are added and changed under the metadata's lock, so they agree with the disk. They are
//! evicted by a clock, which passes over inodes that are in use.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;

use tessera_ext4::{Error, Ino, Volume};
use tessera_interfaces::Result;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, budget, info};

use super::mounted::{Mounted, Outcome};
use super::node::{Body, DiskNode};
use crate::inode::{Inode, Name};

/// About what a name and its inode take of the heap.
const FOOTPRINT: u64 = 1024;
/// How many names a volume keeps even when the heap is tight.
const FEWEST: usize = 512;
/// How many names the clock may pass for each one that is added.
const STEPS: usize = 16;
/// A file with this many cached pages stays for their sake.
const MANY_PAGES: u64 = 16;

struct Entry {
    inode: Option<Arc<Inode>>,
    /// Since the clock last passed.
    used: bool,
}

struct Entries {
    by_name: BTreeMap<Name, Entry>,
    /// The directory has no other names.
    complete: bool,
}

/// One directory's.
pub struct Names(Mutex<Entries>);

/// Every cached name of a volume, with its directory, from the next to be evicted.
#[derive(Default)]
pub struct Clock(Mutex<VecDeque<(Ino, Name)>>);

fn is_wanted(inode: &Arc<Inode>) -> bool {
    let large =
        matches!(&DiskNode::of(inode).body, Body::Regular(file) if file.resident() >= MANY_PAGES);
    // The names of a file that has several would keep each other.
    (large || Arc::strong_count(inode) > 1) && !inode.is_aliased()
}

impl Names {
    pub fn new(empty: bool) -> Self {
        Self(Mutex::new(Entries { by_name: BTreeMap::new(), complete: empty }))
    }

    /// `None` if the disk must be asked.
    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<Result<Arc<Inode>>> {
        let entries = &mut *self.0.lock();
        let Some(entry) = entries.by_name.get_mut(name) else {
            return entries.complete.then_some(Err(Errno::ENOENT));
        };
        entry.used = true;
        Some(entry.inode.clone().ok_or(Errno::ENOENT))
    }

    pub fn for_each(&self, visit: &dyn Fn(&Inode)) {
        self.0.lock().by_name.values().filter_map(|it| it.inode.as_deref()).for_each(visit);
    }

    /// Forgets names until it comes to one that has an inode.
    pub fn take_any(&self) -> Option<Arc<Inode>> {
        let entries = &mut *self.0.lock();
        entries.complete = false;
        core::iter::from_fn(|| entries.by_name.pop_last()).find_map(|(_, entry)| entry.inode)
    }

    /// Returns whether the name has gone.
    fn evict(&self, name: &[u8]) -> bool {
        let mut entries = self.0.lock();
        let Some(entry) = entries.by_name.get_mut(name) else { return true };
        if core::mem::take(&mut entry.used) || entry.inode.as_ref().is_some_and(is_wanted) {
            return false;
        }
        let evicted = entries.by_name.remove(name).and_then(|entry| entry.inode);
        entries.complete &= evicted.is_none();
        drop(entries);
        true
    }
}

impl DiskNode {
    /// Notes what a name of this directory stands for. The caller holds the metadata's lock, and
    /// whatever inode the name stood for before.
    pub fn remember(&self, name: &[u8], inode: Option<&Arc<Inode>>) -> Name {
        let name = Name::from(name);
        if let Body::Directory(names) = &self.body {
            let entry = Entry { inode: inode.cloned(), used: false };
            let is_new = names.0.lock().by_name.insert(name.clone(), entry).is_none();
            if is_new {
                self.record.mounted.clock.0.lock().push_back((self.record.number, name.clone()));
            }
        }
        name
    }

    /// Looks a name up on the disk.
    #[inline(never)]
    pub fn fetch(&self, this: &Arc<Inode>, name: &[u8]) -> Result<Arc<Inode>> {
        if this.is_removed() {
            return Err(Errno::ENOENT);
        }
        let (mounted, mut found) = (&self.record.mounted, None);
        mounted.read(|volume| self.load(volume, this, name, &mut found))?;
        mounted.trim_names();
        found.ok_or(Errno::ENOENT)
    }

    /// The inode goes to `found` even if it is refused, so that it is dropped with no lock held.
    fn load(
        &self,
        volume: &mut Volume,
        this: &Arc<Inode>,
        name: &[u8],
        found: &mut Option<Arc<Inode>>,
    ) -> Outcome<()> {
        let number = match volume.lookup(self.record.number, name) {
            Err(error) if error.errno == Errno::ENOENT => {
                self.remember(name, None);
                return Ok(());
            }
            number => number?,
        };
        let mounted = &self.record.mounted;
        let known = mounted.inodes.find(number);
        let is_new = known.is_none();
        let inode = found.insert(match known {
            Some(inode) => inode,
            None => {
                let stored = volume.attributes(number)?;
                mounted.adopt(volume, number, &stored, false)
            }
        });
        if inode.is_removed() {
            return Err(Error::corrupt("a name stands for a deleted inode"));
        }
        // Otherwise directories could form a loop.
        let is_here =
            |(parent, own): (Arc<Inode>, Name)| Arc::ptr_eq(&parent, this) && *own == *name;
        if inode.is_directory() && !is_new && !inode.home().is_some_and(is_here) {
            return Err(Error::corrupt("a directory has two names"));
        }
        let name = self.remember(name, Some(inode));
        if is_new {
            inode.set_home(this, name);
        }
        Ok(())
    }
}

impl Mounted {
    /// Evicts a few names if there are too many. No lock but the volume's on names may be held.
    pub fn trim_names(&self) {
        let usual = (info().ram / 32 / FOOTPRINT).clamp(4096, 32768) as usize;
        self.turn_clock(if budget::is_tight() { FEWEST } else { usual }, STEPS);
    }

    /// Evicts the names that are not in use. The first round only marks them as unused.
    pub fn drop_names(&self) {
        let names = self.clock.0.lock().len();
        self.turn_clock(0, 2 * names);
    }

    /// Passes up to `steps` names, as long as there are more than `most`.
    fn turn_clock(&self, most: usize, steps: usize) {
        for _ in 0..steps {
            let mut clock = self.clock.0.lock();
            let oldest = if clock.len() > most { clock.pop_front() } else { None };
            drop(clock);
            let Some((number, name)) = oldest else { return };
            if let Some(directory) = self.inodes.find(number)
                && let Body::Directory(names) = &DiskNode::of(&directory).body
                && !names.evict(&name)
            {
                self.clock.0.lock().push_back((number, name));
            }
        }
    }
}
