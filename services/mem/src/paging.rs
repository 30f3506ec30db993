//! Kernel paging: the tokens through which the core serves anonymous faults alone.

use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tessera_runtime::abi::token::{OpLog, PCache, VRange, VSpace};
use tessera_runtime::{Frame, SpaceId};

use crate::regions::{Region, Regions};
use crate::{PAGE, kernel};

pub const ENABLED: bool = cfg!(feature = "kernel-paging");
/// As many frames as an OPLog has entries, so that one call to mem renews both.
const PCACHE_LEVEL: usize = 128;
const FREE_ALLOWANCE: u32 = 2 * PCACHE_LEVEL as u32;

/// A space's VSpace token, locked, so that the core leaves the space's page tables alone. Each range
/// in it is one whole region. Without kernel paging there is none, and nothing is published.
pub struct Published(Option<&'static VSpace>);

fn bounds(range: &VRange) -> Range<u64> {
    range.start.load(Relaxed) & !(PAGE - 1)..range.end.load(Relaxed)
}

/// A length that the record could not hold counts as 0, and so is put right by the next change.
fn len(token: &VSpace) -> usize {
    Some(token.len.load(Relaxed) as usize).filter(|&len| len <= token.ranges.len()).unwrap_or(0)
}

fn store(range: &VRange, region: &Region) {
    range.start.store(region.start | u64::from(region.granted().bits()), Relaxed);
    range.end.store(region.end, Relaxed);
}

impl Published {
    #[inline]
    pub fn lock(space: SpaceId) -> Self {
        let token = if ENABLED { kernel::record::<VSpace>(space.index() as u32) } else { None };
        if token.is_some_and(|token| token.lock.swap(VSpace::MEM_HOLDS, Acquire) != 0) {
            // If it was the core that held it, this returns once that fault has been served.
            let _ = kernel::count_tables(space);
        }
        Self(token)
    }

    #[inline]
    fn token(&self) -> Option<&'static VSpace> {
        self.0.filter(|_| ENABLED)
    }

    pub fn exists(&self) -> bool {
        self.token().is_some()
    }

    /// Lets the core map frames that nobody pays for. There is still a bound, for a process that is given a budget
    /// just after its space has been made.
    pub fn allow_freely(&self, zero: Frame) {
        self.allow(zero, FREE_ALLOWANCE);
    }

    /// Renews that.
    pub fn allow_more(&self) {
        self.token().inspect(|token| token.allowance.store(FREE_ALLOWANCE, Relaxed));
    }

    /// Lets it map only this many. It gets no frame of zeros, with which it could make page tables without end.
    pub fn allow_only(&self, frames: u32) {
        self.allow(Frame(u32::MAX), frames);
    }

    fn allow(&self, zero: Frame, frames: u32) {
        if let Some(token) = self.token() {
            token.zero_frame.store(zero.0, Relaxed);
            token.allowance.store(frames, Relaxed);
        }
    }

    /// Catches up with a change to the regions in `changed`, which may have merged with neighbours.
    pub fn update(&self, regions: &Regions, changed: Range<u64>) {
        let Some(token) = self.token() else { return };
        let (mut len, mut stale) = (len(token), changed.clone());
        for index in (0..len).rev() {
            let (entry, last) = (&token.ranges[index], &token.ranges[len - 1]);
            let range = bounds(entry);
            if range.start <= changed.end && changed.start <= range.end {
                stale = stale.start.min(range.start)..stale.end.max(range.end);
                entry.start.store(last.start.load(Relaxed), Relaxed);
                entry.end.store(last.end.load(Relaxed), Relaxed);
                len -= 1;
            }
        }
        let fresh = regions.overlapping(stale).filter(|region| region.is_writable_anonymous());
        for (entry, region) in token.ranges[len..].iter().zip(fresh) {
            store(entry, region);
            len += 1;
        }
        token.len.store(len as u32, Relaxed);
    }

    /// Publishes a region that has faulted. If there is no room, the others give way in `turn`.
    pub fn insist(&self, region: &Region, turn: &mut usize) {
        let Some(token) = self.token() else { return };
        let len = len(token);
        if token.ranges[..len].iter().any(|range| range.end.load(Relaxed) == region.end) {
            return;
        }
        if let Some(entry) = token.ranges.get(len) {
            store(entry, region);
            token.len.store(len as u32 + 1, Relaxed);
        } else {
            *turn = (*turn + 1) % len;
            store(&token.ranges[*turn], region);
        }
    }
}

