//! Write-back: gathers dirty blocks from any of one store's files, allocates them, and writes them
//! in one call to the device.
//!
//! A batch that holds pages waits for nothing but the backing and the disk, so two cannot deadlock.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::take;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::disks::Extent;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::{Errno, Frame};

use super::group::{
    GROUP, PAGE, clear_in, cover, numbers, page_count, pages_of, runs, slots, within,
};
use super::state::State;
use super::{CachedFile, Funds, frames};
use crate::block::MAX_EXTENTS;

const MAX_PAGES: usize = 512;

/// Pages of one group that are marked as being written.
struct Held {
    file: Arc<CachedFile>,
    number: u64,
    pages: u64,
    /// How many KiB of them had reservations.
    reserved: u64,
}

/// Blocks that follow one another in a file and in the batch's frames.
#[derive(Clone)]
struct Run {
    /// An index into the batch's groups, for the file.
    held: usize,
    bytes: Range<u64>,
    at: u64,
    funds: Funds,
    /// The file's, when the blocks were taken.
    size: u64,
}

#[derive(Default)]
pub struct Batch {
    held: Vec<Held>,
    frames: Vec<Frame>,
    runs: Vec<Run>,
    /// What has been allocated and is yet to be written, and where it goes.
    placed: Vec<Run>,
    extents: Vec<Extent>,
    failure: Option<Errno>,
}

impl Batch {
    /// Takes what is dirty in a range, and waits for what others are writing there.
    pub fn add(&mut self, file: &CachedFile, mut bytes: Range<u64>) {
        if self.held.first().is_some_and(|held| !Arc::ptr_eq(&held.file.store, &file.store)) {
            self.submit();
        }
        let (mut state, mut from) = (file.state.lock(), 0);
        // A writer that keeps appending must not keep this going.
        bytes.end = bytes.end.min(state.size);
        while let Some(number) = state.next_unclean(&bytes, from) {
            let pages = cover(within(number, &bytes), PAGE);
            let blocked = state.frozen || state.group(number).writing & pages != 0;
            let full = self.frames.len() >= MAX_PAGES || self.runs.len() >= MAX_EXTENTS;
            if full || blocked && !self.held.is_empty() {
                MutexGuard::unlocked(&mut state, || self.submit());
            } else if blocked {
                file.wait(&mut state);
            } else {
                self.hold(file, &mut state, number, pages);
                from = number + 1;
            }
        }
    }

    /// Writes the rest. It fails if anything that it took was not written.
    pub fn finish(mut self) -> Result<()> {
        self.submit();
        self.failure.map_or(Ok(()), Err)
    }

    fn hold(&mut self, file: &CachedFile, state: &mut State, number: u64, pages: u64) {
        let (size, base, group) = (state.size, number * GROUP, state.group(number));
        let (blocks, pages) = (group.dirty & pages, pages_of(group.dirty & pages));
        if blocks == 0 {
            return;
        }
        file.protect(state, number, pages);
        let reserved = file.take_dirty(state, number, blocks);
        state.transfers += 1;
        let (was_mapped, group) = (state.object.is_some(), state.group(number));
        (group.writing, group.placed) = (group.writing | pages, group.placed | blocks);
        file.store.cache.figures.writing.add(page_count(pages));
        if was_mapped
            && size - base < GROUP
            && pages & cover(size - base - 1..size - base, PAGE) != 0
        {
            clear_in(&group.frames, size - base..(size - base).next_multiple_of(PAGE));
        }
        let start = self.frames.len() as u64 * PAGE;
        self.frames.extend(slots(pages).map(|slot| group.frames[slot]));
        let (file, count) = (file.shared(), reserved.count_ones().into());
        self.held.push(Held { file, number, pages, reserved: count });
        for (mask, funds) in [(blocks & !reserved, Funds::Free), (reserved, Funds::Reserved)] {
            for run in runs(mask) {
                let earlier = pages & !(u64::MAX << (run.start / PAGE * 4));
                let at = start + page_count(earlier) * PAGE + run.start % PAGE;
                let (held, bytes) = (self.held.len() - 1, base + run.start..base + run.end);
                self.push(Run { held, bytes, at, funds, size });
            }
        }
    }

