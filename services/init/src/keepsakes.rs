//! What a service leaves for its next life. init does not know what the bytes mean.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;

use tessera_interfaces::Result;
use tessera_interfaces::recovery::MAX_KEEPSAKE;
use tessera_runtime::Errno;

/// The most bytes for one domain, where each keepsake counts for [`OVERHEAD`] more.
const QUOTA: usize = 4 << 20;
const OVERHEAD: usize = 64;

/// A shelf, and a key on it.
type Key = (u32, u64);

#[derive(Default)]
pub struct Store {
    values: BTreeMap<Key, Box<[u8]>>,
    used: usize,
    /// The service has looked here, so its next life may take up its files.
    pub is_read: bool,
}

impl Store {
    /// `admit` says whether the heap has room for so many more bytes.
    pub fn put(
        &mut self,
        key: Key,
        value: &[u8],
        admit: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        if let Some(old) = self.values.get_mut(&key).filter(|old| old.len() == value.len()) {
            old.copy_from_slice(value);
            return Ok(());
        }
        self.used -= self.values.remove(&key).map_or(0, |old| old.len() + OVERHEAD);
        let size = value.len() + OVERHEAD;
        match value.len() {
            0 => return Ok(()),
            len if len > MAX_KEEPSAKE => return Err(Errno::E2BIG),
            _ if self.used + size > QUOTA => return Err(Errno::ENOSPC),
            _ => admit(size)?,
        }
        self.values.insert(key, value.into());
        self.used += size;
        Ok(())
    }

    pub fn next(&self, (shelf, from): Key) -> Option<(u64, &[u8])> {
        let (&(_, key), value) = self.values.range((shelf, from)..=(shelf, u64::MAX)).next()?;
        Some((key, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(store: &mut Store, key: Key, value: &[u8]) -> Result<()> {
        store.put(key, value, |_| Ok(()))
    }

    #[test]
    fn each_shelf_lists_its_own_keys_in_order() {
        let store = &mut Store::default();
        for (key, value) in [((1, 9), "old"), ((1, 9), "nine"), ((1, 3), "three"), ((2, 5), "x")] {
            put(store, key, value.as_bytes()).unwrap();
        }
        assert_eq!(store.next((1, 0)), Some((3, &b"three"[..])));
        assert_eq!(store.next((1, 4)), Some((9, &b"nine"[..])));
        assert_eq!((store.next((1, 10)), store.next((0, 0))), (None, None));
    }

    #[test]
    fn a_refused_value_leaves_no_older_one_behind() {
        let store = &mut Store::default();
        put(store, (0, 0), b"old").unwrap();
        assert_eq!(put(store, (0, 0), &[0; MAX_KEEPSAKE + 1]), Err(Errno::E2BIG));
        assert!(store.values.is_empty());
        put(store, (0, 0), b"old").unwrap();
        assert_eq!(store.put((0, 0), b"newer", |_| Err(Errno::ENOMEM)), Err(Errno::ENOMEM));
        assert!(store.values.is_empty() && store.used == 0);
    }

    #[test]
    fn the_quota_comes_back_with_each_removal() {
        let (store, value) = (&mut Store::default(), [1; MAX_KEEPSAKE]);
        let fitting = (0..).take_while(|&key| put(store, (0, key), &value).is_ok()).count();
        assert_eq!(fitting, QUOTA / (MAX_KEEPSAKE + OVERHEAD));
        assert_eq!(put(store, (0, 0), &[2; MAX_KEEPSAKE]), Ok(()));
        put(store, (0, 0), &[]).unwrap();
        assert_eq!(put(store, (1, 0), &value), Ok(()));
        assert_eq!(put(store, (1, 1), &value), Err(Errno::ENOSPC));
    }
}
