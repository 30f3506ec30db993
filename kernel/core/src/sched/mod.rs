//! The scheduler: sleeping, waking and switching, over a run queue for each core.
//!
//! A thread may be queued, even on another core, before it has left its own: whoever switches to it
//! waits for its registers to be saved.

pub mod account;
mod balance;
pub mod energy;
mod queue;

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, fence};

use tessera_abi::call::{DEFAULT_WEIGHT, TICK_NANOS};
use tessera_abi::layout::MAX_CPUS;
use tessera_abi::token::ThreadRecord;
use tessera_abi::{Error, Instant, Wait};
use tessera_hal::{self as hal, Cpu};
use tessera_structures::run_queue::Position;

use self::balance::{IDLE, enqueue, may_run_on};
use self::queue::CORES;
use crate::thread::{Thread, current};
use crate::{Result, stacks, time, token};

/// In [`State::wait`]: running or queued. Otherwise that is the [`Wait`] that it sleeps in.
const AWAKE: u8 = u8::MAX;
const NOT_QUEUED: u8 = u8::MAX;

/// The scheduler's part of a thread.
pub struct State {
    wait: AtomicU8,
    /// From those who wait for a lock that it holds.
    inherited: AtomicU8,
    /// The core whose queue it is in, and how it counts there. That queue's lock guards these.
    queue: AtomicU8,
    queued_priority: AtomicU8,
    queued_load: AtomicU32,
    /// On the scale of the core `home`.
    virtual_time: AtomicU64,
    home: AtomicU8,
    /// The virtual time that it has skipped, while it is lent a class.
    debt: AtomicU64,
    demand: energy::Demand,
    /// Nanoseconds on a core since it last went to the back of a queue.
    turn_used: AtomicU64,
    idle: bool,
}

impl State {
    pub fn new(idle: bool) -> Self {
        Self {
            wait: AtomicU8::new(if idle { AWAKE } else { Wait::Uninterruptible as u8 }),
            inherited: AtomicU8::new(0),
            queue: AtomicU8::new(NOT_QUEUED),
            queued_priority: AtomicU8::new(0),
            queued_load: AtomicU32::new(0),
            virtual_time: AtomicU64::new(0),
            home: AtomicU8::new(0),
            debt: AtomicU64::new(0),
            demand: energy::Demand::default(),
            turn_used: AtomicU64::new(0),
            idle,
        }
    }
}

/// What a thread starts with.
#[derive(Clone, Copy)]
pub struct Settings {
    priority: u32,
    affinity: u32,
    weight: u32,
    turn: u32,
    demand: u32,
}

impl Settings {
    pub fn at(priority: u8) -> Self {
        let turn = TICK_NANOS as u32;
        let (priority, affinity) = (priority.into(), all_cores());
        Self { priority, affinity, weight: DEFAULT_WEIGHT, turn, demand: 0 }
    }

    pub fn of(thread: &Thread) -> Self {
        let ThreadRecord { priority, affinity, weight, turn, .. } = thread.record;
        let [priority, affinity, weight, turn] =
            [priority, affinity, weight, turn].map(|field| field.load(Relaxed));
        Self { priority, affinity, weight, turn, demand: thread.sched.demand.last() }
    }
}

/// Why the running thread calls the scheduler.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Sleep,
    /// It keeps its place among its equals, unless its turn is over.
    Preemption,
    Yield,
}

pub fn set_up() -> Option<()> {
    for (index, core) in CORES.iter().enumerate().take(hal::cpu_count()) {
        token::record::<tessera_abi::token::Counters>(index as u32)?;
        core.energy.set(Some(token::record(index as u32)?));
        queue::lock(index).reserve();
        core.idle.set(Some(Thread::create(true)?));
    }
    Some(())
}

/// The mask of the cores that there are.
pub fn all_cores() -> u32 {
    (1 << hal::cpu_count()) - 1
}

#[inline]
pub fn priority(thread: &Thread) -> u8 {
    (thread.record.priority.load(Relaxed) as u8).max(thread.sched.inherited.load(Relaxed))
}

/// Gives a thread that is about to start its settings, and empty accounts.
pub fn reset(thread: &Thread, settings: Settings) {
    let record = thread.record;
    record.priority.store(settings.priority, Relaxed);
    record.affinity.store(settings.affinity, Relaxed);
    record.weight.store(settings.weight, Relaxed);
    record.turn.store(settings.turn, Relaxed);
    record.in_system.store(0, Relaxed);
    [
        &record.run_time,
        &record.system_time,
        &record.waits,
        &record.preemptions,
        &record.faults,
        &record.energy,
        &thread.sched.turn_used,
        &thread.sched.debt,
    ]
    .into_iter()
    .for_each(|account| account.store(0, Relaxed));
    thread.sched.demand.start(settings.demand);
    queue::start_level(thread, Cpu::current().index());
}

pub fn ask_to_preempt(cpu: usize) {
    CORES[cpu % MAX_CPUS].preempt.store(true, Relaxed);
    if cpu != Cpu::current().index() {
        hal::kick(cpu);
    }
}

