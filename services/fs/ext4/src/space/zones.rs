//! The blocks that belong to the volume itself, which no file may claim.

use alloc::vec::Vec;
use core::ops::Range;

use crate::{Result, grow, sound};

pub struct Zones {
    volume: Range<u64>,
    /// Sorted, and neither overlapping nor adjacent.
    ranges: Vec<Range<u64>>,
}

impl Zones {
    pub fn new(volume: Range<u64>) -> Self {
        Self { volume, ranges: Vec::new() }
    }

    pub fn add(&mut self, ranges: impl Iterator<Item = Range<u64>>) -> Result<()> {
        for range in ranges.filter(|range| !range.is_empty()) {
            let inside = self.volume.start <= range.start && range.end <= self.volume.end;
            sound(inside, "metadata lies outside the volume")?;
            grow(&mut self.ranges, 1)?;
            self.ranges.push(range);
        }
        self.ranges.sort_unstable_by_key(|range| range.start);
        let apart = self.ranges.windows(2).all(|pair| pair[0].end <= pair[1].start);
        sound(apart, "two pieces of metadata overlap")?;
        self.ranges.dedup_by(|next, last| {
            let adjacent = last.end == next.start;
            last.end = if adjacent { next.end } else { last.end };
            adjacent
        });
        self.ranges.shrink_to_fit();
        Ok(())
    }

    pub fn blocks(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }

    /// Their parts that lie in `within`.
    #[inline]
    pub fn overlapping(&self, within: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.ranges.partition_point(|range| range.end <= within.start);
        let found = self.ranges[first..].iter().take_while(move |range| range.start < within.end);
        found.map(move |range| range.start.max(within.start)..range.end.min(within.end))
    }

    /// Checks that an inode may own these blocks.
    pub fn admit(&self, start: u64, count: u32) -> Result<()> {
        let end = start + u64::from(count);
        let inside = self.volume.start <= start && end <= self.volume.end;
        let valid = inside && self.overlapping(start..end).next().is_none();
        sound(valid, "an inode claims blocks that cannot be its own")
    }
}
