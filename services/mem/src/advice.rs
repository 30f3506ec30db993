//! `madvise`.

use core::ops::Range;

use linux_raw_sys::general::{
    MADV_COLD, MADV_DODUMP, MADV_DOFORK, MADV_DONTDUMP, MADV_DONTFORK, MADV_DONTNEED,
    MADV_DONTNEED_LOCKED, MADV_FREE, MADV_HUGEPAGE, MADV_KEEPONFORK, MADV_MERGEABLE,
    MADV_NOHUGEPAGE, MADV_NORMAL, MADV_PAGEOUT, MADV_POPULATE_READ, MADV_POPULATE_WRITE,
    MADV_RANDOM, MADV_REMOVE, MADV_SEQUENTIAL, MADV_UNMERGEABLE, MADV_WILLNEED, MADV_WIPEONFORK,
};
use tessera_interfaces::Result;
use tessera_interfaces::memory::{FAULT_DENIED, FAULT_NO_DATA};
use tessera_runtime::{Access, Errno, SpaceId};

use crate::regions::{Region, Traits};
use crate::state::{Copies, State};
use crate::{Mem, PAGE, page_up};

#[derive(Clone, Copy)]
enum Action {
    Hint,
    Discard,
    /// The contents may go at any time, so they go now.
    Free,
    Remove,
    Set(Traits, bool),
}

impl Mem {
    pub(crate) fn madvise(&self, space: SpaceId, start: u64, len: u64, advice: u32) -> Result<()> {
        let end = page_up(len).and_then(|len| start.checked_add(len));
        let range = start..end.filter(|_| start.is_multiple_of(PAGE)).ok_or(Errno::EINVAL)?;
        let populate = |access| {
            self.populate(space, range.clone(), Some(access)).map_err(|errno| match errno {
                FAULT_DENIED => Errno::EINVAL,
                FAULT_NO_DATA => Errno::EFAULT,
                _ => Errno::ENOMEM,
            })
        };
        let action = match advice {
            MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_WILLNEED | MADV_MERGEABLE
            | MADV_UNMERGEABLE | MADV_HUGEPAGE | MADV_NOHUGEPAGE | MADV_DONTDUMP | MADV_DODUMP
            | MADV_COLD | MADV_PAGEOUT => Action::Hint,
            MADV_DONTNEED | MADV_DONTNEED_LOCKED => Action::Discard,
            MADV_FREE => Action::Free,
            MADV_REMOVE => Action::Remove,
            MADV_DONTFORK | MADV_DOFORK => Action::Set(Traits::DONT_FORK, advice == MADV_DONTFORK),
            MADV_WIPEONFORK => Action::Set(Traits::WIPE_ON_FORK, true),
            MADV_KEEPONFORK => Action::Set(Traits::WIPE_ON_FORK, false),
            MADV_POPULATE_READ => return populate(Access::READ),
            MADV_POPULATE_WRITE => return populate(Access::WRITE),
            _ => return Err(Errno::EINVAL),
        };
        self.state.lock().advise(space, range, action)
    }
}

impl State {
    /// Like Linux, it acts on all that is mapped before it complains of a hole.
    fn advise(&mut self, space: SpaceId, range: Range<u64>, action: Action) -> Result<()> {
        let (mut next, mut covered) = (range.start, 0);
        while let Some(part) = self.regions(space)?.first_in(next..range.end) {
            self.apply(space, part, action)?;
            (next, covered) = (part.end, covered + part.len());
        }
        if covered == range.end - range.start { Ok(()) } else { Err(Errno::ENOMEM) }
    }

    fn apply(&mut self, space: SpaceId, mut part: Region, action: Action) -> Result<()> {
        match action {
            Action::Hint => Ok(()),
            Action::Free | Action::Set(Traits::WIPE_ON_FORK, true) if part.object.is_some() => {
                Err(Errno::EINVAL)
            }
            Action::Discard | Action::Free => self.edit(space)?.discard(part.range()),
            Action::Set(traits, on) => {
                part.traits.set(traits, on);
                self.edit(space)?.amend(part)
            }
            Action::Remove => {
                let object = part.object.ok_or(Errno::EINVAL)?;
                if !part.is_shared() || part.traits.contains(Traits::READ_ONLY) {
                    return Err(Errno::EACCES);
                }
                // Only fs can make a hole in a file.
                if self.objects.file(object).is_ok() {
                    return Err(Errno::EOPNOTSUPP);
                }
                self.evict(
                    object,
                    part.offset / PAGE..part.offset_of(part.end) / PAGE,
                    Copies::Keep,
                )
            }
        }
    }
}
