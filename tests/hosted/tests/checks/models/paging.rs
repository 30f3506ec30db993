//! Kernel paging: the core serves faults on the first core, while mem uses the tokens on the second.

use core::sync::atomic::Ordering::Relaxed;

use tessera_core::app;
use tessera_hosted::paging::{self, Published};
use tessera_hosted::regions::{Region, Regions};
use tessera_hosted::{PAGE, kernel, machine};
use tessera_runtime::abi::token::PCache;
use tessera_runtime::{Frame, SpaceId};

use super::*;

const CORE: &str = "kernel_paging.rs";
const MEM: &str = "mem/src/paging.rs";
const START: u64 = 0x1_0000;
const EVERYWHERE: core::ops::Range<u64> = 0..1 << 30;

fn two_pages(start: u64) -> Regions {
    Regions(Region { start, end: start + 2 * PAGE })
}

/// Enters a space with one region. Returns that, and the first of the frames that are left.
fn space() -> (SpaceId, Frame) {
    let (space, zero) = (kernel::create_space().unwrap(), kernel::take_chunk().unwrap());
    let published = Published::lock(space);
    published.allow_freely(zero);
    published.update(&two_pages(START), EVERYWHERE);
    app::enter_space(Some(space)).unwrap();
    (space, Frame(zero.0 + 1))
}

fn refill_from(first: Frame) {
    paging::refill(0, |into| {
        into.iter_mut().zip(first.0..).map(|(it, number)| it.0 = number).count()
    });
}

fn drain_log(mut each: impl FnMut(SpaceId)) {
    paging::drain_log(0, |space, _| {
        each(space);
        true
    });
}

fn store(address: u64) -> bool {
    app::write(address, &[1]) == 1
}

fn unmap(space: SpaceId) -> Vec<Frame> {
    let mut all = Vec::new();
    kernel::unmap(space, EVERYWHERE, |frames| all.extend_from_slice(frames)).unwrap();
    all
}

#[test]
fn the_core_takes_from_the_pcache_only_what_mem_has_just_put_there() {
    let sites = [(CORE, "cache.tail.load(Acquire)"), (MEM, "cache.tail.store(tail, Release)")];
    machine::run(2, &sites, || {
        let (space, used) = space();
        let fresh = Frame(used.0 + 1);
        // As the last lap of the ring would have left it.
        kernel::record::<PCache>(0).unwrap().frames[0].store(used.0, Relaxed);
        model::explore(Bounds { preemptions: 2, atomics: 200 }, move || {
            let refill = move || refill_from(fresh);
            // Were the fault first, mem's own load of the tail would hide the race from loom.
            let fault = || {
                core::hint::spin_loop();
                store(START)
            };
            let was_served = together(fault, refill).0;
            assert!(was_served || store(START));
            assert_eq!(unmap(space), [fresh]);
        });
    });
}

#[test]
fn mem_finds_each_fault_in_the_oplog_once() {
    let sites = [(CORE, "log.tail.store("), (MEM, "log.tail.load(Acquire)")];
    machine::run(2, &sites, || {
        let (space, frames) = space();
        refill_from(frames);
        model::explore(Bounds { preemptions: 3, ..USUAL }, move || {
            let drain = |mut found: Vec<_>| {
                drain_log(|space| found.push(space));
                found
            };
            let (served, found) =
                together(|| [START, START + PAGE].map(store), move || drain(drain(Vec::new())));
            assert_eq!((served, drain(found), unmap(space).len()), ([true; 2], vec![space; 2], 2));
        });
    });
}

#[test]
fn the_vspace_lock_keeps_the_core_from_a_range_that_is_changing_or_gone() {
    let sites = [(CORE, "lock.compare_exchange(0, "), (MEM, "token.lock.store(0, Release)")];
    machine::run(2, &sites, || {
        let (space, frames) = space();
        refill_from(frames);
        model::explore(Bounds { preemptions: 3, ..USUAL }, move || {
            let move_region = move || {
                let published = Published::lock(space);
                published.update(&two_pages(3 * START), EVERYWHERE);
                let mut logged = 0;
                drain_log(|_| logged += 1);
                // Without the unmapping, no other lock orders what follows.
                (logged, if logged == 0 { 0 } else { unmap(space).len() })
            };
            let ([in_between, inside], found) =
                together(|| [2 * START, START].map(store), move_region);
            assert!(!in_between && unmap(space).is_empty());
            assert!(found.0 == found.1 && found.0 >= inside.into(), "{found:?}");
        });
    });
}
