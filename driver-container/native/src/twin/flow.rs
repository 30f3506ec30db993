//! The commands on one controller's queues, and what becomes of them when something goes wrong.
//!
//! Each slot keeps its command, and its buffer, until there is an answer that counts. So after a reset
//! whatever is unfinished is simply sent again.

use core::fmt;

use tessera_interfaces::Result;
use tessera_runtime::{Errno, log};

use super::Bell;
use super::limits::Limits;
use super::port::Port;
use super::queues::{Command, Completion, Queues, Status};
use crate::disk::pipeline::{self, Guard, Pipeline, SLOTS, slots};
use crate::io::Dma;
use crate::watchdog::Ticks;

/// How often a command may fail or time out before its caller hears. Each retry costs a reset.
pub const TRIES: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Running,
    /// Answers count, but nothing is sent.
    Held,
    /// The queues are no use until the controller has been reset.
    Stopped,
}

#[derive(Clone, Copy)]
struct Record {
    command: Command,
    /// The slot, and above it a count that tells a stale answer from a new one.
    id: u16,
    failures: u8,
    sent: Ticks,
}

pub struct Ring {
    queues: Queues,
    limits: Limits,
    mode: Mode,
    records: [Record; SLOTS],
    /// The unfinished slots that the controller has not been given since its last reset.
    unsent: u64,
    /// The finished slots that failed.
    bad: u64,
    /// As [`Flow::run`] was told.
    present: u32,
    /// The tail that the controller has been told.
    published: u32,
    needs_reset: bool,
    /// It is held indefinitely.
    is_patient: bool,
    /// When it last ran, was patient or was reset.
    halted: Ticks,
    /// When time-outs were last looked for.
    checked: Ticks,
}

pub type State = pipeline::State<Ring>;

pub struct Flow<P: 'static> {
    pub port: &'static P,
    pub pipeline: Pipeline<Ring>,
    /// The most bytes in a request.
    pub largest: u32,
    location: u32,
    bell: &'static Bell,
}

impl Ring {
    #[inline]
    pub fn has_cache(&self) -> bool {
        self.limits.has_cache
    }

    #[inline]
    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    #[inline]
    pub fn succeeded(&self, slot: usize) -> bool {
        self.bad & 1 << slot == 0
    }

    #[inline]
    fn send(&mut self, slot: usize, now: Ticks) {
        let record = &mut self.records[slot];
        // Some controllers keep the id 0xffff for themselves.
        (record.id, record.sent) = ((record.id + SLOTS as u16) & 0x7fff, now);
        self.queues.push(&record.command, record.id);
    }
}

impl<P: Port> Flow<P> {
    /// It touches none of `memory`, which a controller may still be using.
    pub fn new(
        port: &'static P,
        mut memory: Dma,
        limits: Limits,
        bell: &'static Bell,
    ) -> Result<Self> {
        let (queues, now) = (Queues::new(&mut memory, limits.depth), port.ticks());
        let record =
            |slot| Record { command: Command::default(), id: slot as u16, failures: 0, sent: now };
        let ring = Ring {
            queues: queues.ok_or(Errno::ENOMEM)?,
            limits,
            mode: Mode::Stopped,
            records: core::array::from_fn(record),
            unsent: 0,
            bad: 0,
            present: 0,
            published: 0,
            needs_reset: true,
            is_patient: false,
            halted: now,
            checked: now,
        };
        let pipeline = Pipeline::new(ring, SLOTS.min(limits.depth as usize - 1), memory);
        let largest = limits.largest.min(memory.size() as u32);
        Ok(Self { port, pipeline, largest, location: limits.location, bell })
    }

    #[inline]
    pub fn submit(&self, state: &mut State, slot: usize, command: Command) {
        let (ring, slot) = (&mut state.ring, slot % SLOTS);
        (ring.records[slot].command, ring.records[slot].failures) = (command, 0);
        ring.bad &= !(1 << slot);
        match ring.mode {
            Mode::Running if has(ring.present, command.namespace()) => {
                ring.send(slot, self.port.ticks());
            }
            Mode::Running => end_badly(state, 1 << slot),
            _ => ring.unsent |= 1 << slot,
        }
    }

