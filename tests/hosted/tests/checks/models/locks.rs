//! The services' locks, with the core's wait queues and scheduler beneath them. A lost wake-up leaves
//! every core idle, which loom reports as a deadlock.

use tessera_hosted::machine;
use tessera_runtime::sync::{Completion, Condvar, Mutex, Once};
use tessera_runtime::{Instant, Wait, thread};

use super::*;

const SYNC: &str = "runtime/src/sync.rs";

#[test]
fn a_mutex_has_one_holder_and_wakes_its_waiter() {
    let sites = [(SYNC, "compare_exchange(0, thread::current()"), (SYNC, "swap(0, Release)")];
    machine::run(2, &sites, || {
        model::explore(USUAL, || {
            let total = pinned(Mutex::new(Plain::new(0)));
            together(|| total.lock().add(1), || total.lock().add(2));
            assert_eq!(total.try_lock().unwrap().get(), 3);
        });
    });
}

#[test]
fn a_mutex_passes_from_waiter_to_waiter() {
    machine::run(3, &[], || {
        model::explore(Bounds { preemptions: 1, atomics: 130 }, || {
            let total = pinned(Mutex::new(Plain::new(0)));
            let held = total.lock();
            let others = [1, 2].map(|core| model::spawn(core, || total.lock().add(1)));
            core::hint::spin_loop();
            drop(held);
            others.into_iter().for_each(|other| other.join().unwrap());
            assert_eq!(total.try_lock().unwrap().get(), 2);
        });
    });
}

#[test]
fn a_condition_variable_loses_no_notification() {
    let sites = [
        ("wait/mod.rs", "|| me.waiter.bucket.load(SeqCst) == 0"),
        ("sched/mod.rs", "me.sched.wait.store(mode as u8, SeqCst)"),
    ];
    machine::run(2, &sites, || {
        model::explore(USUAL, || {
            let (state, changed) = pinned((Mutex::new(Plain::new(0)), Condvar::new()));
            let wait = || {
                let mut state = state.lock();
                while state.get() == 0 {
                    changed.wait(&mut state, Wait::Uninterruptible, Instant::NEVER).unwrap();
                }
            };
            together(wait, || {
                state.lock().add(1);
                changed.notify_all();
            });
        });
    });
}

#[test]
fn a_completion_comes_after_the_work() {
    let sites = [(SYNC, "self.0.load(Acquire) == 0"), (SYNC, "store(1, Release)")];
    machine::run(2, &sites, || {
        model::explore(USUAL, || {
            let (worker, (work, done)) =
                (thread::current(), pinned((Plain::new(0), Completion::new())));
            let complete = || {
                work.add(1);
                // SAFETY: it is never freed.
                unsafe { Completion::complete(done) };
            };
            together(complete, move || {
                done.wait(worker, Wait::Uninterruptible, Instant::NEVER).unwrap();
                assert_eq!(work.get(), 1);
            });
        });
    });
}

#[test]
fn once_is_made_by_one_thread_and_seen_whole_by_the_other() {
    let sites = [(SYNC, "self.ready.load(Acquire)"), (SYNC, "self.ready.store(true, Release)")];
    machine::run(2, &sites, || {
        model::explore(USUAL, || {
            let once = pinned(Once::new());
            let get = move |value| once.get_or_init(|| Plain::new(value)).get();
            let (first, second) = together(|| get(1), move || get(2));
            assert_eq!(first, second);
        });
    });
}
