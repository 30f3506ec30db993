//! A file's size and holes: truncating, punching, `fallocate`, and finding data.

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::sync::MutexGuard;

use super::file::Turn;
use super::group::{GROUP, KIB, PAGE, clear_in, cover, page_mask, pages_of, runs, within};
use super::handle::Pattern;
use super::state::{Locked, State};
use super::{CachedFile, EVERYTHING, Placement};

impl State {
    /// The first run in a range of blocks that have data which may not be on the disk yet.
    fn next_unwritten(&self, bytes: &Range<u64>) -> Option<Range<u64>> {
        let mut from = 0;
        while let Some(number) = self.next_unclean(bytes, from) {
            let group = &self.groups[&number];
            let blocks = group.dirty | group.writing & group.placed;
            if let Some(run) = runs(blocks & cover(within(number, bytes), KIB)).next() {
                return Some(bytes.start.max(number * GROUP + run.start)..number * GROUP + run.end);
            }
            from = number + 1;
        }
        None
    }
}

impl CachedFile {
    /// Makes it longer in memory. What lay past its end is already as it should be.
    #[inline]
    pub(super) fn grow(&self, state: &mut State, size: u64) -> Result<()> {
        if let Some(object) = state.object {
            self.store.cache.frames.object_resize(object, size)?;
            // The page's other blocks are not paid for.
            if self.store.block < PAGE && state.has(state.size / PAGE, |group| group.writable) {
                self.protect(state, state.size / GROUP, page_mask(state.size / PAGE));
            }
        }
        state.size = size;
        Ok(())
    }

    /// Clears the rest of the last page, which a mapping or the disk may have left anything in.
    #[cold]
    pub(super) fn clear_tail(&self, turn: &Turn<'_>) -> Result<()> {
        let size = self.size();
        self.clear_bytes(turn, size..size.next_multiple_of(PAGE))
    }