    #[inline]
    pub fn publish(&self, state: &mut State) {
        let ring = &mut state.ring;
        if ring.published != ring.queues.tail && ring.mode == Mode::Running {
            ring.published = ring.queues.tail;
            self.port.ring(ring.limits.doorbells[0], ring.published);
        }
    }

    /// An answer that has not been taken has an interrupt still to be seen, so this waits first.
    #[inline]
    pub fn listen(&self, state: &mut Guard<Ring>) {
        Pipeline::listening(state, || self.port.wait());
        self.reap(state);
        let now = self.port.ticks();
        if now.0 != state.ring.checked.0 {
            self.check_time(state, now);
        }
    }

    #[inline]
    fn reap(&self, state: &mut State) {
        let (before, head) = (state.unfinished, state.ring.queues.head);
        while state.ring.mode != Mode::Stopped
            && let Some(Completion { queue, id, status }) = state.ring.queues.pop()
        {
            let (ring, slot) = (&state.ring, usize::from(id) % SLOTS);
            let awaited = state.unfinished & !ring.unsent;
            if awaited & 1 << slot == 0 || id != ring.records[slot].id || queue != ring.limits.queue
            {
                self.blame(state, awaited, format_args!("it answered a command that was not made"));
            } else if status == Status::SUCCESS {
                state.unfinished &= !(1 << slot);
            } else {
                self.take_error(state, slot, status);
            }
        }
        let ring = &state.ring;
        if ring.queues.head != head && ring.mode != Mode::Stopped {
            self.port.ring(ring.limits.doorbells[1], ring.queues.head);
        }
        let done = before & !state.unfinished;
        self.pipeline.wake(state, done);
    }

    #[cold]
    fn take_error(&self, state: &mut State, slot: usize, status: Status) {
        let why = format_args!("a command failed with status {:#x}", status.0);
        if status.is_worth_a_retry() && state.ring.records[slot].failures + 1 < TRIES {
            return self.blame(state, 1 << slot, why);
        }
        self.report(why, "its caller gets the error");
        end_badly(state, 1 << slot);
    }

    /// Counts a failure against these slots, and hands the trouble to the container.
    #[cold]
    fn blame(&self, state: &mut State, mask: u64, why: fmt::Arguments) {
        self.report(why, "asking for a reset");
        slots(mask).for_each(|slot| state.ring.records[slot].failures += 1);
        self.halt(&mut state.ring, Mode::Stopped);
        state.ring.needs_reset = true;
        self.bell.ring();
    }

    fn report(&self, why: fmt::Arguments, outcome: &str) {
        log!("NVMe at {}: {why}; {outcome}", crate::io::Location(self.location));
    }

    fn halt(&self, ring: &mut Ring, mode: Mode) {
        if ring.mode == Mode::Running || ring.is_patient {
            ring.halted = self.port.ticks();
        }
        ring.mode = mode;
    }

    #[cold]
    fn check_time(&self, state: &mut State, now: Ticks) {
        let ring = &mut state.ring;
        ring.checked = now;
        if ring.mode == Mode::Running {
            let is_late = |&slot: &usize| now.since(ring.records[slot].sent) > ring.limits.timeout;
            let late =
                slots(state.unfinished).filter(is_late).fold(0, |mask, slot| mask | 1 << slot);
            if late != 0 {
                self.blame(state, late, format_args!("a command has timed out"));
            }
        } else if !ring.is_patient && !state.failed && now.is_too_long_after(ring.halted) {
            self.report(format_args!("the container has not brought it back"), "giving up");
            self.give_up(state);
            state.ring.needs_reset = true;
            self.bell.ring();
        }
    }

