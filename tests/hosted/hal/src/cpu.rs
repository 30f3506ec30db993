//! Cores, their interrupts and the clock. In a model, each actor is the core of its number.

use core::model::{self, Gate};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Condvar, Mutex, OnceLock};

use tessera_abi::token::Counters;

use crate::Interrupt;
use crate::kernel::{tessera_interrupt, tessera_secondary};
use crate::paging::Root;

#[derive(Default)]
pub struct Cpu {
    index: usize,
    thread: AtomicPtr<()>,
    counters: OnceLock<&'static Counters>,
    pub(crate) root: AtomicU64,
    /// The top of the kernel stack of the last thread to run here that is not the idle one.
    pub(crate) stack: AtomicU64,
}

static CPUS: OnceLock<Vec<Cpu>> = OnceLock::new();
/// In nanoseconds, which are also its ticks.
static CLOCK: AtomicU64 = AtomicU64::new(0);
static TIMER: AtomicU64 = AtomicU64::new(u64::MAX);

thread_local!(pub(crate) static INDEX: Cell<usize> = const { Cell::new(0) });

pub fn set_cpu_count(count: usize) {
    CPUS.get_or_init(|| (0..count).map(|index| Cpu { index, ..Cpu::default() }).collect());
}

pub fn cpu_count() -> usize {
    CPUS.wait().len()
}

impl Cpu {
    pub fn current() -> &'static Self {
        &CPUS.wait()[model::actor().unwrap_or_else(|| INDEX.get())]
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn thread(&self) -> *const () {
        self.thread.load(Relaxed)
    }

    pub fn set_thread(&self, thread: *const ()) {
        self.thread.store(thread.cast_mut(), Relaxed);
    }

    pub fn set_counters(&self, counters: &'static Counters) {
        self.counters.get_or_init(|| counters);
    }

    /// It counts nothing, which keeps models small.
    pub fn count(&self, _: impl FnOnce(&Counters) -> &core::sync::atomic::AtomicU64, _: u64) {}

    pub fn load_root(&self, root: Root) {
        self.root.store(root.0, Relaxed);
    }
}

/// Outside a model, cores take turns.
static TURN: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

fn await_turn() {
    drop(TURN.1.wait_while(TURN.0.lock().unwrap(), |turn| *turn != INDEX.get()));
}

/// Stops this core, until another does the same for it.
pub fn give_turn(cpu: usize) {
    *TURN.0.lock().unwrap() = cpu;
    TURN.1.notify_all();
    await_turn();
}

pub fn start_secondaries() {
    for index in 1..cpu_count() {
        std::thread::spawn(move || {
            INDEX.set(index);
            await_turn();
            tessera_secondary()
        });
    }
}

pub fn kick(cpu: usize) {
    if model::is_running() {
        Gate::of(&CPUS.wait()[cpu]).open();
    }
}

pub fn allow_interrupts() {}

/// In a model it waits for a kick. Otherwise the next core has a turn or, with one, time leaps to the timer.
pub fn wait_for_interrupt() {
    const HOUR: u64 = 3_600_000_000_000;
    if model::is_running() {
        Gate::of(Cpu::current()).pass();
        return tessera_interrupt(Interrupt::Kick);
    }
    if cpu_count() > 1 {
        give_turn((INDEX.get() + 1) % cpu_count());
        return tessera_interrupt(Interrupt::Kick);
    }
    let due = TIMER.swap(u64::MAX, Relaxed);
    assert!(due < HOUR, "every thread sleeps, and nothing will wake one");
    CLOCK.fetch_max(due, Relaxed);
    tessera_interrupt(Interrupt::Timer);
}

/// Each reading takes a nanosecond, but in a model time stands still.
pub fn ticks() -> u64 {
    CLOCK.fetch_add((!model::is_running()).into(), Relaxed)
}

pub fn set_timer(deadline: u64) {
    TIMER.store(deadline, Relaxed);
}

pub fn relax() {
    core::hint::spin_loop();
}
