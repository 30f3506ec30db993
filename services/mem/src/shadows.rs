//! Shadows: blocks that stand in for a device's memory, which its driver reads and writes.

use tessera_interfaces::Result;
use tessera_interfaces::blocks::{BlockId, Blocks, Label, Shadows};
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::{Errno, Frame, Lease, LeaseMut};

use crate::limits::Totals;
use crate::mapping::Request;
use crate::objects::{Object, Objects};
use crate::regions::{Region, Traits};
use crate::space::Editor;
use crate::{Mem, PAGE, kernel};

impl Objects {
    fn shadow(&mut self, id: BlockId) -> Result<&mut Object> {
        Some(self.block(id, false)?)
            .filter(|it| it.block.label == Label::SHADOW)
            .ok_or(Errno::EIDRM)
    }
}

impl Editor<'_> {
    /// `object` comes from a driver, which must not be able to name anything but a shadow.
    pub fn map_shadow(&mut self, request: &Request, object: ObjectId, bars: Traits) -> Result<u64> {
        let Request { len, access, offset, .. } = *request;
        let shadow = self.objects.get(object)?;
        if shadow.block.label != Label::SHADOW || offset + len > shadow.size || !request.is_shared()
        {
            return Err(Errno::EINVAL);
        }
        self.reserve_regions()?;
        let start = self.space.choose_address(request)?;
        let mut region = Region::backed(start..start + len, access, object, offset);
        region.traits |= Traits::SHARED | bars | self.space.new_traits;
        self.admit(Totals::of(&region), Totals::default())?;
        self.replace(region).map(|()| start)
    }
}

impl Mem {
    /// Calls `copy` with each frame of a range, the offset in it, the bytes so far and those wanted.
    fn copy_shadow(
        &self,
        id: BlockId,
        offset: u64,
        len: usize,
        mut copy: impl FnMut(Frame, usize, usize, usize) -> usize,
    ) -> Result<()> {
        let mut done = 0;
        while done < len {
            let state = &mut *self.state.lock();
            let (shadow, at) = (state.objects.shadow(id)?, offset.saturating_add(done as u64));
            if at >= shadow.size {
                return Err(Errno::EINVAL);
            }
            let mut frame = [Frame::NONE];
            shadow.index.read(at / PAGE, &mut frame);
            if frame[0] == Frame::NONE {
                shadow.fill_holes(at / PAGE, &mut frame, &mut state.frames)?;
            }
            let wanted = (len - done).min((PAGE - at % PAGE) as usize);
            if copy(frame[0], (at % PAGE) as usize, done, wanted) != wanted {
                return Err(Errno::EFAULT);
            }
            done += wanted;
        }
        Ok(())
    }
}

impl Shadows for Mem {
    fn create(&self, size: u64) -> Result<BlockId> {
        Blocks::create(self, size, Label::SHADOW, true)
    }

    fn release(&self, shadow: BlockId) -> Result<()> {
        self.state.lock().objects.shadow(shadow)?;
        Blocks::release(self, shadow)
    }

    fn is_mapped(&self, shadow: BlockId) -> Result<bool> {
        Ok(!self.state.lock().objects.shadow(shadow)?.users.is_empty())
    }

    fn read(&self, shadow: BlockId, offset: u64, mut into: LeaseMut<'_>) -> Result<()> {
        self.copy_shadow(shadow, offset, into.len(), |frame, within, done, len| {
            kernel::read_frame(frame, within, into.slice(done, len))
        })
    }

    fn write(&self, shadow: BlockId, offset: u64, from: Lease<'_>) -> Result<()> {
        self.copy_shadow(shadow, offset, from.len(), |frame, within, done, len| {
            kernel::write_frame(frame, within, from.slice(done, len))
        })
    }
}
