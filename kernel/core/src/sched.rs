//! The scheduler: a run queue for each core, strict priorities, and round robin within each.
//!
//! A waking thread goes to an idle core if there is one, and a core that runs out of work steals.
//! A thread may be queued, even on another core, before it has left its own: whoever switches to it
//! waits for its registers to be saved.

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use tessera_abi::layout::MAX_CPUS;
use tessera_abi::{Error, Instant, Wait};
use tessera_hal::{self as hal, Cpu, SpinLock, StaticRef};
use tessera_structures::list::Links;
use tessera_structures::run_queue::RunQueue;

use crate::thread::{self, Thread, current};
use crate::{Result, time, token};

/// In [`State::wait`]: running or queued. Otherwise that is the [`Wait`] that it sleeps in.
const AWAKE: u8 = u8::MAX;
const NOT_QUEUED: u8 = u8::MAX;

/// The scheduler's part of a thread.
pub struct State {
    wait: AtomicU8,
    /// From those who wait for a lock that it holds.
    inherited: AtomicU8,
    /// The core whose queue it is in, and at which priority. That queue's lock guards both.
    queue: AtomicU8,
    queued_priority: AtomicU8,
    idle: bool,
}

impl State {
    pub fn new(idle: bool) -> Self {
        Self {
            wait: AtomicU8::new(if idle { AWAKE } else { Wait::Uninterruptible as u8 }),
            inherited: AtomicU8::new(0),
            queue: AtomicU8::new(NOT_QUEUED),
            queued_priority: AtomicU8::new(0),
            idle,
        }
    }
}

struct Queue {
    ready: RunQueue,
    /// The priority of the running thread; `None` while the core is idle.
    running: Option<u8>,
}

#[repr(align(64))]
struct Core {
    queue: SpinLock<Queue>,
    /// The running thread should make way at its next chance.
    preempt: AtomicBool,
    switched_at: AtomicU64,
    idle: StaticRef<Thread>,
}

static CORES: [Core; MAX_CPUS] = [const {
    Core {
        queue: SpinLock::new(Queue { ready: RunQueue::EMPTY, running: None }),
        preempt: AtomicBool::new(false),
        switched_at: AtomicU64::new(0),
        idle: StaticRef::none(),
    }
}; _];
static LINKS: Links = Links::new();
/// A bit for each idle core that has not been given work.
static IDLE: AtomicU32 = AtomicU32::new(0);