    fn give_up(&self, state: &mut State) {
        end_badly(state, state.unfinished);
        // Commands that are in the queue name buffers that are about to be free.
        state.ring.mode = Mode::Stopped;
        self.pipeline.fail(state);
        self.port.rouse();
    }
}

/// What the container asks for, as [`NvmeTwin`](tessera_interfaces::nvme_twin::NvmeTwin) describes it.
impl<P: Port> Flow<P> {
    pub fn prepare(&self, state: &mut State, limits: Limits) -> Result<()> {
        let ring = &mut state.ring;
        self.halt(ring, Mode::Stopped);
        if limits.depth < ring.queues.depth || limits.largest < self.largest {
            return Err(Errno::EINVAL);
        }
        ring.queues.clear();
        (ring.limits, ring.mode, ring.published) = (limits, Mode::Held, 0);
        (ring.needs_reset, ring.is_patient, ring.halted) = (false, false, self.port.ticks());
        ring.unsent = state.unfinished;
        // Only now has the controller let go of the buffers of commands that it never answered.
        self.drop_unsent(state, |record| record.failures >= TRIES);
        Ok(())
    }

    fn drop_unsent(&self, state: &mut State, is_doomed: impl Fn(&Record) -> bool) {
        let ring = &state.ring;
        let doomed = slots(ring.unsent).filter(|&slot| is_doomed(&ring.records[slot]));
        let mask = doomed.fold(0, |mask, slot| mask | 1 << slot);
        end_badly(state, mask);
        self.pipeline.wake(state, mask);
        self.port.rouse();
    }

    /// `present` has a bit for each namespace that is still what it was, from id 1 on.
    pub fn run(&self, state: &mut State, present: u32) -> Result<()> {
        if state.ring.mode == Mode::Stopped {
            return Err(Errno::EAGAIN);
        }
        state.ring.present = present;
        self.drop_unsent(state, |record| !has(present, record.command.namespace()));
        let (ring, now) = (&mut state.ring, self.port.ticks());
        // The time for which it was held is not the controller's.
        if ring.mode == Mode::Held {
            ring.records.iter_mut().for_each(|record| record.sent = now);
        }
        (ring.mode, ring.is_patient, state.failed) = (Mode::Running, false, false);
        slots(core::mem::take(&mut ring.unsent)).for_each(|slot| ring.send(slot, now));
        self.publish(state);
        Ok(())
    }

    pub fn hold(&self, indefinitely: bool) -> u32 {
        let state = &mut *self.pipeline.state.lock();
        self.publish(state);
        let mode = if state.ring.mode == Mode::Stopped { Mode::Stopped } else { Mode::Held };
        self.halt(&mut state.ring, mode);
        state.ring.is_patient = indefinitely;
        // The listener may be too lowly to run.
        self.reap(state);
        self.port.rouse();
        match state.ring.mode {
            Mode::Stopped => 0,
            _ => (state.unfinished & !state.ring.unsent).count_ones(),
        }
    }

    pub fn abandon(&self) {
        let state = &mut *self.pipeline.state.lock();
        self.give_up(state);
        state.ring.needs_reset = false;
    }

    /// The container has faulted. The function loses its access to memory at any moment, so no answer
    /// that is yet to be taken can be believed.
    pub fn orphan(&self) {
        let ring = &mut self.pipeline.state.lock().ring;
        self.halt(ring, Mode::Stopped);
        (ring.is_patient, ring.needs_reset) = (false, true);
    }

    pub fn needs_reset(&self) -> bool {
        self.pipeline.state.lock().ring.needs_reset
    }
}

#[cold]
fn end_badly(state: &mut State, mask: u64) {
    state.ring.bad |= mask;
    state.ring.unsent &= !mask;
    state.unfinished &= !mask;
}

#[inline]
fn has(present: u32, namespace: u32) -> bool {
    present.wrapping_shr(namespace.wrapping_sub(1)) & 1 != 0
}
