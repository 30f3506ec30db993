//! One address space, and the changes that keep its regions, page tables and token in step.

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::memory::Settings;
use tessera_runtime::{Errno, SpaceId};

use crate::bill::Bill;
use crate::frames::FramePool;
use crate::kernel;
use crate::limits::Ledger;
use crate::objects::Objects;
use crate::paging::Published;
use crate::regions::{Region, Regions, Traits};
use crate::spaces::Locked;
use crate::tracking::Permit;

/// The nodes that one change to a tree of regions may add.
pub const TREE_GROWTH_BYTES: usize = 8192;

pub struct Space {
    pub id: SpaceId,
    pub regions: Regions,
    /// Mapped frames other than the zero frame. Outside an [`Editor`] it lacks those in OPLogs, and so may
    /// have wrapped below 0.
    pub resident: u64,
    /// From the first program break to the present one.
    pub heap: Range<u64>,
    /// Which published range was last replaced.
    pub turn: usize,
    pub settings: Settings,
    /// The end of the first thread's stack.
    pub stack_end: u64,
    /// The locks that `MCL_FUTURE` gives new regions.
    pub new_traits: Traits,
    /// Whoever last locked something was exempt from `RLIMIT_MEMLOCK`.
    pub locks_freely: bool,
    pub has_seals: bool,
    /// In pages and in bytes. Each catches up only before the present value falls.
    pub peak_resident: u64,
    pub peak_mapped: u64,
    pub bill: Bill,
    /// A budget pays, or has paid, for some of its frames.
    pub is_paid_for: bool,
    /// Its share of the ledger's regions and reserved bytes.
    pub entered: (usize, u64),
}

impl Space {
    /// One with no pages, and no id yet.
    pub fn new(regions: Regions, heap: Range<u64>) -> Self {
        Self {
            id: SpaceId(0),
            regions,
            resident: 0,
            heap,
            turn: 0,
            settings: Settings::USUAL,
            stack_end: 0,
            new_traits: Traits::empty(),
            locks_freely: false,
            has_seals: false,
            peak_resident: 0,
            peak_mapped: 0,
            bill: Bill::default(),
            is_paid_for: false,
            entered: (0, 0),
        }
    }

    /// The child of a fork, which inherits no locks.
    pub fn offspring(&self) -> Self {
        let mut regions = self.regions.clone();
        for region in self.regions.iter().filter(|r| r.has(Traits::DONT_FORK | Traits::LOCKED)) {
            regions.remove(region.range(), drop);
            if !region.has(Traits::DONT_FORK) {
                regions.insert(region.with(Traits::LOCKS, Traits::empty()));
            }
        }
        let Self { settings, stack_end, has_seals, is_paid_for, .. } = *self;
        Self {
            settings,
            stack_end,
            has_seals,
            is_paid_for,
            ..Self::new(regions, self.heap.clone())
        }
    }

    /// Brings the ledger up to date with its regions.
    #[inline]
    pub fn enter_in(&mut self, ledger: &mut Ledger) {
        let now = (self.regions.count(), self.regions.totals().reserved);
        let before = core::mem::replace(&mut self.entered, now);
        ledger.regions = ledger.regions + now.0 - before.0;
        ledger.reserved = ledger.reserved + now.1 - before.1;
    }

    #[inline]
    pub fn note_peaks(&mut self) {
        self.peak_resident = (self.peak_resident as i64).max(self.resident as i64) as u64;
        self.peak_mapped = self.peak_mapped.max(self.regions.totals().mapped);
    }
}

/// A space that the core is kept out of, with what it takes to change it.
pub struct Editor<'a> {
    /// First, so that the token is unlocked before the space is.
    pub published: Published,
    pub space: Locked<'static>,
    pub frames: &'a mut FramePool,
    pub objects: &'a mut Objects,
    pub ledger: &'a mut Ledger,
    /// Spans the locked regions that it has placed, whose pages may be missing.
    pub unfilled: Option<Range<u64>>,
    pub permit: Option<Permit>,
}

impl Drop for Editor<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.space.bill.is_open() {
            self.space.update_bill();
        }
        self.space.publish_billing();
    }
}

impl Editor<'_> {
    /// Checks that there may be more regions.
    pub fn reserve_regions(&self) -> Result<()> {
        let count = self.space.regions.count();
        if count >= self.ledger.regions_per_space {
            return Err(Errno::ENOMEM);
        }
        self.ledger.admit_regions(count, 1, TREE_GROWTH_BYTES)
    }

    /// Empties the page tables in a range, and leaves its regions.
    pub fn discard(&mut self, range: Range<u64>) -> Result<()> {
        self.space.note_peaks();
        kernel::unmap(self.space.id, range, |frames| {
            self.space.resident -= self.frames.release(frames);
        })
    }

    /// Removes the regions in a range whose page tables are empty.
    pub fn forget(&mut self, range: Range<u64>) {
        self.cut(range.clone());
        self.publish(range);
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
        self.check_unsealed(range.clone())?;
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
        self.check_unsealed(region.range())?;
        self.discard(region.range())?;
        // First, in case what it replaces is its object's last mapping.
        self.objects.add_use(self.space.id, &region);
        self.cut(region.range());
        self.place(region);
        Ok(())
    }

    /// Gives a part of a region new access or traits.
    pub fn amend(&mut self, part: Region) -> Result<()> {
        match self.space.regions.find(part.start) {
            Some(whole) if whole.clipped(&part.range()) == part => return Ok(()),
            Some(whole) if whole.len() != part.len() => self.reserve_regions()?,
            _ => {}
        }
        self.space.regions.remove(part.range(), drop);
        self.place(part);
        Ok(())
    }

    /// Replaces the traits in `mask`. Like Linux, it stops at a hole and leaves what came before changed.
    pub fn set_traits(
        &mut self,
        mut range: Range<u64>,
        mask: Traits,
        traits: Traits,
    ) -> Result<()> {
        while !range.is_empty() {
            let part = self.space.regions.find(range.start).ok_or(Errno::ENOMEM)?.clipped(&range);
            self.amend(part.with(mask, traits))?;
            range.start = part.end;
        }
        Ok(())
    }

    fn place(&mut self, region: Region) {
        self.space.regions.insert(region);
        if region.wants_filling() {
            let Range { start, end } = self.unfilled.take().unwrap_or(region.range());
            self.unfilled = Some(start.min(region.start)..end.max(region.end));
        }
        self.publish(region.range());
    }

    pub fn publish(&mut self, changed: Range<u64>) {
        self.space.enter_in(self.ledger);
        self.published.update(&self.space.regions, changed);
    }
}
