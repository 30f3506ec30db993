//! What the cache knows of one file, and the changes that keep it and the cache's figures in step.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Range;

use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::{Errno, Frame};

use super::CachedFile;
use super::group::{GROUP_PAGES, Group, numbers, page_count, page_mask, pages_of, slots};

#[derive(Default)]
pub struct State {
    pub size: u64,
    /// Each has a page that is present or being read.
    pub groups: BTreeMap<u64, Box<Group>>,
    /// The groups that are dirty or being written. While there are any, it is on the dirty list.
    pub unclean: BTreeSet<u64>,
    pub object: Option<ObjectId>,
    /// In pages and in KiB.
    pub resident: u64,
    pub reserved: u64,
    /// How many transfers rely on where its blocks are.
    pub transfers: u32,
    /// Its blocks are about to move, so no transfer may start.
    pub frozen: bool,
    /// A group that the holder of the turn to change needs to stay.
    pub pinned: Option<u64>,
    pub errors: Errors,
}

pub type Locked<'a> = MutexGuard<'a, State>;

/// Failures of write-back, which each open file hears of once.
#[derive(Default)]
pub struct Errors {
    count: u32,
    latest: Option<Errno>,
    unreported: bool,
}

impl Errors {
    pub fn record(&mut self, errno: Errno) {
        *self = Self { count: self.count.wrapping_add(1), latest: Some(errno), unreported: true };
    }

    /// What a file that is opened now has heard of. As on Linux, not what nobody has.
    pub fn sample(&self) -> u32 {
        self.count.wrapping_sub(self.unreported.into())
    }

    /// Tells a file of what has happened since it last `heard`.
    pub fn report(&mut self, heard: &mut u32) -> Option<Errno> {
        let news = self.latest.filter(|_| core::mem::replace(heard, self.count) != self.count);
        self.unreported &= news.is_none();
        news
    }
}

impl State {
    /// Whether a page is in the mask that `which` picks from its group.
    pub fn has(&self, page: u64, which: impl Fn(&Group) -> u64) -> bool {
        let group = self.groups.get(&(page / GROUP_PAGES as u64));
        group.is_some_and(|group| which(group) & page_mask(page) != 0)
    }

    /// The first group that a range touches, from the one numbered `from` on.
    pub fn next_group(&self, bytes: &Range<u64>, from: u64) -> Option<u64> {
        let Range { start, end } = numbers(bytes);
        self.groups
            .range(from.max(start)..)
            .next()
            .map(|(&number, _)| number)
            .filter(|&it| it < end)
    }

    /// Likewise, the first that is dirty or being written.
    pub fn next_unclean(&self, bytes: &Range<u64>, from: u64) -> Option<u64> {
        let Range { start, end } = numbers(bytes);
        self.unclean.range(from.max(start)..).next().copied().filter(|&it| it < end)
    }

    /// One that is known to exist.
    #[inline]
    pub fn group(&mut self, number: u64) -> &mut Group {
        self.groups.get_mut(&number).expect("a group that is in use stays")
    }
}

impl CachedFile {
    /// Gives frames to pages that have none. The caller marks them as present or being read.
    pub(super) fn install<'s>(
        &self,
        state: &'s mut State,
        number: u64,
        pages: u64,
        frames: &[Frame],
    ) -> &'s mut Group {
        let (cache, count) = (self.store.cache, frames.len() as u64);
        state.resident += count;
        cache.figures.resident.add(count);
        if self.store.is_raw {
            cache.figures.buffers.add(count);
        }
        let group = state.groups.entry(number).or_insert_with(|| {
            let ticket = cache.queue.lock().push(self.this.clone(), number);
            Box::new(Group { ticket, ..Group::default() })
        });
        slots(pages).zip(frames).for_each(|(slot, &frame)| group.frames[slot] = frame);
        group
    }

    /// Frees pages that are clean and that mem does not have, and their group with the last.
    pub(super) fn remove(&self, state: &mut State, number: u64, pages: u64) -> u64 {
        let (cache, group) = (self.store.cache, state.group(number));
        let (mut frames, count) = ([Frame::NONE; GROUP_PAGES], page_count(pages));
        for (frame, slot) in frames.iter_mut().zip(slots(pages)) {
            *frame = core::mem::take(&mut group.frames[slot]);
        }
        for mask in [&mut group.present, &mut group.reading, &mut group.mapped, &mut group.placed] {
            *mask &= !pages;
        }
        if group.present | group.reading == 0 {
            cache.queue.lock().remove(group.ticket);
            state.groups.remove(&number);
        }
        state.resident -= count;
        cache.figures.resident.subtract(count);
        if self.store.is_raw {
            cache.figures.buffers.subtract(count);
        }
        cache.release(&frames[..count as usize]);
        count
    }

    /// Marks blocks of pages that are present as dirty.
    #[inline]
    pub(super) fn mark_dirty(&self, state: &mut State, number: u64, blocks: u64) {
        let group = state.group(number);
        let (was_clean, pages) = (group.is_clean(), pages_of(blocks) & !pages_of(group.dirty));
        group.dirty |= blocks;
        if pages == 0 {
            return;
        }
        self.store.cache.figures.dirty.add(page_count(pages));
        if was_clean {
            if state.unclean.is_empty() {
                self.store.cache.list(self.shared());
            }
            state.unclean.insert(number);
        }
    }

    /// Marks blocks as not dirty, and returns those whose reservations are now the caller's.
    pub(super) fn take_dirty(&self, state: &mut State, number: u64, blocks: u64) -> u64 {
        let group = state.group(number);
        let (before, reserved) = (pages_of(group.dirty), group.reserved & blocks);
        group.dirty &= !blocks;
        group.reserved &= !blocks;
        self.store.cache.figures.dirty.subtract(page_count(before & !pages_of(group.dirty)));
        reserved
    }

    /// Follows a change that may have left a group clean.
    pub(super) fn note_cleaning(&self, state: &mut State, number: u64) {
        if state.group(number).is_clean()
            && state.unclean.remove(&number)
            && state.unclean.is_empty()
        {
            self.store.cache.delist(self.key);
        }
    }
}
