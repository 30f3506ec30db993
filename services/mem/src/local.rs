//! Anonymous memory without mem's main lock. These paths take only their space's lock and their core's, so
//! processes on different cores do not meet. Each gives `None` in any case but the usual one, and the general
//! path then does whatever is left.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use linux_raw_sys::general::{MAP_ANONYMOUS, MAP_NORESERVE, MAP_PRIVATE, MAP_STACK};
use tessera_runtime::account::{self, BudgetId};
use tessera_runtime::{SpaceId, budget};

use crate::frames::{Lanes, Stash};
use crate::limits::{Overcommit, Totals};
use crate::mapping::Request;
use crate::paging::{self, Published};
use crate::regions::{Region, Traits};
use crate::space::TREE_GROWTH_BYTES;
use crate::spaces::{Locked, Spaces};
use crate::{PAGE, kernel};

/// How many regions a space may gain before the ledger hears of them.
const UNENTERED_REGIONS: usize = 16;
/// A refill of fewer frames would not be worth its call.
const LEAST_REFILL: usize = 16;

/// What can be reached without the main lock. Locks nest in this order: that one, a space, a lane, and then
/// only a space whose bill is open.
pub struct Local {
    pub spaces: Spaces,
    pub lanes: Lanes,
    /// The ledger's limit on a space's regions, or 0 while it must know of every promise.
    pub most_regions: AtomicUsize,
}

impl Local {
    /// A space none of whose frames any budget pays for.
    #[inline]
    fn lock(&self, id: SpaceId) -> Option<Locked<'_>> {
        self.spaces.lock(id).ok().filter(|space| !space.is_paid_for && !space.has_seals)
    }

    fn may_gain_a_region(&self, space: &Locked) -> bool {
        let most = self.most_regions.load(Relaxed).min(space.entered.0 + UNENTERED_REGIONS);
        space.regions.count() < most && budget::admit_bulk(TREE_GROWTH_BYTES).is_ok()
    }

    /// Empties one core's OPLog, unless a budget must hear of an entry. The caller has that core's lane.
    #[inline]
    fn drain(&self, cpu: u32, space: &mut Locked) -> bool {
        let (own, mut count) = (space.id, 0);
        let is_empty = paging::drain_log(cpu, |filled, _| {
            if filled == own {
                count += 1;
                return true;
            }
            self.spaces.slot(filled.index()).is_none_or(|slot| {
                !slot.is_billed.load(Acquire) && {
                    slot.filled.fetch_add(1, Relaxed);
                    true
                }
            })
        });
        space.resident = space.resident.wrapping_add(count);
        is_empty
    }

    /// A fault that the core has passed on only because it has run out of frames, allowance or log. The
    /// access is then tried again.
    #[inline]
    pub fn resupply(&self, id: SpaceId, cpu: u32) -> Option<()> {
        (paging::is_exhausted(id, cpu) && account::budget() == BudgetId::ROOT).then_some(())?;
        let mut space = self.lock(id)?;
        let mut stash = self.lanes.lock(cpu)?;
        self.drain(cpu, &mut space).then_some(())?;
        let take =
            |into: &mut [_]| if stash.len() < LEAST_REFILL { 0 } else { stash.take_zeroed(into) };
        paging::refill(cpu, take).then_some(())?;
        Published::lock(id).allow_more();
        Some(())
    }

    /// `request` has been checked.
    #[inline]
    pub fn map(&self, id: SpaceId, request: &Request) -> Option<u64> {
        let is_plain = request.flags & !(MAP_NORESERVE | MAP_STACK) == MAP_PRIVATE | MAP_ANONYMOUS;
        (is_plain && request.len / PAGE <= kernel::ram_pages()).then_some(())?;
        let mut space =
            self.lock(id).filter(|it| it.new_traits.is_empty() && self.may_gain_a_region(it))?;
        let start = space.choose_address(request).ok()?;
        let mut region = Region::anonymous(start..start + request.len, request.access);
        region.traits |= request.traits(Overcommit::Guess);
        space.check_limits(Totals::of(&region), Totals::default()).ok()?;
        space.regions.insert(region);
        Published::lock(id).update(&space.regions, region.range());
        Some(start)
    }

    /// Empties a part of one region and, with `unmaps`, removes it.
    #[inline]
    pub fn discard(&self, id: SpaceId, range: Range<u64>, unmaps: bool) -> Option<()> {
        (paging::ENABLED && !self.lanes.has_loans.load(Relaxed)).then_some(())?;
        let mut space = self.lock(id)?;
        let region = *space.regions.find(range.start)?;
        let splits = unmaps && region.start < range.start && range.end < region.end;
        let is_plain = region.is_writable_anonymous() && !region.has(Traits::LOCKED);
        let is_known = self.most_regions.load(Relaxed) != 0;
        (is_plain
            && is_known
            && range.end <= region.end
            && (!splits || self.may_gain_a_region(&space)))
        .then_some(())?;
        let (published, cpu) = (Published::lock(id), kernel::cpu());
        self.stash(&mut space, range.clone(), cpu, &mut *self.lanes.lock(cpu)?)?;
        if unmaps {
            space.regions.remove(range.clone(), drop);
            published.update(&space.regions, range);
        }
        Some(())
    }

    /// A private page that can be written is nobody else's, so its frame needs no count.
    #[inline]
    fn stash(
        &self,
        space: &mut Locked,
        range: Range<u64>,
        cpu: u32,
        stash: &mut Stash,
    ) -> Option<()> {
        self.drain(cpu, space).then_some(())?;
        space.note_peaks();
        let mut stopped = range.start;
        let count = stash.add(|room| {
            let (end, count) =
                kernel::unmap_writable(space.id, range.clone(), room).unwrap_or((stopped, 0));
            stopped = end;
            count
        });
        space.resident = space.resident.wrapping_sub(count as u64);
        (stopped >= range.end).then_some(())
    }
}
