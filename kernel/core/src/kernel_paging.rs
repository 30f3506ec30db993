//! Anonymous faults without an RPC. mem has chosen the ranges and the frames, so there is no policy
//! here. Everything read from its tokens is checked, and anything amiss sends the fault to mem.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tessera_abi::layout::{MAX_CPUS, PAGE_SIZE};
use tessera_abi::token::{OpLog, PCache, VSpace};
use tessera_abi::{Access, Frame};
use tessera_guards::Guard;
use tessera_hal::{self as hal, StaticRef};

use crate::frames::Pinned;
use crate::space::{Inner, Space};
use crate::token;

const PAGE: u64 = PAGE_SIZE as u64;

static RINGS: [(StaticRef<PCache>, StaticRef<OpLog>); MAX_CPUS] =
    [const { (StaticRef::none(), StaticRef::none()) }; _];

pub fn set_up() {
    for (cpu, (cache, log)) in (0..).zip(&RINGS[..hal::cpu_count()]) {
        cache.set(token::record(cpu));
        log.set(token::record(cpu));
    }
}

/// Returns whether the access is worth trying again.
#[inline]
pub fn serve(space: &Space, address: u64, access: Access, cpu: usize) -> bool {
    // The space's own lock comes first, so that mem can take the token's away and wait for that one.
    let (mut inner, lock) = (space.lock(), &space.vspace.lock);
    while lock.compare_exchange(0, VSpace::CORE_HOLDS, Acquire, Relaxed).is_err() {
        if Guard::TokenLocks.is_on() {
            return false;
        }
        hal::relax();
    }
    let served = fill(space, &mut inner, address & !(PAGE - 1), access, cpu).is_some();
    let _ = lock.compare_exchange(VSpace::CORE_HOLDS, 0, Release, Relaxed);
    served
}

/// How many entries a record says that it has, if it could have so many.
#[inline(always)]
fn level(claimed: u32, most: usize) -> Option<usize> {
    Some(claimed as usize).filter(|&level| Guard::TokenLevels.allows(level <= most))
}

/// What the range that holds `page` allows.
#[inline]
fn allowed(vspace: &VSpace, page: u64) -> Option<Access> {
    vspace.ranges[..level(vspace.len.load(Relaxed), vspace.ranges.len())?].iter().find_map(
        |range| {
            let start = range.start.load(Relaxed);
            (start & !(PAGE - 1) <= page && page < range.end.load(Relaxed))
                .then(|| Access::from_bits_truncate(start as u32))
        },
    )
}

#[inline]
fn fill(space: &Space, inner: &mut Inner, page: u64, access: Access, cpu: usize) -> Option<()> {
    let vspace = space.vspace;
    let allowed = allowed(vspace, page).filter(|allowed| allowed.contains(access))?;
    let zero = Frame(vspace.zero_frame.load(Relaxed));
    let old = inner.table.get(page);
    if old.access().contains(access) {
        return Some(());
    }
    if access != Access::WRITE {
        old.is_empty().then_some(())?;
        inner.install(
            page,
            Pinned::new(zero).ok()?,
            allowed.difference(Access::WRITE) | Access::READ,
        )?;
        hal::publish_entries();
        return Some(());
    }

    let (cache, log) = (RINGS[cpu].0.get()?, RINGS[cpu].1.get()?);
    let allowance = vspace.allowance.load(Relaxed).checked_sub(1)?;
    let (taken, logged) = (cache.head.load(Relaxed), log.tail.load(Relaxed));
    level(logged.wrapping_sub(log.head.load(Acquire)), log.entries.len() - 1)?;
    let cached = level(cache.tail.load(Acquire).wrapping_sub(taken), cache.frames.len())?;
    if !(old.is_empty() || old.frame() == zero) || cached == 0 {
        return None;
    }
    let frame = Frame(cache.frames[taken as usize % cache.frames.len()].load(Relaxed));
    let Ok(pinned) = Pinned::new(frame) else {
        // Left there, it would keep the core from all of those behind it.
        cache.head.store(taken.wrapping_add(1), Release);
        return None;
    };
    inner.install(page, pinned, allowed)?;
    hal::publish_entries();

    vspace.allowance.store(allowance, Relaxed);
    cache.head.store(taken.wrapping_add(1), Release);
    let entry = &log.entries[logged as usize % log.entries.len()];
    entry.address.store(page, Relaxed);
    entry.space.store(space.id().0, Relaxed);
    entry.frame.store(frame.0, Relaxed);
    log.tail.store(logged.wrapping_add(1), Release);
    Some(())
}
