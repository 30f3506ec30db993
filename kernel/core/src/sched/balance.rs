//! Which core a thread runs on. A waking thread goes to an idle core if there is one, a core that
//! runs out of work steals, and at each tick a core passes a waiting thread to one with less to do.
//! One that an interrupt has made urgent runs where the interrupt came, with no other core in between.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tessera_abi::call::{INTERACTIVE_PRIORITY, is_fair};
use tessera_abi::layout::MAX_CPUS;
use tessera_hal::{self as hal, Cpu};
use tessera_structures::run_queue::Position;

use super::queue::{self, CORES};
use super::{ask_to_preempt, energy, priority};
use crate::thread::Thread;

/// The most that a core's `running` is while it has no thread above the fair ones.
const FAIR: u32 = INTERACTIVE_PRIORITY as u32 + 1;

/// A bit for each idle core that has not been given work.
pub static IDLE: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn may_run_on(thread: &Thread, cpu: usize) -> bool {
    thread.record.affinity.load(Relaxed) & 1 << cpu != 0
}

/// The best core for a thread that was last on `last`. `counted` says that it is in that core's load.
#[inline]
fn choose(thread: &Thread, last: usize, counted: bool) -> usize {
    let allowed = thread.record.affinity.load(Relaxed);
    let idle = IDLE.load(SeqCst) & allowed;
    let choice = if idle != 0 { energy::best(thread, idle) } else { allowed };
    let nearest = if choice & 1 << last != 0 { last } else { choice.trailing_zeros() as usize };
    if idle != 0 || allowed.is_power_of_two() {
        return nearest % MAX_CPUS;
    }
    least_busy(thread, nearest % MAX_CPUS, counted)
}

#[inline(never)]
fn least_busy(thread: &Thread, nearest: usize, counted: bool) -> usize {
    let priority = priority(thread);
    let own = queue::load_of(thread, priority);
    // What the thread would have to contend with. Staying wins a tie.
    let cost = |cpu: usize| {
        let (core, stays) = (&CORES[cpu], cpu == nearest);
        let load = core.load.load(Relaxed).saturating_sub(if stays && counted { own } else { 0 });
        let running = core.running.load(Relaxed);
        let outranked = running > if is_fair(priority) { FAIR } else { priority.into() };
        (outranked, if priority > INTERACTIVE_PRIORITY { running } else { load }, !stays)
    };
    let allowed = (0..hal::cpu_count()).filter(|&cpu| may_run_on(thread, cpu));
    allowed.min_by_key(|&cpu| cost(cpu)).unwrap_or(nearest)
}

/// Queues a thread that has become runnable.
pub fn enqueue(thread: &Thread) {
    let here = Cpu::current().index();
    let takes_over = CORES[here].is_interrupted.load(Relaxed)
        && priority(thread) > INTERACTIVE_PRIORITY
        && CORES[here].running.load(Relaxed) <= FAIR
        && !CORES[here].preempt.load(Relaxed)
        && may_run_on(thread, here);
    let cpu = match takes_over {
        true => here,
        false => choose(thread, thread.record.cpu.load(Relaxed) as usize, false),
    };
    if IDLE.load(Relaxed) & 1 << cpu != 0 {
        IDLE.fetch_and(!(1 << cpu), Relaxed);
    }
    let mut queue = queue::lock(cpu);
    let priority = queue.push(thread, Position::Last);
    // A waker here is often about to wait itself, so among equals it keeps the core until an interrupt.
    let urgent = queue.is_urgent(priority) || cpu != here && queue.is_outranked(false);
    drop(queue);
    if urgent {
        ask_to_preempt(cpu);
    }
}

/// Moves one of the threads that wait on `cpu`, if it would be better off elsewhere.
pub fn shed(cpu: usize) {
    let moved = queue::lock(cpu).take(|thread| choose(thread, cpu, true) != cpu);
    moved.into_iter().for_each(enqueue);
}

/// Finds work for `cpu`, which has none.
pub fn steal(cpu: usize) -> Option<&'static Thread> {
    let thread = (cpu + 1..hal::cpu_count()).chain(0..cpu).find_map(|other| {
        CORES[other].has_spare().then(|| queue::lock(other).take(|it| may_run_on(it, cpu)))?
    })?;
    IDLE.fetch_and(!(1 << cpu), Relaxed);
    queue::lock(cpu).set_running(Some(thread));
    Some(thread)
}
