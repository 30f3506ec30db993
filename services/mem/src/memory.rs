//! The `Memory` interface: what the shim, proc and fs ask about address spaces.

use alloc::boxed::Box;

use linux_raw_sys::general::{MAP_NONBLOCK, MS_ASYNC, MS_INVALIDATE, MS_SYNC};
use tessera_interfaces::Result;
use tessera_interfaces::files::FileId;
use tessera_interfaces::memory::{
    Footprint, Locking, MMAP_TOP, Mapping, Memory, OOM_EXEMPT, Segment, Settings, SpaceUsage,
    SystemUsage, Tunable,
};
use tessera_runtime::account::BudgetId;
use tessera_runtime::{Access, Errno, Lease, LeaseMut, SpaceId};

use crate::mapping::Request;
use crate::regions::{POLICY_SHIFT, Regions, Traits};
use crate::space::{Space, TREE_GROWTH_BYTES};
use crate::transfer::Rights;
use crate::{Mem, PAGE, reserve_heap, user_pages};

impl Memory for Mem {
    fn create(&self, segments: &[Segment], brk: u64, map_top: u64) -> Result<SpaceId> {
        let regions = Regions::with_top(user_pages(map_top, 0, Errno::EINVAL)?.start.min(MMAP_TOP));
        reserve_heap(TREE_GROWTH_BYTES)?;
        let space = self.state.lock().create(Box::new(Space::new(regions, brk..brk)))?;
        self.load(space, segments).inspect_err(|_| _ = self.release(space))?;
        Ok(space)
    }

    fn fork(&self, space: SpaceId) -> Result<SpaceId> {
        let fork = || self.change(|state| state.fork(space));
        // The core may have lacked a chunk for page tables.
        fork().or_else(
            |errno| if errno == Errno::ENOMEM && self.reclaim() { fork() } else { Err(errno) },
        )
    }

    fn release(&self, space: SpaceId) -> Result<u64> {
        self.change(|state| state.release(space)).inspect(|_| self.released.notify_all())
    }

    fn map(
        &self,
        space: SpaceId,
        address: u64,
        len: u64,
        access: Access,
        flags: u32,
        file: FileId,
        offset: u64,
    ) -> Result<u64> {
        self.mmap(space, Request { address, len, access, flags, file, offset })
    }

    fn unmap(&self, space: SpaceId, address: u64, len: u64) -> Result<()> {
        let range = user_pages(address, len, Errno::EINVAL)?;
        if range.is_empty() {
            return Err(Errno::EINVAL);
        }
        let local = self.local.discard(space, range.clone(), true);
        local.map_or_else(|| self.edit(space, |editor| editor.unmap(range)), Ok)
    }

    fn protect(&self, space: SpaceId, address: u64, len: u64, access: Access) -> Result<()> {
        let range = user_pages(address, len, Errno::ENOMEM)?;
        self.edit(space, |editor| editor.protect(range, access))
    }

    fn remap(
        &self,
        space: SpaceId,
        address: u64,
        len: u64,
        new_len: u64,
        flags: u32,
        new_address: u64,
    ) -> Result<u64> {
        self.edit(space, |editor| editor.remap(address, len, new_len, flags, new_address))
    }

    fn advise(&self, space: SpaceId, address: u64, len: u64, advice: u32) -> Result<()> {
        self.madvise(space, address, len, advice)
    }

    /// A shared mapping holds its file's own frames, so only `MS_SYNC` has anything to do.
    fn sync(&self, space: SpaceId, address: u64, len: u64, flags: u32) -> Result<()> {
        let both = MS_ASYNC | MS_SYNC;
        if flags & !(both | MS_INVALIDATE) != 0 || flags & both == both {
            return Err(Errno::EINVAL);
        }
        let range = user_pages(address, len, Errno::ENOMEM)?;
        let mut state = self.state.lock();
        let regions = state.regions(space)?;
        let mut touched = regions.overlapping(range.clone()).filter(|_| !range.is_empty());
        if flags & MS_INVALIDATE != 0 && touched.any(|region| region.has(Traits::LOCKED)) {
            return Err(Errno::EBUSY);
        }
        let covered = regions.covers(range.clone());
        drop(touched);
        drop(regions);
        drop(state);
        if flags & MS_SYNC != 0 {
            self.sync_files(space, range)?;
        }
        if covered { Ok(()) } else { Err(Errno::ENOMEM) }
    }

    fn brk(&self, space: SpaceId, address: u64) -> Result<u64> {
        self.edit(space, |editor| {
            // The break itself tells the caller whether it moved.
            let _ = editor.move_break(address);
            Ok(editor.space.heap.end)
        })
    }

    fn write(&self, space: SpaceId, address: u64, from: Lease<'_>) -> Result<()> {
        let done = self.copy_in(space, address, from, Rights::Own)?;
        if done == from.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }

    fn read(&self, space: SpaceId, address: u64, into: LeaseMut<'_>) -> Result<usize> {
        self.copy_out(space, address, into, Rights::Own)
    }

