//! Kernel paging: the tokens through which the core serves anonymous faults alone.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tessera_runtime::abi::token::{OpLog, PCache, VRange, VSpace};
use tessera_runtime::{Frame, SpaceId};

use crate::frames::FramePool;
use crate::regions::{Region, Regions};
use crate::{PAGE, kernel};

const ENABLED: bool = cfg!(feature = "kernel-paging");
/// As many frames as an OPLog has entries, so that one call to mem renews both.
const PCACHE_LEVEL: usize = 128;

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
        self.allow(zero, 2 * PCACHE_LEVEL as u32);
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

fn cpus() -> Range<u32> {
    0..if ENABLED { kernel::cpus() } else { 0 }
}

/// Empties every core's OPLog, and tells `each` of every frame that the core has mapped, and its space.
#[inline]
pub fn drain_logs(mut each: impl FnMut(SpaceId, Frame)) {
    for log in cpus().filter_map(kernel::record::<OpLog>) {
        let (mut head, tail) = (log.head.load(Relaxed), log.tail.load(Acquire));
        if tail.wrapping_sub(head) as usize > log.entries.len() {
            // The core appends nothing to such a log, and no entry in it can be believed.
            log.head.store(tail, Release);
            continue;
        }
        while head != tail {
            let entry = &log.entries[head as usize % log.entries.len()];
            each(SpaceId(entry.space.load(Relaxed)), Frame(entry.frame.load(Relaxed)));
            head = head.wrapping_add(1);
            if head == tail {
                log.head.store(tail, Release);
            }
        }
    }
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

/// Tops up a core's PCache if it is low. If memory is short it stays so, and faults come to mem.
pub fn refill(cpu: u32, pool: &mut FramePool) {
    let cache = if ENABLED { kernel::record::<PCache>(cpu) } else { None };
    let low = cache.map(|cache| (cache, level(cache))).filter(|it| it.1 < PCACHE_LEVEL / 2);
    let Some((cache, level)) = low else { return };
    let mut frames = [Frame::NONE; PCACHE_LEVEL];
    let frames = &mut frames[level..];
    if pool.allocate_ahead(frames).is_ok() {
        let mut tail = cache.tail.load(Relaxed);
        for frame in frames {
            cache.frames[tail as usize % cache.frames.len()].store(frame.0, Relaxed);
            tail = tail.wrapping_add(1);
        }
        cache.tail.store(tail, Release);
    }
}

/// How many frames wait in PCaches.
pub fn parked() -> u64 {
    cpus().filter_map(kernel::record::<PCache>).map(|cache| level(cache) as u64).sum()
}
