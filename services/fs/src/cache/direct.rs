//! `O_DIRECT`: transfers between the disk and an application's own memory.
//!
//! Dirty pages in the range are written first, and after a write the cached ones are dropped. What
//! cannot go directly goes through the cache, to the same effect.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::{Errno, Faults, Lease, LeaseMut};

use super::file::Turn;
use super::group::{PAGE, cover, numbers, within};
use super::handle::Pattern;
use super::{CachedFile, Funds, Placement};
use crate::copy::{clear, partial};

/// The most in one request, all of whose pages must be present together.
const STEP: usize = 1 << 20;

/// Runs a transfer, and once more if a page of its buffer was missing. `fault_in` takes an offset.
fn with_faults(
    len: usize,
    mut step: impl FnMut(Option<usize>) -> Result<Option<usize>>,
) -> Result<Option<usize>> {
    match step(None) {
        Err(Errno::EFAULT) => {}
        done => return done,
    }
    let present = (0..len).step_by(PAGE as usize).chain([len - 1]).all(|at| step(Some(at)).is_ok());
    match present.then(|| step(None)) {
        None | Some(Err(Errno::EFAULT)) => Ok(None),
        Some(done) => done,
    }
}

impl CachedFile {
    fn check_alignment(&self, offset: u64, len: usize) -> Result<()> {
        let aligned = (offset | len as u64).is_multiple_of(self.store.device.sector().into());
        if aligned { Ok(()) } else { Err(Errno::EINVAL) }
    }

    /// Whether a range has blocks whose data is not on the disk.
    fn is_unsettled(&self, bytes: &Range<u64>) -> bool {
        self.state.lock().groups.range(numbers(bytes)).any(|(&number, group)| {
            (group.dirty | group.writing) & cover(within(number, bytes), PAGE) != 0
        })
    }

