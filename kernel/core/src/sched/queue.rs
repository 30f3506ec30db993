//! A core's run queue, and the rules for whose turn it is.
//!
//! At the fair priorities, threads share the core by weight. Each has a *virtual time*, which grows
//! with its time on a core divided by its weight, and the least goes first. The priority is then a
//! *class*, which scales the weight and says how far behind the others a thread may be when it wakes.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tessera_abi::call::{
    BACKGROUND_CUT, BACKGROUND_PRIORITY, DEFAULT_PRIORITY, DEFAULT_WEIGHT, INTERACTIVE_BOOST,
    INTERACTIVE_PRIORITY, TICK_NANOS, is_fair,
};
use tessera_abi::layout::MAX_CPUS;
use tessera_abi::token::Energy;
use tessera_hal::{SpinGuard, SpinLock, StaticRef};
use tessera_structures::list::Links;
use tessera_structures::run_queue::{Position, RunQueue};

use super::{NOT_QUEUED, priority};
use crate::thread::{self, Thread};

/// How far behind the others a thread may be when it wakes, which is what lets it run at once. An
/// interactive one may be twice as far, and one in the background not at all.
const SLEEPER_CREDIT: u64 = 3_000_000;
/// How far ahead a running thread must be to make way.
const GRANULARITY: u64 = 1_000_000;
/// The load of a thread at another priority.
const UNFAIR_LOAD: u32 = 4 * DEFAULT_WEIGHT;

static LINKS: Links = Links::new();

pub struct Queue {
    ready: RunQueue,
    /// The virtual time of the running thread, when it was last charged.
    running_time: u64,
}

/// Other cores read the atomics without the lock, as hints.
#[repr(align(64))]
pub struct Core {
    queue: SpinLock<Queue>,
    /// The running thread's priority plus one; 0 while the core is idle.
    pub running: AtomicU32,
    /// The sum of the weights of the threads that are queued or running.
    pub load: AtomicU32,
    /// The running thread's part of that.
    running_load: AtomicU32,
    /// Follows the least virtual time here, and never goes back.
    floor: AtomicU64,
    /// The running thread should make way at its next chance.
    pub preempt: AtomicBool,
    /// It should then go to another core.
    pub evict: AtomicBool,
    /// An interrupt is waking threads.
    pub is_interrupted: AtomicBool,
    /// The last interrupt was a tick.
    pub ticked: AtomicBool,
    pub interrupts: AtomicU32,
    /// When the running thread was last charged.
    pub charged_at: AtomicU64,
    pub idle: StaticRef<Thread>,
    pub energy: StaticRef<Energy>,
}

pub static CORES: [Core; MAX_CPUS] = [const {
    Core {
        queue: SpinLock::new(Queue { ready: RunQueue::EMPTY, running_time: 0 }),
        running: AtomicU32::new(0),
        load: AtomicU32::new(0),
        running_load: AtomicU32::new(0),
        floor: AtomicU64::new(2 * SLEEPER_CREDIT),
        preempt: AtomicBool::new(false),
        evict: AtomicBool::new(false),
        is_interrupted: AtomicBool::new(false),
        ticked: AtomicBool::new(false),
        interrupts: AtomicU32::new(0),
        charged_at: AtomicU64::new(0),
        idle: StaticRef::none(),
        energy: StaticRef::none(),
    }
}; _];

impl Core {
    /// Whether threads wait here behind a running one. An idle core is about to run what it has.
    #[inline]
    pub fn has_spare(&self) -> bool {
        self.running.load(Relaxed) != 0
            && self.load.load(Relaxed) != self.running_load.load(Relaxed)
    }
}

/// At a fair priority, this is its weight in that class. Never 0.
#[inline]
pub fn load_of(thread: &Thread, priority: u8) -> u32 {
    let weight = thread.record.weight.load(Relaxed);
    if priority == DEFAULT_PRIORITY { weight } else { unusual_load(weight, priority) }
}

#[cold]
fn unusual_load(weight: u32, priority: u8) -> u32 {
    match priority {
        BACKGROUND_PRIORITY => weight.div_ceil(BACKGROUND_CUT),
        INTERACTIVE_PRIORITY => weight * INTERACTIVE_BOOST,
        _ => UNFAIR_LOAD,
    }
}

/// The least virtual time that a thread of this class may have.
#[inline]
fn least_time(floor: u64, class: u8) -> u64 {
    floor - u64::from(class - BACKGROUND_PRIORITY) * SLEEPER_CREDIT
}

/// The holder of a lock goes first like a sleeper of the class that it is lent, and owes the time that
/// it skips until it has its own class again. Returns its virtual time.
#[cold]
fn settle_debt(thread: &Thread, class: u8, time: u64, floor: u64) -> u64 {
    let debt = &thread.sched.debt;
    if u32::from(class) == thread.record.priority.load(Relaxed) {
        time + debt.swap(0, Relaxed)
    } else if debt.load(Relaxed) == 0 {
        debt.store(time.saturating_sub(least_time(floor, class)).max(1), Relaxed);
        0
    } else {
        time
    }
}

/// Gives a new thread no advantage, and no handicap.
pub fn start_level(thread: &Thread, cpu: usize) {
    thread.sched.home.store(cpu as u8, Relaxed);
    thread.sched.virtual_time.store(CORES[cpu].floor.load(Relaxed), Relaxed);
}

/// A locked queue.
pub struct Locked {
    queue: SpinGuard<'static, Queue>,
    core: &'static Core,
    cpu: usize,
}