pub fn set_up() -> Option<()> {
    for (index, core) in CORES.iter().enumerate().take(hal::cpu_count()) {
        token::record::<tessera_abi::token::Counters>(index as u32)?;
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

#[inline]
fn may_run_on(thread: &Thread, cpu: usize) -> bool {
    thread.record.affinity.load(Relaxed) & 1 << cpu != 0
}

/// Gives a thread that is about to start its settings, and empty accounts.
pub fn reset(thread: &Thread, priority: u8, affinity: u32) {
    let record = thread.record;
    record.priority.store(priority.into(), Relaxed);
    record.affinity.store(affinity & all_cores(), Relaxed);
    [&record.run_time, &record.waits, &record.preemptions]
        .into_iter()
        .for_each(|account| account.store(0, Relaxed));
}

fn enqueue(thread: &Thread) {
    let (allowed, last) = (thread.record.affinity.load(Relaxed), thread.record.cpu.load(Relaxed));
    let idle = IDLE.load(SeqCst) & allowed;
    let choice = if idle != 0 { idle } else { allowed };
    let cpu =
        if choice & 1 << last != 0 { last } else { choice.trailing_zeros() } as usize % MAX_CPUS;
    if idle != 0 {
        IDLE.fetch_and(!(1 << cpu), Relaxed);
    }
    let mut queue = CORES[cpu].queue.lock();
    let urgent = Some(push(&mut queue, cpu, thread)) > queue.running;
    drop(queue);
    if urgent {
        ask_to_preempt(cpu);
    }
}

/// Returns the priority at which it was queued.
#[inline]
fn push(queue: &mut Queue, cpu: usize, thread: &Thread) -> u8 {
    let priority = priority(thread);
    queue.ready.push(&LINKS, thread.id, priority);
    thread.sched.queued_priority.store(priority, Relaxed);
    thread.sched.queue.store(cpu as u8, Relaxed);
    priority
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

/// Makes a sleeping thread look at its condition again.
pub fn wake(thread: &Thread) {
    wake_from(thread, Wait::Uninterruptible);
}

/// Makes a thread notice its interruption, whether it sleeps or runs an application elsewhere.
pub fn interrupt(thread: &Thread, least: Wait) {
    let cpu = thread.record.cpu.load(SeqCst) as usize;
    if !wake_from(thread, least) && cpu != Cpu::current().index() {
        hal::kick(cpu);
    }
}

/// Applies a change to a thread's priority or affinity.
pub fn reconsider(thread: &Thread) {
    let cpu = thread.sched.queue.load(Relaxed);
    if let Some(core) = CORES.get(usize::from(cpu)) {
        let mut queue = core.queue.lock();
        if thread.sched.queue.load(Relaxed) == cpu {
            queue.ready.remove(&LINKS, thread.id, thread.sched.queued_priority.load(Relaxed));
            thread.sched.queue.store(NOT_QUEUED, Relaxed);
            drop(queue);
            return enqueue(thread);
        }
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
    }
    raised
}

/// Returns whether the caller had been lent any.
pub fn return_priority() -> bool {
    let lowered = current().sched.inherited.swap(0, Relaxed) != 0;
    if lowered {
        ask_to_preempt(Cpu::current().index());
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
            schedule(me, false);
            drop(alarm);
            if done() {
                return Ok(());
            }
            continue;
        };
        // A waker that came first has queued this thread, which must take its turn.
        if me.sched.wait.swap(AWAKE, SeqCst) == AWAKE {
            schedule(me, false);
        }
        return outcome;
    }
}

pub fn yield_now() {
    schedule(current(), true);
}

/// No spin lock may be held.
#[inline]
pub fn preempt_if_asked() {
    if CORES[Cpu::current().index()].preempt.load(Relaxed) {
        yield_now();
    }
}

/// For long loops in the core: takes interrupts, and makes way if one calls for that.
#[inline]
pub fn preemption_point() {
    hal::allow_interrupts();
    preempt_if_asked();
}

/// The running thread's turn is over. Returns whether there is one.
pub fn end_turn(cpu: usize) -> bool {
    let queue = CORES[cpu].queue.lock();
    if queue.ready.highest().is_some() {
        CORES[cpu].preempt.store(true, Relaxed);
        // A core that went idle just as this queue grew has missed its chance to steal.
        let idle = IDLE.load(Relaxed);
        if idle != 0 {
            ask_to_preempt(idle.trailing_zeros() as usize);
        }
    }
    queue.running.is_some()
}

fn steal(cpu: usize) -> Option<&'static Thread> {
    let thread = (cpu + 1..hal::cpu_count()).chain(0..cpu).find_map(|other| {
        let mut queue = CORES[other].queue.lock();
        // An idle core is about to run what it has.
        queue.running?;
        let thread =
            thread::listed(queue.ready.steal(&LINKS, |id| may_run_on(thread::listed(id), cpu))?);
        thread.sched.queue.store(NOT_QUEUED, Relaxed);
        Some(thread)
    })?;
    IDLE.fetch_and(!(1 << cpu), Relaxed);
    CORES[cpu].queue.lock().running = Some(priority(thread));
    Some(thread)
}

/// Runs the most urgent thread here, which with `runnable` may be `me` again.
#[inline(never)]
fn schedule(me: &'static Thread, runnable: bool) {
    let cpu = Cpu::current();
    let (index, core) = (cpu.index(), &CORES[cpu.index()]);
    let stays = runnable && may_run_on(me, index);
    if runnable && !stays {
        enqueue(me);
    }
    let mut queue = core.queue.lock();
    core.preempt.store(false, Relaxed);
    if stays {
        push(&mut queue, index, me);
    }
    let next = queue.ready.pop(&LINKS).map(thread::listed);
    queue.running = next.map(priority);
    match next {
        Some(next) => next.sched.queue.store(NOT_QUEUED, Relaxed),
        None => _ = IDLE.fetch_or(1 << index, SeqCst),
    }
    drop(queue);
    let next = next
        .or_else(|| steal(index))
        .or_else(|| core.idle.get())
        .expect("every core has an idle thread");
    if ptr::eq(next, me) {
        return;
    }

    let now = time::now().0;
    let (record, ran) = (me.record, now.saturating_sub(core.switched_at.load(Relaxed)));
    core.switched_at.store(now, Relaxed);
    if me.sched.idle {
        IDLE.fetch_and(!(1 << index), Relaxed);
        cpu.count(|counters| &counters.idle_time, ran);
        time::start_turns(Instant(now));
    } else {
        let add =
            |account: &AtomicU64, amount| account.store(account.load(Relaxed) + amount, Relaxed);
        record.running_since.store(0, Relaxed);
        record.blocked.store((!runnable).into(), Relaxed);
        add(&record.run_time, ran);
        add(if runnable { &record.preemptions } else { &record.waits }, 1);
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
    me.record.running_since.store(CORES[cpu.index()].switched_at.load(Relaxed), Relaxed);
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
        schedule(me, false);
        if !CORES[cpu.index()].preempt.load(Relaxed) {
            hal::wait_for_interrupt();
        }
    }
}
