//! Which frame holds each page of a file.
//!
//! A file from the root archive starts as one run of frames, and stays so until that will not do.
//! After that the index is fs's own, or with `shared-page-cache` mem's object.

use alloc::sync::Arc;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::account::{self, Tally};
use tessera_runtime::{Errno, Frame};

use super::space::Space;
use crate::{FrameSource, budget, pager};

pub const PAGE: u64 = PAGE_SIZE as u64;
/// The most frames in one call to mem.
pub const BATCH: usize = 64;

/// Consecutive frames.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub first: Frame,
    pub count: u32,
}

impl Run {
    fn get(self, page: u64) -> Frame {
        if page < self.count.into() { Frame(self.first.0 + page as u32) } else { Frame::NONE }
    }

    pub fn release(self, frames: FrameSource) -> Result<()> {
        for start in (0..self.count as usize).step_by(BATCH) {
            let batch: [Frame; BATCH] = core::array::from_fn(|i| self.get((start + i) as u64));
            frames.release(&batch[..BATCH.min(self.count as usize - start)])?;
        }
        Ok(())
    }
}

pub struct Pages {
    frames: FrameSource,
    space: Arc<Space>,
    /// How many pages the quota counts. mem fills a shared cache's holes without asking, so this
    /// can lag until [`resident`](Self::resident) looks.
    charged: u64,
    writers: Tally,
    /// `F_SEAL_*`.
    pub seals: u32,
    key: u64,
    size: u64,
    /// Pages 0 on. While it has any, the index has none.
    run: Run,
    object: Option<ObjectId>,
    #[cfg(not(feature = "shared-page-cache"))]
    index: private::Index,
}

impl Pages {
    pub fn new(space: Arc<Space>, run: Run, size: u64, seals: u32) -> Self {
        space.pages.adjust(0, run.count.into());
        Self {
            frames: space.cache.frames,
            space,
            charged: run.count.into(),
            writers: Tally::default(),
            seals,
            key: pager::new_key(),
            size,
            run,
            object: None,
            #[cfg(not(feature = "shared-page-cache"))]
            index: private::Index::default(),
        }
    }

    pub fn key(&self) -> u64 {
        self.key
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn resident(&mut self) -> u64 {
        let resident = u64::from(self.run.count) + self.indexed();
        if resident < self.charged {
            self.writers.shrink((self.charged - resident) * PAGE);
        }
        self.space.pages.adjust(core::mem::replace(&mut self.charged, resident), resident);
        resident
    }

    /// The most pages that it could ever have.
    pub fn capacity(&self) -> u64 {
        self.space.pages.limit().min(super::ram_pages())
    }

    /// Refuses shared mappings that can write from now on. With `strictly`, there must be none.
    pub fn seal(&mut self, strictly: bool) -> Result<()> {
        let object = self.object()?;
        self.frames.object_seal(object, strictly)
    }

    /// The first page from `page` on that has a frame.
    pub fn next_present(&self, page: u64) -> Result<Option<u64>> {
        match self.run.count {
            0 => self.next_indexed(page),
            count => Ok((page < count.into()).then_some(page)),
        }
    }

    /// The object that mem maps.
    pub fn object(&mut self) -> Result<ObjectId> {
        let object = match self.object {
            Some(object) => object,
            None => *self.object.insert(self.frames.object_create(self.key, self.size)?),
        };
        #[cfg(feature = "shared-page-cache")]
        if self.run.count != 0 {
            self.frames.object_adopt(object, self.run.first, self.run.count)?;
            self.run.count = 0;
        }
        Ok(object)
    }

    /// The frames from `page` on. A hole is `Frame::NONE`, or with `fill` gets a frame of zeros.
    #[inline]
    pub fn get(&mut self, page: u64, fill: bool, into: &mut [Frame]) -> Result<()> {
        if self.run.count != 0 {
            if !fill || page + into.len() as u64 <= self.run.count.into() {
                into.iter_mut().zip(page..).for_each(|(frame, page)| *frame = self.run.get(page));
                return Ok(());
            }
            self.index_run()?;
        }
        self.look_up(page, false, into)?;
        if fill && into.contains(&Frame::NONE) { self.fill(page, into) } else { Ok(()) }
    }

    fn fill(&mut self, page: u64, frames: &mut [Frame]) -> Result<()> {
        let holes = frames.iter().filter(|&&frame| frame == Frame::NONE).count() as u64;
        budget::admit_stored(0)?;
        self.space.pages.take(holes)?;
        self.charged += holes;
        self.writers.grow((holes * PAGE) as u32);
        let (mut filled, mut hopeful) = (self.look_up(page, true, frames), true);
        let mut tries = 0;
        while filled == Err(Errno::ENOMEM) && hopeful && !account::was_refused() {
            // Even if this frees nothing, another thread just may have.
            hopeful = self.space.cache.reclaim() || {
                tries += 1;
                self.frames.find_more(tries - 1) == Ok(true)
            };
            filled =
                self.look_up(page, false, frames).and_then(|()| self.look_up(page, true, frames));
        }
        filled.inspect_err(|_| _ = self.resident())
    }

    /// Sets the size. If it does not grow, whole pages past it go.
    pub fn resize(&mut self, size: u64) -> Result<()> {
        if let Some(object) = self.object {
            self.frames.object_resize(object, size)?;
        }
        if size > core::mem::replace(&mut self.size, size) {
            return Ok(());
        }
        let pages = size.div_ceil(PAGE);
        if pages < self.run.count.into() {
            let cut = Run { first: self.run.get(pages), count: self.run.count - pages as u32 };
            self.run.count = pages as u32;
            cut.release(self.frames)?;
        }
        self.forget(pages..u64::MAX).map(|()| _ = self.resident())
    }

    pub fn punch(&mut self, pages: Range<u64>) -> Result<()> {
        self.index_run()?;
        if let Some(object) = self.object {
            self.frames.object_punch(object, pages.start, pages.end - pages.start)?;
        }
        self.forget(pages).map(|()| _ = self.resident())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.space.pages.adjust(self.charged, 0);
        let destroyed = self.object.map_or(Ok(()), |object| self.frames.object_destroy(object));
        let freed = destroyed.and(self.run.release(self.frames)).and(self.forget(0..u64::MAX));
        if let Err(errno) = freed {
            tessera_runtime::log!("cannot free a file's frames: {errno:?}");
        }
    }
}

#[cfg(feature = "shared-page-cache")]
impl Pages {
    fn indexed(&self) -> u64 {
        self.object.and_then(|object| self.frames.object_resident(object).ok()).unwrap_or(0)
    }

