//! A space's mappings: an ordered tree that splits and merges them.

mod gaps;

use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Range;

use tessera_interfaces::memory::{MMAP_TOP, Mapping};
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::Access;

use crate::PAGE;
use crate::limits::Totals;

/// mem picks no address below this.
pub const MMAP_BOTTOM: u64 = 0x1_0000;
/// What is kept free below a region that grows down: Linux's `stack_guard_gap`.
pub const GUARD_GAP: u64 = 256 * PAGE;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Traits: u32 {
        const SHARED = 1;
        const READ_ONLY = Mapping::READ_ONLY;
        const DONT_FORK = Mapping::DONT_FORK;
        const WIPE_ON_FORK = Mapping::WIPE_ON_FORK;
        const NO_RESERVE = Mapping::NO_RESERVE;
        /// Its page tables may hold frames that no object has, so `fork` must copy them.
        const PRIVATE_PAGES = 1 << 5;
        const GROWS_DOWN = Mapping::GROWS_DOWN;
        const LOCKED = Mapping::LOCKED;
        const LOCK_ON_FAULT = Mapping::LOCK_ON_FAULT;
        const SEALED = Mapping::SEALED;
        const DONT_DUMP = Mapping::DONT_DUMP;
        const SEQUENTIAL = Mapping::SEQUENTIAL;
        const RANDOM = Mapping::RANDOM;
        const NO_EXECUTE = Mapping::NO_EXECUTE;
        /// `mbind`'s mode and flags.
        const POLICY = 0xffff << POLICY_SHIFT;
    }
}

pub const POLICY_SHIFT: u32 = 16;

impl Traits {
    pub const LOCKS: Self = Self::LOCKED.union(Self::LOCK_ON_FAULT);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    /// `None` for private anonymous memory.
    pub object: Option<ObjectId>,
    /// Of `start`, in bytes into the object.
    pub offset: u64,
    pub access: Access,
    pub traits: Traits,
}

impl Region {
    pub fn anonymous(range: Range<u64>, access: Access) -> Self {
        let (start, end, traits) = (range.start, range.end, Traits::empty());
        let mut region = Self { start, end, object: None, offset: 0, access, traits };
        region.set_access(access);
        region
    }

    pub fn backed(range: Range<u64>, access: Access, object: ObjectId, offset: u64) -> Self {
        let (start, end, traits) = (range.start, range.end, Traits::empty());
        Self { start, end, object: Some(object), offset, access, traits }
    }

    pub fn set_access(&mut self, access: Access) {
        self.access = access;
        // The core may fill such a region without a word to mem.
        if self.is_writable_anonymous() {
            self.traits |= Traits::PRIVATE_PAGES;
        }
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    pub fn len(&self) -> u64 {
        self.end - self.start
    }

    pub fn is_shared(&self) -> bool {
        self.traits.contains(Traits::SHARED)
    }

    pub fn has(&self, traits: Traits) -> bool {
        self.traits.intersects(traits)
    }

    /// With the traits in `mask` replaced.
    pub fn with(self, mask: Traits, traits: Traits) -> Self {
        Self { traits: (self.traits - mask) | traits, ..self }
    }

    /// Whether all of its pages should be present.
    pub fn wants_filling(&self) -> bool {
        self.traits & Traits::LOCKS == Traits::LOCKED && !self.access.is_empty()
    }

    /// Where free space ends below it.
    fn guarded_start(&self) -> u64 {
        self.start.saturating_sub(if self.has(Traits::GROWS_DOWN) { GUARD_GAP } else { 0 })
    }

    pub fn is_writable_anonymous(&self) -> bool {
        self.object.is_none() && self.access.contains(Access::WRITE)
    }

    /// What its pages allow. As on Linux, any access brings reading with it.
    pub fn granted(&self) -> Access {
        if self.access.is_empty() { self.access } else { self.access | Access::READ }
    }

    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset + (address - self.start)
    }

    /// The part inside `range`, which must touch it.
    pub fn clipped(&self, range: &Range<u64>) -> Self {
        let (start, end) = (self.start.max(range.start), self.end.min(range.end));
        let offset = if self.object.is_some() { self.offset_of(start) } else { 0 };
        Self { start, end, offset, ..*self }
    }

    /// The part that maps some of these pages of its object.
    pub fn showing(&self, pages: &Range<u64>) -> Option<Self> {
        let address = |page: u64| {
            self.start + page.saturating_mul(PAGE).saturating_sub(self.offset).min(self.len())
        };
        let range = address(pages.start)..address(pages.end);
        (!range.is_empty()).then(|| self.clipped(&range))
    }

    fn continues_in(&self, next: &Self) -> bool {
        self.end == next.start
            && (self.object, self.access) == (next.object, next.access)
            && Traits::PRIVATE_PAGES.contains(self.traits ^ next.traits)
            && (self.object.is_none() || self.offset_of(self.end) == next.offset)
    }
}

