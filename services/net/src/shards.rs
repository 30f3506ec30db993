//! A map in many parts, each with its own lock, so that lookups of different keys seldom meet.

use alloc::collections::BTreeMap;

use tessera_runtime::sync::{Mutex, MutexGuard};

const COUNT: usize = 64;

pub trait Key: Ord {
    /// A number that differs between most keys in its low bits.
    fn spread(&self) -> usize;
}

impl Key for u16 {
    fn spread(&self) -> usize {
        usize::from(*self)
    }
}

pub struct Shards<K, V>([Mutex<BTreeMap<K, V>>; COUNT]);

impl<K, V> Default for Shards<K, V> {
    fn default() -> Self {
        Self([const { Mutex::new(BTreeMap::new()) }; _])
    }
}

impl<K: Key, V> Shards<K, V> {
    #[cfg(test)]
    pub fn parts(&self) -> impl Iterator<Item = MutexGuard<'_, BTreeMap<K, V>>> {
        self.0.iter().map(Mutex::lock)
    }

    /// The part in which `key` belongs.
    pub fn lock(&self, key: &K) -> MutexGuard<'_, BTreeMap<K, V>> {
        self.0[key.spread() % COUNT].lock()
    }
}
