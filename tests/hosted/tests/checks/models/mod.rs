//! loom's models. Each names the orderings whose loss it must notice.

mod clocks;
mod devices;
mod locks;
mod paging;
mod ring;
mod wakeups;

use core::model::{self, Bounds, UnsafeCell};

const USUAL: Bounds = Bounds { preemptions: 2, atomics: 130 };

/// Runs `second` on the second core while `first` runs on this one.
fn together<A, B: Send + 'static>(
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send + 'static,
) -> (A, B) {
    let second = model::spawn(1, second);
    (first(), second.join().unwrap())
}

/// An atomic must keep its address to the end of an execution.
fn pinned<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Ordinary memory. loom fails a model in which two uses of it have no order, if one is a write.
struct Plain(UnsafeCell<u32>);

// SAFETY: loom runs one thread at a time, and checks every use.
unsafe impl Sync for Plain {}

impl Plain {
    fn new(value: u32) -> Self {
        Self(UnsafeCell::new(value))
    }

    fn get(&self) -> u32 {
        // SAFETY: as above.
        self.0.with(|value| unsafe { *value })
    }

    fn add(&self, more: u32) {
        // SAFETY: as above.
        self.0.with_mut(|value| unsafe { *value += more });
    }
}
