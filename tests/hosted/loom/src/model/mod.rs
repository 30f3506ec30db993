//! Running a piece of code under loom, in every order that its threads and their atomics allow.

pub(crate) mod memory;
mod weakening;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};
use loom::thread::JoinHandle;

pub use self::memory::{digest, is_running};
pub use self::weakening::{Site, needing};

/// In words. The default is too little for unoptimised code.
const STACK: usize = 32 << 10;

loom::thread_local!(static ACTOR: Cell<usize> = Cell::new(0));

thread_local! {
    static GATES: RefCell<BTreeMap<usize, Rc<Gate>>> = const { RefCell::new(BTreeMap::new()) };
    static MAY_UNWIND: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub struct Bounds {
    /// How often a thread that could go on may be stopped. `LOOM_MAX_PREEMPTIONS` replaces it.
    pub preemptions: usize,
    /// How many atomics one execution may touch.
    pub atomics: usize,
}

/// Runs `execution` as actor 0, once for each order.
pub fn explore(bounds: Bounds, execution: impl Fn() + Send + Sync + 'static) {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let (mut builder, execution) = (loom::model::Builder::new(), Arc::new(execution));
    builder.preemption_bound = builder.preemption_bound.or(Some(bounds.preemptions));
    builder.max_branches = 10_000;
    builder.check(move || {
        COUNT.fetch_add(1, Relaxed);
        let execution = execution.clone();
        memory::overlaid(bounds.atomics, || spawn(0, move || execution()).join().unwrap());
        GATES.take();
    });
    eprintln!("{} executions", COUNT.swap(0, Relaxed));
}

pub fn spawn<T: Send + 'static>(
    actor: usize,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let start = move || {
        ACTOR.with(|own| own.set(actor));
        body()
    };
    loom::thread::Builder::new().stack_size(STACK).spawn(start).unwrap()
}

/// The number that the calling thread was spawned with, if a model is running.
pub fn actor() -> Option<usize> {
    is_running().then(|| ACTOR.with(Cell::get))
}

/// What a thread of a model can sleep on. It starts shut.
#[derive(Default)]
pub struct Gate(Mutex<bool>, Condvar);

impl Gate {
    /// The one that stands for `owner` in this execution.
    pub fn of<T>(owner: &T) -> Rc<Self> {
        let address = std::ptr::from_ref(owner).addr();
        GATES.with_borrow_mut(|gates| gates.entry(address).or_default().clone())
    }

    /// Uses it as a plain lock.
    pub fn hold(self: Rc<Self>) -> Held {
        // SAFETY: `GATES` keeps it until the execution has ended.
        Held { _guard: unsafe { &*Rc::as_ptr(&self) }.0.lock().unwrap() }
    }

    pub fn open(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }

    /// Waits until it is open, and shuts it.
    pub fn pass(&self) {
        let mut is_open = self.0.lock().unwrap();
        while !std::mem::take(&mut *is_open) {
            is_open = self.1.wait(is_open).unwrap();
        }
    }
}

pub struct Held {
    _guard: loom::sync::MutexGuard<'static, bool>,
}

/// From now on a panic on this thread unwinds, where it would have ended the test's process.
pub fn let_unwind() {
    MAY_UNWIND.set(true);
}

fn may_unwind() -> bool {
    MAY_UNWIND.get()
}
