//! Hands out runs of a disk's buffer pages.

pub const PAGE: usize = 4096;
/// A run lies within one group of this many pages.
pub const GROUP: usize = u32::BITS as usize;
const GROUPS: usize = 16;
pub const MOST_PAGES: usize = GROUPS * GROUP;

/// A bit for each page that is free.
pub struct Pages([u32; GROUPS]);

#[inline]
fn run(count: usize) -> u32 {
    u32::MAX >> (GROUP - count)
}

impl Pages {
    /// It uses at most 2 MiB.
    pub fn new(count: usize) -> Self {
        Self(core::array::from_fn(|group| match count.saturating_sub(group * GROUP) {
            0 => 0,
            left => run(left.min(GROUP)),
        }))
    }

    /// The first of `count` pages in a row, from 1 to [`GROUP`].
    #[inline]
    pub fn take(&mut self, count: usize) -> Option<usize> {
        self.0.iter_mut().enumerate().find_map(|(group, free)| {
            // Each bit that is left starts `known` free pages.
            let (mut starts, mut known) = (*free, 1);
            while known < count && starts != 0 {
                let step = known.min(count - known);
                (starts, known) = (starts & starts >> step, known + step);
            }
            (starts != 0).then(|| {
                *free &= !(run(count) << starts.trailing_zeros());
                group * GROUP + starts.trailing_zeros() as usize
            })
        })
    }

    #[inline]
    pub fn give_back(&mut self, first: usize, count: usize) {
        self.0[first / GROUP] |= run(count) << (first % GROUP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_takes_the_first_gap_that_holds_it() {
        let mut pages = Pages::new(GROUP + 8);
        assert_eq!([3, 2, 5].map(|count| pages.take(count)), [Some(0), Some(3), Some(5)]);
        pages.give_back(3, 2);
        let taken = [3, 2, 20, 19, 8, 1].map(|count| pages.take(count));
        assert_eq!(taken, [Some(10), Some(3), None, Some(13), Some(GROUP), None]);
    }
}
