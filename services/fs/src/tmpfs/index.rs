//! The frames that fs holds for a file, by page.

use alloc::collections::BTreeMap;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_runtime::Frame;

use super::pages::{BATCH, Run};
use crate::FrameSource;

const GROUP: u64 = 16;

#[derive(Default)]
pub struct Index {
    groups: BTreeMap<u64, [Frame; GROUP as usize]>,
    len: u64,
}

impl Index {
    pub fn len(&self) -> u64 {
        self.len
    }

    /// The page must be a hole.
    pub fn set(&mut self, page: u64, frame: Frame) {
        self.groups.entry(page / GROUP).or_default()[(page % GROUP) as usize] = frame;
        self.len += 1;
    }

    #[inline]
    pub fn get(&self, mut page: u64, mut into: &mut [Frame]) {
        while !into.is_empty() {
            let group = self.groups.get(&(page / GROUP)).unwrap_or(&[Frame::NONE; _]);
            let from = &group[(page % GROUP) as usize..];
            let (part, rest) = into.split_at_mut(from.len().min(into.len()));
            part.copy_from_slice(&from[..part.len()]);
            (page, into) = (page + part.len() as u64, rest);
        }
    }

    /// The first page from `first` on that has a frame, and some consecutive frames that start there.
    pub fn next(&self, first: u64) -> Option<(u64, Run)> {
        let groups = self.groups.range(first / GROUP..);
        let mut pages = groups.flat_map(|(number, group)| (number * GROUP..).zip(*group));
        let (start, frame) = pages.find(|&(page, frame)| page >= first && frame != Frame::NONE)?;
        let expected = (start + 1..).zip((frame.0 + 1..).map(Frame)).take(BATCH - 1);
        let more = pages.zip(expected).take_while(|(found, expected)| found == expected).count();
        Some((start, Run { first: frame, count: 1 + more as u32 }))
    }

    /// Gives each hole in `frames`, which are those from `page` on, a frame of zeros.
    pub fn fill(&mut self, source: FrameSource, mut page: u64, frames: &mut [Frame]) -> Result<()> {
        for run in frames.chunk_by_mut(|a, b| (*a == Frame::NONE) == (*b == Frame::NONE)) {
            if run[0] == Frame::NONE {
                source.allocate(run)?;
                run.iter().zip(page..).for_each(|(&frame, page)| self.set(page, frame));
            }
            page += run.len() as u64;
        }
        Ok(())
    }

    /// Makes holes of `pages`, and passes on their frames in batches.
    pub fn remove(
        &mut self,
        pages: Range<u64>,
        mut removed: impl FnMut(&[Frame]) -> Result<()>,
    ) -> Result<()> {
        if self.len == 0 {
            return Ok(());
        }
        let (mut batch, mut len) = ([Frame::NONE; BATCH], 0);
        let mut next = pages.start / GROUP;
        while let Some((&number, group)) = self.groups.range_mut(next..).next()
            && number * GROUP < pages.end
        {
            for (frame, page) in group.iter_mut().zip(number * GROUP..) {
                if *frame != Frame::NONE && pages.contains(&page) {
                    batch[len] = core::mem::take(frame);
                    len += 1;
                    self.len -= 1;
                }
            }
            if group.iter().all(|&frame| frame == Frame::NONE) {
                self.groups.remove(&number);
            }
            if len + GROUP as usize > BATCH {
                removed(&batch[..core::mem::take(&mut len)])?;
            }
            next = number + 1;
        }
        if len == 0 { Ok(()) } else { removed(&batch[..len]) }
    }
}
