//! The `Memory` interface: what the shim, proc and fs ask about address spaces.

use linux_raw_sys::general::{MS_ASYNC, MS_INVALIDATE, MS_SYNC};
use tessera_interfaces::Result;
use tessera_interfaces::files::FileId;
use tessera_interfaces::memory::{Mapping, Memory, Segment, SpaceUsage, SystemUsage};
use tessera_runtime::abi::layout::{FRAMES_PER_CHUNK, PAGE_SIZE};
use tessera_runtime::{Access, Errno, Frame, Lease, LeaseMut, SpaceId};

use crate::mapping::Request;
use crate::regions::{Region, Regions};
use crate::space::TREE_GROWTH_BYTES;
use crate::{Mem, PAGE, kernel, paging, reserve_heap, user_pages};

impl Mem {
    /// Makes the page at `address` present, and has `copy` work on its frame from an offset for a
    /// length. That runs under the lock, so that the frame stays the space's, and takes no faults.
    fn touch(
        &self,
        space: SpaceId,
        address: u64,
        access: Access,
        mut copy: impl FnMut(Frame, usize, usize) -> usize,
    ) -> Result<usize> {
        let offset = (address % PAGE) as usize;
        let copied = self.with_pages(space, |editor| {
            let region = editor.permit(address, access)?;
            editor.make_present(&region, address, access)?;
            match kernel::query(space, address - offset as u64)? {
                (Frame::NONE, _) => Err(Errno::ENOMEM.into()),
                (frame, _) => Ok(copy(frame, offset, PAGE_SIZE - offset)),
            }
        });
        copied.map_err(|errno| match errno {
            Errno::ENOMEM | Errno::ESRCH => errno,
            _ => Errno::EFAULT,
        })
    }
}

impl Memory for Mem {
    fn create(&self, segments: &[Segment], brk: u64) -> Result<SpaceId> {
        reserve_heap(TREE_GROWTH_BYTES)?;
        let space = self.state.lock().create(Regions::new(), brk..brk)?;
        self.load(space, segments).inspect_err(|_| _ = self.release(space))?;
        Ok(space)
    }

    fn fork(&self, space: SpaceId) -> Result<SpaceId> {
        self.change(|state| state.fork(space))
    }

    fn release(&self, space: SpaceId) -> Result<()> {
        self.change(|state| state.release(space))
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
        if range.is_empty() { Err(Errno::EINVAL) } else { self.edit(space, |e| e.unmap(range)) }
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

    /// A shared mapping holds its file's own frames, and no file has a disk behind it to write to.
    fn sync(&self, space: SpaceId, address: u64, len: u64, flags: u32) -> Result<()> {
        let both = MS_ASYNC | MS_SYNC;
        if flags & !(both | MS_INVALIDATE) != 0 || flags & both == both {
            return Err(Errno::EINVAL);
        }
        let range = user_pages(address, len, Errno::ENOMEM)?;
        if self.state.lock().regions(space)?.covers(range) { Ok(()) } else { Err(Errno::ENOMEM) }
    }

    fn brk(&self, space: SpaceId, address: u64) -> Result<u64> {
        self.edit(space, |editor| {
            // The break itself tells the caller whether it moved.
            let _ = editor.move_break(address);
            Ok(editor.space.heap.end)
        })
    }

    fn write(&self, space: SpaceId, mut address: u64, mut from: Lease<'_>) -> Result<()> {
        while !from.is_empty() {
            let copied = self.touch(space, address, Access::WRITE, |frame, offset, len| {
                kernel::write_frame(frame, offset, from.slice(0, len))
            })?;
            if copied == 0 {
                from.fault_in()?;
            }
            (address, from) = (address + copied as u64, from.slice(copied, usize::MAX));
        }
        Ok(())
    }

    fn read(&self, space: SpaceId, address: u64, mut into: LeaseMut<'_>) -> Result<usize> {
        let mut done = 0;
        while done < into.len() {
            let copied =
                self.touch(space, address + done as u64, Access::READ, |frame, at, len| {
                    kernel::read_frame(frame, at, into.slice(done, len))
                });
            match copied {
                Ok(0) => into.slice(done, 1).fault_in()?,
                Ok(copied) => done += copied,
                Err(Errno::EFAULT) => break,
                Err(errno) => return Err(errno),
            }
        }
        Ok(done)
    }

    fn identify(&self, space: SpaceId, address: u64) -> Result<(u64, u32)> {
        let region = *self.state.lock().regions(space)?.find(address).ok_or(Errno::EFAULT)?;
        let object = region.object.filter(|_| region.is_shared());
        Ok(object.map_or((address, 0), |object| (region.offset_of(address), object.0)))
    }

    fn usage(&self, space: SpaceId, usage: &mut SpaceUsage) -> Result<()> {
        self.edit(space, |editor| {
            let mapped = editor.space.regions.iter().map(Region::len).sum::<u64>() / PAGE;
            *usage = SpaceUsage { mapped, resident: editor.space.resident };
            Ok(())
        })
    }

    fn system_usage(&self, usage: &mut SystemUsage) -> Result<()> {
        let state = self.state.lock();
        let untaken = u64::from(kernel::free_chunks()?) * FRAMES_PER_CHUNK as u64;
        *usage = SystemUsage {
            total: kernel::ram_pages(),
            free: untaken + state.frames.free() + paging::parked(),
            cached: state.frames.held_by_fs() + state.objects.lent_pages(),
        };
        Ok(())
    }

    fn mappings(&self, space: SpaceId, from: u64, into: &mut [Mapping]) -> Result<usize> {
        self.edit(space, |editor| {
            let mut count = 0;
            for (entry, region) in into.iter_mut().zip(editor.space.regions.above(from)) {
                let Region { start, end, offset, object, access, .. } = *region;
                let key =
                    object.map_or(Ok(0), |id| editor.objects.get(id).map(|found| found.key))?;
                let (access, shared) = (access.bits(), region.is_shared().into());
                *entry = Mapping { start, end, offset, key, access, shared };
                count += 1;
            }
            Ok(count)
        })
    }
}
