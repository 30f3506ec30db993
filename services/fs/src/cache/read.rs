//! Reading through the cache.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::{Faults, Lease, LeaseMut};

use super::file::Turn;
use super::group::{GROUP, Group, PAGE, narrow, within};
use super::handle::Pattern;
use super::state::Locked;
use super::{CachedFile, frames};
use crate::copy::{Retries, partial};

impl CachedFile {
    #[inline]
    pub(super) fn read_cached(
        &self,
        mut into: LeaseMut<'_>,
        position: &AtomicU64,
        pattern: Pattern,
    ) -> Result<usize> {
        let (mut state, mut done, mut retries) = (self.state.lock(), 0, Retries::default());
        loop {
            let offset = position.load(Relaxed);
            let end = state.size.min(offset + (into.len() - done) as u64);
            if offset >= end {
                return Ok(done);
            }
            let number = offset / GROUP;
            let found = state.groups.get_mut(&number).and_then(|group| {
                let part = group.present_part(within(number, &(offset..end)));
                (!part.is_empty()).then_some((group, part))
            });
            let resumed = match found {
                Some((group, part)) => {
                    group.used = true;
                    let (list, skip, len) = narrow(&group.frames, &part);
                    let copied = frames::view(list, skip, len, |from| {
                        into.slice(done, len).copy_from(from, Faults::Refuse)
                    });
                    position.store(offset + copied as u64, Relaxed);
                    done += copied;
                    if offset + copied as u64 == end {
                        return Ok(done);
                    } else if copied == len {
                        continue;
                    }
                    let fault_in = || into.slice(done, 1).fault_in();
                    MutexGuard::unlocked(&mut state, || retries.fault(done, fault_in))
                }
                None => self.load_for_reader(&mut state, offset, end, pattern),
            };
            if let Err(errno) = resumed {
                return partial(done, errno);
            }
        }
    }

    #[inline(never)]
    fn load_for_reader(
        &self,
        state: &mut Locked<'_>,
        offset: u64,
        end: u64,
        pattern: Pattern,
    ) -> Result<()> {
        let page = offset / PAGE;
        let window = self.window(state, page, end.div_ceil(PAGE) - page, pattern);
        self.load(state, page, window)
    }

    /// Makes the page at `offset`, which is inside the file, present. Then it keeps that page's
    /// group while `f` runs, even if that unlocks the file.
    pub(super) fn with_page<R>(
        &self,
        _: &Turn<'_>,
        (offset, end, pattern): (u64, u64, Pattern),
        f: impl FnOnce(&mut Locked<'_>) -> R,
    ) -> Result<R> {
        let mut state = self.state.lock();
        while !state.has(offset / PAGE, |group: &Group| group.present) {
            self.load_for_reader(&mut state, offset, end, pattern)?;
        }
        state.pinned = Some(offset / GROUP);
        let result = f(&mut state);
        state.pinned = None;
        self.settled.notify_all();
        Ok(result)
    }

    /// As `Data::lend`. `take` may wait for frames or for a disk, so the file is not locked meanwhile.
    pub(super) fn lend_pages(
        &self,
        start: u64,
        len: usize,
        take: &dyn Fn(Lease<'_>) -> Result<usize>,
    ) -> Result<usize> {
        let turn = self.turn.lock();
        let (mut offset, end) = (start, self.size().min(start.saturating_add(len as u64)));
        while offset < end {
            let number = offset / GROUP;
            let offered = self.with_page(&turn, (offset, end, Pattern::Normal), |state| {
                let group = state.group(number);
                group.used = true;
                let (list, part) =
                    (group.frames, group.present_part(within(number, &(offset..end))));
                let (list, skip, len) = narrow(&list, &part);
                let taken = MutexGuard::unlocked(state, || frames::view(list, skip, len, take))?;
                Ok((taken, len))
            });
            match offered.flatten() {
                Ok((taken, len)) if taken == len => offset += taken as u64,
                Ok((taken, _)) => return Ok((offset - start) as usize + taken),
                Err(errno) => return partial((offset - start) as usize, errno),
            }
        }
        Ok((offset - start) as usize)
    }
}
