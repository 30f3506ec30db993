//! Handles with generations. Each slot has its own lock, so lookups on different cores never meet.

use alloc::boxed::Box;
use alloc::vec::Vec;

use crate::Errno;
use crate::sync::{Mutex, Once};

type Result<T> = core::result::Result<T, Errno>;

const INDEX_BITS: u32 = 17;
pub const CAPACITY: u32 = 1 << INDEX_BITS;
const CHUNK: usize = 512;
/// The handles in each of the [reserves](crate::account::reserves).
const RESERVE: usize = 1024;
/// Roughly what a value keeps alive.
const FOOTPRINT: usize = 512;

/// A value and its handle.
type Slot<T> = Mutex<Option<(u32, T)>>;

pub struct Table<T> {
    chunks: Box<[Once<Vec<Slot<T>>>]>,
    free: Mutex<Free>,
}

#[derive(Default)]
struct Free {
    /// Has room for every slot, so that closing never allocates.
    handles: Vec<u32>,
    used: u32,
}

impl<T: Clone> Default for Table<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Clone> Table<T> {
    pub fn new() -> Self {
        let chunks = (0..CAPACITY as usize / CHUNK).map(|_| Once::new()).collect();
        Self { chunks, free: Mutex::default() }
    }

    #[inline]
    fn slot(&self, handle: u32) -> Result<&Slot<T>> {
        let index = (handle % CAPACITY) as usize;
        let chunk = self.chunks.get(index / CHUNK).and_then(Once::get);
        chunk.and_then(|chunk| chunk.get(index % CHUNK)).ok_or(Errno::EBADF)
    }

    pub fn count(&self) -> usize {
        let free = self.free.lock();
        free.used as usize - free.handles.len()
    }

    fn reserve(&self) -> Result<u32> {
        let mut free = self.free.lock();
        let left = (CAPACITY - free.used) as usize + free.handles.len();
        if left <= 2 * RESERVE && left <= (2 - crate::account::reserves()) * RESERVE {
            return Err(Errno::ENFILE);
        }
        if let Some(old) = free.handles.pop() {
            // Generation 0 is skipped, so no handle is 0.
            return Ok(old.checked_add(CAPACITY).unwrap_or(old % CAPACITY + CAPACITY));
        }
        let index = free.used as usize;
        let chunk = self.chunks.get(index / CHUNK).ok_or(Errno::ENFILE)?;
        if chunk.get().is_none() {
            crate::budget::admit(CHUNK * FOOTPRINT)?;
            free.handles.try_reserve(index + CHUNK).map_err(|_| Errno::ENOMEM)?;
            let mut slots = crate::transfer::room_for(CHUNK)?;
            slots.resize_with(CHUNK, Slot::default);
            chunk.get_or_init(|| slots);
        }
        free.used += 1;
        Ok(index as u32 + CAPACITY)
    }

    pub fn insert(&self, value: T) -> Result<u32> {
        let handle = self.reserve()?;
        *self.slot(handle)?.lock() = Some((handle, value));
        Ok(handle)
    }

    /// Runs `f` under the slot's lock.
    #[inline]
    pub fn with<R>(&self, handle: u32, f: impl FnOnce(&mut T) -> R) -> Result<R> {
        match &mut *self.slot(handle)?.lock() {
            Some((current, value)) if *current == handle => Ok(f(value)),
            _ => Err(Errno::EBADF),
        }
    }

    #[inline]
    pub fn get(&self, handle: u32) -> Result<T> {
        self.with(handle, |value| value.clone())
    }

    /// Runs `f` on every value, under its slot's lock.
    pub fn for_each(&self, mut f: impl FnMut(&mut T)) {
        let used = self.free.lock().used as usize;
        for slot in self.chunks.iter().map_while(Once::get).flatten().take(used) {
            slot.lock().iter_mut().for_each(|(_, value)| f(value));
        }
    }

    pub fn any(&self, test: impl Fn(&T) -> bool) -> bool {
        let mut found = false;
        self.for_each(|value| found = found || test(value));
        found
    }

    pub fn remove(&self, handle: u32) -> Result<T> {
        let taken = self.slot(handle)?.lock().take_if(|(current, _)| *current == handle);
        let (_, value) = taken.ok_or(Errno::EBADF)?;
        self.free.lock().handles.push(handle);
        Ok(value)
    }
}
