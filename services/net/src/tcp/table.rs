//! Finding a connection by its addresses, and bounding those that no process holds.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::hash::{Hash, Hasher};
use core::net::IpAddr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use siphasher::sip::SipHasher13;
use tessera_runtime::sync::{Mutex, Once};
use tessera_runtime::{Instant, random};

use super::Connection;
use super::segment::{Ends, Origin};
use crate::shards::{self, Shards};

/// The hash comes first, so that a search seldom compares addresses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(u64, Ends);

impl shards::Key for Key {
    fn spread(&self) -> usize {
        self.0 as usize
    }
}

/// Counts the tickets that it has given out.
#[derive(Clone, Default)]
pub struct Quota(Arc<AtomicUsize>);

pub struct Ticket(Quota);

impl Quota {
    pub fn take(&self, limit: usize) -> Option<Ticket> {
        let taken =
            self.0.fetch_update(Relaxed, Relaxed, |used| (used < limit).then_some(used + 1));
        taken.ok().map(|_| Ticket(self.clone()))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

/// What a hash is for. No two uses share one.
#[derive(Hash)]
pub enum Purpose {
    Lookup,
    Numbering,
    /// With the minute, the peer's first number and the terms.
    Cookie(u64, i32, u8),
}

#[derive(Default)]
pub struct Table {
    secret: Once<[u8; 16]>,
    connections: Shards<Key, Arc<Connection>>,
    /// Those that have heard segments in a batch that has not yet ended.
    pub(super) touched: Mutex<Vec<Arc<Connection>>>,
    pub(super) orphans: Quota,
    pub(super) time_waits: Quota,
}

impl Table {
    #[inline]
    pub fn hash(&self, purpose: Purpose, ends: &Ends) -> u64 {
        let mut hasher = SipHasher13::new_with_key(self.secret.get_or_init(|| {
            let mut secret = [0; _];
            random::fill(&mut secret);
            secret
        }));
        let ports = u64::from(ends.local.port()) << 16 | u64::from(ends.remote.port());
        hasher.write_u64(ports);
        for address in [ends.local.ip(), ends.remote.ip()] {
            match address {
                IpAddr::V4(address) => hasher.write_u32(address.to_bits()),
                IpAddr::V6(address) => hasher.write(&address.octets()),
            }
        }
        if !matches!(purpose, Purpose::Lookup) {
            purpose.hash(&mut hasher);
        }
        hasher.finish()
    }

    #[inline]
    pub fn key(&self, ends: Ends) -> Key {
        Key(self.hash(Purpose::Lookup, &ends), ends)
    }

    /// Numbers that others cannot guess, and that move on between the same ends (RFC 6528).
    pub fn origin(&self, ends: &Ends, now: Instant) -> Origin {
        Origin(self.hash(Purpose::Numbering, ends).wrapping_add(now.0 >> 6) as i32)
    }

    #[inline]
    pub fn find(&self, key: &Key) -> Option<Arc<Connection>> {
        self.connections.lock(key).get(key).cloned()
    }

    /// Returns whether the ends were free.
    pub fn insert(&self, key: Key, connection: &Arc<Connection>) -> bool {
        let mut shard = self.connections.lock(&key);
        Arc::ptr_eq(shard.entry(key).or_insert_with(|| connection.clone()), connection)
    }

    #[cfg(test)]
    pub fn all(&self) -> Vec<Arc<Connection>> {
        self.connections
            .parts()
            .flat_map(|part| part.values().cloned().collect::<Vec<_>>())
            .collect()
    }

    pub fn remove(&self, key: &Key) {
        let removed = self.connections.lock(key).remove(key);
        drop(removed);
    }
}
