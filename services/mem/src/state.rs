//! All that mem knows, and the changes that involve more than one space.

use alloc::boxed::Box;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::memory::Tunable;
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::abi::call::Slot;
use tessera_runtime::abi::layout::USER_END;
use tessera_runtime::{Instant, SpaceId};

use crate::frames::{FramePool, Lanes};
use crate::limits::{Ledger, Overcommit};
use crate::local::Local;
use crate::objects::Objects;
use crate::oom::Doomed;
use crate::paging::{self, Published};
use crate::regions::{Region, Regions, Traits};
use crate::space::{Editor, Space, TREE_GROWTH_BYTES};
use crate::spaces::{Locked, Spaces};
use crate::{PAGE, kernel};

pub const EVERYTHING: Range<u64> = 0..USER_END;

pub struct State {
    pub frames: FramePool,
    pub objects: Objects,
    pub ledger: Ledger,
    /// How many spaces have given their memory back, and how many were killed for it.
    pub releases: u64,
    pub kills: u64,
    pub doomed: Option<Doomed>,
    /// When driver containers may be asked for memory again.
    pub next_relief: Instant,
    pub local: &'static Local,
}

/// What [`State::evict`] does with the private copies of the pages that go.
#[derive(Clone, Copy, PartialEq)]
pub enum Copies {
    Keep,
    Discard,
}

/// A locked space's regions.
pub struct RegionsOf<'a>(Locked<'a>);

impl core::ops::Deref for RegionsOf<'_> {
    type Target = Regions;

    fn deref(&self) -> &Regions {
        &self.0.regions
    }
}

impl State {
    pub fn new(borrower: Option<Slot>) -> Self {
        let (spaces, lanes, ledger) = (Spaces::new(), Lanes::new(), Ledger::new());
        let most_regions = ledger.regions_per_space.into();
        let local = Box::leak(Box::new(Local { spaces, lanes, most_regions }));
        Self {
            frames: FramePool::new(borrower, &local.lanes),
            objects: Objects::default(),
            ledger,
            releases: 0,
            next_relief: Instant(0),
            kills: 0,
            doomed: None,
            local,
        }
    }

