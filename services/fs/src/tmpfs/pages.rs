//! Which frame holds each page of a file.
//!
//! A file from the root archive starts as one run of frames, and stays so until that will not do.
//! After that fs has an index of them. With `shared-page-cache`, mem's object takes them over when
//! the file is first mapped: until then, reads and overwrites need nothing from mem.

use alloc::sync::Arc;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::account::{self, Tally};
use tessera_runtime::{Errno, Frame};

use super::index::Index;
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
    index: Index,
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
            index: Index::default(),
        }
    }

    pub fn key(&self) -> u64 {
        self.key
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn resident(&mut self) -> u64 {
        let shared = self.shared().and_then(|object| self.frames.object_resident(object).ok());
        let resident = u64::from(self.run.count) + self.index.len() + shared.unwrap_or(0);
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
        if self.run.count != 0 {
            return Ok((page < self.run.count.into()).then_some(page));
        }
        let shared = self.shared().map(|object| self.frames.object_next(object, page));
        let shared = shared.transpose()?.filter(|&next| next != u64::MAX);
        Ok(shared.into_iter().chain(self.index.next(page).map(|(next, _)| next)).min())
    }

    /// The object that mem maps.
    pub fn object(&mut self) -> Result<ObjectId> {
        let object = match self.object {
            Some(object) => object,
            None => *self.object.insert(self.frames.object_create(self.key, self.size)?),
        };
        if self.shared().is_some() && u64::from(self.run.count) | self.index.len() != 0 {
            self.hand_over(object)?;
        }
        Ok(object)
    }

    /// If this fails part of the way, the next use of the frames goes on with it.
    #[cold]
    fn hand_over(&mut self, object: ObjectId) -> Result<()> {
        if self.run.count != 0 {
            self.frames.object_adopt(object, 0, self.run.first, self.run.count)?;
            self.run.count = 0;
        }
        while let Some((page, run)) = self.index.next(0) {
            self.frames.object_adopt(object, page, run.first, run.count)?;
            self.index.remove(page..page + u64::from(run.count), |_| Ok(()))?;
        }
        Ok(())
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

    /// The object, if mem may have some of the frames.
    fn shared(&self) -> Option<ObjectId> {
        self.object.filter(|_| cfg!(feature = "shared-page-cache"))
    }

    fn index_run(&mut self) -> Result<()> {
        if self.shared().is_some() {
            return self.object().map(drop);
        }
        let run = core::mem::take(&mut self.run);
        (0..run.count.into()).for_each(|page| self.index.set(page, run.get(page)));
        Ok(())
    }

    fn forget(&mut self, pages: Range<u64>) -> Result<()> {
        self.index.remove(pages, |frames| self.frames.release(frames))
    }

    /// With `fill`, `into` already holds what there is.
    fn look_up(&mut self, page: u64, fill: bool, into: &mut [Frame]) -> Result<()> {
        match self.shared() {
            Some(_) => self.object().and_then(|it| self.frames.object_pages(it, page, fill, into)),
            None if fill => self.index.fill(self.frames, page, into),
            None => {
                self.index.get(page, into);
                Ok(())
            }
        }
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
