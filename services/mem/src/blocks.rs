//! Blocks: anonymous objects that another service holds, whether or not they are mapped.

use tessera_interfaces::Result;
use tessera_interfaces::blocks::{BlockAccess, BlockId, Blocks, Label};
use tessera_interfaces::files::FileId;
use tessera_interfaces::memory::Segment;
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Access, Errno, Frame, Lease, SpaceId};

use crate::limits::Totals;
use crate::mapping::Request;
use crate::objects::{Object, Objects};
use crate::regions::{Region, Traits};
use crate::space::Editor;
use crate::{Mem, PAGE, kernel, page_up, user_pages};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Hold {
    /// It goes with its last mapping.
    #[default]
    None,
    UntilReleased,
    /// Every space maps it, so no account is kept of which do.
    ForEver,
}

/// The default is for an object that is no block.
#[derive(Clone, Copy, Default)]
pub struct Block {
    /// The object's number, below some bits of its first generation.
    id: BlockId,
    pub hold: Hold,
    pub label: Label,
}

fn object_of(block: BlockId) -> ObjectId {
    ObjectId(block.0 as u32)
}

impl Objects {
    fn create_block(&mut self, size: u64, label: Label, hold: Hold) -> Result<BlockId> {
        let number = self.create(0, size)?;
        let object = self.get(number)?;
        let id = BlockId(object.generation << 32 | u64::from(number.0));
        object.block = Block { id, hold, label };
        Ok(id)
    }

    /// Neither kind of block can be passed off as the other.
    pub fn block(&mut self, id: BlockId, for_ever: bool) -> Result<&mut Object> {
        let matches = |block: Block| block.id == id && (block.hold == Hold::ForEver) == for_ever;
        self.get(object_of(id)).ok().filter(|object| matches(object.block)).ok_or(Errno::EIDRM)
    }
}

impl Editor<'_> {
    /// Maps a new program's segment that shows a page. Only code may be changed, by a debugger.
    pub fn load_page(&mut self, segment: &Segment) -> Result<()> {
        self.objects.block(segment.block, true)?;
        let (range, object) = (user_pages(segment.address, PAGE, Errno::ENOMEM)?, segment.block);
        let access = Access::from_bits_truncate(segment.access);
        let mut region = Region::backed(range, access, object_of(object), 0);
        region.traits.set(Traits::READ_ONLY, !access.contains(Access::EXECUTE));
        self.replace(region)
    }

    /// The first part of a block from `from` on that lies as it would if attached at `base`.
    fn attached_part(&mut self, base: u64, from: u64, only: Option<ObjectId>) -> Option<Region> {
        let is_part = |region: &&Region| {
            region.is_shared()
                && region.start.checked_sub(base) == Some(region.offset)
                && (only.is_none() || region.object == only)
                && (region.object.and_then(|id| self.objects.get(id).ok()))
                    .is_some_and(|object| object.block.id != BlockId::NONE)
        };
        self.space.regions.above(from).find(is_part).copied()
    }
}

impl Blocks for Mem {
    fn create(&self, size: u64, label: Label, reserve: bool) -> Result<BlockId> {
        let size = page_up(size).filter(|&size| size != 0).ok_or(Errno::EINVAL)?;
        let state = &mut *self.state.lock();
        state.ledger.check_promise(
            if reserve { size } else { 0 },
            &state.frames,
            &state.objects,
        )?;
        let block = state.objects.create_block(size, label, Hold::UntilReleased)?;
        state.objects.block(block, false)?.promised = reserve;
        Ok(block)
    }

    fn release(&self, block: BlockId) -> Result<()> {
        self.change(|state| {
            state.objects.block(block, false)?.block.hold = Hold::None;
            state.objects.let_go_if_unmapped(object_of(block), &mut state.frames);
            Ok(())
        })
    }

    fn usage(&self, block: BlockId) -> Result<(u64, u32)> {
        let (state, mut mappings) = (&mut *self.state.lock(), 0);
        for user in 0..state.objects.block(block, false)?.users.len() {
            let (space, _) = state.objects.block(block, false)?.users[user];
            let regions = state.regions(space)?;
            mappings +=
                regions.iter().filter(|region| region.object == Some(object_of(block))).count();
        }
        Ok((state.objects.block(block, false)?.index.len(), mappings as u32))
    }
}

impl BlockAccess for Mem {
    fn create_page(&self, label: Label) -> Result<BlockId> {
        let state = &mut *self.state.lock();
        let page = state.objects.create_block(PAGE, label, Hold::ForEver)?;
        state.objects.block(page, true)?.fill_holes(0, &mut [Frame::NONE], &mut state.frames)?;
        Ok(page)
    }

    fn write_page(&self, page: BlockId, offset: usize, bytes: &[u8]) -> Result<()> {
        let mut frame = [Frame::NONE];
        self.state.lock().objects.block(page, true)?.index.read(0, &mut frame);
        let fits = offset.saturating_add(bytes.len()) <= PAGE_SIZE;
        let whole = fits && kernel::write_frame(frame[0], offset, Lease::new(bytes)) == bytes.len();
        if whole { Ok(()) } else { Err(Errno::EINVAL) }
    }

    fn attach(
        &self,
        space: SpaceId,
        block: BlockId,
        address: u64,
        access: Access,
        flags: u32,
    ) -> Result<u64> {
        self.edit(space, |editor| {
            let len = editor.objects.block(block, false)?.size;
            user_pages(address, len, Errno::ENOMEM)?;
            editor.reserve_regions()?;
            let request = Request { address, len, access, flags, file: FileId::NONE, offset: 0 };
            let start = editor.space.choose_address(&request)?;
            let mut region = Region::backed(start..start + len, access, object_of(block), 0);
            region.traits |= Traits::SHARED | editor.space.new_traits;
            region.traits.set(Traits::READ_ONLY, !access.contains(Access::WRITE));
            editor.admit(Totals::of(&region), Totals::default())?;
            editor.replace(region).map(|()| start)
        })
    }

    fn detach(&self, space: SpaceId, address: u64) -> Result<Label> {
        self.edit(space, |editor| {
            let mut part = editor.attached_part(address, address, None);
            let object = part.and_then(|part| part.object).ok_or(Errno::EINVAL)?;
            let Object { block, size, .. } = *editor.objects.get(object)?;
            while let Some(region) = part {
                editor.unmap(region.range())?;
                let more = region.end - address < size;
                part =
                    more.then(|| editor.attached_part(address, region.end, Some(object))).flatten();
            }
            Ok(block.label)
        })
    }
}