    pub fn spaces(&self) -> impl Iterator<Item = Locked<'_>> {
        self.spaces_after(None)
    }

    pub fn spaces_after(&self, id: Option<SpaceId>) -> impl Iterator<Item = Locked<'_>> {
        self.local.spaces.from(id.map_or(0, |id| id.index() + 1))
    }

    pub fn space(&self, id: SpaceId) -> Option<Locked<'_>> {
        self.local.spaces.lock(id).ok()
    }

    /// For looking at a space's regions, which the core does not change.
    pub fn regions(&mut self, id: SpaceId) -> Result<RegionsOf<'_>> {
        self.local.spaces.lock(id).map(RegionsOf)
    }

    /// Has the ledger take in what has been mapped and unmapped without it.
    pub fn update_ledger(&mut self) {
        self.local.spaces.from(0).for_each(|mut space| space.enter_in(&mut self.ledger));
    }

    pub fn tune(&mut self, which: Tunable, value: u64) -> Result<()> {
        self.ledger.tune(which, value)?;
        let is_strict = self.ledger.overcommit == Overcommit::Never;
        self.local
            .most_regions
            .store(if is_strict { 0 } else { self.ledger.regions_per_space }, Relaxed);
        self.update_ledger();
        Ok(())
    }

    /// Stops the core from paging a space, and catches up with what it has done.
    pub fn edit(&mut self, id: SpaceId) -> Result<Editor<'_>> {
        self.local.spaces.lock(id).map(|space| self.editor(space))
    }

    fn editor(&mut self, mut space: Locked<'static>) -> Editor<'_> {
        let published = Published::lock(space.id);
        for cpu in paging::cpus().filter(|&cpu| paging::has_logged(cpu)) {
            self.drain(cpu, &mut space);
        }
        space.catch_up();
        let Self { frames, objects, ledger, .. } = self;
        Editor { space, frames, objects, ledger, published, unfilled: None, permit: None }
    }

    /// Empties a core's OPLog. The caller holds the lock of `own`.
    fn drain(&mut self, cpu: u32, own: &mut Space) {
        let (_lane, spaces) = (self.local.lanes.lock(cpu), &self.local.spaces);
        paging::drain_log(cpu, |filled, frame| {
            let mut add = |space: &mut Space| {
                space.resident = space.resident.wrapping_add(1);
                space.bill.spend(frame, &mut self.frames);
            };
            match spaces.slot(filled.index()) {
                _ if filled == own.id => add(own),
                // An entry that has been scribbled on may name a space that has gone.
                _ if filled.index() == own.id.index() => {}
                Some(slot) if slot.is_billed.load(Relaxed) => {
                    spaces.lock(filled).into_iter().for_each(|mut space| add(&mut space));
                }
                Some(slot) => _ = slot.filled.fetch_add(1, Relaxed),
                None => {}
            }
            true
        });
    }

    /// Gives a new space its id.
    pub fn create(&mut self, mut space: Box<Space>) -> Result<SpaceId> {
        space.regions.iter().try_for_each(|region| self.objects.reserve_use(region))?;
        let id = kernel::create_space()?;
        space.id = id;
        space.enter_in(&mut self.ledger);
        space.regions.iter().for_each(|region| self.objects.add_use(id, region));
        let published = Published::lock(id);
        if space.bill_caller() {
            published.allow_only(0);
        } else {
            published.allow_freely(self.frames.zero());
        }
        published.update(&space.regions, EVERYTHING);
        drop(published);
        self.local.spaces.insert(space);
        Ok(id)
    }

    /// Returns its peak of resident pages.
    pub fn release(&mut self, id: SpaceId) -> Result<u64> {
        let mut editor = self.edit(id)?;
        editor.discard(EVERYTHING)?;
        for region in core::mem::replace(&mut editor.space.regions, Regions::new()).iter() {
            editor.objects.end_use(id, region, editor.frames);
        }
        editor.publish(EVERYTHING);
        let peak = editor.space.peak_resident;
        drop(editor);
        let space = self.local.spaces.lock(id)?;
        kernel::destroy_space(id)?;
        space.remove();
        self.note_release(id);
        Ok(peak)
    }

    pub fn fork(&mut self, parent: SpaceId) -> Result<SpaceId> {
        let original = self.local.spaces.lock(parent)?;
        let (count, reserved) = (original.regions.count(), original.regions.totals().reserved);
        if self.ledger.overcommit == Overcommit::Never {
            self.ledger.check_promise(reserved, &self.frames, &self.objects)?;
        }
        self.ledger.admit_regions(0, count, TREE_GROWTH_BYTES + count * 4 * size_of::<Region>())?;
        let child = Box::new(original.offspring());
        let child = self.create(child)?;
        // The parent stays locked from the copy of its regions to that of its pages.
        let shared = self.editor(original).share_private_pages(child);
        match shared {
            Ok(shared) => {
                let mut child = self.local.spaces.lock(child)?;
                child.resident = shared;
                if child.bill.is_open() {
                    child.update_bill();
                }
            }
            Err(errno) => {
                // The count of what it got is lost, and is about to be of no use.
                self.local.spaces.lock(child)?.resident = i64::MAX as u64;
                self.release(child)?;
                return Err(errno);
            }
        }
        Ok(child)
    }

    /// Takes pages out of an object's index and out of every mapping.
    pub fn evict(&mut self, id: ObjectId, pages: Range<u64>, copies: Copies) -> Result<()> {
        self.objects.get(id)?.generation = self.objects.new_generation();
        for user in 0..self.objects.get(id)?.users.len() {
            let (space, _) = self.objects.get(id)?.users[user];
            self.edit(space)?.evict(id, &pages, copies)?;
        }
        self.objects.get(id)?.drop_pages(pages, &mut self.frames);
        Ok(())
    }
}

impl Editor<'_> {
    /// Gives `child` the pages that it could not get again by faulting, and returns how many. The
    /// rest it faults in if it ever needs them, which costs less than copying and unmapping them all.
    fn share_private_pages(&mut self, child: SpaceId) -> Result<u64> {
        let deciding = Traits::PRIVATE_PAGES | Traits::DONT_FORK | Traits::WIPE_ON_FORK;
        let wanted = |region: &&Region| region.traits & deciding == Traits::PRIVATE_PAGES;
        let (mut regions, mut shared) = (self.space.regions.iter(), 0);
        while let Some(first) = regions.find(wanted) {
            let last = regions.by_ref().take_while(wanted).last().unwrap_or(first);
            kernel::share(self.space.id, child, first.start..last.end, true, |frames| {
                shared += self.frames.retain(frames);
            })?;
        }
        Ok(shared)
    }

    fn evict(&mut self, id: ObjectId, pages: &Range<u64>, copies: Copies) -> Result<()> {
        self.space.note_peaks();
        let Space { id: space, regions, resident, .. } = &mut *self.space;
        let index = &self.objects.get(id)?.index;
        let mut discard =
            |range| kernel::unmap(*space, range, |frames| *resident -= self.frames.release(frames));
        let mappings = regions.iter().filter(|region| region.object == Some(id));
        for part in mappings.filter_map(|region| region.showing(pages)) {
            if copies == Copies::Discard || !part.traits.contains(Traits::PRIVATE_PAGES) {
                discard(part.range())?;
                continue;
            }
            for (page, frame) in index.iter(part.offset / PAGE..part.offset_of(part.end) / PAGE) {
                let address = part.start + (page * PAGE - part.offset);
                if kernel::query(*space, address)?.0 == frame {
                    discard(address..address + PAGE)?;
                }
            }
        }
        Ok(())
    }
}
