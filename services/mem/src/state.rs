//! All that mem knows, and the changes that involve more than one space.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::abi::call::Slot;
use tessera_runtime::abi::layout::USER_END;
use tessera_runtime::{Errno, Instant, SpaceId};

use crate::frames::FramePool;
use crate::limits::{Ledger, Overcommit};
use crate::objects::Objects;
use crate::oom::Doomed;
use crate::paging::{self, Published};
use crate::regions::{Region, Regions, Traits};
use crate::space::{Editor, Space, TREE_GROWTH_BYTES};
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
    /// By id.
    spaces: Vec<Option<Box<Space>>>,
}

/// What [`State::evict`] does with the private copies of the pages that go.
#[derive(Clone, Copy, PartialEq)]
pub enum Copies {
    Keep,
    Discard,
}

#[inline]
fn lookup(spaces: &mut [Option<Box<Space>>], id: SpaceId) -> Result<&mut Space> {
    let space = spaces.get_mut(id.index()).and_then(Option::as_deref_mut);
    space.filter(|space| space.id == id).ok_or(Errno::ESRCH)
}

impl State {
    pub fn new(borrower: Option<Slot>) -> Self {
        Self {
            frames: FramePool::new(borrower),
            objects: Objects::default(),
            ledger: Ledger::new(),
            releases: 0,
            next_relief: Instant(0),
            kills: 0,
            doomed: None,
            spaces: Vec::new(),
        }
    }

    pub fn spaces(&self) -> impl Iterator<Item = &Space> {
        self.spaces_after(None)
    }

    pub fn spaces_after(&self, id: Option<SpaceId>) -> impl Iterator<Item = &Space> {
        self.spaces.iter().skip(id.map_or(0, |id| id.index() + 1)).flatten().map(Box::as_ref)
    }

    pub fn space(&self, id: SpaceId) -> Option<&Space> {
        self.spaces.get(id.index())?.as_deref().filter(|space| space.id == id)
    }

    /// For looking at a space's regions, which the core does not change.
    pub fn regions(&mut self, id: SpaceId) -> Result<&Regions> {
        Ok(&lookup(&mut self.spaces, id)?.regions)
    }

    /// Stops the core from paging a space, and catches up with what it has done.
    pub fn edit(&mut self, id: SpaceId) -> Result<Editor<'_>> {
        lookup(&mut self.spaces, id)?;
        let published = Published::lock(id);
        paging::drain_logs(|filled, frame| {
            if let Ok(space) = lookup(&mut self.spaces, filled) {
                space.resident += 1;
                space.bill.spend(frame, &mut self.frames);
            }
        });
        let Self { frames, objects, ledger, spaces, .. } = self;
        let space = lookup(spaces, id)?;
        Ok(Editor { space, frames, objects, ledger, published, unfilled: None, permit: None })
    }

    /// Gives a new space its id.
    pub fn create(&mut self, mut space: Box<Space>) -> Result<SpaceId> {
        space.regions.iter().try_for_each(|region| self.objects.reserve_use(region))?;
        let id = kernel::create_space()?;
        let len = self.spaces.len().max(id.index() + 1);
        if self.spaces.try_reserve(len - self.spaces.len()).is_err() {
            kernel::destroy_space(id)?;
            return Err(Errno::ENOMEM);
        }
        self.spaces.resize_with(len, || None);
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
        self.spaces[id.index()] = Some(space);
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
        kernel::destroy_space(id)?;
        self.spaces[id.index()] = None;
        self.note_release(id);
        Ok(peak)
    }

    pub fn fork(&mut self, parent: SpaceId) -> Result<SpaceId> {
        let original = lookup(&mut self.spaces, parent)?;
        let (count, reserved) = (original.regions.count(), original.regions.totals().reserved);
        if self.ledger.overcommit == Overcommit::Never {
            self.ledger.check_promise(reserved, &self.frames, &self.objects)?;
        }
        self.ledger.admit_regions(0, count, TREE_GROWTH_BYTES + count * 4 * size_of::<Region>())?;
        let child = Box::new(original.offspring());
        let child = self.create(child)?;
        match self.edit(parent).and_then(|mut editor| editor.share_private_pages(child)) {
            Ok(shared) => {
                let child = lookup(&mut self.spaces, child)?;
                child.resident = shared;
                if child.bill.is_open() {
                    child.update_bill();
                }
            }
            Err(errno) => {
                // The count of what it got is lost, and is about to be of no use.
                lookup(&mut self.spaces, child)?.resident = u64::MAX;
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
