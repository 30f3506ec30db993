//! The `Frames` interface: what fs asks of mem to keep files in memory.

use tessera_interfaces::Result;
use tessera_interfaces::page_cache::{Frames, ObjectId};
use tessera_runtime::account::{self, BudgetId};
use tessera_runtime::{Errno, Frame};

use crate::regions::{Region, Traits};
use crate::state::Copies;
use crate::{Mem, PAGE, SHARED_CACHE};

impl Frames for Mem {
    fn allocate(&self, into: &mut [Frame]) -> Result<()> {
        let pool = &mut self.state.lock().frames;
        pool.allocate_lent(into)?;
        into.iter().for_each(|&frame| pool.give_to_fs(frame));
        Ok(())
    }

    fn release(&self, frames: &[Frame]) -> Result<()> {
        let pool = &mut self.state.lock().frames;
        pool.take_from_fs(frames.iter().copied().filter(|&frame| frame != Frame::NONE))?;
        for run in frames.split(|&frame| frame == Frame::NONE) {
            pool.release_lent(run);
        }
        Ok(())
    }

    fn object_create(&self, key: u64, size: u64) -> Result<ObjectId> {
        if key == 0 { Err(Errno::EINVAL) } else { self.state.lock().objects.create(key, size) }
    }

    fn object_resize(&self, id: ObjectId, size: u64) -> Result<()> {
        let mut state = self.state.lock();
        let object = state.objects.file(id)?;
        let (old_pages, past) = (object.pages(), size.div_ceil(PAGE)..u64::MAX);
        let grows = size > core::mem::replace(&mut object.size, size);
        if !grows && (past.start < old_pages || object.index.iter(past.clone()).next().is_some()) {
            state.evict(id, past, Copies::Discard)?;
        }
        Ok(())
    }

    fn object_punch(&self, id: ObjectId, page: u64, count: u64) -> Result<()> {
        let mut state = self.state.lock();
        state.objects.file(id)?;
        state.evict(id, page..page.saturating_add(count), Copies::Keep)
    }

    fn object_destroy(&self, id: ObjectId) -> Result<()> {
        let state = &mut *self.state.lock();
        if !state.objects.file(id)?.users.is_empty() {
            return Err(Errno::EBUSY);
        }
        state.objects.destroy(id, &mut state.frames);
        Ok(())
    }

    fn object_pages(&self, id: ObjectId, page: u64, fill: bool, into: &mut [Frame]) -> Result<()> {
        if !SHARED_CACHE {
            return Err(Errno::ENOSYS);
        }
        page.checked_mul(PAGE).ok_or(Errno::EINVAL)?;
        let state = &mut *self.state.lock();
        let object = state.objects.file(id)?;
        object.index.read(page, into);
        if fill {
            let mut page = page;
            for run in into.chunk_by_mut(|a, b| (*a == Frame::NONE) == (*b == Frame::NONE)) {
                if run[0] == Frame::NONE {
                    object.fill_holes(page, run, &mut state.frames)?;
                }
                page += run.len() as u64;
            }
        }
        Ok(())
    }

    fn object_adopt(&self, id: ObjectId, page: u64, first: Frame, count: u32) -> Result<()> {
        if !SHARED_CACHE {
            return Err(Errno::ENOSYS);
        }
        page.checked_mul(PAGE).ok_or(Errno::EINVAL)?;
        let state = &mut *self.state.lock();
        let index = &mut state.objects.file(id)?.index;
        let frames = (first.0..first.0.checked_add(count).ok_or(Errno::EINVAL)?).map(Frame);
        if index.iter(page..page + u64::from(count)).next().is_some() {
            return Err(Errno::EEXIST);
        }
        state.frames.take_from_fs(frames.clone())?;
        if let Err(errno) = index.reserve(page, count as usize) {
            frames.for_each(|frame| state.frames.give_to_fs(frame));
            return Err(errno);
        }
        const BATCH: usize = 64;
        for done in (0..count).step_by(BATCH) {
            let batch: [_; BATCH] = core::array::from_fn(|i| Frame(first.0 + done + i as u32));
            index.fill(page + u64::from(done), &batch[..BATCH.min((count - done) as usize)], drop);
        }
        Ok(())
    }

    fn object_next(&self, id: ObjectId, page: u64) -> Result<u64> {
        let mut state = self.state.lock();
        let next = state.objects.file(id)?.index.iter(page..u64::MAX).next();
        Ok(next.map_or(u64::MAX, |(page, _)| page))
    }

    fn object_seal(&self, id: ObjectId, strictly: bool) -> Result<()> {
        let mut state = self.state.lock();
        let may_write = |region: &Region| {
            region.object == Some(id)
                && region.is_shared()
                && !region.traits.contains(Traits::READ_ONLY)
        };
        for user in 0..state.objects.file(id)?.users.len() {
            let (space, _) = state.objects.file(id)?.users[user];
            if strictly && state.regions(space)?.iter().any(may_write) {
                return Err(Errno::EBUSY);
            }
        }
        state.objects.file(id).map(|object| object.sealed = true)
    }

    fn object_resident(&self, id: ObjectId) -> Result<u64> {
        Ok(self.state.lock().objects.file(id)?.index.len())
    }

    fn cache_allocate(&self, into: &mut [Frame], urgent: bool) -> Result<()> {
        let mut tries = 0;
        loop {
            let mut state = self.state.lock();
            let (outcome, loans) =
                (state.frames.allocate_reclaimable(into, urgent), state.frames.loans());
            drop(state);
            if outcome != Err(Errno::ENOMEM)
                || !urgent
                || account::was_refused()
                || !self.ask_containers(loans, tries)
            {
                return outcome;
            }
            tries += 1;
        }
    }

    fn cache_release(&self, frames: &[Frame]) -> Result<()> {
        self.state.lock().frames.release_reclaimable(frames)
    }

    fn chunks_to_vacate(&self, into: &mut [Frame]) -> Result<usize> {
        self.state.lock().frames.chunks_to_vacate(into)
    }

    fn object_create_tracked(&self, key: u64, size: u64) -> Result<ObjectId> {
        let id = self.object_create(key, size)?;
        self.state.lock().objects.file(id)?.tracked = true;
        Ok(id)
    }

    fn object_protect(&self, id: ObjectId, page: u64, count: u64) -> Result<()> {
        self.state.lock().write_protect(id, page..page.saturating_add(count))
    }

    fn object_withdraw(&self, id: ObjectId, page: u64, count: u64) -> Result<()> {
        self.state.lock().withdraw(id, page..page.saturating_add(count))
    }

    fn find_more(&self, tries: u32) -> Result<bool> {
        let loans = self.state.lock().frames.loans();
        Ok(self.ask_containers(loans, tries))
    }

    fn paid_by(&self, budget: BudgetId, frames: &[Frame]) -> Result<u64> {
        let pool = &self.state.lock().frames;
        let is_its = |&(_, &frame): &(u32, &Frame)| budget.contains(pool.payer(frame).budget());
        Ok((0..u64::BITS).zip(frames).filter(is_its).fold(0, |mask, (bit, _)| mask | 1 << bit))
    }
}
