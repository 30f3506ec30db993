//! Getting frames, and giving up pages when they run short.
//!
//! Groups wait in one queue. One that has been used since it was last at the front goes round again,
//! and its pages are unmapped, so that a use through a mapping shows as a fault.

use alloc::collections::BTreeMap;
use alloc::sync::Weak;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_runtime::abi::layout::FRAMES_PER_CHUNK;
use tessera_runtime::account::{self, BudgetId};
use tessera_runtime::{Errno, Frame, Instant, budget, time};

use super::group::{GROUP_PAGES, PAGE, cover, page_mask, pages_of, slots, within};
use super::state::State;
use super::{Cache, CachedFile};

/// Pages that the cache keeps whoever else needs memory. With fewer, programs would do nothing but
/// fault their code in, and the one that has taken all memory would never be killed.
const FLOOR: u64 = 512;
/// The most pages that go at once.
const STEP: u64 = 512;
/// Bounds the cache's share of the heap, at about 300 bytes each.
const MAX_GROUPS: u64 = 1 << 17;
/// How often reclaim waits for the disk in vain before it gives up.
pub const MAX_WAITS: u32 = 64;
/// How long it gives reads to end, in nanoseconds.
const READ_PAUSE: u64 = 5_000_000;
/// Between two searches for the pages in certain chunks, in nanoseconds.
const VACATE_PAUSE: u64 = 20_000_000;

#[derive(Default)]
pub struct Queue {
    /// Files and their groups' numbers, by ticket.
    groups: BTreeMap<u64, (Weak<CachedFile>, u64)>,
    tickets: u64,
    /// For each budget that has been short, the ticket before which it was last found to have nothing.
    pub hands: BTreeMap<BudgetId, u64>,
    next_vacating: Option<Instant>,
}

impl Queue {
    pub fn push(&mut self, file: Weak<CachedFile>, number: u64) -> u64 {
        self.tickets += 1;
        self.groups.insert(self.tickets, (file, number));
        self.tickets
    }

    /// The ticket, file and number of the first group among some tickets.
    pub fn first_in(&self, tickets: Range<u64>) -> Option<(u64, Weak<CachedFile>, u64)> {
        let (&ticket, (file, number)) = self.groups.range(tickets.start..).next()?;
        (ticket < tickets.end).then(|| (ticket, file.clone(), *number))
    }

    pub fn remove(&mut self, ticket: u64) {
        self.groups.remove(&ticket);
    }
}

impl Cache {
    /// Fills the start of `into` with frames of any contents, and returns how many: all, or at
    /// least a group's worth. No file's state is locked.
    pub(super) fn allocate(&self, mut into: &mut [Frame]) -> Result<usize> {
        if into.is_empty() {
            return Ok(0);
        }
        let groups = self.queue.lock().groups.len() as u64;
        if groups >= MAX_GROUPS.min(self.ram_pages / 4) || budget::admit(0).is_err() {
            self.evict(into.len() as u64);
        }
        loop {
            match self.frames.cache_allocate(into, false) {
                Err(Errno::ENOMEM) => {}
                allocated => return allocated.map(|()| into.len()),
            }
            if account::take_refusal() {
                let fitting = GROUP_PAGES.min(into.len());
                into = &mut into[..fitting];
                if self.make_room_in_budget(fitting as u64) {
                    continue;
                }
                // The thread settles this once it holds no lock.
                return self.frames.cache_allocate(into, true).map(|()| fitting);
            }
            // In a small cache, a large read would push out what it was to serve.
            let fitting =
                (self.figures.resident.get() as usize / 4).max(GROUP_PAGES).min(into.len());
            into = &mut into[..fitting];
            if !self.make_room(fitting as u64) {
                return self.frames.cache_allocate(into, true).map(|()| into.len());
            }
        }
    }

    #[inline]
    pub(super) fn release(&self, frames: &[Frame]) {
        if !frames.is_empty()
            && let Err(errno) = self.frames.cache_release(frames)
        {
            tessera_runtime::log!("cannot free cached pages: {errno:?}");
        }
    }

    /// How many pages it would give up for other uses.
    pub fn reclaimable(&self) -> u64 {
        self.figures.resident.get().saturating_sub(FLOOR)
    }

    /// Frees frames for some other use. Returns whether it is worth trying again.
    #[cold]
    pub fn reclaim(&self) -> bool {
        self.reclaimable() != 0 && self.make_room(1)
    }

    fn make_room(&self, least: u64) -> bool {
        let wanted = (self.figures.resident.get() / 32).min(STEP).max(least);
        self.vacate() + self.evict(wanted) != 0
    }

