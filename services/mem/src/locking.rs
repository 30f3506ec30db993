//! Locking pages in memory, and sealing mappings. A lock fills its pages, counts against
//! `RLIMIT_MEMLOCK`, and forbids discarding or reclaiming them.

use core::ops::Range;

use linux_raw_sys::general::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT};
use tessera_interfaces::Result;
use tessera_interfaces::memory::{FAULT_NO_MEMORY, Locking};
use tessera_runtime::{Errno, SpaceId};

use crate::regions::Traits;
use crate::space::Editor;
use crate::state::EVERYTHING;
use crate::{Mem, PAGE, page_up};

impl From<Locking> for Traits {
    fn from(locking: Locking) -> Self {
        match locking {
            Locking::Unlocked => Self::empty(),
            Locking::Filled => Self::LOCKED,
            Locking::OnFault => Self::LOCKS,
        }
    }
}

impl Mem {
    pub(crate) fn mlock(
        &self,
        space: SpaceId,
        address: u64,
        len: u64,
        how: Locking,
        privileged: bool,
    ) -> Result<()> {
        // Linux lets the length wrap as it rounds it.
        let len = len.wrapping_add(address % PAGE + PAGE - 1) & !(PAGE - 1);
        let start = address & !(PAGE - 1);
        let range = start..start.saturating_add(len);
        self.edit(space, |editor| {
            if how != Locking::Unlocked {
                let regions = &editor.space.regions;
                let locked = regions.overlapping(range.clone()).filter(|r| r.has(Traits::LOCKED));
                let again: u64 = locked.map(|region| region.clipped(&range).len()).sum();
                editor.check_lock(
                    (regions.totals().locked - again).saturating_add(len),
                    privileged,
                )?;
            }
            start.checked_add(len).ok_or(Errno::EINVAL)?;
            let changed = editor.set_traits(range.clone(), Traits::LOCKS, how.into());
            editor.unfilled = None;
            changed
        })?;
        if how != Locking::Filled {
            return Ok(());
        }
        self.populate(space, range, None)
            .map_err(|errno| if errno == FAULT_NO_MEMORY { Errno::EAGAIN } else { Errno::ENOMEM })
    }

    /// Faults in the parts of a range that are locked, as far as each can be.
    #[cold]
    pub(crate) fn fill_locked(&self, space: SpaceId, mut range: Range<u64>) -> Result<()> {
        loop {
            let next = self.state.lock().regions(space)?.first_in(range.clone());
            let Some(part) = next else { return Ok(()) };
            if part.wants_filling()
                && self.populate(space, part.range(), None) == Err(FAULT_NO_MEMORY)
            {
                return Err(FAULT_NO_MEMORY);
            }
            range.start = part.end;
        }
    }
}

impl Editor<'_> {
    /// Checks that the space may have this many bytes locked.
    fn check_lock(&mut self, bytes: u64, privileged: bool) -> Result<()> {
        self.space.locks_freely = privileged;
        match self.space.settings.locked {
            _ if privileged => Ok(()),
            0 => Err(Errno::EPERM),
            limit if bytes > limit => Err(Errno::ENOMEM),
            _ => Ok(()),
        }
    }

    pub fn lock_all(&mut self, flags: u32, privileged: bool) -> Result<()> {
        let how = if flags & MCL_ONFAULT != 0 { Traits::LOCKS } else { Traits::LOCKED };
        let [current, future] = [MCL_CURRENT, MCL_FUTURE]
            .map(|flag| if flags & flag != 0 { how } else { Traits::empty() });
        if flags != 0 {
            let bytes = if current.is_empty() { 0 } else { self.space.regions.totals().mapped };
            self.check_lock(bytes, privileged)?;
        }
        self.space.new_traits = future;
        if flags == 0 || !current.is_empty() {
            let mut rest = EVERYTHING;
            while let Some(region) = self.space.regions.first_in(rest.clone()) {
                self.amend(region.with(Traits::LOCKS, current))?;
                rest.start = region.end;
            }
        }
        Ok(())
    }

    pub fn seal(&mut self, start: u64, len: u64) -> Result<()> {
        let end = page_up(len).and_then(|len| start.checked_add(len));
        let range = start..end.filter(|_| start.is_multiple_of(PAGE)).ok_or(Errno::EINVAL)?;
        if !self.space.regions.covers(range.clone()) {
            return Err(Errno::ENOMEM);
        }
        self.space.has_seals = true;
        self.set_traits(range, Traits::SEALED, Traits::SEALED)
    }

    /// Refuses a range that touches a sealed region.
    #[inline]
    pub fn check_unsealed(&self, range: Range<u64>) -> Result<()> {
        let sealed = self.space.has_seals
            && self.space.regions.overlapping(range).any(|region| region.has(Traits::SEALED));
        if sealed { Err(Errno::EPERM) } else { Ok(()) }
    }
}
