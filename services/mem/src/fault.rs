//! Page faults: zero fill, copy-on-write, and mapping an object's pages.

use core::ops::Range;
use core::slice;

use tessera_interfaces::Result;
use tessera_interfaces::memory::{
    FAULT_DENIED, FAULT_NO_DATA, FAULT_NO_MEMORY, FAULT_UNMAPPED, PageFaults,
};
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::{Access, Errno, Frame, SpaceId, account};

use crate::objects::Object;
use crate::regions::{Region, Traits};
use crate::space::Editor;
use crate::state::State;
use crate::tracking::Permit;
use crate::{Mem, PAGE, kernel, paging};

/// A fault on an object maps the cached pages of an aligned window this long.
const WINDOW_PAGES: u64 = 16;
/// How many pages of anonymous memory are populated at once.
const FILL_PAGES: usize = 64;
/// How many pages fs is asked for at once.
const FETCH_PAGES: usize = 64;

/// Why a page could not be made present.
pub enum Miss {
    Failed(Errno),
    /// fs has the page, and must be asked with no lock held.
    Fetch {
        object: ObjectId,
        page: u64,
        /// Its neighbours are of no interest.
        alone: bool,
    },
    /// Likewise, fs must hear of a store first.
    Dirty {
        object: ObjectId,
        page: u64,
    },
}

impl From<Errno> for Miss {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}

pub type Attempt<T> = core::result::Result<T, Miss>;

impl PageFaults for Mem {
    fn fault(&self, space: SpaceId, address: u64, access: Access, cpu: u32) -> Result<()> {
        if self.local.resupply(space, cpu).is_some() {
            return Ok(());
        }
        let served = self.with_pages(space, |editor| {
            editor.bill_caller();
            let region = editor.reach(address, access)?;
            editor.make_present(&region, address, access)?;
            if region.is_writable_anonymous() {
                editor.published.insist(&region, &mut editor.space.turn);
                editor.renew_allowance();
                // If memory is short the PCache stays low, and faults come here.
                if let Some(mut stash) = self.local.lanes.lock(cpu) {
                    paging::refill(cpu, |into| {
                        let stashed = stash.take_zeroed(into);
                        editor
                            .frames
                            .allocate_ahead(&mut into[stashed..])
                            .map_or(stashed, |()| into.len())
                    });
                }
            }
            Ok(())
        });
        served.map_err(|errno| match errno {
            FAULT_DENIED | FAULT_NO_DATA | FAULT_NO_MEMORY | Errno::EINTR => errno,
            _ => FAULT_UNMAPPED,
        })
    }

    fn relieve(&self) -> Result<()> {
        self.free_a_chunk()
    }
}

impl Mem {
    /// Runs `attempt` until it no longer lacks memory or a page that fs has. Anything may change in
    /// between.
    #[inline]
    pub(crate) fn with_pages<R>(
        &self,
        space: SpaceId,
        mut attempt: impl FnMut(&mut Editor) -> Attempt<R>,
    ) -> Result<R> {
        let (mut permit, mut tries) = (None, 0);
        loop {
            let mut state = self.state.lock();
            let mut editor = state.edit(space)?;
            editor.permit = permit;
            editor.space.is_paid_for |= account::budget() != account::BudgetId::ROOT;
            let outcome = attempt(&mut editor);
            drop(editor);
            match outcome {
                Ok(result) => return Ok(result),
                Err(miss) => permit = self.make_up_for(miss, space, &mut tries, state)?,
            }
        }
    }

    /// Unlocks, and gets what an attempt lacked.
    #[inline(never)]
    fn make_up_for(
        &self,
        miss: Miss,
        space: SpaceId,
        tries: &mut u32,
        mut state: MutexGuard<'_, State>,
    ) -> Result<Option<Permit>> {
        let (releases, cached) = (state.releases, state.frames.reclaimable());
        let loans = state.frames.loans();
        let outcome = match miss {
            Miss::Failed(errno) => {
                drop(state);
                Err(errno)
            }
            Miss::Fetch { object, page, alone } => {
                let Object { key, generation, .. } = *state.objects.get(object)?;
                drop(state);
                self.fetch(
                    object,
                    key,
                    generation,
                    page..page + if alone { 1 } else { FETCH_PAGES as u64 },
                )
            }
            Miss::Dirty { object, page } => {
                let Object { key, generation, .. } = *state.objects.get(object)?;
                drop(state);
                return self.ask_permit(object, key, Permit { generation, page }).map(Some);
            }
        };
        match outcome {
            Err(FAULT_NO_MEMORY) if account::take_refusal() => {
                self.fit(account::budget(), PAGE).map(|()| None)
            }
            Err(FAULT_NO_MEMORY) if self.reclaim() => Ok(None),
            // Another thread may have reclaimed all that there was.
            Err(FAULT_NO_MEMORY) if self.state.lock().frames.reclaimable() < cached => Ok(None),
            Err(FAULT_NO_MEMORY) if kernel::trim() == Ok(true) => Ok(None),
            Err(FAULT_NO_MEMORY) if self.ask_containers(loans, *tries) => {
                *tries += 1;
                Ok(None)
            }
            Err(FAULT_NO_MEMORY) => self.make_room(space, releases).map(|()| None),
            outcome => outcome.map(|()| None),
        }
    }

