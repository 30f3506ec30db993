//! The table of spaces, each behind a lock of its own.

use alloc::boxed::Box;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use tessera_interfaces::Result;
use tessera_runtime::abi::layout::MAX_SPACES;
use tessera_runtime::sync::{Mutex, MutexGuard, Once};
use tessera_runtime::{Errno, SpaceId};

use crate::space::Space;

const GROUP: usize = 32;

/// Neighbours are often busy on different cores.
#[derive(Default)]
#[repr(align(64))]
pub struct Slot {
    space: Mutex<Option<Box<Space>>>,
    /// Frames that the core has mapped, which the space's own count lacks.
    pub filled: AtomicU64,
    /// Whether its bill is open. It changes only under mem's main lock.
    pub is_billed: AtomicBool,
}

pub struct Spaces([Once<Box<[Slot; GROUP]>>; MAX_SPACES / GROUP]);

/// A locked space.
pub struct Locked<'a> {
    space: MutexGuard<'a, Option<Box<Space>>>,
    slot: &'a Slot,
}

impl Spaces {
    pub fn new() -> Self {
        Self([const { Once::new() }; _])
    }

    #[inline]
    pub fn slot(&self, index: usize) -> Option<&Slot> {
        Some(&self.0.get(index / GROUP)?.get()?[index % GROUP])
    }

    #[inline]
    fn lock_at(&self, index: usize) -> Option<Locked<'_>> {
        let slot = self.slot(index)?;
        let mut locked = Locked { space: Some(slot.space.lock()).filter(|it| it.is_some())?, slot };
        locked.catch_up();
        Some(locked)
    }

    #[inline]
    pub fn lock(&self, id: SpaceId) -> Result<Locked<'_>> {
        self.lock_at(id.index()).filter(|space| space.id == id).ok_or(Errno::ESRCH)
    }

    /// Each in turn, from the place `first` on.
    pub fn from(&self, first: usize) -> impl Iterator<Item = Locked<'_>> {
        let end = self.0.iter().rposition(|group| group.get().is_some()).map_or(0, |last| last + 1);
        (first..end * GROUP).filter_map(|index| self.lock_at(index))
    }

    /// The heap must have room for a group of slots.
    pub fn insert(&self, space: Box<Space>) {
        let index = space.id.index();
        let slot = &self.0[index / GROUP].get_or_init(Box::default)[index % GROUP];
        slot.filled.store(0, Relaxed);
        slot.is_billed.store(space.bill.is_open(), Relaxed);
        *slot.space.lock() = Some(space);
    }
}

impl Locked<'_> {
    /// Takes in what others have found of it in the OPLogs.
    #[inline]
    pub fn catch_up(&mut self) {
        if self.slot.filled.load(Relaxed) != 0 {
            self.resident = self.resident.wrapping_add(self.slot.filled.swap(0, Acquire));
        }
    }

    #[inline]
    pub fn publish_billing(&self) {
        self.slot.is_billed.store(self.bill.is_open(), Release);
    }

    pub fn remove(mut self) {
        *self.space = None;
    }
}

impl Deref for Locked<'_> {
    type Target = Space;

    #[inline]
    fn deref(&self) -> &Space {
        self.space.as_deref().expect("only a space that exists is locked")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Space {
        self.space.as_deref_mut().expect("only a space that exists is locked")
    }
}