    fn next_indexed(&self, page: u64) -> Result<Option<u64>> {
        let next = self.object.map(|object| self.frames.object_next(object, page)).transpose()?;
        Ok(next.filter(|&next| next != u64::MAX))
    }

    fn index_run(&mut self) -> Result<()> {
        self.object().map(drop)
    }

    fn look_up(&mut self, page: u64, fill: bool, into: &mut [Frame]) -> Result<()> {
        if self.object.is_none() && !fill {
            into.fill(Frame::NONE);
            return Ok(());
        }
        let object = self.object()?;
        self.frames.object_pages(object, page, fill, into)
    }

    /// The object has dropped the only references.
    fn forget(&mut self, _: Range<u64>) -> Result<()> {
        Ok(())
    }
}

#[cfg(not(feature = "shared-page-cache"))]
mod private {
    use alloc::collections::BTreeMap;

    use super::{BATCH, Frame, Pages, Range, Result};

    const GROUP: u64 = 16;

    #[derive(Default)]
    pub struct Index {
        groups: BTreeMap<u64, [Frame; GROUP as usize]>,
        resident: u64,
    }

    impl Index {
        fn set(&mut self, page: u64, frame: Frame) {
            self.groups.entry(page / GROUP).or_default()[(page % GROUP) as usize] = frame;
            self.resident += 1;
        }

        #[inline]
        fn get(&self, mut page: u64, mut into: &mut [Frame]) {
            while !into.is_empty() {
                let group = self.groups.get(&(page / GROUP)).unwrap_or(&[Frame::NONE; _]);
                let from = &group[(page % GROUP) as usize..];
                let (part, rest) = into.split_at_mut(from.len().min(into.len()));
                part.copy_from_slice(&from[..part.len()]);
                (page, into) = (page + part.len() as u64, rest);
            }
        }
    }

    impl Pages {
        pub(super) fn indexed(&self) -> u64 {
            self.index.resident
        }

        pub(super) fn next_indexed(&self, first: u64) -> Result<Option<u64>> {
            let groups = self.index.groups.range(first / GROUP..);
            let mut pages = groups.flat_map(|(number, group)| (number * GROUP..).zip(group));
            Ok(pages.find(|&(page, &frame)| page >= first && frame != Frame::NONE).map(|it| it.0))
        }

        pub(super) fn index_run(&mut self) -> Result<()> {
            let run = core::mem::take(&mut self.run);
            (0..run.count.into()).for_each(|page| self.index.set(page, run.get(page)));
            Ok(())
        }

        /// With `fill`, `into` already holds what there is.
        pub(super) fn look_up(&mut self, page: u64, fill: bool, into: &mut [Frame]) -> Result<()> {
            if !fill {
                self.index.get(page, into);
                return Ok(());
            }
            let mut at = 0;
            while let Some(skip) = into[at..].iter().position(|&f| f == Frame::NONE) {
                at += skip;
                let len = into[at..].iter().take_while(|&&frame| frame == Frame::NONE).count();
                let hole = &mut into[at..at + len];
                self.frames.allocate(hole)?;
                hole.iter().zip(page + at as u64..).for_each(|(&f, page)| self.index.set(page, f));
                at += len;
            }
            Ok(())
        }

        pub(super) fn forget(&mut self, pages: Range<u64>) -> Result<()> {
            if self.index.resident == 0 {
                return Ok(());
            }
            let (mut batch, mut len) = ([Frame::NONE; BATCH], 0);
            let mut next = pages.start / GROUP;
            while let Some((&number, group)) = self.index.groups.range_mut(next..).next()
                && number * GROUP < pages.end
            {
                for (frame, page) in group.iter_mut().zip(number * GROUP..) {
                    if *frame != Frame::NONE && pages.contains(&page) {
                        batch[len] = core::mem::take(frame);
                        len += 1;
                        self.index.resident -= 1;
                    }
                }
                if group.iter().all(|&frame| frame == Frame::NONE) {
                    self.index.groups.remove(&number);
                }
                if len + GROUP as usize > BATCH {
                    self.frames.release(&batch[..core::mem::take(&mut len)])?;
                }
                next = number + 1;
            }
            if len == 0 { Ok(()) } else { self.frames.release(&batch[..len]) }
        }
    }
}
