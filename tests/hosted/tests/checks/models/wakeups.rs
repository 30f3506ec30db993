//! Pairs in which each side writes its own word and then reads the other's.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::Arc;

use tessera_hosted::poll_list::{Listener, PollList};
use tessera_hosted::timers::{Timed, Timer};
use tessera_hosted::{Net, Shim, machine};
use tessera_interfaces::readiness::{self, PollEvents, Readiness};
use tessera_runtime::{Errno, Instant, Wait, native, thread};

use super::*;

#[test]
fn a_notification_ends_a_sleep_that_has_only_begun() {
    let sites = [
        ("native/threads.rs", "thread.notified.store(true, SeqCst)"),
        ("native/threads.rs", "notified.load(SeqCst)"),
        ("sched/mod.rs", "(least as u8..AWAKE)"),
    ];
    machine::run(2, &sites, || {
        model::explore(USUAL, || {
            let sleeper = thread::current();
            let sleep = || thread::await_notification(Wait::Uninterruptible, Instant::NEVER);
            assert_eq!(together(sleep, move || thread::notify(sleeper)).0, Ok(()));
        });
    });
}

#[test]
fn so_does_an_interruption() {
    machine::run(2, &[("core/src/thread.rs", "(1..=wait as u8)")], || {
        model::explore(USUAL, || {
            let sleeper = thread::current();
            let sleep = || thread::sleep_until(Wait::Interruptible, Instant::NEVER);
            let outcomes = together(sleep, move || native::threads::interrupt(sleeper, false));
            assert_eq!(outcomes, (Err(Errno::EINTR), Ok(())));
        });
    });
}

#[test]
fn a_poller_sees_that_a_file_is_ready_or_is_told() {
    let sites = [
        ("poll_list.rs", "self.record.ready.load(SeqCst) as u16"),
        ("readiness.rs", "record.wanted.load(SeqCst)"),
    ];
    machine::run(2, &sites, || {
        tessera_runtime::image::register::<dyn Readiness>("shim", &Shim);
        let (list, poller) = (PollList::allocate(0).unwrap(), thread::current());
        model::explore(Bounds { preemptions: 2, atomics: 130 }, move || {
            let poll = || {
                list.listen(PollEvents::IN, Listener::Thread(poller)).unwrap();
                while list.ready().is_empty() {
                    thread::await_notification(Wait::Uninterruptible, Instant::NEVER).unwrap();
                }
            };
            together(poll, move || {
                readiness::publish(list.id, PollEvents::IN, PollEvents::empty())
            });
            list.amend(&Listener::Thread(poller), None);
        });
    });
}

#[derive(Default)]
struct Connection {
    timer: Timer,
    /// How many deadlines have been set, and how many had been when it last expired.
    set: AtomicU32,
    served: AtomicU32,
}

impl Timed for Connection {
    fn timer(&self) -> &Timer {
        &self.timer
    }

    fn expire(self: Arc<Self>, _: &Net) {
        self.served.store(self.set.load(Relaxed), Relaxed);
    }
}

#[test]
fn a_deadline_that_is_put_off_as_it_expires_is_kept() {
    machine::run(2, &[("timers.rs", "owner.timer().queued.load(SeqCst)")], || {
        model::explore(USUAL, || {
            let (net, connection) = pinned((Net::default(), Arc::new(Connection::default())));
            // Both deadlines have passed.
            let set = move |nth: u32| {
                connection.set.store(nth, Relaxed);
                net.ip.timers.set(connection, Instant(nth.into()));
            };
            set(1);
            together(|| net.expire_timers(), move || set(2));
            net.expire_timers();
            assert_eq!(connection.served.load(Relaxed), 2);
        });
    });
}