#[inline]
pub fn lock(cpu: usize) -> Locked {
    let core = &CORES[cpu % MAX_CPUS];
    Locked { queue: core.queue.lock(), core, cpu }
}

impl Locked {
    pub fn reserve(&mut self) {
        self.queue.ready.reserve(crate::thread::room());
    }

    #[inline]
    fn add_load(&self, amount: u32) {
        self.core.load.store(self.core.load.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    /// The thread's virtual time, on this core's scale.
    #[inline]
    fn adopt(&self, thread: &Thread, class: u8, weight: u32) -> u64 {
        let (state, floor) = (&thread.sched, self.core.floor.load(Relaxed));
        let (home, mut time) =
            (usize::from(state.home.load(Relaxed)), state.virtual_time.load(Relaxed));
        if home != self.cpu {
            time = (time + floor).saturating_sub(CORES[home % MAX_CPUS].floor.load(Relaxed));
            state.home.store(self.cpu as u8, Relaxed);
        }
        if u64::from(state.inherited.load(Relaxed)) | state.debt.load(Relaxed) != 0 {
            time = settle_debt(thread, class, time, floor);
        }
        // Fair turns never take it further ahead than this, though time at another priority may.
        let lead = 2 * TICK_NANOS * u64::from(DEFAULT_WEIGHT) / u64::from(weight.max(1));
        time = time.max(least_time(floor, class)).min(floor + 2 * GRANULARITY + lead);
        state.virtual_time.store(time, Relaxed);
        time
    }

    /// Returns the priority at which it was queued.
    #[inline]
    pub fn push(&mut self, thread: &Thread, position: Position) -> u8 {
        let (priority, state) = (priority(thread), &thread.sched);
        let load = load_of(thread, priority);
        if is_fair(priority) {
            let time = self.adopt(thread, priority, load);
            self.queue.ready.push_fair(thread.id, time);
        } else {
            self.queue.ready.push(&LINKS, thread.id, priority, position);
        }
        self.add_load(load);
        state.queued_load.store(load, Relaxed);
        state.queued_priority.store(priority, Relaxed);
        state.queue.store(self.cpu as u8, Relaxed);
        priority
    }

    /// Queues the running thread behind the next one of its priority.
    pub fn push_behind(&mut self, thread: &Thread) {
        let behind = self.queue.ready.earliest().map_or(0, |time| time + 1);
        thread.sched.virtual_time.fetch_max(behind, Relaxed);
        self.push(thread, Position::Last);
    }

    pub fn holds(&self, thread: &Thread) -> bool {
        usize::from(thread.sched.queue.load(Relaxed)) == self.cpu
    }

    #[inline]
    pub fn remove(&mut self, thread: &Thread) {
        let state = &thread.sched;
        self.queue.ready.remove(&LINKS, thread.id, state.queued_priority.load(Relaxed));
        self.add_load(state.queued_load.load(Relaxed).wrapping_neg());
        state.queue.store(NOT_QUEUED, Relaxed);
    }

    /// Lets a queued thread go next, once, whatever its virtual time.
    pub fn favour(&mut self, thread: &Thread) {
        if self.holds(thread) && is_fair(thread.sched.queued_priority.load(Relaxed)) {
            self.queue.ready.remove(&LINKS, thread.id, DEFAULT_PRIORITY);
            self.queue.ready.push_fair(thread.id, 0);
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<&'static Thread> {
        self.queue.ready.first().map(thread::listed).inspect(|thread| self.remove(thread))
    }

    pub fn take(&mut self, wanted: impl Fn(&Thread) -> bool) -> Option<&'static Thread> {
        let found = self.queue.ready.find(&LINKS, |id| wanted(thread::listed(id)));
        found.map(thread::listed).inspect(|thread| self.remove(thread))
    }

    /// Notes who runs here now, or that its virtual time has grown.
    #[inline]
    pub fn set_running(&mut self, thread: Option<&Thread>) {
        let (mut running, mut load) = (0, 0);
        if let Some(thread) = thread {
            let priority = priority(thread);
            (running, load) = (u32::from(priority) + 1, load_of(thread, priority));
            if is_fair(priority) {
                let time = self.adopt(thread, priority, load);
                self.queue.running_time = time;
                let least = self.queue.ready.earliest().map_or(time, |other| other.min(time));
                if least > self.core.floor.load(Relaxed) {
                    self.core.floor.store(least, Relaxed);
                }
            }
        }
        self.core.running.store(running, Relaxed);
        self.add_load(load.wrapping_sub(self.core.running_load.load(Relaxed)));
        self.core.running_load.store(load, Relaxed);
    }

    /// Whether the running thread is of a lower priority or class than this.
    #[inline]
    pub fn is_urgent(&self, priority: u8) -> bool {
        u32::from(priority) >= self.core.running.load(Relaxed)
    }

    /// Whether the running thread should make way. With `turn_over`, also for one that is its equal.
    pub fn is_outranked(&self, turn_over: bool) -> bool {
        let Some(highest) = self.queue.ready.highest() else { return false };
        let Some(running) = (self.core.running.load(Relaxed) as u8).checked_sub(1) else {
            return true;
        };
        if is_fair(highest) && is_fair(running) {
            let earliest = self.queue.ready.earliest();
            return earliest.is_some_and(|time| time + GRANULARITY < self.queue.running_time);
        }
        highest > running || highest == running && turn_over
    }
}