    /// Has fs free some frames. Returns whether it did.
    pub(crate) fn reclaim(&self) -> bool {
        self.pager.reclaim() == Ok(true)
    }

    /// Copies part of fs's index into an object's, unless the object loses pages meanwhile.
    #[inline(never)]
    fn fetch(&self, id: ObjectId, key: u64, generation: u64, pages: Range<u64>) -> Result<()> {
        let (mut frames, page) = ([Frame::NONE; FETCH_PAGES], pages.start);
        let answer = self.pager.pages(key, page, &mut frames[..(pages.end - page) as usize]);
        let state = &mut *self.state.lock();
        let Ok(object) = state.objects.get(id) else { return Ok(()) };
        if object.generation != generation || object.users.is_empty() {
            return Ok(());
        }
        let count = answer.map_err(|e| if e == Errno::ENOMEM { e } else { FAULT_NO_DATA })?;
        let frames = &frames[..count.min(FETCH_PAGES)];
        let is_held = |&frame: &Frame| frame == Frame::NONE || state.frames.is_held_by_fs(frame);
        if frames.first().is_none_or(|&frame| frame == Frame::NONE) || !frames.iter().all(is_held) {
            return Err(FAULT_NO_DATA);
        }
        object.index.reserve(page, frames.len())?;
        object.index.fill(page, frames, |frame| _ = state.frames.retain(&[frame]));
        Ok(())
    }

    /// Faults in a range. With no `access`, each region gets the one that saves it the most faults.
    pub(crate) fn populate(
        &self,
        space: SpaceId,
        mut range: Range<u64>,
        access: Option<Access>,
    ) -> Result<()> {
        while !range.is_empty() {
            range.start = self.with_pages(space, |editor| {
                let region = editor.permit(range.start, access.unwrap_or(Access::READ))?;
                let copies = region.access.contains(Access::WRITE) && !region.is_shared();
                let access = access.unwrap_or(if copies { Access::WRITE } else { Access::READ });
                let filled = editor.fill(&region.clipped(&range), access);
                if filled > range.start {
                    Ok(filled)
                } else {
                    editor.make_present(&region, range.start, access)
                }
            })?;
        }
        Ok(())
    }
}

