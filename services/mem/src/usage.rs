//! What spaces and the system use, for procfs, `getrusage` and `mincore`.

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::memory::{Footprint, Mapping, SpaceUsage, SystemUsage};
use tessera_runtime::abi::layout::FRAMES_PER_CHUNK;
use tessera_runtime::{Frame, SpaceId};

use crate::regions::{Region, Traits};
use crate::space::Editor;
use crate::state::State;
use crate::{Mem, PAGE, kernel, paging};

impl State {
    pub fn system_usage(&mut self) -> Result<SystemUsage> {
        self.update_ledger();
        let untaken = u64::from(kernel::free_chunks()? + kernel::chunks_to_borrow()?)
            * FRAMES_PER_CHUNK as u64;
        let cached = self.frames.held_by_fs() + self.objects.lent_pages();
        let (shared, parked) =
            (self.objects.anonymous_pages(), paging::parked() + self.frames.stashed());
        let (stacks, system) = kernel::pool_usage()?;
        Ok(SystemUsage {
            stacks,
            system,
            total: kernel::ram_pages(),
            free: untaken + self.frames.free() + parked,
            cached,
            anonymous: self.frames.used().saturating_sub(cached + shared + parked),
            shared,
            committed: self.ledger.committed(&self.frames, &self.objects),
            commit_limit: self.ledger.commit_limit(),
            kills: self.kills,
        })
    }
}

impl Editor<'_> {
    pub fn usage(&self) -> Result<SpaceUsage> {
        let (space, totals) = (&*self.space, self.space.regions.totals());
        let stacks = space.regions.iter().filter(|region| region.has(Traits::GROWS_DOWN));
        Ok(SpaceUsage {
            mapped: totals.mapped / PAGE,
            resident: space.resident,
            peak_mapped: space.peak_mapped.max(totals.mapped) / PAGE,
            peak_resident: space.peak_resident.max(space.resident),
            data: totals.data / PAGE,
            stack: stacks.map(Region::len).sum::<u64>() / PAGE,
            locked: totals.locked / PAGE,
            page_tables: kernel::count_tables(space.id)?,
            records: space.records(),
            heap: [space.heap.start, space.heap.end],
        })
    }

    pub fn mappings(&mut self, from: u64, into: &mut [Mapping]) -> Result<usize> {
        let mut count = 0;
        for (entry, region) in into.iter_mut().zip(self.space.regions.above(from)) {
            let Region { start, end, offset, object, access, traits } = *region;
            let found = object.map(|id| self.objects.get(id)).transpose()?;
            let (key, label) =
                found.map(|found| (found.key, found.block.label)).unwrap_or_default();
            let (access, shared) = (access.bits(), region.is_shared().into());
            let (object, traits) = (object.map_or(0, |id| id.0), traits.bits());
            *entry = Mapping { start, end, offset, key, label, access, shared, object, traits };
            count += 1;
        }
        Ok(count)
    }

    pub fn footprint(&mut self, range: Range<u64>) -> Result<Footprint> {
        let (mut total, zero) = (Footprint::default(), self.frames.zero());
        for region in self.space.regions.overlapping(range.clone()) {
            let object = region.object.map(|id| self.objects.get(id)).transpose()?;
            kernel::survey(self.space.id, region.clipped(&range).range(), |start, frames| {
                let pages = (region.offset_of(start) / PAGE..).zip(frames.iter().copied());
                for (page, frame) in pages.filter(|&(_, f)| f != Frame::NONE && f != zero) {
                    let is_indexed = object.as_ref().is_some_and(|object| {
                        let mut own = [Frame::NONE];
                        object.index.read(page, &mut own);
                        own == [frame]
                    });
                    let mappings = (self.frames.holders(frame) - u32::from(is_indexed)).max(1);
                    total.resident += 1;
                    total.anonymous += u64::from(!is_indexed);
                    total.shared += u64::from(mappings > 1);
                    total.proportional += PAGE / u64::from(mappings);
                }
            })?;
        }
        Ok(total)
    }
}

impl Mem {
    /// A page is resident if it is mapped, or if its object has it.
    pub(crate) fn mincore(&self, space: SpaceId, start: u64, into: &mut [u8]) -> Result<usize> {
        into.fill(0);
        let (end, mut next) = (start.saturating_add(into.len() as u64 * PAGE), start);
        while next < end {
            let mut state = self.state.lock();
            let Some(region) = state.regions(space)?.find(next).copied() else { break };
            let part = region.clipped(&(next..end));
            let flags =
                &mut into[((next - start) / PAGE) as usize..][..(part.len() / PAGE) as usize];
            kernel::survey(space, part.range(), |address, frames| {
                let flags = &mut flags[((address - next) / PAGE) as usize..];
                flags
                    .iter_mut()
                    .zip(frames)
                    .for_each(|(flag, &f)| *flag = (f != Frame::NONE).into());
            })?;
            if let Some(id) = part.object {
                let (object, first) = (state.objects.get(id)?, part.offset / PAGE);
                for (page, _) in object.index.iter(first..first + flags.len() as u64) {
                    flags[(page - first) as usize] = 1;
                }
                if let (true, key) = (object.is_paged_by_fs(), object.key) {
                    drop(state);
                    self.mark_cached(key, first, flags);
                }
            }
            next = part.end;
        }
        Ok(((next - start) / PAGE) as usize)
    }

    /// Marks the pages from `page` on that fs has. It has none of a file that is no longer mapped.
    fn mark_cached(&self, key: u64, mut page: u64, mut flags: &mut [u8]) {
        while let Ok((first, count @ 1..)) = self.pager.cached(key, page)
            && let Some(rest) = flags.get_mut(first.wrapping_sub(page) as usize..)
            && !rest.is_empty()
        {
            let len = rest.len().min(count as usize);
            let (run, rest) = rest.split_at_mut(len);
            run.fill(1);
            (page, flags) = (first + u64::from(count), rest);
        }
    }
}