    fn push(&mut self, run: Run) {
        match self.runs.last_mut() {
            Some(last)
                if Arc::ptr_eq(&self.held[last.held].file, &self.held[run.held].file)
                    && (last.bytes.end, last.funds) == (run.bytes.start, run.funds)
                    && last.at + (last.bytes.end - last.bytes.start) == run.at =>
            {
                (last.bytes.end, last.size) = (run.bytes.end, run.size);
            }
            _ => self.runs.push(run),
        }
    }

    #[inline(never)]
    fn submit(&mut self) {
        let Some(cache) = self.held.first().map(|held| held.file.store.cache) else { return };
        for run in take(&mut self.runs) {
            self.place(run);
        }
        self.write();
        self.frames.clear();
        for Held { file, number, pages, reserved } in self.held.drain(..) {
            let mut state = file.state.lock();
            state.group(number).writing &= !pages;
            state.transfers -= 1;
            state.reserved -= reserved;
            cache.figures.writing.subtract(page_count(pages));
            file.note_cleaning(&mut state, number);
            drop(state);
            file.settled.notify_all();
        }
        cache.note_progress();
    }

    /// Allocates a run's blocks.
    fn place(&mut self, mut run: Run) {
        let file = self.held[run.held].file.clone();
        let block = file.store.block;
        while !run.bytes.is_empty() {
            let blocks = file.blocks(run.bytes.clone());
            match file.backing.allocate(blocks.clone(), run.funds, self.placed.is_empty()) {
                Ok((first, count)) => {
                    let bytes = run.bytes.start..CachedFile::leading(&blocks, count).end * block;
                    let len = (bytes.end.min(file.last_sector_end()) - bytes.start) as u32;
                    // The device refuses an offset that is out of range.
                    let offset = first.saturating_mul(block);
                    self.extents.push(Extent { offset, at: run.at as u32, len });
                    self.placed.push(Run { bytes: bytes.clone(), ..run });
                    (run.at, run.bytes.start) = (run.at + (bytes.end - bytes.start), bytes.end);
                }
                Err(Errno::EAGAIN) if !self.placed.is_empty() => self.write(),
                Err(errno) => {
                    // A commit may be waiting for these, and `release` for the commit.
                    self.write();
                    if run.funds == Funds::Reserved {
                        file.backing.release(blocks.end - blocks.start);
                    }
                    return self.fail(&run, errno);
                }
            }
        }
    }

    /// Writes what has been allocated. The device does not say which extent failed, so all do.
    fn write(&mut self) {
        let Some(first) = self.placed.first() else { return };
        let (device, len) =
            (&self.held[first.held].file.store.device, self.frames.len() * PAGE as usize);
        let written = frames::view(&self.frames, 0, len, |from| device.write(&self.extents, from));
        self.extents.clear();
        for run in take(&mut self.placed) {
            let (file, size) = (&self.held[run.held].file, run.size.min(run.bytes.end));
            let noted = file.backing.written(file.blocks(run.bytes.clone()), size, written.is_ok());
            if let Err(errno) = written.and(noted) {
                self.fail(&run, errno);
            }
        }
    }

    /// As on Linux, the pages stay, and are clean.
    #[cold]
    fn fail(&mut self, run: &Run, errno: Errno) {
        let errno = if matches!(errno, Errno::ENOSPC | Errno::EDQUOT) { errno } else { Errno::EIO };
        let file = &self.held[run.held].file;
        let mut state = file.state.lock();
        for number in numbers(&run.bytes) {
            state.group(number).placed &= !cover(within(number, &run.bytes), file.store.block);
        }
        state.errors.record(errno);
        drop(state);
        if file.store.failure.lock().replace(errno).is_none() {
            tessera_runtime::log!("{}: lost a write to a file: {errno:?}", file.store.device.name);
        }
        self.failure = Some(errno);
    }
}
