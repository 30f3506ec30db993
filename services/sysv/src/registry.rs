//! The objects of one kind, by id and by key.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;

use tessera_interfaces::Result;
use tessera_runtime::Errno;

use crate::permissions::{Permissions, User};
use crate::{room, timestamp};

pub const IPC_PRIVATE: i32 = 0;
pub const IPC_CREAT: u32 = 0o1000;
const IPC_EXCL: u32 = 0o2000;

/// An id is an index, which is soon reused, below a sequence number, which is not.
const INDEXES: i32 = 1 << 15;
/// Indexes are taken in turn from a range at least this long.
const SHORTEST_CYCLE: usize = 64;

pub fn index_of(id: i32) -> i32 {
    id % INDEXES
}

pub struct Entry<T> {
    pub id: i32,
    pub permissions: Permissions,
    /// When it was made, or last set.
    pub changed: u64,
    pub object: T,
}

pub struct Registry<T> {
    by_index: BTreeMap<i32, Box<Entry<T>>>,
    ids_by_key: BTreeMap<i32, i32>,
    next_index: i32,
    sequence: u16,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self { by_index: BTreeMap::new(), ids_by_key: BTreeMap::new(), next_index: 0, sequence: 0 }
    }
}

impl<T> Registry<T> {
    pub fn len(&self) -> usize {
        self.by_index.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        self.by_index.values().map(Box::as_ref)
    }

    pub fn highest_index(&self) -> i32 {
        self.by_index.last_key_value().map_or(0, |(&index, _)| index)
    }

    /// Whatever has the index of `id` now.
    #[inline]
    pub fn at_index(&mut self, id: i32) -> Result<&mut Entry<T>> {
        self.by_index.get_mut(&index_of(id)).map(Box::as_mut).ok_or(Errno::EINVAL)
    }

    #[inline]
    pub fn find(&mut self, id: i32) -> Result<&mut Entry<T>> {
        self.at_index(id).ok().filter(|entry| entry.id == id).ok_or(Errno::EINVAL)
    }

    #[inline]
    pub fn open(&mut self, user: &User, id: i32, wanted: u32) -> Result<&mut Entry<T>> {
        let entry = self.find(id)?;
        entry.permissions.check(user, wanted).map(|()| entry)
    }

    pub fn owned(&mut self, user: &User, id: i32) -> Result<&mut Entry<T>> {
        let entry = self.find(id)?;
        entry.permissions.check_owner(user).map(|()| entry)
    }

    /// The first half of a `get` call: the object that has the key and `suits`, or `None` if one is to
    /// be made.
    pub fn look_up(
        &mut self,
        user: &User,
        key: i32,
        flags: u32,
        suits: impl FnOnce(&T) -> bool,
    ) -> Result<Option<i32>> {
        let Some(&id) = self.ids_by_key.get(&key) else {
            let creates = key == IPC_PRIVATE || flags & IPC_CREAT != 0;
            return if creates { Ok(None) } else { Err(Errno::ENOENT) };
        };
        if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 {
            return Err(Errno::EEXIST);
        }
        if !suits(&self.find(id)?.object) {
            return Err(Errno::EINVAL);
        }
        self.open(user, id, (flags >> 6 | flags >> 3 | flags) & 7).map(|_| Some(id))
    }

    /// The second half, unless there are `most` objects already. `make` is given the id.
    pub fn create(
        &mut self,
        user: &User,
        key: i32,
        flags: u32,
        most: usize,
        make: impl FnOnce(i32) -> Result<T>,
    ) -> Result<i32> {
        let cycle = (self.len() * 3 / 2).clamp(SHORTEST_CYCLE, INDEXES as usize) as i32;
        let index = (self.next_index..cycle)
            .chain(0..cycle)
            .find(|index| !self.by_index.contains_key(index))
            .filter(|_| self.len() < most)
            .ok_or(Errno::ENOSPC)?;
        room::admit(0)?;
        let sequence = self.sequence.wrapping_add((index < self.next_index).into());
        let id = i32::from(sequence) * INDEXES + index;
        let mut permissions = Permissions::new(user.ids, flags);
        (permissions.key, permissions.sequence) = (key, sequence.into());
        let entry = Entry { id, permissions, changed: timestamp(), object: make(id)? };
        self.by_index.insert(index, Box::new(entry));
        if key != IPC_PRIVATE {
            self.ids_by_key.insert(key, id);
        }
        (self.next_index, self.sequence) = (index + 1, sequence);
        Ok(id)
    }

    /// Frees an object's key for another.
    pub fn make_private(&mut self, id: i32) -> Result<()> {
        let key = core::mem::replace(&mut self.find(id)?.permissions.key, IPC_PRIVATE);
        self.ids_by_key.remove(&key);
        Ok(())
    }

    pub fn remove(&mut self, id: i32) -> Result<T> {
        self.make_private(id)?;
        self.by_index.remove(&index_of(id)).map(|entry| entry.object).ok_or(Errno::EINVAL)
    }
}