    /// Clears part of a page that begins inside the file. Holes stay holes.
    fn clear_bytes(&self, turn: &Turn<'_>, bytes: Range<u64>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (number, block) = (bytes.start / GROUP, self.store.block);
        let clear = |state: &mut Locked<'_>| {
            let inside = bytes.start..bytes.end.min(state.size.next_multiple_of(block));
            let (mut next, mut stored) = (inside.start, 0);
            while next < inside.end {
                let (placement, end) =
                    MutexGuard::unlocked(state, || self.locate(next..inside.end))?;
                if let Placement::Written(_) = placement {
                    stored |= cover(within(number, &(next..end)), block);
                }
                next = end;
            }
            let group = state.group(number);
            clear_in(&group.frames, within(number, &bytes));
            if !inside.is_empty() {
                group.placed |= stored;
                let blocks = group.placed & cover(within(number, &inside), block);
                self.mark_dirty(state, number, blocks);
            }
            Ok(())
        };
        self.with_page(turn, (bytes.start, bytes.end, Pattern::Random), clear).flatten()
    }

    /// Drops all that a frozen file knows of a range of whole blocks, and the pages inside it, which
    /// mem no longer has.
    fn forget(&self, state: &mut Locked<'_>, bytes: Range<u64>) {
        let (mut from, mut released) = (0, 0);
        while let Some(number) = state.next_group(&bytes, from) {
            let blocks = cover(within(number, &bytes), KIB);
            self.protect(state, number, pages_of(blocks));
            released += u64::from(self.take_dirty(state, number, blocks).count_ones());
            self.note_cleaning(state, number);
            let group = state.group(number);
            group.placed &= !blocks;
            let pages = group.present & !pages_of(!blocks);
            self.remove(state, number, pages);
            from = number + 1;
        }
        state.reserved -= released;
        self.store.cache.note_progress();
        if released != 0 {
            MutexGuard::unlocked(state, || self.backing.release(released * KIB / self.store.block));
        }
    }

    fn shrink(&self, state: &mut Locked<'_>, size: u64) -> Result<()> {
        if let Some(object) = state.object {
            self.store.cache.frames.object_resize(object, size)?;
        }
        state.size = size;
        self.forget(state, size.next_multiple_of(self.store.block)..EVERYTHING.end);
        Ok(())
    }

    /// As `Data::resize`.
    pub(super) fn set_length(&self, turn: &Turn<'_>, size: u64, limit: u64) -> Result<()> {
        let old = self.size();
        if size > old.max(limit.min(self.max_size)) {
            return Err(Errno::EFBIG);
        }
        let kept = size.min(old);
        self.clear_bytes(turn, kept..kept.next_multiple_of(PAGE))?;
        self.frozen(turn, |state| {
            let grows = size > old;
            if !grows {
                self.shrink(state, size)?;
            }
            MutexGuard::unlocked(state, || self.backing.resize(size, grows))?;
            if grows { self.grow(state, size) } else { Ok(()) }
        })
    }

    /// Drops every page and reservation of a file that is being deleted, once write-back that has
    /// begun is over. Hold no lock that its backing needs.
    pub fn discard(&self) {
        if let Err(errno) = self.frozen(&self.turn.lock(), |state| self.shrink(state, 0)) {
            tessera_runtime::log!("cannot drop a file's pages: {errno:?}");
        }
    }

    /// As `Data::punch`.
    pub(super) fn make_hole(&self, bytes: Range<u64>) -> Result<()> {
        let (turn, block) = (self.turn.lock(), self.store.block);
        let (size, start) = (self.size(), bytes.start);
        if start >= size {
            return Ok(());
        }
        let end = if bytes.end > size { size.next_multiple_of(PAGE) } else { bytes.end };
        let head = end.min(start.next_multiple_of(PAGE));
        let tail = head.max(end / PAGE * PAGE);
        self.clear_bytes(&turn, start..head)?;
        self.clear_bytes(&turn, tail..end)?;
        let whole = start.next_multiple_of(block)..end / block * block;
        if whole.is_empty() {
            return Ok(());
        }
        self.frozen(&turn, |state| {
            if let Some(object) = state.object.filter(|_| head < tail) {
                self.store.cache.frames.object_punch(object, head / PAGE, (tail - head) / PAGE)?;
            }
            self.forget(state, whole.clone());
            MutexGuard::unlocked(state, || {
                // Writing the last block back would have brought the size on the disk up to date.
                if whole.end >= size {
                    self.backing.resize(size, true)?;
                }
                self.backing.punch(self.blocks(whole))
            })
        })
    }

    /// As `Data::allocate`.
    pub(super) fn preallocate(&self, bytes: Range<u64>, keep_size: bool) -> Result<()> {
        if bytes.end > self.max_size {
            return Err(Errno::EFBIG);
        }
        let turn = self.turn.lock();
        // Blocks that have reservations would be paid for twice.
        if self.reserved() != 0 {
            self.write_range(bytes.clone())?;
        }
        let blocks = self.blocks(bytes.clone());
        self.frozen(&turn, |state| {
            MutexGuard::unlocked(state, || self.backing.preallocate(blocks))
        })?;
        if keep_size || bytes.end <= self.size() {
            return Ok(());
        }
        self.set_length(&turn, bytes.end, u64::MAX)
    }

    /// As `Data::find`.
    pub(super) fn seek_extent(&self, mut offset: u64, data: bool) -> Result<u64> {
        let (_turn, size) = (self.turn.lock(), self.size());
        if offset >= size {
            return Err(Errno::ENXIO);
        }
        while offset < size {
            // In this order, a block that is written back meanwhile is seen in one place or the other.
            let unwritten = self.state.lock().next_unwritten(&(offset..size));
            let (is_data, end) = match unwritten {
                Some(run) if run.start == offset => (true, run.end),
                run => {
                    let (placement, end) = self.locate(offset..run.map_or(size, |it| it.start))?;
                    (matches!(placement, Placement::Written(_)), end)
                }
            };
            if is_data == data {
                return Ok(offset);
            }
            offset = end;
        }
        if data { Err(Errno::ENXIO) } else { Ok(size) }
    }
}