#[derive(Clone)]
pub struct Regions {
    /// By end, so that the first key past an address is the region that may hold it.
    tree: BTreeMap<u64, Region>,
    /// Searches for a gap go down from here.
    top: u64,
    /// No gap above `searched` is longer than `longest_gap`, so most searches start there.
    searched: u64,
    longest_gap: u64,
    /// In a space of many regions, the gaps above `searched` are here instead, by length and end. One may since have
    /// been mapped at a fixed address.
    holes: BTreeSet<(u64, u64)>,
    totals: Totals,
}

impl Regions {
    pub fn new() -> Self {
        Self::with_top(MMAP_TOP)
    }

    pub fn with_top(top: u64) -> Self {
        Self {
            top,
            tree: BTreeMap::new(),
            searched: top,
            longest_gap: 0,
            holes: BTreeSet::new(),
            totals: Totals::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.tree.len()
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn iter(&self) -> impl Iterator<Item = &Region> {
        self.tree.values()
    }

    /// The regions that end above `address`, in order.
    #[inline]
    pub fn above(&self, address: u64) -> impl Iterator<Item = &Region> {
        self.tree.range(address.saturating_add(1)..).map(|(_, region)| region)
    }

    #[inline]
    pub fn find(&self, address: u64) -> Option<&Region> {
        self.above(address).next().filter(|region| region.start <= address)
    }

    /// The highest region that ends at or below `address`.
    pub fn below(&self, address: u64) -> Option<&Region> {
        self.tree.range(..=address).next_back().map(|(_, region)| region)
    }

    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Region> {
        self.above(range.start).take_while(move |region| region.start < range.end)
    }

    /// The lowest mapped part of a range.
    pub fn first_in(&self, range: Range<u64>) -> Option<Region> {
        let region = self.overlapping(range.clone()).next().filter(|_| !range.is_empty())?;
        Some(region.clipped(&range))
    }

    pub fn is_free(&self, range: Range<u64>) -> bool {
        self.overlapping(range).next().is_none()
    }

    /// Whether a range is free, and is not in a stack's guard gap.
    pub fn has_room(&self, range: Range<u64>) -> bool {
        self.above(range.start).next().is_none_or(|next| range.end <= next.guarded_start())
    }

    pub fn covers(&self, range: Range<u64>) -> bool {
        let reached = self.overlapping(range.clone()).try_fold(range.start, |reached, region| {
            (region.start <= reached).then_some(region.end)
        });
        range.is_empty() || reached.is_some_and(|reached| reached >= range.end)
    }

    pub fn note_private_pages(&mut self, region: &Region) {
        if !region.traits.contains(Traits::PRIVATE_PAGES)
            && let Some(region) = self.tree.get_mut(&region.end)
        {
            region.traits |= Traits::PRIVATE_PAGES;
        }
    }

    /// Adds a region where there is none, merged with the neighbours that it continues.
    pub fn insert(&mut self, mut region: Region) {
        self.totals += Totals::of(&region);
        if let Some(&before) = self.tree.get(&region.start).filter(|r| r.continues_in(&region)) {
            self.tree.remove(&before.end);
            region = Region { end: region.end, traits: region.traits | before.traits, ..before };
        }
        match self.tree.range_mut(region.end..).next() {
            Some((_, after)) if region.continues_in(after) => {
                *after = Region { end: after.end, traits: region.traits | after.traits, ..region };
            }
            _ => _ = self.tree.insert(region.end, region),
        }
    }

    /// Cuts out a range, and hands `each` the parts that were in it.
    pub fn remove(&mut self, range: Range<u64>, mut each: impl FnMut(Region)) {
        let (mut gap_end, mut freed) = (self.top, range.end..range.start);
        while let Some((_, region)) = self.tree.range_mut(range.start + 1..).next() {
            let whole = *region;
            if whole.start >= range.end {
                gap_end = whole.start;
                break;
            }
            if whole.end > range.end {
                *region = whole.clipped(&(range.end..whole.end));
            } else {
                self.tree.remove(&whole.end);
            }
            if whole.start < range.start {
                self.tree.insert(range.start, Region { end: range.start, ..whole });
            }
            let part = whole.clipped(&range);
            freed = freed.start.min(part.start)..part.end;
            self.totals -= Totals::of(&part);
            each(part);
        }
        self.note_gap(freed, gap_end.min(self.top));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_keeps_offsets_and_merges_again() {
        let whole = Region::backed(PAGE..9 * PAGE, Access::READ, ObjectId(1), 4 * PAGE);
        let (mut regions, mut cut) = (Regions::new(), Vec::new());
        regions.insert(whole);
        regions.remove(3 * PAGE..5 * PAGE, |part| cut.push(part));
        let offsets: Vec<_> = regions.iter().chain(&cut).map(|r| r.offset / PAGE).collect();
        assert_eq!(offsets, [4, 8, 6]);
        assert!(!regions.covers(whole.range()) && regions.is_free(3 * PAGE..5 * PAGE));
        regions.insert(cut[0]);
        assert!(regions.iter().eq([&whole]));
    }
}