    /// Frees about `wanted` pages, and returns how many. It waits for dirty ones if it must.
    fn evict(&self, wanted: u64) -> u64 {
        let mut freed = 0;
        for round in 0..MAX_WAITS {
            // A transfer may end between the look at the queue and the wait.
            let in_transit = self.figures.in_transit();
            let visits = 2 * self.queue.lock().groups.len();
            for _ in 0..visits {
                let Some((ticket, (file, number))) = self.queue.lock().groups.pop_first() else {
                    break;
                };
                freed += file.upgrade().map_or(0, |file| file.visit(number, ticket, round == 0));
                if freed >= wanted {
                    break;
                }
            }
            if freed != 0 || round != 0 && in_transit == 0 {
                break;
            }
            if !self.press(true) && self.figures.reading.get() != 0 {
                // Reads are rarely all that stands in the way, so nothing announces their end.
                crate::pause(READ_PAUSE);
            }
        }
        freed
    }

    /// Calls `f` for each group that is in the queue, with its file locked, and adds up the results.
    fn sweep(&self, f: impl Fn(&CachedFile, &mut State, u64) -> u64) -> u64 {
        self.sweep_from(&mut 0, u64::MAX, f)
    }

    /// The same from a ticket on, which it advances, until the sum is `enough`.
    pub(super) fn sweep_from(
        &self,
        from: &mut u64,
        enough: u64,
        mut f: impl FnMut(&CachedFile, &mut State, u64) -> u64,
    ) -> u64 {
        let (end, mut sum) = (self.queue.lock().tickets + 1, 0);
        let next = |from| self.queue.lock().first_in(from..end);
        while sum < enough
            && let Some((ticket, file, number)) = next(*from)
        {
            if let Some(file) = file.upgrade() {
                let mut state = file.state.lock();
                if state.groups.contains_key(&number) {
                    sum += f(&file, &mut state, number);
                }
            }
            *from = ticket + 1;
        }
        sum
    }

    /// Empties chunks if the core, which takes only whole ones, is running out.
    #[inline(never)]
    fn vacate(&self) -> u64 {
        let mut firsts = [Frame::NONE; 16];
        let count = self.frames.chunks_to_vacate(&mut firsts).unwrap_or(0);
        if count == 0 || self.queue.lock().next_vacating > Some(time::now()) {
            return 0;
        }
        let chunks = &firsts[..count.min(firsts.len())];
        let is_wanted =
            |frame: Frame| chunks.contains(&Frame(frame.0 & !(FRAMES_PER_CHUNK as u32 - 1)));
        let freed = self.sweep(|file, state, number| {
            let group = state.group(number);
            let wanted = slots(group.present).filter(|&slot| is_wanted(group.frames[slot]));
            let pages = wanted.fold(0, |pages, slot| pages | page_mask(slot as u64));
            file.evict(state, number, pages, false)
        });
        self.queue.lock().next_vacating = Some(time::now().after(VACATE_PAUSE));
        freed
    }

    /// Frees every page that is clean and not locked.
    pub fn drop_clean(&self) {
        self.sweep(|file, state, number| file.evict(state, number, u64::MAX, false));
    }
}

impl CachedFile {
    /// Deals with a group that has left the front of the queue. Returns how many pages went. Unless this
    /// is `lenient`, having been used does not save them.
    fn visit(&self, number: u64, ticket: u64, lenient: bool) -> u64 {
        let (cache, mut state) = (self.store.cache, self.state.lock());
        let Some(group) = state.groups.get_mut(&number).filter(|it| it.ticket == ticket) else {
            return 0;
        };
        let (used, dirty) = (core::mem::take(&mut group.used) && lenient, group.dirty != 0);
        let freed = if used {
            self.withdraw(&mut state, number, u64::MAX, false);
            0
        } else {
            self.evict(&mut state, number, u64::MAX, false)
        };
        if let Some(group) = state.groups.get_mut(&number) {
            group.ticket = cache.queue.lock().push(self.this.clone(), number);
        }
        drop(state);
        if dirty && !used {
            cache.press(false);
        }
        freed
    }

    /// Frees those of a group's pages that are clean, and not locked unless this is `forced`.
    pub(super) fn evict(&self, state: &mut State, number: u64, pages: u64, forced: bool) -> u64 {
        let group = state.group(number);
        let clean = pages & group.present & !(pages_of(group.dirty) | group.writing);
        if clean == 0 || state.pinned == Some(number) {
            return 0;
        }
        self.withdraw(state, number, clean, forced);
        let unmapped = clean & !state.group(number).mapped;
        self.remove(state, number, unmapped)
    }

    /// Frees the clean pages that a range touches. If the disk has changed under them, that is
    /// `forced`: it takes locked ones too, and those that are being read.
    pub fn invalidate(&self, bytes: Range<u64>, forced: bool) {
        let (mut state, mut from) = (self.state.lock(), 0);
        while let Some(number) = state.next_group(&bytes, from) {
            let pages = cover(within(number, &bytes), PAGE);
            if forced && (state.group(number).reading & pages != 0 || state.pinned == Some(number))
            {
                self.wait(&mut state);
            } else {
                self.evict(&mut state, number, pages, forced);
                from = number + 1;
            }
        }
    }
}