/// Ends a thread's sleep if that is of kind `least` or more. Returns whether it did.
#[inline]
fn wake_from(thread: &Thread, least: Wait) -> bool {
    let woken = thread
        .sched
        .wait
        .fetch_update(SeqCst, SeqCst, |wait| (least as u8..AWAKE).contains(&wait).then_some(AWAKE));
    woken.inspect(|_| enqueue(thread)).is_ok()
}

pub fn is_asleep(thread: &Thread) -> bool {
    thread.sched.wait.load(SeqCst) != AWAKE
}

/// Makes a sleeping thread look at its condition again.
pub fn wake(thread: &Thread) {
    wake_from(thread, Wait::Uninterruptible);
}

/// Makes a thread that sleeps with no deadline deaf to [`wake`]. Returns false if it does not sleep.
pub fn park(thread: &Thread) -> bool {
    thread.sched.wait.compare_exchange(Wait::Uninterruptible as u8, AWAKE, SeqCst, SeqCst).is_ok()
}

pub fn unpark(thread: &Thread) {
    thread.sched.wait.store(Wait::Uninterruptible as u8, SeqCst);
}

/// Makes a thread notice its interruption, whether it sleeps or runs an application elsewhere.
pub fn interrupt(thread: &Thread, least: Wait) {
    let cpu = thread.record.cpu.load(SeqCst) as usize;
    if !wake_from(thread, least) && cpu != Cpu::current().index() {
        hal::kick(cpu);
    }
}

/// The queue that the thread was in a moment ago.
fn queue_of(thread: &Thread) -> Option<queue::Locked> {
    let cpu = thread.sched.queue.load(Relaxed);
    (cpu != NOT_QUEUED).then(|| queue::lock(cpu.into()))
}

/// Applies a change to a thread's settings.
pub fn reconsider(thread: &Thread) {
    if let Some(mut queue) = queue_of(thread).filter(|queue| queue.holds(thread)) {
        queue.remove(thread);
        drop(queue);
        return enqueue(thread);
    }
    if thread.sched.wait.load(SeqCst) == AWAKE {
        ask_to_preempt(thread.record.cpu.load(SeqCst) as usize);
    }
}

/// Raises the holder of a lock to a waiter's priority. Returns whether it was below that.
pub fn lend_priority(holder: &Thread, lent: u8) -> bool {
    let raised = lent > priority(holder) && !holder.sched.idle;
    if raised {
        holder.sched.inherited.fetch_max(lent, Relaxed);
        reconsider(holder);
    } else if let Some(mut queue) = queue_of(holder) {
        // However light it is, it must not keep a heavier thread waiting for long.
        queue.favour(holder);
    }
    raised
}

/// Returns whether the thread had been lent any.
pub fn return_priority(thread: &Thread) -> bool {
    let lowered = thread.sched.inherited.swap(0, Relaxed) != 0;
    if lowered {
        reconsider(thread);
    }
    lowered
}

/// Sleeps until `done`, which reads with `SeqCst` what a waker has written before [`wake`].
#[inline]
pub fn sleep(mode: Wait, deadline: Instant, done: impl Fn() -> bool) -> Result<()> {
    let me = current();
    loop {
        me.sched.wait.store(mode as u8, SeqCst);
        let outcome = if done() {
            Ok(())
        } else if me.interruption_ends(mode) {
            Err(Error::Interrupted)
        } else if deadline != Instant::NEVER && time::now() >= deadline {
            Err(Error::TimedOut)
        } else {
            let alarm = (deadline != Instant::NEVER).then(|| time::Alarm::set(me, deadline));
            schedule(me, Reason::Sleep);
            drop(alarm);
            if done() {
                return Ok(());
            }
            continue;
        };
        // A waker that came first has queued this thread, which must take its turn.
        if me.sched.wait.swap(AWAKE, SeqCst) == AWAKE {
            schedule(me, Reason::Sleep);
        }
        return outcome;
    }
}

pub fn yield_now() {
    schedule(current(), Reason::Yield);
}

/// No spin lock may be held.
#[inline]
pub fn preempt_if_asked() {
    if CORES[Cpu::current().index()].preempt.load(Relaxed) {
        schedule(current(), Reason::Preemption);
    }
}

/// For long loops in the core: takes interrupts, and makes way if one calls for that.
#[inline]
pub fn preemption_point() {
    hal::allow_interrupts();
    preempt_if_asked();
}

fn turn_is_over(thread: &Thread) -> bool {
    let turn = thread.record.turn.load(Relaxed);
    turn != 0 && thread.sched.turn_used.load(Relaxed) >= turn.into()
}

/// Whether this core has work, and so needs ticks.
pub fn is_busy(cpu: usize) -> bool {
    CORES[cpu].running.load(Relaxed) != 0
}

/// Comes before the wake-ups of every interrupt.
#[inline]
pub fn begin_interrupt() {
    CORES[Cpu::current().index()].is_interrupted.store(true, Relaxed);
}

