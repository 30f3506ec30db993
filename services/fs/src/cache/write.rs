//! Writing into the cache. Every block is paid for before it is dirtied.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::{Errno, Faults, Frame, Lease};

use super::file::Turn;
use super::group::{
    GROUP, GROUP_PAGES, Group, KIB, PAGE, clear_in, cover, narrow, page_count, page_mask, pages_of,
    runs, within,
};
use super::state::{Locked, State};
use super::{CachedFile, Funds, frames};
use crate::copy::{Retries, partial};

/// Blocks of one group that have been paid for, and are not dirty yet.
#[derive(Default)]
pub(super) struct Grant {
    placed: u64,
    pub reserved: u64,
}

impl Grant {
    /// Those of `blocks` that are still to be paid for.
    pub fn lacks(&self, group: Option<&Group>, blocks: u64) -> u64 {
        blocks & !(self.placed | self.reserved | group.map_or(0, |it| it.placed | it.reserved))
    }
}

/// Frames for pages that a write is about to add.
#[derive(Default)]
struct Spare {
    frames: [Frame; GROUP_PAGES],
    len: usize,
}

#[inline]
fn copy_in(group: &mut Group, part: &Range<u64>, from: Lease<'_>) -> u64 {
    group.used = true;
    let (list, skip, len) = narrow(&group.frames, part);
    frames::edit(list, skip, len, |mut into| into.copy_from(from, Faults::Refuse)) as u64
}

impl CachedFile {
    #[inline]
    pub(super) fn write_cached(
        &self,
        from: Lease<'_>,
        position: &AtomicU64,
        append: bool,
        limit: u64,
    ) -> Result<usize> {
        let (mut turn, mut done, mut retries) = (self.turn.lock(), 0, Retries::default());
        while done < from.len() {
            let rest = from.slice(done, usize::MAX);
            let resumed = match self.write_some(&turn, rest, position, append, limit) {
                Ok(0) => {
                    let fault_in = || rest.slice(0, 1).fault_in();
                    MutexGuard::unlocked(&mut turn, || retries.fault(done, fault_in))
                }
                copied => copied.map(|copied| done += copied),
            };
            if let Err(errno) = resumed {
                return partial(done, errno);
            }
        }
        Ok(done)
    }

    /// Writes into one group, until a page of `from` is missing.
    #[inline]
    fn write_some(
        &self,
        turn: &Turn<'_>,
        from: Lease<'_>,
        position: &AtomicU64,
        append: bool,
        limit: u64,
    ) -> Result<usize> {
        self.store.cache.throttle();
        let mut state = self.state.lock();
        let offset = if append { state.size } else { position.load(Relaxed) };
        let end = limit.min(self.max_size).min(offset + from.len() as u64);
        if offset >= end {
            return Err(Errno::EFBIG);
        }
        if offset > state.size {
            MutexGuard::unlocked(&mut state, || self.clear_tail(turn))?;
        }
        let number = offset / GROUP;
        let part = within(number, &(offset..end));
        let blocks = cover(part.clone(), self.store.block);
        let copied = match state.groups.get_mut(&number) {
            Some(group) if blocks & !group.dirty == 0 => {
                let copied = copy_in(group, &part, from);
                self.reach(&mut state, offset, copied)
            }
            _ => self.write_afresh(&mut state, number, part, from),
        }?;
        if copied != 0 {
            position.store(offset + copied, Relaxed);
        }
        Ok(copied as usize)
    }

    /// Takes what has been copied into the file. This comes before it is unlocked, since write-back
    /// goes by the size.
    #[inline]
    fn reach(&self, state: &mut State, offset: u64, copied: u64) -> Result<u64> {
        if copied != 0 && offset + copied > state.size {
            self.grow(state, offset + copied)?;
        }
        Ok(copied)
    }

    /// Writes where some block is not dirty yet.
    #[inline(never)]
    fn write_afresh(
        &self,
        state: &mut Locked<'_>,
        number: u64,
        mut part: Range<u64>,
        from: Lease<'_>,
    ) -> Result<u64> {
        let (mut grant, mut spare) = Default::default();
        let copied = loop {
            let fresh = match self.prepare(state, number, &mut part, &mut grant, &mut spare) {
                Ok(fresh) => fresh,
                Err(errno) => break Err(errno),
            };
            let copied = self.copy_with(state, number, &part, (fresh, &mut spare), from);
            let whole = copied == part.end - part.start;
            part.end = part.start + copied;
            if !whole && fresh != 0 {
                // The new pages hold rubbish where the copy did not reach, so it starts again.
                self.remove(state, number, fresh);
                if copied != 0 {
                    continue;
                }
            } else if copied != 0 {
                self.spend(state, number, cover(part.clone(), self.store.block), &mut grant);
            }
            break self.reach(state, number * GROUP + part.start, copied);
        };
        self.store.cache.release(&spare.frames[..spare.len]);
        self.refund(state, grant.reserved);
        copied
    }

