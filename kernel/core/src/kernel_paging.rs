//! Anonymous faults without an RPC. mem has chosen the ranges and the frames, so there is no policy
//! here. Everything read from its tokens is checked, and anything amiss sends the fault to mem.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tessera_abi::layout::{MAX_CPUS, PAGE_SIZE};
use tessera_abi::token::{OpLog, PCache, VSpace};
use tessera_abi::{Access, Frame};
use tessera_hal::{self as hal, StaticRef};

use crate::frames::Pinned;
use crate::space::Space;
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
    if space.vspace.lock.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
        return false;
    }
    let served = fill(space, address & !(PAGE - 1), access, cpu).is_some();
    space.vspace.lock.store(0, Release);
    served
}

/// What the range that holds `page` allows.
#[inline]
fn allowed(vspace: &VSpace, page: u64) -> Option<Access> {
    vspace.ranges.iter().take(vspace.len.load(Relaxed) as usize).find_map(|range| {
        let start = range.start.load(Relaxed);
        (start & !(PAGE - 1) <= page && page < range.end.load(Relaxed))
            .then(|| Access::from_bits_truncate(start as u32))
    })
}

#[inline]
fn fill(space: &Space, page: u64, access: Access, cpu: usize) -> Option<()> {
    let vspace = space.vspace;
    let allowed = allowed(vspace, page).filter(|allowed| allowed.contains(access))?;
    let zero = Frame(vspace.zero_frame.load(Relaxed));
    let mut inner = space.lock();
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
    let log_full = logged.wrapping_sub(log.head.load(Acquire)) as usize >= log.entries.len();
    if !(old.is_empty() || old.frame() == zero) || taken == cache.tail.load(Acquire) || log_full {
        return None;
    }
    let frame = Frame(cache.frames[taken as usize % cache.frames.len()].load(Relaxed));
    inner.install(page, Pinned::new(frame).ok()?, allowed)?;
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