impl Drop for Published {
    #[inline]
    fn drop(&mut self) {
        if let Some(token) = self.token() {
            token.lock.store(0, Release);
        }
    }
}

pub fn cpus() -> Range<u32> {
    0..if ENABLED { kernel::cpus() } else { 0 }
}

#[inline]
pub fn has_logged(cpu: u32) -> bool {
    kernel::record::<OpLog>(cpu).is_some_and(|log| log.head.load(Acquire) != log.tail.load(Relaxed))
}

/// Tells `each` of every frame in a core's OPLog, and its space, until it refuses one. Returns whether it has
/// taken all. The caller has that core's lane.
#[inline]
pub fn drain_log(cpu: u32, mut each: impl FnMut(SpaceId, Frame) -> bool) -> bool {
    let Some(log) = kernel::record::<OpLog>(cpu) else { return true };
    let (mut head, tail) = (log.head.load(Relaxed), log.tail.load(Acquire));
    if tail.wrapping_sub(head) as usize > log.entries.len() {
        // The core appends nothing to such a log, and no entry in it can be believed.
        head = tail;
    }
    while head != tail {
        let entry = &log.entries[head as usize % log.entries.len()];
        if !each(SpaceId(entry.space.load(Relaxed)), Frame(entry.frame.load(Relaxed))) {
            break;
        }
        head = head.wrapping_add(1);
    }
    log.head.store(head, Release);
    head == tail
}

/// Whether the core has no frame, no room in its log or no allowance left, for a space's faults on `cpu`.
#[inline]
pub fn is_exhausted(space: SpaceId, cpu: u32) -> bool {
    let held =
        |head: &AtomicU32, tail: &AtomicU32| tail.load(Relaxed).wrapping_sub(head.load(Relaxed));
    ENABLED
        && (kernel::record::<PCache>(cpu).is_some_and(|it| held(&it.head, &it.tail) == 0)
            || kernel::record::<OpLog>(cpu)
                .is_some_and(|it| held(&it.head, &it.tail) as usize == it.entries.len())
            || kernel::record::<VSpace>(space.index() as u32)
                .is_some_and(|it| it.allowance.load(Relaxed) == 0))
}

/// A ring that claims more frames than it can hold, which the core takes none from, is emptied.
fn level(cache: &PCache) -> usize {
    let head = cache.head.load(Acquire);
    let level = cache.tail.load(Relaxed).wrapping_sub(head) as usize;
    if level > cache.frames.len() {
        cache.tail.store(head, Release);
        return 0;
    }
    level
}

/// Tops up a core's PCache if it is low, with as many zeroed frames as `source` gives. Returns whether it has
/// any now. The caller has that core's lane.
pub fn refill(cpu: u32, source: impl FnOnce(&mut [Frame]) -> usize) -> bool {
    let Some(cache) = kernel::record::<PCache>(cpu).filter(|_| ENABLED) else { return false };
    let level = level(cache);
    if level >= PCACHE_LEVEL / 2 {
        return true;
    }
    let mut frames = [Frame::NONE; PCACHE_LEVEL];
    let (count, mut tail) = (source(&mut frames[level..]), cache.tail.load(Relaxed));
    for frame in &frames[level..][..count] {
        cache.frames[tail as usize % cache.frames.len()].store(frame.0, Relaxed);
        tail = tail.wrapping_add(1);
    }
    cache.tail.store(tail, Release);
    level + count != 0
}

/// How many frames wait in PCaches.
pub fn parked() -> u64 {
    cpus().filter_map(kernel::record::<PCache>).map(|cache| level(cache) as u64).sum()
}
