//! Objects: the pages of a file or of shared anonymous memory, and which spaces map them.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::{Errno, Frame, SpaceId};

use crate::blocks::{Block, Hold};
use crate::frames::FramePool;
use crate::index::PageIndex;
use crate::regions::Region;
use crate::users::Users;
use crate::{PAGE, SHARED_CACHE, reserve_heap};

pub const ALL_PAGES: Range<u64> = 0..u64::MAX;

pub struct Object {
    /// fs's name for it, or 0 for anonymous memory.
    pub key: u64,
    pub size: u64,
    pub index: PageIndex,
    /// Changes whenever pages leave, and is never that of an earlier object.
    pub generation: u64,
    pub users: Users,
    /// New shared mappings cannot write to it.
    pub sealed: bool,
    /// Its file is on a disk.
    pub tracked: bool,
    /// It is anonymous, and its whole size counts as committed.
    pub promised: bool,
    pub block: Block,
    attachments: u32,
}

impl Object {
    pub fn pages(&self) -> u64 {
        self.size.div_ceil(PAGE)
    }

    /// Whether the index is only a copy of part of fs's.
    pub fn is_paged_by_fs(&self) -> bool {
        self.key != 0 && (!SHARED_CACHE || self.tracked)
    }

    /// Whether fs reaches its frames through this index.
    pub fn is_lent(&self) -> bool {
        self.key != 0 && SHARED_CACHE && !self.tracked
    }

    /// Fills the holes from `page` on with frames of zeros, and puts those in `into`.
    pub fn fill_holes(
        &mut self,
        page: u64,
        into: &mut [Frame],
        pool: &mut FramePool,
    ) -> Result<()> {
        self.index.reserve(page, into.len())?;
        if self.is_lent() { pool.allocate_lent(into) } else { pool.allocate_shared(into) }?;
        self.index.fill(page, into, drop);
        Ok(())
    }

    /// Takes pages that are mapped nowhere out of the index.
    pub fn drop_pages(&mut self, pages: Range<u64>, pool: &mut FramePool) {
        let lent = self.is_lent();
        self.index.remove(pages, |frames| {
            if lent { pool.release_lent(frames) } else { _ = pool.release(frames) }
        });
    }
}

#[derive(Default)]
pub struct Objects {
    /// By id, less one.
    table: Vec<Option<Box<Object>>>,
    /// It has room for every id.
    unused: Vec<ObjectId>,
    generations: u64,
    /// Keys and counts for `Pager::detach`, which must wait until the lock is released.
    detached: Vec<(u64, u32)>,
}

fn slot(id: ObjectId) -> usize {
    id.0.wrapping_sub(1) as usize
}

impl Objects {
    pub fn create(&mut self, key: u64, size: u64) -> Result<ObjectId> {
        if self.unused.is_empty() {
            self.table.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
            self.unused.try_reserve(self.table.len() + 1).map_err(|_| Errno::ENOMEM)?;
            self.table.push(None);
            self.unused.push(ObjectId(self.table.len() as u32));
        }
        reserve_heap(size_of::<Object>())?;
        let id = self.unused.pop().ok_or(Errno::ENOMEM)?;
        let (index, generation, users) =
            (PageIndex::default(), self.new_generation(), Users::default());
        self.table[slot(id)] = Some(Box::new(Object {
            key,
            size,
            index,
            generation,
            users,
            sealed: false,
            tracked: false,
            promised: false,
            attachments: 0,
            block: Block::default(),
        }));
        Ok(id)
    }

    pub fn new_generation(&mut self) -> u64 {
        self.generations += 1;
        self.generations
    }

    #[inline]
    pub fn get(&mut self, id: ObjectId) -> Result<&mut Object> {
        self.table.get_mut(slot(id)).and_then(Option::as_deref_mut).ok_or(Errno::EINVAL)
    }

    /// An object that fs may name: anonymous memory is none of its business.
    #[inline]
    pub fn file(&mut self, id: ObjectId) -> Result<&mut Object> {
        self.get(id).ok().filter(|object| object.key != 0).ok_or(Errno::EINVAL)
    }

    pub fn destroy(&mut self, id: ObjectId, pool: &mut FramePool) {
        if let Some(mut object) = self.table[slot(id)].take() {
            object.drop_pages(ALL_PAGES, pool);
            self.unused.push(id);
        }
    }

    /// How many pages fs keeps in objects and not in indexes of its own.
    pub fn lent_pages(&self) -> u64 {
        self.iter().filter(|object| object.is_lent()).map(|object| object.index.len()).sum()
    }

    pub fn anonymous_pages(&self) -> u64 {
        self.iter().filter(|object| object.key == 0).map(|object| object.index.len()).sum()
    }

    pub fn promised_pages(&self) -> u64 {
        self.iter().filter(|object| object.promised).map(Object::pages).sum()
    }

    fn iter(&self) -> impl Iterator<Item = &Object> {
        self.table.iter().flatten().map(Box::as_ref)
    }

    /// Makes room for a space that is new to the object behind `region`.
    pub fn reserve_use(&mut self, region: &Region) -> Result<()> {
        let Some(id) = region.object else { return Ok(()) };
        self.get(id)?.users.reserve()
    }

    /// Notes that `space` maps `region`.
    pub fn add_use(&mut self, space: SpaceId, region: &Region) {
        let Some(Ok(object)) = region.object.map(|id| self.get(id)) else { return };
        if object.block.hold != Hold::ForEver {
            object.users.add(space, region.len());
        }
    }

    /// Notes that `space` no longer maps `region`.
    pub fn end_use(&mut self, space: SpaceId, region: &Region, pool: &mut FramePool) {
        let Some(id) = region.object else { return };
        let Ok(Object { users, .. }) = self.get(id) else { return };
        if users.subtract(space, region.len()) {
            self.let_go_if_unmapped(id, pool);
        }
    }

    /// Takes over an attachment, once whatever it was made for has been mapped or has failed. Until
    /// then nobody else can end it, so fs keeps the object.
    pub fn settle_attachment(&mut self, id: ObjectId, pool: &mut FramePool) {
        let Ok(object) = self.file(id) else { return };
        object.attachments += 1;
        if object.attachments == u32::MAX {
            let surplus = (object.key, core::mem::replace(&mut object.attachments, 1) - 1);
            self.detached.push(surplus);
        }
        self.let_go_if_unmapped(id, pool);
    }

    pub fn let_go_if_unmapped(&mut self, id: ObjectId, pool: &mut FramePool) {
        let Some(object) = self.get(id).ok().filter(|object| object.users.is_empty()) else {
            return;
        };
        match (object.key, core::mem::take(&mut object.attachments)) {
            _ if object.block.hold != Hold::None => {}
            (0, _) => self.destroy(id, pool),
            (_, 0) => {}
            attachments if self.detached.try_reserve(1).is_ok() => self.detached.push(attachments),
            // fs keeps the file until it is next unmapped.
            (_, count) => self.get(id).into_iter().for_each(|object| object.attachments = count),
        }
    }

    #[inline]
    pub fn take_detached(&mut self) -> Vec<(u64, u32)> {
        core::mem::take(&mut self.detached)
    }
}
