//! Bringing pages in from the disk, and deciding how many.
//!
//! Read-ahead keeps no state. The pages that are present just before a miss show how long a reader
//! has been going forwards, so any number of streams through one file each get their own window.

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::disks::Extent;
use tessera_runtime::Frame;
use tessera_runtime::sync::MutexGuard;

use super::group::{GROUP, GROUP_PAGES, PAGE, clear_in, cover, numbers, page_count, within};
use super::handle::Pattern;
use super::state::{Locked, State};
use super::{Cache, CachedFile, Placement, frames};

/// The most pages in one read, if RAM allows.
const MAX_WINDOW: u64 = 512;
/// How many are read at the start of a file, and around a fault.
const FIRST_WINDOW: u64 = 8;
const FAULT_WINDOW: u64 = 32;
const GROWTH: u64 = 4;

impl State {
    /// How many pages are present just before `page`, up to about `most`.
    fn history(&self, page: u64, most: u64) -> u64 {
        let mut start = page * PAGE;
        while start != 0 && page - start / PAGE < most {
            let Some(group) = self.groups.get(&((start - 1) / GROUP)) else { break };
            let end = (start - 1) % GROUP + 1;
            let run = u64::from((group.present << (64 - end / PAGE * 4)).leading_ones()) / 4 * PAGE;
            start -= run;
            if run < end {
                break;
            }
        }
        page - start / PAGE
    }

    /// How many of some pages of the file, from the first on, have no frame.
    fn gap(&self, pages: Range<u64>) -> u64 {
        let bytes = pages.start * PAGE..pages.end.min(self.size.div_ceil(PAGE)) * PAGE;
        let taken = self.groups.range(numbers(&bytes)).find_map(|(&number, group)| {
            let taken = (group.present | group.reading) & cover(within(number, &bytes), PAGE);
            (taken != 0)
                .then(|| number * GROUP_PAGES as u64 + u64::from(taken.trailing_zeros()) / 4)
        });
        taken.unwrap_or(bytes.end / PAGE).saturating_sub(pages.start)
    }
}

impl Cache {
    /// In bytes.
    pub fn max_read_ahead(&self) -> u64 {
        (self.ram_pages / 128).clamp(FAULT_WINDOW, MAX_WINDOW) * PAGE
    }
}

impl CachedFile {
    fn max_window(&self) -> u64 {
        self.store.cache.max_read_ahead() / PAGE
    }

    /// What to read for someone who needs `wanted` pages from `page` on.
    pub(super) fn window(
        &self,
        state: &State,
        page: u64,
        wanted: u64,
        pattern: Pattern,
    ) -> Range<u64> {
        let most = self.max_window();
        let ahead = match pattern {
            Pattern::Random => 0,
            Pattern::Sequential => most,
            Pattern::Normal if page == 0 => FIRST_WINDOW.max(2 * wanted),
            // A shorter history may be what earlier random reads have left.
            Pattern::Normal => match state.history(page, most / GROWTH) {
                history if history > wanted || history >= most / GROWTH => GROWTH * history,
                _ => 0,
            },
        };
        page..page + wanted.max(ahead).min(most)
    }

    /// What to read for a fault: ahead of a stream, and otherwise all around.
    pub(super) fn fault_window(&self, state: &State, page: u64) -> Range<u64> {
        let history = state.history(page, self.max_window());
        if history >= 2 * FAULT_WINDOW {
            return page..page + (2 * history).min(self.max_window());
        }
        let base = page - page % FAULT_WINDOW;
        let taken = (base..page).rfind(|&it| state.has(it, |group| group.present | group.reading));
        taken.map_or(base, |taken| taken + 1)..base + FAULT_WINDOW
    }

    /// Unlocks the file to bring in a page that is not present, with as much of `window` as comes
    /// easily. After `Ok` it is worth looking again.
    #[inline(never)]
    pub(super) fn load(&self, state: &mut Locked<'_>, page: u64, window: Range<u64>) -> Result<()> {
        if state.has(page, |group| group.reading) {
            self.wait(state);
            return Ok(());
        }
        let alone = page..page + 1;
        match self.fill(state, window.clone()) {
            Ok(end) if end > page => Ok(()),
            Err(errno) if window == alone => Err(errno),
            // A bad sector or a lack of frames elsewhere in the window is no reason to fail.
            _ => self.fill(state, alone).map(drop),
        }
    }

    /// Brings in a range, as far as a quarter of RAM holds it.
    pub fn read_ahead(&self, bytes: Range<u64>) {
        let (mut state, mut page) = (self.state.lock(), bytes.start / PAGE);
        let end =
            bytes.end.min(state.size).div_ceil(PAGE).min(page + self.store.cache.ram_pages / 4);
        while page < end
            && let Ok(next) = self.fill(&mut state, page..end.min(page + self.max_window()))
        {
            page = next.max(page + 1);
        }
    }

    /// Reads pages, from the first until one has a frame or frames run short. Returns where it stopped.
    fn fill(&self, state: &mut Locked<'_>, pages: Range<u64>) -> Result<u64> {
        let (cache, wanted) = (self.store.cache, state.gap(pages.clone()) as usize);
        if wanted == 0 {
            return Ok(pages.start);
        }
        let mut room = alloc::vec![Frame::NONE; wanted];
        let got = MutexGuard::unlocked(state, || cache.allocate(&mut room))?;
        self.await_thaw(state);
        let count = state.gap(pages.start..pages.start + got as u64);
        let (frames, spare) = room[..got].split_at(count as usize);
        cache.release(spare);
        let bytes = pages.start * PAGE..(pages.start + count) * PAGE;
        let parts = numbers(&bytes).map(|number| (number, cover(within(number, &bytes), PAGE)));
        let mut rest = frames;
        for (number, mask) in parts.clone() {
            let part = rest.split_off(..page_count(mask) as usize).unwrap_or_default();
            self.install(state, number, mask, part).reading |= mask;
        }
        let stored = bytes.start..bytes.end.min(state.size).max(bytes.start);
        cache.figures.reading.add(count);
        let result = self.transfer(state, || self.read_blocks(stored, frames));
        cache.figures.reading.subtract(count);
        for (number, mask) in parts {
            let group = state.group(number);
            if result.is_ok() {
                (group.reading, group.present) = (group.reading & !mask, group.present | mask);
                group.used = true;
            } else {
                self.remove(state, number, mask);
            }
        }
        result.map(|()| pages.start + count)
    }

    /// Fills `frames` with a range that starts a page, and then zeros.
    fn read_blocks(&self, bytes: Range<u64>, frames: &[Frame]) -> Result<()> {
        let (device, mut extents) = (&self.store.device, Vec::new());
        let (mut next, all) = (bytes.start, frames.len() * PAGE as usize);
        while next < bytes.end {
            let (placement, end) = self.locate(next..bytes.end)?;
            let part = next - bytes.start..end - bytes.start;
            match placement {
                Placement::Written(offset) => {
                    let len = (part.end - part.start).next_multiple_of(device.sector().into());
                    extents.push(Extent { offset, at: part.start as u32, len: len as u32 });
                }
                Placement::Hole | Placement::Unwritten => clear_in(frames, part),
            }
            next = end;
        }
        frames::edit(frames, 0, all, |into| device.read(&extents, into))?;
        clear_in(frames, bytes.end - bytes.start..all as u64);
        Ok(())
    }
}
