//! Finding room for a new mapping.

use alloc::collections::BTreeSet;
use core::ops::Range;

use super::{MMAP_BOTTOM, Regions};

/// A space with more regions than this lists its holes.
const FEW: usize = 128;

impl Regions {
    /// `freed` has joined the gap that ends at `end`.
    #[inline]
    pub(super) fn note_gap(&mut self, freed: Range<u64>, end: u64) {
        if self.count() > FEW && self.holes.len() < 2 * self.count() {
            self.note_hole(freed, end);
        } else if self.holes.is_empty() {
            self.searched = self.searched.max(end);
        } else {
            self.forget_holes();
        }
    }

    #[cold]
    fn note_hole(&mut self, freed: Range<u64>, end: u64) {
        if freed.is_empty() || freed.start >= end {
            return;
        }
        let start = self.below(freed.start).map_or(0, |below| below.end);
        self.holes.remove(&(freed.start - start, freed.start));
        self.holes.remove(&(end.saturating_sub(freed.end), end));
        if start < self.searched {
            self.searched = self.searched.max(end);
        } else {
            self.holes.insert((end - start, end));
        }
    }

    fn forget_holes(&mut self) {
        (self.searched, self.longest_gap, self.holes) = (self.top, 0, BTreeSet::new());
    }

    /// The top of the shortest hole that will do, or else the highest place below them all.
    #[cold]
    fn find_among_many(&mut self, len: u64) -> Option<u64> {
        if self.longest_gap != 0 {
            self.forget_holes();
        }
        while let Some(&(length, end)) = self.holes.range((len, 0)..).next() {
            self.holes.remove(&(length, end));
            if end - len >= MMAP_BOTTOM && self.has_room(end - len..end) {
                self.holes.extend((length > len).then_some((length - len, end - len)));
                return Some(end - len);
            }
        }
        let mut holes = core::mem::take(&mut self.holes);
        let start = self.search(self.searched, len, |gap, end| {
            holes.extend((gap != 0).then_some((gap, end)))
        })?;
        (self.searched, self.holes) = (start + len, holes);
        Some(start)
    }

    /// A free place for `len` bytes: among few regions, the highest.
    pub fn find_gap(&mut self, len: u64) -> Option<u64> {
        if self.count() > FEW {
            if let Some(start) = self.find_among_many(len) {
                return Some(start);
            }
            self.forget_holes();
        }
        let (top, longest) =
            if len > self.longest_gap { (self.searched, self.longest_gap) } else { (self.top, 0) };
        let (start, passed) = self.gap_below(top, len)?;
        (self.searched, self.longest_gap) = (start + len, longest.max(passed));
        Some(start)
    }

    /// The highest free place for `len` bytes below `top`, and the longest gap that was too short.
    pub fn gap_below(&self, top: u64, len: u64) -> Option<(u64, u64)> {
        let mut longest = 0;
        let start = self.search(top, len, |gap, _| longest = longest.max(gap))?;
        Some((start, longest))
    }

    /// Tells `passed` the length and the end of each gap that is too short.
    #[inline]
    fn search(&self, top: u64, len: u64, mut passed: impl FnMut(u64, u64)) -> Option<u64> {
        let mut end = self.above(top).next().map_or(top, |next| next.guarded_start().min(top));
        for (_, region) in self.tree.range(..=top).rev() {
            let gap = end.saturating_sub(region.end);
            if gap >= len {
                break;
            }
            passed(gap, end);
            end = end.min(region.guarded_start());
        }
        end.checked_sub(len).filter(|&start| start >= MMAP_BOTTOM)
    }
}

#[cfg(test)]
mod tests {
    use super::super::*;

    fn dice() -> impl FnMut(u64) -> u64 {
        let mut seed = 1u64;
        move |below| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) % below
        }
    }

    #[test]
    fn among_many_regions_holes_are_used_again() {
        let (mut regions, mut random, mut mapped) = (Regions::new(), dice(), Vec::new());
        for turn in 0..40_000 {
            if turn >= 1000 {
                regions.remove(mapped.swap_remove(random(1000) as usize), drop);
            }
            let len = (1 + random(8)) * PAGE;
            let fixed = Some(MMAP_TOP - (8 + random(4000)) * PAGE)
                .filter(|&at| turn % 8 == 0 && regions.is_free(at..at + len));
            let start = fixed.or_else(|| regions.find_gap(len)).unwrap();
            assert!(
                regions.is_free(start..start + len) && start > MMAP_TOP - 8000 * PAGE,
                "{turn}"
            );
            regions.insert(Region::anonymous(
                start..start + len,
                Access::from_bits_truncate(random(4) as u32),
            ));
            mapped.push(start..start + len);
        }
    }

    #[test]
    fn among_few_regions_the_gap_found_is_the_highest() {
        let (mut regions, mut random) = (Regions::new(), dice());
        for _ in 0..5000 {
            let len = (1 + random(8)) * PAGE;
            if random(3) == 0 {
                let highest = regions.gap_below(MMAP_TOP, len).unwrap().0;
                assert_eq!(regions.find_gap(len), Some(highest));
                assert!(regions.is_free(highest..highest + len));
                let access = Access::from_bits_truncate(random(4) as u32);
                regions.insert(Region::anonymous(highest..highest + len, access));
            } else {
                let start = MMAP_TOP - random(400) * PAGE;
                regions.remove(start..start + len, drop);
            }
        }
    }
}
