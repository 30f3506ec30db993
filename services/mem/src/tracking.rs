//! Files on disks: noticing stores through shared mappings, and giving pages back for reclaim.

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::memory::FAULT_NO_DATA;
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::{Access, Errno, SpaceId};

use crate::fault::{Attempt, Miss};
use crate::regions::{Region, Traits};
use crate::space::Editor;
use crate::state::{Copies, State};
use crate::{Mem, PAGE, kernel};

/// fs has dirtied a page, which may be mapped for writing while its object has this generation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Permit {
    pub generation: u64,
    pub page: u64,
}

impl Editor<'_> {
    /// Serves a store to a shared mapping of a tracked object.
    #[inline(never)]
    pub fn map_for_stores(&mut self, region: &Region, id: ObjectId, address: u64) -> Attempt<()> {
        let page = region.offset_of(address) / PAGE;
        let frame = self.object_page(region, id, page)?;
        if self.permit != Some(Permit { generation: self.objects.get(id)?.generation, page }) {
            return Err(Miss::Dirty { object: id, page });
        }
        let (old, _) = kernel::query(self.space.id, address)?;
        self.map_page(address, frame, region.granted())?;
        if old != frame {
            self.space.resident += self.frames.retain(&[frame]);
        }
        Ok(())
    }
}

impl State {
    /// Calls `f` with each part of a region that shows some of an object's pages.
    fn for_mappings(
        &mut self,
        id: ObjectId,
        pages: &Range<u64>,
        mut f: impl FnMut(SpaceId, Region) -> Result<()>,
    ) -> Result<()> {
        for user in 0..self.objects.file(id)?.users.len() {
            let (space, _) = self.objects.get(id)?.users[user];
            let regions = self.regions(space)?;
            let regions = regions.iter().filter(|region| region.object == Some(id));
            regions.filter_map(|region| region.showing(pages)).try_for_each(|it| f(space, it))?;
        }
        Ok(())
    }

    pub fn write_protect(&mut self, id: ObjectId, pages: Range<u64>) -> Result<()> {
        self.objects.file(id)?.generation = self.objects.new_generation();
        self.for_mappings(id, &pages, |space, part| {
            if !part.is_shared() || !part.access.contains(Access::WRITE) {
                return Ok(());
            }
            kernel::protect(space, part.range(), part.granted() - Access::WRITE)
        })
    }

    pub fn withdraw(&mut self, id: ObjectId, pages: Range<u64>) -> Result<()> {
        let unlocked =
            |_, part: Region| if part.has(Traits::LOCKED) { Err(Errno::EBUSY) } else { Ok(()) };
        self.for_mappings(id, &pages, unlocked)?;
        self.evict(id, pages, Copies::Keep)
    }
}

impl Mem {
    /// Has fs dirty a page. A full or failing disk gives `SIGBUS`.
    pub(crate) fn ask_permit(&self, id: ObjectId, key: u64, permit: Permit) -> Result<Permit> {
        let answer = self.pager.dirty(key, permit.page);
        let is_current = || {
            let mut state = self.state.lock();
            state
                .objects
                .get(id)
                .is_ok_and(|it| it.generation == permit.generation && !it.users.is_empty())
        };
        match answer {
            Ok(()) => Ok(permit),
            Err(_) if is_current() => Err(FAULT_NO_DATA),
            // The fault starts again, with a permit that matches nothing.
            Err(_) => Ok(Permit { generation: 0, ..permit }),
        }
    }

    /// Writes the files on disks that a range has shared, writable mappings of.
    pub(crate) fn sync_files(&self, space: SpaceId, mut range: Range<u64>) -> Result<()> {
        loop {
            let mut state = self.state.lock();
            let Some(part) = state.regions(space)?.first_in(range.clone()) else { return Ok(()) };
            let stores = part.is_shared() && !part.has(Traits::READ_ONLY);
            if let Some(key) = state.tracked_key(&part).filter(|_| stores) {
                drop(state);
                self.pager.sync(key, part.offset, part.offset_of(part.end))?;
            }
            range.start = part.end;
        }
    }
}

impl State {
    /// The key of a region's file, if that is on a disk.
    pub fn tracked_key(&mut self, region: &Region) -> Option<u64> {
        let object = self.objects.get(region.object?).ok()?;
        object.tracked.then_some(object.key)
    }
}
