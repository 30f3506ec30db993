//! One address space, and the changes that keep its regions, page tables and token in step.

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_runtime::{Errno, SpaceId};

use crate::frames::FramePool;
use crate::objects::Objects;
use crate::paging::Published;
use crate::regions::{Region, Regions};
use crate::{kernel, reserve_heap};

/// Linux's default `vm.max_map_count`.
const MAX_REGIONS: usize = 65530;
/// The nodes that one change to a tree of regions may add.
pub const TREE_GROWTH_BYTES: usize = 8192;

pub struct Space {
    pub id: SpaceId,
    pub regions: Regions,
    /// Mapped frames other than the zero frame.
    pub resident: u64,
    /// From the first program break to the present one.
    pub heap: Range<u64>,
    /// Which published range was last replaced.
    pub turn: usize,
}

/// A space that the core is kept out of, with what it takes to change it.
pub struct Editor<'a> {
    pub space: &'a mut Space,
    pub frames: &'a mut FramePool,
    pub objects: &'a mut Objects,
    pub published: Published,
}

impl Editor<'_> {
    /// Checks that there may be more regions.
    pub fn reserve_regions(&self) -> Result<()> {
        if self.space.regions.count() >= MAX_REGIONS {
            return Err(Errno::ENOMEM);
        }
        reserve_heap(TREE_GROWTH_BYTES)
    }

    /// Empties the page tables in a range, and leaves its regions.
    pub fn discard(&mut self, range: Range<u64>) -> Result<()> {
        kernel::unmap(self.space.id, range, |frames| {
            self.space.resident -= self.frames.release(frames);
        })
    }

    /// Removes the regions in a range whose page tables are empty.
    pub fn forget(&mut self, range: Range<u64>) {
        self.cut(range.clone());
        self.published.update(&self.space.regions, range);
    }

    fn cut(&mut self, range: Range<u64>) {
        let id = self.space.id;
        self.space.regions.remove(range, |part| self.objects.end_use(id, &part, self.frames));
    }

    pub fn unmap(&mut self, range: Range<u64>) -> Result<()> {
        let Some(first) = self.space.regions.overlapping(range.clone()).next() else {
            return Ok(());
        };
        if first.start < range.start && range.end < first.end {
            self.reserve_regions()?;
        }
        self.discard(range.clone())?;
        self.forget(range);
        Ok(())
    }

    /// Adds a region where there is none.
    pub fn insert(&mut self, region: Region) {
        self.objects.add_use(self.space.id, &region);
        self.place(region);
    }

    /// Adds a region in place of whatever is there.
    pub fn replace(&mut self, region: Region) -> Result<()> {
        if self.space.regions.is_free(region.range()) {
            self.insert(region);
            return Ok(());
        }
        self.discard(region.range())?;
        // First, in case what it replaces is its object's last mapping.
        self.objects.add_use(self.space.id, &region);
        self.cut(region.range());
        self.place(region);
        Ok(())
    }

    /// Gives a part of a region new access or traits.
    pub fn amend(&mut self, part: Region) -> Result<()> {
        if self.space.regions.find(part.start).is_some_and(|whole| whole.len() != part.len()) {
            self.reserve_regions()?;
        }
        self.space.regions.remove(part.range(), drop);
        self.place(part);
        Ok(())
    }

    fn place(&mut self, region: Region) {
        self.space.regions.insert(region);
        self.published.update(&self.space.regions, region.range());
    }
}
