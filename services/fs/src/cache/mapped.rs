//! Pages that mem maps.
//!
//! mem maps them read-only. A store faults, and mem calls [`CachedFile::allow_stores`] before it lets
//! it through. Write-back takes the access away again first.

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::{Errno, Frame};

use super::group::{GROUP, GROUP_PAGES, PAGE, cover, numbers, page_mask, runs, slots, within};
use super::state::{Locked, State};
use super::write::Grant;
use super::{CachedFile, EVERYTHING};

/// The file's pages from the first to the last in a group's mask, and the mask of those.
fn span(number: u64, pages: u64) -> (Range<u64>, u64) {
    let (below, above) = (pages.trailing_zeros(), pages.leading_zeros());
    let base = number * GROUP_PAGES as u64;
    let range = base + u64::from(below) / 4..base + u64::from(64 - above) / 4;
    (range, u64::MAX << below & u64::MAX >> above)
}

impl CachedFile {
    pub(super) fn tracked_object(&self) -> Result<ObjectId> {
        let mut state = self.state.lock();
        if let Some(object) = state.object {
            return Ok(object);
        }
        let object = self.store.cache.frames.object_create_tracked(self.key, state.size)?;
        Ok(*state.object.insert(object))
    }

    /// As `Data::pages`. If there is room for only one, no others are read.
    pub(super) fn frames_to_map(&self, page: u64, into: &mut [Frame]) -> Result<usize> {
        let (mut state, mut waited) = (self.state.lock(), false);
        let count = loop {
            let count = state.size.div_ceil(PAGE).saturating_sub(page).min(into.len() as u64);
            if count == 0 || state.has(page, |group| group.present) {
                break count;
            }
            let window =
                if into.len() == 1 { page..page + 1 } else { self.fault_window(&state, page) };
            self.load(&mut state, page, window)?;
            waited = true;
        };
        self.store.cache.figures.major_faults.add(waited.into());
        if count == 0 {
            return Ok(0);
        }
        into.fill(Frame::NONE);
        let bytes = page * PAGE..(page + count) * PAGE;
        for (&number, group) in state.groups.range_mut(numbers(&bytes)) {
            let pages = group.present & cover(within(number, &bytes), PAGE);
            (group.mapped, group.used) = (group.mapped | pages, true);
            for slot in slots(pages) {
                into[(number * GROUP_PAGES as u64 + slot as u64 - page) as usize] =
                    group.frames[slot];
            }
        }
        Ok(count as usize)
    }

    /// The first run of pages from `page` on that are present, and its length, which may be 0.
    pub fn next_resident(&self, page: u64) -> (u64, u32) {
        let (state, bytes) = (self.state.lock(), page.saturating_mul(PAGE)..EVERYTHING.end);
        let found = state.groups.range(numbers(&bytes)).find_map(|(&number, group)| {
            let run = runs(group.present & cover(within(number, &bytes), PAGE)).next()?;
            Some(((number * GROUP + run.start) / PAGE, ((run.end - run.start) / PAGE) as u32))
        });
        found.unwrap_or((page, 0))
    }

    /// Pays for a page's blocks and dirties them. If mem has lost the page meanwhile, it does
    /// nothing, and mem sees that it must try again.
    pub fn allow_stores(&self, page: u64) -> Result<()> {
        self.store.cache.throttle();
        let (_turn, mut state, mut grant) = (self.turn.lock(), self.state.lock(), Grant::default());
        let paid = self.dirty_page(&mut state, page, &mut grant);
        self.refund(&mut state, grant.reserved);
        paid
    }

    fn dirty_page(&self, state: &mut Locked<'_>, page: u64, grant: &mut Grant) -> Result<()> {
        let start = page.checked_mul(PAGE).filter(|&it| it < state.size).ok_or(Errno::ENXIO)?;
        let (number, bytes) = (start / GROUP, start..state.size.min(start + PAGE));
        let blocks = cover(within(number, &bytes), self.store.block);
        while state.has(page, |group| group.mapped) {
            let group = state.group(number);
            let unpaid = grant.lacks(Some(group), blocks);
            if unpaid == 0 {
                (group.writable, group.used) = (group.writable | page_mask(page), true);
                self.spend(state, number, blocks, grant);
                break;
            }
            MutexGuard::unlocked(state, || self.pay(number, unpaid, grant))?;
        }
        Ok(())
    }

    /// Makes the next store to any of these pages fault.
    pub(super) fn protect(&self, state: &mut State, number: u64, pages: u64) {
        let (object, group) = (state.object, state.group(number));
        let Some(object) = object.filter(|_| group.writable & pages != 0) else { return };
        let (range, covered) = span(number, group.writable & pages);
        match self.store.cache.frames.object_protect(object, range.start, range.end - range.start) {
            Ok(()) => group.writable &= !covered,
            Err(errno) => tessera_runtime::log!("cannot protect a file's pages: {errno:?}"),
        }
    }

    /// Takes pages back from mem. If any is locked they all stay, unless this is `forced`.
    pub(super) fn withdraw(&self, state: &mut State, number: u64, pages: u64, forced: bool) {
        let (object, group) = (state.object, state.group(number));
        let Some(object) = object.filter(|_| group.mapped & pages != 0) else { return };
        let (range, covered) = span(number, group.mapped & pages);
        let (mem, count) = (self.store.cache.frames, range.end - range.start);
        let withdrawn = match forced {
            true => mem.object_punch(object, range.start, count),
            false => mem.object_withdraw(object, range.start, count),
        };
        if withdrawn.is_ok() {
            (group.mapped, group.writable) = (group.mapped & !covered, group.writable & !covered);
        }
    }
}
