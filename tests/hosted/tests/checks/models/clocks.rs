//! The two sequence locks: a thread's times, and the vDSO's page.

use linux_raw_sys::general::CLOCK_REALTIME;
use tessera_core::Core;
use tessera_hal::{Interrupt, Kernel};
use tessera_hosted::vdso::Vdso;
use tessera_hosted::vdso_image::{Mem, clocks};
use tessera_hosted::{machine, usage};
use tessera_interfaces::blocks::BlockAccess;
use tessera_interfaces::clocks::Zone;
use tessera_runtime::{native, thread, time};

use super::*;

const THOROUGH: Bounds = Bounds { preemptions: 4, ..USUAL };

#[test]
fn proc_counts_no_time_twice_and_loses_none_while_the_core_charges_it() {
    let sites = [
        ("sched/account.rs", "fence(Release)"),
        ("sched/account.rs", "version.wrapping_add(2), Release"),
        ("proc/src/usage.rs", "record.version.load(Acquire)"),
        ("proc/src/usage.rs", "fence(Acquire)"),
    ];
    machine::run(2, &sites, || {
        model::explore(USUAL, || {
            // The clock stands still, so charging only moves time from one field to another.
            let charged = thread::current();
            let read = move || usage::of_thread(charged).cpu_time;
            let before = read();
            let charge = || Core::<machine::Tests>::interrupt(Interrupt::Kick);
            assert_eq!((together(charge, read).1, read()), (before, before));
        });
    });
}

#[test]
fn the_vdso_is_never_behind_a_system_call() {
    let sites = [("proc/src/vdso.rs", "fence(Release)"), ("image/clocks.rs", "fence(Acquire)")];
    machine::run(2, &sites, || {
        tessera_runtime::image::register::<dyn BlockAccess>("mem", &Mem);
        let vdso = pinned(Vdso::default());
        vdso.start().unwrap();
        model::explore(THOROUGH, move || {
            let step = || vdso.update(1, Zone::default(), 0, || native::clock::set_epoch(1000));
            let (stepped, (by_call, by_vdso)) =
                together(step, || (time::epoch(), clocks::read(CLOCK_REALTIME)));
            assert!(by_vdso.is_none_or(|nanos| nanos >= by_call), "{by_vdso:?} after {by_call}");
            assert_eq!((stepped, clocks::read(CLOCK_REALTIME)), (Ok(()), Some(1000)));
        });
    });
}
