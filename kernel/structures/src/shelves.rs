//! Free pages, kept chunk by chunk so that a chunk which empties can be given back.
//!
//! Chunks have *places* from 0 to 1279, and a page's number is its place times 512 plus its index.

use tessera_abi::layout::FRAMES_PER_CHUNK;

pub const PLACES: usize = 1280;
const PAGES: u32 = FRAMES_PER_CHUNK as u32;

/// A set of places.
#[derive(Clone, Copy)]
pub struct Places([u64; PLACES / 64]);

impl Places {
    pub const NONE: Self = Self([0; _]);

    pub const fn insert(&mut self, place: usize) {
        self.0[place / 64] |= 1 << (place % 64);
    }

    pub fn remove(&mut self, place: usize) {
        self.0[place / 64] &= !(1 << (place % 64));
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    fn contains(&self, place: usize) -> bool {
        self.0[place / 64] & 1 << (place % 64) != 0
    }

    #[inline]
    fn first(&self) -> Option<usize> {
        let (index, word) = self.0.iter().enumerate().find(|(_, word)| **word != 0)?;
        Some(index * 64 + word.trailing_zeros() as usize)
    }

    /// The lowest of `len` places in a row.
    pub fn find_run(&self, len: usize) -> Option<usize> {
        let mut run = 0;
        let last = (self.first()?..PLACES).find(|&place| {
            run = if self.contains(place) { run + 1 } else { 0 };
            run == len
        })?;
        Some(last + 1 - len)
    }
}

/// Pages that stay would pin the chunks of those that come and go, so each kind has its own if it can.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Lasting,
    Passing,
}

/// Where each free page names the next one.
pub trait Links {
    fn get(&self, page: u32) -> u32;
    fn set(&mut self, page: u32, next: u32);
}

#[derive(Clone, Copy)]
struct Shelf {
    /// The first of those that have been put back, if `used` is less than `touched`.
    freed: u32,
    used: u16,
    /// The pages from this index on have never been taken.
    touched: u16,
    kind: Kind,
}

pub struct Shelves {
    shelves: [Shelf; PLACES],
    /// By kind, those that have a free page.
    open: [Places; 2],
    free: usize,
}

impl Shelves {
    #[expect(clippy::new_without_default, reason = "it is made in a static")]
    pub const fn new() -> Self {
        let shelf = Shelf { freed: 0, used: 0, touched: 0, kind: Kind::Lasting };
        Self { shelves: [shelf; _], open: [Places([0; _]); _], free: 0 }
    }

    #[inline]
    pub fn free(&self) -> usize {
        self.free
    }

    #[inline]
    pub fn has(&self, kind: Kind) -> bool {
        self.open[kind as usize].first().is_some()
    }

    pub fn add(&mut self, place: usize, kind: Kind) {
        self.shelves[place] = Shelf { freed: 0, used: 0, touched: 0, kind };
        self.open[kind as usize].insert(place);
        self.free += FRAMES_PER_CHUNK;
    }

    /// A chunk whose pages all count as taken, for those of them that there are to be [`put`](Self::put).
    pub fn add_taken(&mut self, place: usize, kind: Kind) {
        self.shelves[place] = Shelf { freed: 0, used: PAGES as u16, touched: PAGES as u16, kind };
    }

    /// Takes a page from the lowest chunk of that kind, so that the higher ones empty, or else of the other.
    #[inline]
    pub fn take(&mut self, kind: Kind, links: &impl Links) -> Option<u32> {
        let lowest = |kind: usize| self.open[kind].first();
        let place = lowest(kind as usize).or_else(|| lowest(1 - kind as usize))?;
        let shelf = &mut self.shelves[place];
        let page = if shelf.used < shelf.touched {
            let next = links.get(shelf.freed);
            core::mem::replace(&mut shelf.freed, next)
        } else {
            shelf.touched += 1;
            place as u32 * PAGES + u32::from(shelf.used)
        };
        shelf.used += 1;
        if u32::from(shelf.used) == PAGES {
            self.open[shelf.kind as usize].remove(place);
        }
        self.free -= 1;
        Some(page)
    }

    #[inline]
    pub fn put(&mut self, page: u32, links: &mut impl Links) {
        let place = (page / PAGES) as usize;
        let shelf = &mut self.shelves[place];
        links.set(page, core::mem::replace(&mut shelf.freed, page));
        shelf.used -= 1;
        self.open[shelf.kind as usize].insert(place);
        self.free += 1;
    }

    /// Removes the highest chunk that has no page in use, if that leaves `kept` pages free.
    pub fn remove_empty(&mut self, kept: usize) -> Option<usize> {
        self.free.checked_sub(kept + FRAMES_PER_CHUNK)?;
        let open = Places(core::array::from_fn(|word| self.open[0].0[word] | self.open[1].0[word]));
        let places = open.first()?..64 * (open.0.iter().rposition(|&word| word != 0)? + 1);
        let place = places.rev().find(|&it| open.contains(it) && self.shelves[it].used == 0)?;
        let shelf = self.shelves[place];
        self.open[shelf.kind as usize].remove(place);
        self.free -= FRAMES_PER_CHUNK;
        Some(place)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    impl Links for BTreeMap<u32, u32> {
        fn get(&self, page: u32) -> u32 {
            self[&page]
        }

        fn set(&mut self, page: u32, next: u32) {
            self.insert(page, next);
        }
    }

    #[test]
    fn each_page_is_taken_once_and_its_own_kind_comes_first() {
        let (mut shelves, mut links) = (Shelves::new(), BTreeMap::new());
        shelves.add(3, Kind::Lasting);
        shelves.add(200, Kind::Passing);
        for _ in 0..2 {
            let pages: Vec<_> =
                std::iter::from_fn(|| shelves.take(Kind::Passing, &links)).collect();
            assert!(pages[..512].iter().all(|page| page / PAGES == 200));
            assert_eq!((BTreeSet::from_iter(&pages).len(), shelves.free()), (1024, 0));
            (0..1024).for_each(|index| shelves.put(pages[index * 37 % 1024], &mut links));
        }
    }

    #[test]
    fn only_an_empty_chunk_beyond_the_kept_pages_is_removed() {
        let (mut shelves, mut links) = (Shelves::new(), BTreeMap::new());
        shelves.add(9, Kind::Lasting);
        shelves.add(70, Kind::Passing);
        let [lasting, passing] =
            [Kind::Lasting, Kind::Passing].map(|kind| shelves.take(kind, &links).unwrap());
        assert_eq!(shelves.remove_empty(0), None);
        shelves.put(passing, &mut links);
        assert_eq!((shelves.remove_empty(512), shelves.remove_empty(511)), (None, Some(70)));
        shelves.put(lasting, &mut links);
        assert_eq!((shelves.remove_empty(0), shelves.remove_empty(0)), (Some(9), None));
    }

    #[test]
    fn a_run_skips_shorter_gaps() {
        let mut places = Places::NONE;
        (62..256).for_each(|place| places.insert(place));
        places.remove(65);
        assert_eq!(
            [3, 4, 190, 191].map(|len| places.find_run(len)),
            [Some(62), Some(66), Some(66), None]
        );
    }
}
