//! Directories in RAM.
//!
//! Each name gets a position below all earlier ones and keeps it. So a listing runs from the newest
//! to the oldest, and names that come and go meanwhile make it neither skip nor repeat another.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::sync::Mutex;

use crate::Fs;
use crate::filesystem::{Emit, Entry, Node, Size};
use crate::inode::{Inode, Kind, Name};

const FIRST_POSITION: u64 = 1 << 62;
/// What Linux's tmpfs counts for an entry.
const ENTRY_SIZE: u64 = 20;

#[derive(Default)]
pub struct Directory(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_name: BTreeMap<Name, (u64, Arc<Inode>)>,
    /// By falling position. Removal leaves a gap, until gaps are the majority.
    listed: Vec<(u64, Option<Listed>)>,
    added: u64,
}

struct Listed {
    name: Name,
    number: u64,
    kind: Kind,
}

impl Entries {
    fn listed_at(&mut self, position: u64) -> &mut Option<Listed> {
        let index = self.listed.partition_point(|(other, _)| *other > position);
        &mut self.listed[index].1
    }
}

impl Directory {
    pub fn get(&self, name: &[u8]) -> Option<Arc<Inode>> {
        self.0.lock().by_name.get(name).map(|(_, inode)| inode.clone())
    }

    /// Adds a name, or replaces one, which cannot fail.
    pub fn insert(&self, name: Name, inode: Arc<Inode>) -> Result<()> {
        use alloc::collections::btree_map::Entry::{Occupied, Vacant};
        let listed = Some(Listed { name: name.clone(), number: inode.number, kind: inode.kind });
        let entries = &mut *self.0.lock();
        match entries.by_name.entry(name) {
            Occupied(old) => {
                let (position, replaced) = old.into_mut();
                *replaced = inode;
                let position = *position;
                *entries.listed_at(position) = listed;
            }
            Vacant(new) => {
                entries.listed.try_reserve(1).map_err(|_| Errno::ENOSPC)?;
                let position = FIRST_POSITION - entries.added;
                entries.added += 1;
                entries.listed.push((position, listed));
                new.insert((position, inode));
            }
        }
        Ok(())
    }

    pub fn remove(&self, name: &[u8]) -> Result<()> {
        let mut entries = self.0.lock();
        let (position, _inode) = entries.by_name.remove(name).ok_or(Errno::ENOENT)?;
        *entries.listed_at(position) = None;
        if entries.listed.len() > 2 * entries.by_name.len() {
            entries.listed.retain(|(_, listed)| listed.is_some());
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().by_name.is_empty()
    }
}

impl Node for Directory {
    fn size(&self) -> Size {
        Size { bytes: (self.0.lock().by_name.len() as u64 + 2) * ENTRY_SIZE, sectors: 0 }
    }

    fn lookup(&self, _: &Fs, _: &Arc<Inode>, name: &[u8]) -> Result<Arc<Inode>> {
        self.get(name).ok_or(Errno::ENOENT)
    }

    fn list(&self, _: &Fs, _: &Arc<Inode>, from: u64, emit: Emit<'_>) -> Result<()> {
        let entries = self.0.lock();
        let end = entries.listed.partition_point(|(position, _)| *position >= from);
        for (position, listed) in entries.listed[..end].iter().rev() {
            if let Some(Listed { name, number, kind }) = listed
                && !emit(Entry { name, number: *number, kind: *kind, next: position + 1 })
            {
                break;
            }
        }
        Ok(())
    }

    fn for_each_child(&self, visit: &dyn Fn(&Inode)) {
        self.0.lock().by_name.values().for_each(|(_, inode)| visit(inode));
    }

    fn evict(&self) -> Option<Arc<Inode>> {
        self.0.lock().by_name.pop_last().map(|(_, (_, inode))| inode)
    }
}
