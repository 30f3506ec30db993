//! The drivers' rings, against devices that follow their specifications, and a container's list of requests.

use core::model::Gate;

use tessera_hosted::io::{Dma, barrier};
use tessera_hosted::request::{self, Operation, Request};
use tessera_hosted::twin_queues::Queues;
use tessera_hosted::virtqueue::Queue;
use tessera_hosted::{machine, parts_of};
use tessera_runtime::native::interrupts;
use tessera_runtime::{Instant, thread};

use super::*;

const ROOMY: Bounds = Bounds { preemptions: 3, atomics: 60 };
const ENTRIES: usize = 2;

/// Answers each chain with its descriptor's length. It sleeps until it is notified, and says when it wants to
/// be (Virtio 1.2, 2.7.7 and 2.7.10).
fn virtio_device([descriptors, available, used]: [Dma; 3], doorbell: &Gate, interrupt: &Gate) {
    for taken in 0..ENTRIES as u16 {
        while available.read::<u16>(2) == taken {
            used.write(4 + 8 * ENTRIES, taken);
            barrier::full();
            if available.read::<u16>(2) == taken {
                doorbell.pass();
            }
        }
        barrier::read();
        let head: u16 = available.read(4 + 2 * usize::from(taken));
        let len: u16 = descriptors.read(16 * usize::from(head) + 8);
        used.write(4 + 8 * usize::from(taken), [head, 0, len]);
        barrier::write();
        used.write(2, taken + 1);
        barrier::full();
        if available.read::<u16>(4 + 2 * ENTRIES) == taken {
            interrupt.open();
        }
    }
}

#[test]
fn a_virtqueue_loses_no_chain_notification_or_interrupt() {
    let file = "virtio/queue.rs";
    let sites = [(file, "barrier::write()"), (file, "barrier::read()"), (file, "barrier::full()")];
    model::needing(&sites, || {
        model::explore(ROOMY, || {
            let mut queue = Queue::new(&mut Dma::zeroed(128), ENTRIES as u16, true).unwrap();
            let (parts, [doorbell, interrupt]) = (parts_of(&queue), pinned(<[Gate; 2]>::default()));
            let drive = || {
                for head in [1, 0] {
                    queue.describe(head, 0, 7 + head as u32, 0);
                    queue.offer(head);
                    queue.publish().then(|| doorbell.open());
                    let answer = loop {
                        match queue.pop().unwrap() {
                            Some(answer) => break answer,
                            None if queue.arm(0) => interrupt.pass(),
                            None => {}
                        }
                    };
                    assert_eq!((answer.head, answer.written), (head, 7 + head));
                }
            };
            together(drive, move || virtio_device(parts, doorbell, interrupt));
        });
    });
}

#[test]
fn the_nvme_twin_reads_a_completion_whole() {
    model::needing(&[("twin/queues.rs", "barrier::read()")], || {
        let memory = Dma::zeroed(5 * 4096);
        model::explore(ROOMY, move || {
            let mut queues = Queues::new(&mut { memory }, 4).unwrap();
            let completions = queues.completions;
            let controller = move || {
                for id in [1_u16, 2] {
                    let entry = 16 * usize::from(id - 1);
                    completions.write(entry + 10, [9, id]);
                    barrier::write();
                    completions.write(entry + 14, 1_u16);
                }
            };
            let mut take_all = || Vec::from_iter(std::iter::from_fn(|| queues.pop()));
            let early = together(&mut take_all, controller).0;
            let all = early.into_iter().chain(take_all()).map(|it| (it.queue, it.id));
            assert_eq!(Vec::from_iter(all), [(9, 1), (9, 2)]);
        });
    });
}

/// The start of `struct tessera_request`.
#[repr(C)]
struct AsLinuxSees {
    next: *const Self,
    _operation_and_target: [u32; 2],
    argument: &'static Plain,
}

#[test]
fn a_container_serves_each_request_once() {
    let sites = [("request.rs", "WAITING.swap("), ("request.rs", "WAITING.fetch_update(")];
    machine::run(2, &sites, || {
        request::set_cpu(thread::current());
        model::explore(Bounds { preemptions: 1, atomics: 130 }, || {
            let linux = || {
                let mut left = 2;
                while left != 0 {
                    let mut next = request::take().cast_const().cast::<AsLinuxSees>();
                    if next.is_null() {
                        interrupts::wait(u64::MAX, Instant::NEVER).unwrap();
                    }
                    // SAFETY: each is a request that is not yet complete.
                    while let Some(taken) = unsafe { next.as_ref() } {
                        let answer = taken.argument.get().into();
                        (next, left) = (taken.next, left - 1);
                        // SAFETY: as above.
                        unsafe { request::complete(core::ptr::from_ref(taken).cast(), answer) };
                    }
                }
            };
            let request = |value| {
                let argument = core::ptr::from_ref(pinned(Plain::new(value))) as u64;
                Request::new(Operation::Settle, 0).with(argument, 0)
            };
            // The first is given up at once, so that both can be in the list.
            let caller = move || (request(5).try_until(Instant(0)), request(6).perform()).1;
            assert_eq!(together(linux, caller).1, Ok(6));
        });
    });
}
