//! A core's run queue, and the rules for whose turn it is.
//!
//! At the default priority, threads share the core by weight. Each has a *virtual time*, which grows
//! with its time on a core divided by its weight, and the least goes first.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tessera_abi::call::{DEFAULT_PRIORITY, DEFAULT_WEIGHT, TICK_NANOS};
use tessera_abi::layout::MAX_CPUS;
use tessera_hal::{SpinGuard, SpinLock, StaticRef};
use tessera_structures::list::Links;
use tessera_structures::run_queue::{Position, RunQueue};

use super::{NOT_QUEUED, priority};
use crate::thread::{self, Thread};

/// How far behind the others a thread may be when it wakes, which is what lets it run at once.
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
    running_load: u32,
}

/// Other cores read the atomics without the lock, as hints.
#[repr(align(64))]
pub struct Core {
    queue: SpinLock<Queue>,
    /// The running thread's priority plus one; 0 while the core is idle.
    pub running: AtomicU32,
    /// The sum of the weights of the threads that are queued or running.
    pub load: AtomicU32,
    /// Follows the least virtual time here, and never goes back.
    floor: AtomicU64,
    /// The running thread should make way at its next chance.
    pub preempt: AtomicBool,
    /// The last interrupt was a tick.
    pub ticked: AtomicBool,
    pub interrupts: AtomicU32,
    /// When the running thread was last charged.
    pub charged_at: AtomicU64,
    pub idle: StaticRef<Thread>,
}

pub static CORES: [Core; MAX_CPUS] = [const {
    Core {
        queue: SpinLock::new(Queue { ready: RunQueue::EMPTY, running_time: 0, running_load: 0 }),
        running: AtomicU32::new(0),
        load: AtomicU32::new(0),
        floor: AtomicU64::new(SLEEPER_CREDIT),
        preempt: AtomicBool::new(false),
        ticked: AtomicBool::new(false),
        interrupts: AtomicU32::new(0),
        charged_at: AtomicU64::new(0),
        idle: StaticRef::none(),
    }
}; _];

#[inline]
pub fn load_of(thread: &Thread, priority: u8) -> u32 {
    if priority == DEFAULT_PRIORITY { thread.record.weight.load(Relaxed) } else { UNFAIR_LOAD }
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
        self.queue.ready.reserve();
    }

    #[inline]
    fn add_load(&self, amount: u32) {
        self.core.load.store(self.core.load.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    /// The thread's virtual time, on this core's scale.
    #[inline]
    fn adopt(&self, thread: &Thread) -> u64 {
        let (state, floor) = (&thread.sched, self.core.floor.load(Relaxed));
        let (home, mut time) =
            (usize::from(state.home.load(Relaxed)), state.virtual_time.load(Relaxed));
        if home != self.cpu {
            time = (time + floor).saturating_sub(CORES[home % MAX_CPUS].floor.load(Relaxed));
            state.home.store(self.cpu as u8, Relaxed);
        }
        // Fair turns never take it further ahead than this, though time at another priority may.
        let lead = 2 * TICK_NANOS * u64::from(DEFAULT_WEIGHT)
            / u64::from(thread.record.weight.load(Relaxed).max(1));
        time = time.max(floor - SLEEPER_CREDIT).min(floor + 2 * GRANULARITY + lead);
        state.virtual_time.store(time, Relaxed);
        time
    }

    /// Returns the priority at which it was queued.
    #[inline]
    pub fn push(&mut self, thread: &Thread, position: Position) -> u8 {
        let (priority, state) = (priority(thread), &thread.sched);
        if priority == DEFAULT_PRIORITY {
            let time = self.adopt(thread);
            self.queue.ready.push_fair(thread.id, time);
        } else {
            self.queue.ready.push(&LINKS, thread.id, priority, position);
        }
        let load = load_of(thread, priority);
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
        if self.holds(thread) && thread.sched.queued_priority.load(Relaxed) == DEFAULT_PRIORITY {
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
            if priority == DEFAULT_PRIORITY {
                let time = self.adopt(thread);
                self.queue.running_time = time;
                let least = self.queue.ready.earliest().map_or(time, |other| other.min(time));
                if least > self.core.floor.load(Relaxed) {
                    self.core.floor.store(least, Relaxed);
                }
            }
        }
        self.core.running.store(running, Relaxed);
        self.add_load(load.wrapping_sub(self.queue.running_load));
        self.queue.running_load = load;
    }

    /// Whether a thread of this priority goes before the running one, whatever their turns.
    #[inline]
    pub fn is_urgent(&self, priority: u8) -> bool {
        u32::from(priority) >= self.core.running.load(Relaxed)
    }

    /// Whether the running thread should make way. With `turn_over`, also for one that is its equal.
    pub fn is_outranked(&self, turn_over: bool) -> bool {
        let Some(highest) = self.queue.ready.highest() else { return false };
        match (u32::from(highest) + 1).cmp(&self.core.running.load(Relaxed)) {
            core::cmp::Ordering::Equal if highest == DEFAULT_PRIORITY => self
                .queue
                .ready
                .earliest()
                .is_some_and(|time| time + GRANULARITY < self.queue.running_time),
            core::cmp::Ordering::Equal => turn_over,
            order => order.is_gt(),
        }
    }
}