impl Editor<'_> {
    /// The region that allows this access.
    #[inline]
    pub fn permit(&self, address: u64, access: Access) -> Result<Region> {
        let region = self.space.regions.find(address).ok_or(FAULT_UNMAPPED)?;
        if region.granted().contains(access) { Ok(*region) } else { Err(FAULT_DENIED) }
    }

    /// As [`permit`](Self::permit), for an access that makes a stack grow.
    #[inline]
    pub fn reach(&mut self, address: u64, access: Access) -> Result<Region> {
        match self.permit(address, access) {
            Err(FAULT_UNMAPPED) => {
                self.grow_stack(address).and_then(|()| self.permit(address, access))
            }
            found => found,
        }
    }

    /// Gives the first pages of an empty, anonymous part their frames at once, if it can. Returns
    /// the first address that may not be present.
    fn fill(&mut self, part: &Region, access: Access) -> u64 {
        let mut frames = [Frame::NONE; FILL_PAGES];
        let frames = &mut frames[..FILL_PAGES.min((part.len() / PAGE) as usize)];
        let suits = part.object.is_none()
            && access == Access::WRITE
            && kernel::query(self.space.id, part.start).is_ok_and(|(old, _)| old == Frame::NONE);
        if !suits || self.frames.allocate_zeroed(frames).is_err() {
            return part.start;
        }
        let mapped =
            kernel::map(self.space.id, part.start, frames, part.granted(), false).unwrap_or(0);
        for (_, &spare) in frames.iter().enumerate().filter(|(index, _)| mapped >> index & 1 == 0) {
            self.frames.release(&[spare]);
        }
        self.space.resident += u64::from(mapped.count_ones());
        part.start + u64::from(mapped.trailing_ones()) * PAGE
    }

    /// Maps the page at `address` for an access that its region allows. Returns the next address
    /// that may not be present.
    pub fn make_present(&mut self, region: &Region, address: u64, access: Access) -> Attempt<u64> {
        let address = address & !(PAGE - 1);
        let writing = access.contains(Access::WRITE);
        if let (Some(object), false) = (region.object, writing) {
            return self.map_window(region, object, address);
        }
        let (old, allowed) = kernel::query(self.space.id, address)?;
        let present = old != Frame::NONE;
        match region.object {
            _ if present && allowed.contains(access) => {}
            Some(object) if region.is_shared() && self.objects.get(object)?.tracked => {
                self.map_for_stores(region, object, address)?;
            }
            None if !writing => {
                let frame = if present { old } else { self.frames.zero() };
                self.map_page(address, frame, region.granted() - Access::WRITE)?;
            }
            _ if present && (region.is_shared() || self.frames.is_exclusive(old)) => {
                self.map_page(address, old, region.granted())?;
            }
            None if !present || old == self.frames.zero() => {
                self.map_copy(region, address, old, Frame::NONE, 0)?;
            }
            Some(object) if region.is_shared() => return self.map_window(region, object, address),
            Some(object) if !present => {
                let source = self.object_page(region, object, region.offset_of(address) / PAGE)?;
                self.map_copy(region, address, old, source, PAGE_SIZE)?;
            }
            _ => self.map_copy(region, address, old, old, PAGE_SIZE)?,
        }
        Ok(address + PAGE)
    }

    /// Gives a private file mapping its own copy of a page, with zeros from `address` on.
    pub fn clear_rest_of_page(&mut self, address: u64) -> Attempt<()> {
        let region = self.permit(address, Access::empty())?;
        let (object, kept) = (region.object.ok_or(Errno::EINVAL)?, address % PAGE);
        let source = self.object_page(&region, object, region.offset_of(address) / PAGE)?;
        let (old, _) = kernel::query(self.space.id, address - kept)?;
        Ok(self.map_copy(&region, address - kept, old, source, kept as usize)?)
    }

    pub fn map_page(&mut self, address: u64, frame: Frame, access: Access) -> Result<()> {
        let mapped = kernel::map(self.space.id, address, &[frame], access, true)?;
        if mapped == 0 { Err(FAULT_NO_MEMORY) } else { Ok(()) }
    }

    /// Replaces `old`, if it is a frame, with a new one: `len` bytes of `source`, and then zeros.
    pub fn map_copy(
        &mut self,
        region: &Region,
        address: u64,
        old: Frame,
        source: Frame,
        len: usize,
    ) -> Result<()> {
        let mut new = Frame::NONE;
        let into = slice::from_mut(&mut new);
        if len < PAGE_SIZE {
            self.frames.allocate_zeroed(into)
        } else {
            self.frames.allocate(into)
        }?;
        let mapped = if len == 0 || kernel::copy_frame(new, source, len) == len {
            self.map_page(address, new, region.granted())
        } else {
            Err(FAULT_NO_DATA)
        };
        mapped.inspect_err(|_| _ = self.frames.release(&[new]))?;
        self.space.resident += 1;
        if old != Frame::NONE {
            self.space.resident -= self.frames.release(&[old]);
        }
        self.space.regions.note_private_pages(region);
        Ok(())
    }

    pub fn object_page(&mut self, region: &Region, id: ObjectId, page: u64) -> Attempt<Frame> {
        let (object, mut frame) = (self.objects.get(id)?, [Frame::NONE]);
        if page >= object.pages() {
            return Err(FAULT_NO_DATA.into());
        }
        object.index.read(page, &mut frame);
        if frame == [Frame::NONE] {
            if object.is_paged_by_fs() {
                return Err(Miss::Fetch { object: id, page, alone: region.has(Traits::RANDOM) });
            }
            object.fill_holes(page, &mut frame, self.frames)?;
        }
        Ok(frame[0])
    }

    /// Maps the object's own page at `address`, and those around it that are in its index.
    fn map_window(&mut self, region: &Region, id: ObjectId, address: u64) -> Attempt<u64> {
        let base = address & !(WINDOW_PAGES * PAGE - 1);
        let window = region.clipped(&(base..base + WINDOW_PAGES * PAGE));
        let (object, first) = (self.objects.get(id)?, window.offset / PAGE);
        let count = (window.len() / PAGE).min(object.pages().saturating_sub(first));
        let mut frames = [Frame::NONE; WINDOW_PAGES as usize];
        let frames = &mut frames[..count as usize];
        object.index.read(first, frames);
        let takes_stores = region.is_shared() && !object.tracked;
        let wanted = ((address - window.start) / PAGE) as usize;
        if *frames.get(wanted).ok_or(FAULT_NO_DATA)? == Frame::NONE {
            frames[wanted] = self.object_page(region, id, first + wanted as u64)?;
        }
        let access = if takes_stores { region.granted() } else { region.granted() - Access::WRITE };
        let mapped = kernel::map(self.space.id, window.start, frames, access, false)?;
        if mapped == (1 << count) - 1 {
            self.space.resident += self.frames.retain(frames);
            return Ok(window.start + count * PAGE);
        }
        for (_, frame) in frames.iter().enumerate().filter(|(index, _)| mapped >> index & 1 == 1) {
            self.space.resident += self.frames.retain(slice::from_ref(frame));
        }
        let cached = frames[wanted..].iter().take_while(|&&frame| frame != Frame::NONE).count();
        Ok(address + cached as u64 * PAGE)
    }
}