    pub(super) fn read_direct(
        &self,
        mut into: LeaseMut<'_>,
        position: &AtomicU64,
    ) -> Result<usize> {
        let (start, mut done) = (position.load(Relaxed), 0);
        if start < self.size() {
            self.check_alignment(start, into.len())?;
        }
        while done < into.len() {
            let (mut part, offset) = (into.slice(done, STEP), start + done as u64);
            let direct = with_faults(part.len(), |missing| match missing {
                Some(at) => part.slice(at, 1).fault_in().map(|()| None),
                None => self.read_extent(offset, part.slice(0, STEP)),
            });
            let cached = || self.read_cached(part, &offset.into(), Pattern::Random);
            match direct.transpose().unwrap_or_else(cached) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(errno) if done == 0 => return Err(errno),
                Err(_) => break,
            }
        }
        position.store(start + done as u64, Relaxed);
        Ok(done)
    }

    /// Reads as far as the disk has it in one piece. `None` if it cannot.
    fn read_extent(&self, offset: u64, mut into: LeaseMut<'_>) -> Result<Option<usize>> {
        let (device, wanted) = (&self.store.device, offset..offset + into.len() as u64);
        self.write_range(wanted.clone())?;
        let mut state = self.state.lock();
        self.await_thaw(&mut state);
        let bytes = offset..wanted.end.min(state.size);
        if bytes.is_empty() {
            return Ok(Some(0));
        }
        self.transfer(&mut state, || {
            let (placement, end) = self.locate(bytes)?;
            let (len, sector) = ((end - offset) as usize, device.sector() as usize);
            // A block that write-back has only just allocated still holds someone else's data.
            if self.is_unsettled(&(offset..end)) || !offset.is_multiple_of(sector as u64) {
                return Ok(None);
            }
            let mut into = into.slice(0, len.next_multiple_of(sector));
            let read = match placement {
                Placement::Written(at) => device.read_at(at, into.slice(0, STEP)).map(|()| len)?,
                Placement::Hole | Placement::Unwritten => 0,
            };
            let mut rest = into.slice(read, STEP);
            if clear(&mut rest, Faults::Refuse) == rest.len() {
                Ok(Some(len))
            } else {
                Err(Errno::EFAULT)
            }
        })
    }

    pub(super) fn write_direct(
        &self,
        from: Lease<'_>,
        position: &AtomicU64,
        append: bool,
        limit: u64,
    ) -> Result<usize> {
        let start = if append { self.size() } else { position.load(Relaxed) };
        let room = limit.min(self.max_size).saturating_sub(start);
        let (from, mut done) = (from.slice(0, room.min(from.len() as u64) as usize), 0);
        if from.is_empty() {
            return Err(Errno::EFBIG);
        }
        self.check_alignment(start, from.len())?;
        while done < from.len() {
            let part = from.slice(done, STEP);
            let direct = with_faults(part.len(), |missing| match missing {
                Some(at) => part.slice(at, 1).fault_in().map(|()| None),
                None => self.write_extent(part, position, append),
            });
            match direct.transpose().unwrap_or_else(|| self.write_through(part, position, append)) {
                Ok(len) => done += len,
                Err(errno) => return partial(done, errno),
            }
        }
        Ok(done)
    }

    fn write_through(&self, from: Lease<'_>, position: &AtomicU64, append: bool) -> Result<usize> {
        let len = self.write_cached(from, position, append, u64::MAX)?;
        let end = position.load(Relaxed);
        let bytes = end.saturating_sub(len as u64)..end;
        self.write_range(bytes.clone())?;
        self.invalidate(bytes, false);
        Ok(len)
    }

    /// Writes as far as the disk has it in one piece. `None` if it cannot.
    fn write_extent(
        &self,
        from: Lease<'_>,
        position: &AtomicU64,
        append: bool,
    ) -> Result<Option<usize>> {
        let overwritten = if append { None } else { self.overwrite(from, position.load(Relaxed))? };
        let bytes = match overwritten {
            Some(bytes) => bytes,
            None => {
                let turn = self.turn.lock();
                let offset = if append { self.size() } else { position.load(Relaxed) };
                let Some(bytes) = self.write_whole_blocks(&turn, from, offset)? else {
                    return Ok(None);
                };
                bytes
            }
        };
        position.store(bytes.end, Relaxed);
        Ok(Some((bytes.end - bytes.start) as usize))
    }

    /// Writes over data that is on the disk, which many may do at once.
    fn overwrite(&self, from: Lease<'_>, offset: u64) -> Result<Option<Range<u64>>> {
        let wanted = offset..offset + from.len() as u64;
        self.write_range(wanted.clone())?;
        let mut state = self.state.lock();
        self.await_thaw(&mut state);
        if wanted.end > state.size {
            return Ok(None);
        }
        let written = self.transfer(&mut state, || match self.locate(wanted.clone())? {
            (Placement::Written(at), end) if !self.is_unsettled(&(offset..end)) => {
                let from = from.slice(0, (end - offset) as usize);
                self.store.device.write_at(at, from).map(|()| Some(offset..end))
            }
            _ => Ok(None),
        });
        drop(state);
        if written != Ok(None) {
            self.invalidate(wanted, true);
        }
        written
    }

    /// Writes where blocks may have to be allocated, or the file to grow.
    fn write_whole_blocks(
        &self,
        turn: &Turn<'_>,
        from: Lease<'_>,
        offset: u64,
    ) -> Result<Option<Range<u64>>> {
        let block = self.store.block;
        let wanted = offset..offset + from.len() as u64 / block * block;
        if wanted.is_empty() || !offset.is_multiple_of(block) || wanted.end > self.max_size {
            return Ok(None);
        }
        if offset > self.size() {
            self.clear_tail(turn)?;
        }
        self.write_range(wanted.start / PAGE * PAGE..wanted.end)?;
        let blocks = self.blocks(wanted.clone());
        let written = self.frozen(turn, |state| {
            let bytes = MutexGuard::unlocked(state, || {
                let (first, count) = self.backing.allocate(blocks.clone(), Funds::Free, true)?;
                let blocks = Self::leading(&blocks, count);
                let (end, device) = (blocks.end * block, &self.store.device);
                let from = from.slice(0, (end - offset) as usize);
                let written = self.address(first).and_then(|at| device.write_at(at, from));
                let noted = self.backing.written(blocks, end, written.is_ok());
                // While it is frozen, so that nobody sees the new size with an old page.
                self.invalidate(offset..end, true);
                written.and(noted).map(|()| offset..end)
            })?;
            if bytes.end > state.size {
                self.grow(state, bytes.end)?;
            }
            Ok(Some(bytes))
        });
        // The way through the cache tries harder to find room.
        if written == Err(Errno::ENOSPC) { Ok(None) } else { written }
    }
}