    fn poke(&self, space: SpaceId, address: u64, from: Lease<'_>) -> Result<usize> {
        self.copy_in(space, address, from, Rights::Debugger)
    }

    fn peek(&self, space: SpaceId, address: u64, into: LeaseMut<'_>) -> Result<usize> {
        self.copy_out(space, address, into, Rights::Debugger)
    }

    fn identify(&self, space: SpaceId, address: u64) -> Result<(u64, u32)> {
        let region = *self.state.lock().regions(space)?.find(address).ok_or(Errno::EFAULT)?;
        let object = region.object.filter(|_| region.is_shared());
        Ok(object.map_or((address, 0), |object| (region.offset_of(address), object.0)))
    }

    fn usage(&self, space: SpaceId, usage: &mut SpaceUsage) -> Result<()> {
        self.edit(space, |editor| editor.usage()).map(|found| *usage = found)
    }

    fn compact(&self) -> Result<()> {
        self.state.lock().frames.return_spare();
        crate::kernel::trim().map(drop)
    }

    fn system_usage(&self, usage: &mut SystemUsage) -> Result<()> {
        self.state.lock().system_usage().map(|found| *usage = found)
    }

    fn mappings(&self, space: SpaceId, from: u64, into: &mut [Mapping]) -> Result<usize> {
        self.edit(space, |editor| editor.mappings(from, into))
    }

    fn footprint(&self, space: SpaceId, start: u64, end: u64, into: &mut Footprint) -> Result<()> {
        let range = user_pages(start, end.wrapping_sub(start), Errno::EINVAL)?;
        self.edit(space, |editor| editor.footprint(range)).map(|found| *into = found)
    }

    fn residency(&self, space: SpaceId, address: u64, into: &mut [u8]) -> Result<usize> {
        self.mincore(space, user_pages(address, 0, Errno::ENOMEM)?.start, into)
    }

    fn configure(&self, space: SpaceId, settings: &Settings) -> Result<()> {
        if !(OOM_EXEMPT..=-OOM_EXEMPT).contains(&settings.adjustment) {
            return Err(Errno::EINVAL);
        }
        self.state.lock().edit(space).map(|mut editor| editor.space.settings = *settings)
    }

    fn tune(&self, which: Tunable, set: bool, value: u64) -> Result<u64> {
        let mut state = self.state.lock();
        let old = state.ledger.tunable(which);
        if set { state.tune(which, value).map(|()| old) } else { Ok(old) }
    }

    fn lock(
        &self,
        space: SpaceId,
        address: u64,
        len: u64,
        how: Locking,
        privileged: bool,
    ) -> Result<()> {
        self.mlock(space, address, len, how, privileged)
    }

    fn lock_all(&self, space: SpaceId, flags: u32, privileged: bool) -> Result<()> {
        self.edit(space, |editor| editor.lock_all(flags, privileged))
    }

    fn protect_stack(&self, space: SpaceId, address: u64, len: u64, access: Access) -> Result<()> {
        let range = user_pages(address, len, Errno::ENOMEM)?;
        if range.is_empty() {
            return Ok(());
        }
        self.edit(space, |editor| editor.protect_stack(range.start, range.end, access))
    }

    fn seal(&self, space: SpaceId, address: u64, len: u64) -> Result<()> {
        self.edit(space, |editor| editor.seal(address, len))
    }

    fn remap_pages(
        &self,
        space: SpaceId,
        address: u64,
        len: u64,
        page: u64,
        flags: u32,
    ) -> Result<()> {
        let range = user_pages(address & !(PAGE - 1), len & !(PAGE - 1), Errno::EINVAL)?;
        if range.is_empty() {
            return Err(Errno::EINVAL);
        }
        self.edit(space, |editor| editor.remap_pages(range.clone(), page))?;
        if flags & MAP_NONBLOCK == 0 {
            // The mapping stands even if it cannot be filled.
            let _ = self.populate(space, range, None);
        }
        Ok(())
    }

    fn bind(&self, space: SpaceId, address: u64, len: u64, policy: u32) -> Result<()> {
        let range = user_pages(address, len, Errno::EFAULT)?;
        let traits = Traits::from_bits_truncate(policy << POLICY_SHIFT);
        self.edit(space, |editor| {
            if !editor.space.regions.covers(range.clone()) {
                return Err(Errno::EFAULT);
            }
            editor.set_traits(range, Traits::POLICY, traits)
        })
    }

    fn policy(&self, space: SpaceId, address: u64) -> Result<u32> {
        let region = *self.state.lock().regions(space)?.find(address).ok_or(Errno::EFAULT)?;
        Ok(region.traits.bits() >> POLICY_SHIFT)
    }

    fn settle(&self, budget: BudgetId) -> Result<()> {
        self.fit(budget, 0)
    }

    fn recount(&self, budget: BudgetId) -> Result<()> {
        self.state.lock().recount(budget);
        Ok(())
    }

    fn revoke_allowance(&self, space: SpaceId) -> Result<()> {
        self.state.lock().edit(space).map(|mut editor| editor.revoke_allowance())
    }
}
