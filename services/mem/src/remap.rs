//! `mremap` and `remap_file_pages`: resizing and moving a mapping, and changing what it shows.

use core::ops::Range;

use linux_raw_sys::general::{MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE};
use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::abi::layout::USER_END;

use crate::limits::Totals;
use crate::mapping::check_offset;
use crate::regions::{Region, Traits};
use crate::space::Editor;
use crate::{PAGE, kernel, user_pages};

impl Editor<'_> {
    pub fn remap(&mut self, from: u64, len: u64, new_len: u64, flags: u32, to: u64) -> Result<u64> {
        let [may_move, fixed, keep] =
            [MREMAP_MAYMOVE, MREMAP_FIXED, MREMAP_DONTUNMAP].map(|flag| flags & flag != 0);
        if flags & !(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP) != 0
            || (fixed || keep) && !may_move
            || keep && len != new_len
            || new_len == 0
        {
            return Err(Errno::EINVAL);
        }
        let old = user_pages(from, len, Errno::EFAULT)?;
        let (len, new_len) = (old.end - from, user_pages(0, new_len, Errno::ENOMEM)?.end);
        if keep && !to.is_multiple_of(PAGE) {
            return Err(Errno::EINVAL);
        }
        let target = fixed.then(|| user_pages(to, new_len, Errno::EINVAL)).transpose()?;
        if target.as_ref().is_some_and(|to| to.start == 0 || to.start < old.end && from < to.end) {
            return Err(Errno::EINVAL);
        }
        let whole = *self.space.regions.find(from).ok_or(Errno::EFAULT)?;
        self.check_unsealed(from..old.end.max(from + 1))?;
        if new_len <= len && !fixed && !keep {
            if new_len < len {
                self.unmap(from + new_len..old.end)?;
            }
            return Ok(from);
        }

        let source = whole.clipped(&(from..from + len.min(new_len)));
        if source.len() < len.min(new_len) {
            return Err(Errno::EFAULT);
        }
        // An old length of 0 asks for a second mapping of the same shared pages.
        if len == 0 && !whole.is_shared() {
            return Err(Errno::EINVAL);
        }
        check_offset(source.offset, new_len).map_err(|_| Errno::EINVAL)?;
        // Its lock moves with the pages, also from a mapping that is kept.
        let left = source.with(Traits::LOCKS, Traits::empty());
        let mut after = Totals::of(&Region { end: from + new_len, ..source });
        if keep {
            after += Totals::of(&left);
        }
        self.admit(after, Totals::of(&source))?;
        self.reserve_regions()?;

        let new_end = from + new_len;
        let start = if let Some(target) = target {
            self.unmap(target)?;
            to
        } else if !keep && new_end <= USER_END && self.space.regions.is_free(old.end..new_end) {
            self.insert(Region { end: new_end, ..whole.clipped(&(old.end..new_end)) });
            return Ok(from);
        } else {
            may_move.then(|| self.space.regions.find_gap(new_len)).flatten().ok_or(Errno::ENOMEM)?
        };
        // Clearing the target may have taken the source too, if the old length was 0.
        self.space.regions.find(from).ok_or(Errno::EFAULT)?;
        self.move_pages(&source, start)?;
        self.insert(Region { start, end: start + new_len, ..source });
        if !keep && len > 0 {
            self.discard(source.end..old.end)?;
            self.forget(old);
        } else if keep {
            self.amend(left)?;
        }
        Ok(start)
    }

    /// Has a part of a shared mapping show its object from `page` on.
    pub fn remap_pages(&mut self, range: Range<u64>, page: u64) -> Result<()> {
        let regions = &self.space.regions;
        let first = *regions.find(range.start).filter(|r| r.is_shared()).ok_or(Errno::EINVAL)?;
        let is_alike = |r: &Region| {
            (r.object, r.access, r.traits) == (first.object, first.access, first.traits)
        };
        if !regions.covers(range.clone()) || !regions.overlapping(range.clone()).all(is_alike) {
            return Err(Errno::EINVAL);
        }
        let offset = page.checked_mul(PAGE).ok_or(Errno::EINVAL)?;
        check_offset(offset, range.end - range.start)?;
        self.reserve_regions()?;
        self.replace(Region { start: range.start, end: range.end, offset, ..first })
    }

    /// Moves all of them or none.
    fn move_pages(&mut self, source: &Region, to: u64) -> Result<()> {
        let (id, moved) = (self.space.id, to..to + source.len());
        let Err(errno) = kernel::move_pages(id, source.range(), to) else { return Ok(()) };
        // The way back needs no new page tables. Should it fail, nothing may stay outside a region.
        if kernel::move_pages(id, moved.clone(), source.start).is_err() {
            self.discard(moved)?;
        }
        Err(errno)
    }
}
