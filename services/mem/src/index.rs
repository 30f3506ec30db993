//! An object's frames by page number. It is sparse, because files may have vast holes.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_runtime::Frame;

use crate::reserve_heap;

const LEAF: usize = 64;
/// A leaf, and the nodes that adding it may split.
const GROWTH_BYTES: usize = 2048;

#[derive(Default)]
pub struct PageIndex {
    leaves: BTreeMap<u64, Box<[Frame; LEAF]>>,
    len: u64,
}

fn locate(page: u64) -> (u64, usize) {
    (page / LEAF as u64, page as usize % LEAF)
}

impl PageIndex {
    pub fn len(&self) -> u64 {
        self.len
    }

    /// The frames from `page` on, with `Frame::NONE` for holes.
    pub fn read(&self, mut page: u64, mut into: &mut [Frame]) {
        while !into.is_empty() {
            let (number, first) = locate(page);
            let (part, rest) = into.split_at_mut(into.len().min(LEAF - first));
            match self.leaves.get(&number) {
                Some(leaf) => part.copy_from_slice(&leaf[first..][..part.len()]),
                None => part.fill(Frame::NONE),
            }
            page += part.len() as u64;
            into = rest;
        }
    }

    /// Makes room for `count` pages from `page` on, so that [`fill`](Self::fill) cannot fail.
    pub fn reserve(&mut self, page: u64, count: usize) -> Result<()> {
        for number in locate(page).0..(page + count as u64).div_ceil(LEAF as u64) {
            if let Entry::Vacant(entry) = self.leaves.entry(number) {
                reserve_heap(GROWTH_BYTES)?;
                entry.insert(Box::new([Frame::NONE; LEAF]));
            }
        }
        Ok(())
    }

    /// Puts frames in those reserved pages that are holes, and tells `added` of each.
    pub fn fill(&mut self, mut page: u64, mut frames: &[Frame], mut added: impl FnMut(Frame)) {
        while !frames.is_empty() {
            let (number, first) = locate(page);
            let (part, rest) = frames.split_at(frames.len().min(LEAF - first));
            let leaf = self.leaves.get_mut(&number).expect("the pages are reserved");
            for (slot, &frame) in leaf[first..].iter_mut().zip(part) {
                if *slot == Frame::NONE && frame != Frame::NONE {
                    *slot = frame;
                    self.len += 1;
                    added(frame);
                }
            }
            page += part.len() as u64;
            frames = rest;
        }
    }

    /// The pages in a range that have a frame.
    pub fn iter(&self, pages: Range<u64>) -> impl Iterator<Item = (u64, Frame)> {
        (self.leaves.range(locate(pages.start).0..=locate(pages.end).0))
            .flat_map(|(number, leaf)| (number * LEAF as u64..).zip(leaf.iter().copied()))
            .filter(move |(page, frame)| pages.contains(page) && *frame != Frame::NONE)
    }

    /// Takes out a range, and hands `each` its frames in batches.
    pub fn remove(&mut self, pages: Range<u64>, mut each: impl FnMut(&[Frame])) {
        let numbers = locate(pages.start).0..=locate(pages.end).0;
        let emptied = self.leaves.extract_if(numbers, |number, leaf| {
            let within = |page: u64| page.saturating_sub(number * LEAF as u64).min(LEAF as u64);
            let (mut removed, mut count) = ([Frame::NONE; LEAF], 0);
            for slot in &mut leaf[within(pages.start) as usize..within(pages.end) as usize] {
                if *slot != Frame::NONE {
                    removed[count] = core::mem::take(slot);
                    count += 1;
                }
            }
            if count > 0 {
                self.len -= count as u64;
                each(&removed[..count]);
            }
            leaf.iter().all(|&frame| frame == Frame::NONE)
        });
        emptied.for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hole_across_two_leaves_spares_its_neighbours() {
        let mut index = PageIndex::default();
        index.reserve(62, 4).unwrap();
        index.fill(62, &[1, 2, 3, 4].map(Frame), drop);
        let mut removed = Vec::new();
        index.remove(63..65, |frames| removed.extend_from_slice(frames));
        let mut left = [Frame(9); 6];
        index.read(61, &mut left);
        assert_eq!(removed, [2, 3].map(Frame));
        assert_eq!((left, index.len()), ([0, 1, 0, 0, 4, 0].map(Frame), 2));
        index.remove(0..u64::MAX, |_| {});
        assert!(index.leaves.is_empty());
    }
}
