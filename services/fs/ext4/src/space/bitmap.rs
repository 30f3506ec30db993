//! Searching and changing a bitmap, a word at a time.

use core::ops::Range;

use crate::format::{array, array_mut};

/// The first bit in `within` that has this value, or the range's end.
#[inline]
pub fn find(bitmap: &[u8], within: Range<u32>, value: bool) -> u32 {
    let (words, flip) = (array::<u64>(bitmap), if value { 0 } else { !0 });
    let mut at = within.start;
    while at < within.end {
        let Some(word) = words.get(at as usize / 64) else { break };
        match (word ^ flip) >> (at % 64) {
            0 => at = (at | 63) + 1,
            found => return (at + found.trailing_zeros()).min(within.end),
        }
    }
    within.end
}

#[inline]
pub fn all(bitmap: &[u8], within: Range<u32>, value: bool) -> bool {
    find(bitmap, within.clone(), !value) == within.end
}

/// Each word that the range touches, and its bits there.
#[inline]
fn masks(Range { start, end }: Range<u32>) -> impl Iterator<Item = (usize, u64)> {
    (start / 64..end.div_ceil(64)).map(move |word| {
        let (low, high) = (start.saturating_sub(word * 64), (end - word * 64).min(64));
        (word as usize, !0 << low & !0 >> (64 - high))
    })
}

#[inline]
pub fn fill(bitmap: &mut [u8], within: Range<u32>, value: bool) {
    let words = array_mut::<u64>(bitmap);
    for (index, mask) in masks(within) {
        words[index] = if value { words[index] | mask } else { words[index] & !mask };
    }
}

/// How many of the first `len` bits are clear.
pub fn count_clear(bitmap: &[u8], len: u32) -> u32 {
    let words = array::<u64>(bitmap);
    masks(0..len).map(|(index, mask)| (!words[index] & mask).count_ones()).sum()
}
