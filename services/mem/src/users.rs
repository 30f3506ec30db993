//! The spaces that map an object.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Deref;

use tessera_interfaces::Result;
use tessera_runtime::{Errno, SpaceId};

/// Up to this many are searched. A library has as many users as there are processes.
const FEW: usize = 32;

/// With how many bytes each maps, which splitting and merging regions does not change. They have no order.
#[derive(Default)]
pub struct Users {
    list: Vec<(SpaceId, u64)>,
    /// Where each of those after the first few is.
    places: BTreeMap<u32, u32>,
}

impl Deref for Users {
    type Target = [(SpaceId, u64)];

    fn deref(&self) -> &Self::Target {
        &self.list
    }
}

impl Users {
    /// Makes room for one more.
    pub fn reserve(&mut self) -> Result<()> {
        if self.list.len() >= FEW {
            crate::reserve_heap(1024)?;
        }
        self.list.try_reserve(1).map_err(|_| Errno::ENOMEM)
    }

    #[inline]
    fn find(&self, space: SpaceId) -> Option<usize> {
        let among_few =
            || self.list[..self.list.len().min(FEW)].iter().rposition(|it| it.0 == space);
        self.places.get(&space.0).map(|&at| at as usize).or_else(among_few)
    }

    pub fn add(&mut self, space: SpaceId, bytes: u64) {
        match self.find(space) {
            Some(at) => self.list[at].1 += bytes,
            None => {
                if self.list.len() >= FEW {
                    self.places.insert(space.0, self.list.len() as u32);
                }
                self.list.push((space, bytes));
            }
        }
    }

    /// Returns whether that was the last that `space` mapped.
    pub fn subtract(&mut self, space: SpaceId, bytes: u64) -> bool {
        let Some(at) = self.find(space) else { return false };
        self.list[at].1 -= bytes;
        if self.list[at].1 != 0 {
            return false;
        }
        self.list.swap_remove(at);
        if self.list.len() >= FEW {
            self.places.remove(&space.0);
            match self.list.get(at) {
                Some((moved, _)) if at < FEW => drop(self.places.remove(&moved.0)),
                Some((moved, _)) => drop(self.places.insert(moved.0, at as u32)),
                None => {}
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_many_is_found_whatever_the_order_in_which_they_leave() {
        let mut users = Users::default();
        (0..200).for_each(|turn| users.add(SpaceId(turn % 100), 1));
        for (turn, space) in (0..100).map(|turn| (turn, SpaceId(turn * 37 % 100))) {
            assert_eq!([users.subtract(space, 1), users.subtract(space, 1)], [false, true]);
            assert_eq!((users.len(), users.find(space)), (99 - turn as usize, None));
        }
        assert!(users.places.is_empty());
    }
}