/// Follows every interrupt: decides whether the running thread should make way.
pub fn review(ticked: bool) {
    let cpu = Cpu::current();
    let (me, core) = (current(), &CORES[cpu.index()]);
    core.interrupts.fetch_add(1, SeqCst);
    cpu.count(|counters| &counters.interrupts, 1);
    core.is_interrupted.store(false, Relaxed);
    core.ticked.store(ticked, Relaxed);
    // If a wake-up has decided that already, the switch comes next.
    if me.sched.idle || !ticked && core.preempt.load(Relaxed) {
        return;
    }
    account::charge(me, cpu, false);
    if ticked {
        // If it was in its application after all, `account::interrupted_application` comes next.
        me.record.in_system.store(1, Relaxed);
        balance::shed(cpu.index());
        energy::tick(me, cpu.index());
    }
    let mut queue = queue::lock(cpu.index());
    queue.set_running(Some(me));
    if queue.is_outranked(turn_is_over(me)) {
        core.preempt.store(true, Relaxed);
    }
}

/// Returns once every other core has executed a full barrier. No spin lock may be held.
pub fn synchronize_cores() {
    fence(SeqCst);
    for (index, core) in CORES.iter().enumerate().take(hal::cpu_count()) {
        let seen = core.interrupts.load(SeqCst);
        if index != Cpu::current().index() {
            hal::kick(index);
            while core.interrupts.load(SeqCst) == seen {
                hal::allow_interrupts();
                hal::relax();
            }
        }
    }
    preempt_if_asked();
}

/// Runs the most urgent thread here, which unless it sleeps may be `me` again.
#[inline(never)]
fn schedule(me: &'static Thread, reason: Reason) {
    let cpu = Cpu::current();
    let (index, core) = (cpu.index(), &CORES[cpu.index()]);
    // Before it is queued, after which another core may charge it.
    account::charge(me, cpu, true);
    let runnable = reason != Reason::Sleep;
    let stays = runnable && may_run_on(me, index) && !core.evict.load(Relaxed);
    if runnable && !stays {
        enqueue(me);
    }
    let mut queue = queue::lock(index);
    core.preempt.store(false, Relaxed);
    core.evict.store(false, Relaxed);
    if stays {
        if reason == Reason::Yield {
            queue.push_behind(me);
        } else if turn_is_over(me) {
            me.sched.turn_used.store(0, Relaxed);
            queue.push(me, Position::Last);
        } else {
            queue.push(me, Position::First);
        }
    }
    let next = queue.pop();
    queue.set_running(next);
    if next.is_none() {
        IDLE.fetch_or(1 << index, SeqCst);
    }
    drop(queue);
    let next = next
        .or_else(|| balance::steal(index))
        .or_else(|| core.idle.get())
        .expect("every core has an idle thread");
    let now = core.charged_at.load(Relaxed);
    if ptr::eq(next, me) {
        return me.record.running_since.store(now, Relaxed);
    }

    if me.sched.idle {
        IDLE.fetch_and(!(1 << index), Relaxed);
        time::start_ticks(Instant(now));
    } else {
        let record = me.record;
        let deeply = me.sched.wait.load(Relaxed) != Wait::Interruptible as u8;
        record.blocked.store(u32::from(!runnable) << u32::from(deeply), Relaxed);
        account::add(if runnable { &record.preemptions } else { &record.waits }, 1);
        if stays && IDLE.load(Relaxed) != 0 {
            balance::shed(index);
        }
    }
    cpu.count(|counters| &counters.context_switches, 1);
    cpu.set_thread(ptr::from_ref(next).cast());
    // SAFETY: `me` is running here, and `next` came off a queue, so no other core has it.
    unsafe { me.context.switch(&next.context, me.runs_application.load(Relaxed)) };
    // The idle thread needs no user half, and whoever comes next may want the one that is loaded.
    if !me.sched.idle {
        resume(me);
    }
}

/// What a thread does first on getting a core.
#[inline]
pub fn resume(me: &Thread) {
    let cpu = Cpu::current();
    me.record.cpu.store(cpu.index() as u32, SeqCst);
    account::meter(me.record, &CORES[cpu.index()]);
    me.record.running_since.store(CORES[cpu.index()].charged_at.load(Relaxed), Relaxed);
    me.record.blocked.store(0, Relaxed);
    me.domain().activate(me, cpu);
}

/// Turns the code that booted this core into its idle thread.
pub fn idle() -> ! {
    let cpu = Cpu::current();
    let me = CORES[cpu.index()].idle.get().expect("every core has an idle thread");
    cpu.set_thread(ptr::from_ref(me).cast());
    cpu.set_counters(token::record(cpu.index() as u32).expect("the counters exist"));
    loop {
        schedule(me, Reason::Sleep);
        let core = &CORES[cpu.index()];
        if stacks::tend(Instant(core.charged_at.load(Relaxed))) {
            hal::allow_interrupts();
        } else if !core.preempt.load(Relaxed) {
            hal::wait_for_interrupt();
        }
    }
}
