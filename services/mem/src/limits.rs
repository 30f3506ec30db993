//! What a space may map: its process's limits, and the system's rule on overcommitting.

use core::ops::{AddAssign, SubAssign};

use tessera_interfaces::Result;
use tessera_interfaces::memory::Tunable;
use tessera_runtime::{Access, Errno, budget};

use crate::frames::FramePool;
use crate::objects::Objects;
use crate::regions::{Region, Traits};
use crate::space::{Editor, Space};
use crate::{PAGE, kernel};

/// In all spaces together.
const MAX_REGIONS: usize = 1 << 19;
/// A space with more than this is refused sooner, which leaves room for small programs to start.
const MODEST_REGIONS: usize = 256;

/// Bytes of regions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub mapped: u64,
    /// Private and writable, and no stack.
    pub data: u64,
    pub locked: u64,
    /// Private and writable, and not `MAP_NORESERVE`.
    pub reserved: u64,
}

impl Totals {
    #[inline]
    pub fn of(region: &Region) -> Self {
        let bytes = |counts: bool| if counts { region.len() } else { 0 };
        let copies = region.access.contains(Access::WRITE) && !region.is_shared();
        Self {
            mapped: region.len(),
            data: bytes(copies && !region.has(Traits::GROWS_DOWN)),
            locked: bytes(region.has(Traits::LOCKED)),
            reserved: bytes(copies && !region.has(Traits::NO_RESERVE)),
        }
    }

    #[inline]
    fn combine(&mut self, other: Self, with: fn(u64, u64) -> u64) {
        self.mapped = with(self.mapped, other.mapped);
        self.data = with(self.data, other.data);
        self.locked = with(self.locked, other.locked);
        self.reserved = with(self.reserved, other.reserved);
    }
}

impl AddAssign for Totals {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.combine(other, u64::wrapping_add);
    }
}

impl SubAssign for Totals {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.combine(other, u64::wrapping_sub);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overcommit {
    /// Refuses only what could never fit.
    Guess,
    Always,
    Never,
}

/// The system's settings, and sums over all spaces.
pub struct Ledger {
    pub overcommit: Overcommit,
    /// What `Overcommit::Never` promises: a percentage of RAM, or if that is 0 an amount.
    ratio: u64,
    kilobytes: u64,
    pub regions_per_space: usize,
    pub regions: usize,
    pub reserved: u64,
}

impl Ledger {
    /// With Linux's defaults.
    pub fn new() -> Self {
        let overcommit = Overcommit::Guess;
        Self {
            overcommit,
            ratio: 50,
            kilobytes: 0,
            regions_per_space: 65530,
            regions: 0,
            reserved: 0,
        }
    }

    pub fn tunable(&self, which: Tunable) -> u64 {
        match which {
            Tunable::OvercommitMemory => self.overcommit as u64,
            Tunable::OvercommitRatio => self.ratio,
            Tunable::OvercommitKbytes => self.kilobytes,
            Tunable::MaxMapCount => self.regions_per_space as u64,
        }
    }

    pub fn tune(&mut self, which: Tunable, value: u64) -> Result<()> {
        match which {
            Tunable::OvercommitKbytes => (self.ratio, self.kilobytes) = (0, value),
            _ if value > i32::MAX as u64 => return Err(Errno::EINVAL),
            Tunable::OvercommitRatio => (self.ratio, self.kilobytes) = (value, 0),
            Tunable::MaxMapCount => self.regions_per_space = value as usize,
            Tunable::OvercommitMemory => {
                let modes = [Overcommit::Guess, Overcommit::Always, Overcommit::Never];
                self.overcommit = *modes.get(value as usize).ok_or(Errno::EINVAL)?;
            }
        }
        Ok(())
    }

    /// Checks that a space with `has` regions may gain `more`, which may take `bytes` of the heap.
    #[inline]
    pub fn admit_regions(&self, has: usize, more: usize, bytes: usize) -> Result<()> {
        let is_modest = has + more <= MODEST_REGIONS;
        let most = if is_modest { MAX_REGIONS } else { MAX_REGIONS / 8 * 7 };
        match self.regions + more <= most {
            true if is_modest => budget::admit(bytes),
            true => budget::admit_bulk(bytes),
            false => Err(Errno::ENOMEM),
        }
    }

    /// In pages.
    pub fn commit_limit(&self) -> u64 {
        kernel::ram_pages() * self.ratio / 100 + self.kilobytes / (PAGE / 1024)
    }

    /// In pages. Files that have no disk to go to count too.
    pub fn committed(&self, frames: &FramePool, objects: &Objects) -> u64 {
        let files = frames.held_by_fs().saturating_sub(frames.reclaimable()) + objects.lent_pages();
        self.reserved / PAGE + files + objects.promised_pages()
    }

    /// Checks that `bytes` more may be promised.
    #[inline]
    pub fn check_promise(&self, bytes: u64, frames: &FramePool, objects: &Objects) -> Result<()> {
        let allowed = match self.overcommit {
            Overcommit::Guess => bytes / PAGE <= kernel::ram_pages(),
            Overcommit::Always => true,
            Overcommit::Never => {
                bytes == 0 || self.committed(frames, objects) + bytes / PAGE <= self.commit_limit()
            }
        };
        if allowed { Ok(()) } else { Err(Errno::ENOMEM) }
    }
}

impl Space {
    /// Checks that its process may have regions that add up to `new` in place of `old`.
    #[inline]
    pub fn check_limits(&self, new: Totals, old: Totals) -> Result<()> {
        let (has, limits) = (self.regions.totals(), &self.settings);
        let exceeds = |has: u64, new: u64, old: u64, limit| new > old && has + new - old > limit;
        if exceeds(has.locked, new.locked, old.locked, limits.locked) && !self.locks_freely {
            return Err(Errno::EAGAIN);
        }
        if exceeds(has.mapped, new.mapped, old.mapped, limits.mapped)
            || exceeds(has.data, new.data, old.data, limits.data)
        {
            return Err(Errno::ENOMEM);
        }
        Ok(())
    }
}

impl Editor<'_> {
    /// Checks that, and that the system allows it.
    #[inline]
    pub fn admit(&self, new: Totals, old: Totals) -> Result<()> {
        self.space.check_limits(new, old)?;
        let promised = new.reserved.saturating_sub(old.reserved);
        self.ledger.check_promise(promised, self.frames, self.objects)
    }

    /// Checks that the space may gain `region`.
    #[inline]
    pub fn admit_new(&mut self, region: &Region) -> Result<()> {
        self.admit(Totals::of(region), Totals::default())?;
        self.reserve_regions()
    }
}
