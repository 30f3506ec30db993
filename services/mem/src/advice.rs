//! `madvise`.

use core::ops::Range;

use linux_raw_sys::general::{
    MADV_COLD, MADV_DODUMP, MADV_DOFORK, MADV_DONTDUMP, MADV_DONTFORK, MADV_DONTNEED,
    MADV_DONTNEED_LOCKED, MADV_FREE, MADV_KEEPONFORK, MADV_NOHUGEPAGE, MADV_NORMAL, MADV_PAGEOUT,
    MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_RANDOM, MADV_REMOVE, MADV_SEQUENTIAL,
    MADV_UNMERGEABLE, MADV_WILLNEED, MADV_WIPEONFORK, POSIX_FADV_DONTNEED, POSIX_FADV_WILLNEED,
};
use tessera_interfaces::Result;
use tessera_interfaces::memory::{FAULT_DENIED, FAULT_NO_DATA};
use tessera_runtime::{Access, Errno, SpaceId};

use crate::regions::{Region, Traits};
use crate::state::{Copies, State};
use crate::{Mem, PAGE, page_up};

#[derive(Clone, Copy)]
enum Action {
    /// With no huge or merged pages, there is nothing to do.
    Hint,
    /// These two concern only files on disks, as on Linux without swap.
    ReadAhead,
    Deactivate {
        evict: bool,
    },
    Discard {
        even_locked: bool,
    },
    /// The contents may go at any time, so they go now.
    Free,
    Remove,
    /// Replaces the traits in a mask.
    Set(Traits, Traits),
}

impl Action {
    fn destroys(self) -> bool {
        match self {
            Self::Set(_, traits) => traits.intersects(Traits::DONT_FORK | Traits::WIPE_ON_FORK),
            Self::Discard { .. } | Self::Free | Self::Remove => true,
            Self::Hint | Self::ReadAhead | Self::Deactivate { .. } => false,
        }
    }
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
        let (set, clear) = (|on| Action::Set(on, on), |off| Action::Set(off, Traits::empty()));
        let pattern = Traits::SEQUENTIAL | Traits::RANDOM;
        let action = match advice {
            MADV_WILLNEED => Action::ReadAhead,
            MADV_UNMERGEABLE | MADV_NOHUGEPAGE => Action::Hint,
            MADV_COLD | MADV_PAGEOUT => Action::Deactivate { evict: advice == MADV_PAGEOUT },
            MADV_DONTNEED => Action::Discard { even_locked: false },
            MADV_DONTNEED_LOCKED => Action::Discard { even_locked: true },
            MADV_FREE => Action::Free,
            MADV_REMOVE => Action::Remove,
            MADV_NORMAL => clear(pattern),
            MADV_SEQUENTIAL => Action::Set(pattern, Traits::SEQUENTIAL),
            MADV_RANDOM => Action::Set(pattern, Traits::RANDOM),
            MADV_DONTDUMP => set(Traits::DONT_DUMP),
            MADV_DODUMP => clear(Traits::DONT_DUMP),
            MADV_DONTFORK => set(Traits::DONT_FORK),
            MADV_DOFORK => clear(Traits::DONT_FORK),
            MADV_WIPEONFORK => set(Traits::WIPE_ON_FORK),
            MADV_KEEPONFORK => clear(Traits::WIPE_ON_FORK),
            MADV_POPULATE_READ => return populate(Access::READ),
            MADV_POPULATE_WRITE => return populate(Access::WRITE),
            _ => return Err(Errno::EINVAL),
        };
        let discards = matches!(action, Action::Discard { .. } | Action::Free);
        let local = discards.then(|| self.local.discard(space, range.clone(), false)).flatten();
        local.map_or_else(|| self.advise_parts(space, range, action), Ok)
    }

    /// Like Linux, it acts on all that is mapped before it complains of a hole.
    fn advise_parts(&self, space: SpaceId, range: Range<u64>, action: Action) -> Result<()> {
        let (mut state, mut next, mut covered) = (self.state.lock(), range.start, 0);
        loop {
            let Some(part) = state.regions(space)?.first_in(next..range.end) else { break };
            if let Some(key) = state.apply(space, part, action)? {
                drop(state);
                let (start, end) = (part.offset, part.offset_of(part.end));
                match action {
                    Action::Remove => self.pager.punch(key, start, end),
                    Action::ReadAhead => self.pager.advise(key, start, end, POSIX_FADV_WILLNEED),
                    _ => self.pager.advise(key, start, end, POSIX_FADV_DONTNEED),
                }?;
                state = self.state.lock();
            }
            (next, covered) = (part.end, covered + part.len());
        }
        if covered == range.end - range.start { Ok(()) } else { Err(Errno::ENOMEM) }
    }
}

impl State {
    /// Returns the key of the file that fs must act on, if that is what is left to do.
    fn apply(&mut self, space: SpaceId, part: Region, action: Action) -> Result<Option<u64>> {
        let done = match action {
            // A seal protects what the program could not have overwritten.
            _ if part.has(Traits::SEALED)
                && part.object.is_none()
                && !part.access.contains(Access::WRITE)
                && action.destroys() =>
            {
                Err(Errno::EPERM)
            }
            Action::Deactivate { .. }
            | Action::Discard { even_locked: false }
            | Action::Free
            | Action::Remove
                if part.has(Traits::LOCKED) =>
            {
                Err(Errno::EINVAL)
            }
            Action::ReadAhead | Action::Deactivate { evict: true } => {
                return Ok(self.tracked_key(&part));
            }
            Action::Hint | Action::Deactivate { evict: false } => Ok(()),
            Action::Free | Action::Set(_, Traits::WIPE_ON_FORK) if part.object.is_some() => {
                Err(Errno::EINVAL)
            }
            Action::Discard { .. } | Action::Free => self.edit(space)?.discard(part.range()),
            Action::Set(mask, traits) => self.edit(space)?.amend(part.with(mask, traits)),
            Action::Remove => {
                let object = part.object.ok_or(Errno::EINVAL)?;
                if !part.is_shared() || part.traits.contains(Traits::READ_ONLY) {
                    return Err(Errno::EACCES);
                }
                if let Ok(file) = self.objects.file(object) {
                    return Ok(Some(file.key));
                }
                self.evict(
                    object,
                    part.offset / PAGE..part.offset_of(part.end) / PAGE,
                    Copies::Keep,
                )
            }
        };
        done.map(|()| None)
    }
}