    /// Gets all that a write needs, and shortens it if the disk fills. Returns the pages that are
    /// absent and need not be read, for which `spare` has frames.
    fn prepare(
        &self,
        state: &mut Locked<'_>,
        number: u64,
        part: &mut Range<u64>,
        grant: &mut Grant,
        spare: &mut Spare,
    ) -> Result<u64> {
        loop {
            let (group, base) = (state.groups.get(&number).map(|it| &**it), number * GROUP);
            let blocks = cover(part.clone(), self.store.block);
            let (unpaid, reading) = (grant.lacks(group, blocks), group.map_or(0, |it| it.reading));
            let absent = pages_of(blocks) & !group.map_or(0, |it| it.present);
            let bytes = base + part.start..base + part.end;
            let keeps_old = |&page: &u64| {
                let old = page * PAGE..state.size.min((page + 1) * PAGE);
                absent & page_mask(page) != 0
                    && !old.is_empty()
                    && (old.start < bytes.start || bytes.end < old.end)
            };
            let needed = page_count(absent) as usize;
            if absent & reading != 0 {
                self.wait(state);
            } else if let Some(page) =
                [bytes.start / PAGE, (bytes.end - 1) / PAGE].into_iter().find(keeps_old)
            {
                self.load(state, page, page..page + 1)?;
            } else if unpaid != 0 || spare.len < needed {
                let (paid, got) = MutexGuard::unlocked(state, || {
                    let room = spare.frames.get_mut(spare.len..needed).unwrap_or_default();
                    (self.pay(number, unpaid, grant), self.store.cache.allocate(room))
                });
                spare.len += got?;
                if let Err(errno) = paid {
                    part.end = u64::from(grant.lacks(None, unpaid).trailing_zeros()) * KIB;
                    if part.is_empty() {
                        return Err(errno);
                    }
                }
            } else {
                return Ok(absent);
            }
        }
    }

    /// Gives the `fresh` pages their frames, with zeros around `part`, and copies into that.
    fn copy_with(
        &self,
        state: &mut State,
        number: u64,
        part: &Range<u64>,
        (fresh, spare): (u64, &mut Spare),
        from: Lease<'_>,
    ) -> u64 {
        if fresh == 0 {
            return copy_in(state.group(number), part, from);
        }
        let kept = spare.len - page_count(fresh) as usize;
        let group = self.install(state, number, fresh, &spare.frames[kept..spare.len]);
        (spare.len, group.present) = (kept, group.present | fresh);
        for edge in
            [part.start / PAGE * PAGE..part.start, part.end..part.end.next_multiple_of(PAGE)]
        {
            if fresh & page_mask(edge.start / PAGE) != 0 {
                clear_in(&group.frames, edge);
            }
        }
        copy_in(group, part, from)
    }

    /// Pays for blocks of a group in order, until that fails. The file is unlocked.
    pub(super) fn pay(&self, number: u64, blocks: u64, grant: &mut Grant) -> Result<()> {
        let (base, block, mut tidied) = (number * GROUP, self.store.block, false);
        for run in runs(blocks) {
            let (mut rest, mut most) = (self.blocks(base + run.start..base + run.end), u64::MAX);
            while !rest.is_empty() {
                let asked = Self::leading(&rest, most);
                let (funds, paid) = match self.backing.reserve(asked.clone()) {
                    Ok((funds, count)) => (funds, Self::leading(&asked, count)),
                    // Reservations allow for the worst, so writing back may leave room.
                    Err(Errno::ENOSPC) if !tidied => {
                        tidied = true;
                        self.store.clean();
                        continue;
                    }
                    Err(Errno::ENOSPC) if asked.end - asked.start > 1 => {
                        most = 1;
                        continue;
                    }
                    Err(errno) => return Err(errno),
                };
                let mask = cover(paid.start * block - base..paid.end * block - base, block);
                match funds {
                    Funds::Reserved => grant.reserved |= mask,
                    Funds::Free => grant.placed |= mask,
                }
                rest.start = paid.end;
            }
        }
        Ok(())
    }

    /// Dirties blocks that are paid for, of pages that are present.
    pub(super) fn spend(&self, state: &mut State, number: u64, blocks: u64, grant: &mut Grant) {
        let (group, reserved) = (state.group(number), grant.reserved & blocks);
        group.placed |= grant.placed & blocks;
        group.reserved |= reserved;
        grant.reserved &= !reserved;
        state.reserved += u64::from(reserved.count_ones());
        self.mark_dirty(state, number, blocks);
    }

    /// Ends the reservations in a mask that no group has.
    pub(super) fn refund(&self, state: &mut Locked<'_>, reserved: u64) {
        if reserved != 0 {
            let count = u64::from(reserved.count_ones()) * KIB / self.store.block;
            MutexGuard::unlocked(state, || self.backing.release(count));
        }
    }
}
