//! Pipes and FIFOs.

mod ring;
mod splice;

use alloc::vec::Vec;
use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::readiness::{ListId, PollEvents, Watchers};
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::{Errno, Instant, Lease, LeaseMut, Wait};

use self::ring::Ring;
use crate::context::{READ, WRITE};
use crate::copy::{Retries, partial};
use crate::filesystem::Node;

const PIPE_BUF: usize = 4096;
const DEFAULT_CAPACITY: usize = 64 << 10;
/// Linux's default `pipe-max-size`.
pub const MAX_CAPACITY: usize = 1 << 20;

/// Those who have one end open.
#[derive(Default)]
struct Side {
    open: u32,
    /// Only grows, so that a visit is noticed even if it is over.
    opened: u64,
}

struct State {
    ring: Ring,
    /// The parts of the ring that were written with `O_DIRECT`, each of which ends a read.
    packets: Vec<Range<usize>>,
    /// A splice has copied the front of the ring, and is yet to say how much of it went.
    claimed: bool,
    capacity: usize,
    readers: Side,
    writers: Side,
    watchers: Watchers<End>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            ring: Ring::default(),
            packets: Vec::new(),
            claimed: false,
            capacity: DEFAULT_CAPACITY,
            readers: Side::default(),
            writers: Side::default(),
            watchers: Watchers::default(),
        }
    }
}

impl State {
    /// As on Linux, a packet takes a page of the capacity, however short it is.
    #[inline]
    fn room(&self) -> usize {
        self.capacity.saturating_sub(self.ring.len.max(self.packets.len() * PIPE_BUF))
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        self.ring.consume(len);
        if !self.packets.is_empty() {
            self.shift_packets(len);
        }
    }

    #[cold]
    fn shift_packets(&mut self, len: usize) {
        self.packets.retain_mut(|packet| {
            *packet = packet.start.saturating_sub(len)..packet.end.saturating_sub(len);
            packet.end != 0
        });
    }

    /// Reads, and says whether the read has met its end: that of the data, or of a packet.
    #[inline]
    fn take(&mut self, into: LeaseMut<'_>) -> (usize, bool) {
        if let Some(packet) = self.packets.first() {
            return self.take_packet(packet.clone(), into);
        }
        let copied = self.ring.peek(into);
        self.ring.consume(copied);
        (copied, self.ring.len == 0)
    }

    /// What does not fit of a packet is lost.
    #[cold]
    fn take_packet(&mut self, packet: Range<usize>, mut into: LeaseMut<'_>) -> (usize, bool) {
        let copied = self.ring.peek(into.slice(0, packet.end));
        let ended = copied > packet.start && copied == into.len().min(packet.end);
        self.consume(if ended { packet.end } else { copied });
        (copied, ended)
    }

    fn ready(&self, end: &End) -> PollEvents {
        let mut events = PollEvents::empty();
        if end.access & READ != 0 {
            events.set(PollEvents::READABLE, self.ring.len != 0);
            let Side { open, opened } = self.writers;
            events.set(PollEvents::HUP, open == 0 && end.awaits_writer != Some(opened));
        }
        if end.access & WRITE != 0 {
            events.set(PollEvents::WRITABLE, self.room() >= PIPE_BUF);
            events.set(PollEvents::ERR, self.readers.open == 0);
        }
        events
    }

    #[inline]
    fn publish(&self, renewed: PollEvents) {
        self.watchers.publish(renewed, |end| self.ready(end));
    }
}

#[derive(Default)]
pub struct Pipe {
    state: Mutex<State>,
    readable: Condvar,
    writable: Condvar,
}

/// One opening of a pipe.
#[derive(Clone)]
pub struct End {
    access: u32,
    /// For a reader that found no writer: the count of openings, until which it is not hung up.
    awaits_writer: Option<u64>,
}

/// Sleeps until `change` is notified, unless the caller must not wait.
#[inline]
pub fn wait<T>(change: &Condvar, state: &mut MutexGuard<'_, T>, nonblocking: bool) -> Result<()> {
    if nonblocking {
        return Err(Errno::EAGAIN);
    }
    change.wait(state, Wait::Interruptible, Instant::NEVER)
}

impl Pipe {
    fn announce(&self, state: &mut State) {
        state.publish(PollEvents::all());
        self.readable.notify_all();
        self.writable.notify_all();
    }

    /// Opening one end of a `named` pipe waits for the other.
    pub fn open(&self, access: u32, named: bool, nonblocking: bool) -> Result<End> {
        let mut state = self.state.lock();
        if access == 0 {
            return Err(Errno::EINVAL);
        }
        if named && access == WRITE && nonblocking && state.readers.open == 0 {
            return Err(Errno::ENXIO);
        }
        let State { readers, writers, .. } = &mut *state;
        for (bit, side) in [(READ, readers), (WRITE, writers)] {
            if access & bit != 0 {
                side.open += 1;
                side.opened += 1;
            }
        }
        self.announce(&mut state);
        let other = |state: &State| {
            let side = if access == READ { &state.writers } else { &state.readers };
            (side.open, side.opened)
        };
        let mut end = End { access, awaits_writer: None };
        if named && let (0, seen) = other(&state) {
            end.awaits_writer = nonblocking.then_some(seen);
            while !nonblocking && other(&state).1 == seen {
                if let Err(errno) = wait(&self.readable, &mut state, false)
                    && other(&state).1 == seen
                {
                    drop(state);
                    self.close(&end);
                    return Err(errno);
                }
            }
        }
        Ok(end)
    }

    pub fn close(&self, end: &End) {
        let mut state = self.state.lock();
        state.readers.open -= u32::from(end.access & READ != 0);
        state.writers.open -= u32::from(end.access & WRITE != 0);
        if state.readers.open == 0 && state.writers.open == 0 {
            (state.ring, state.packets) = Default::default();
            state.capacity = DEFAULT_CAPACITY;
        }
        self.announce(&mut state);
    }

    /// Waits for data, and returns `false` at the end of the file.
    #[inline]
    fn await_data(&self, state: &mut MutexGuard<'_, State>, nonblocking: bool) -> Result<bool> {
        let mut woken = Ok(());
        while state.ring.len == 0 || state.claimed {
            if state.ring.len == 0 && state.writers.open == 0 {
                return Ok(false);
            }
            woken?;
            woken = wait(&self.readable, state, nonblocking);
        }
        Ok(true)
    }

    #[inline]
    fn await_room(
        &self,
        state: &mut MutexGuard<'_, State>,
        needed: usize,
        nonblocking: bool,
    ) -> Result<usize> {
        while state.readers.open != 0 {
            match state.room() {
                room if room >= needed => return Ok(room),
                _ => wait(&self.writable, state, nonblocking)?,
            }
        }
        Err(Errno::EPIPE)
    }

    pub fn read(&self, mut into: LeaseMut<'_>, nonblocking: bool) -> Result<usize> {
        let (mut done, mut retries) = (0, Retries::default());
        while done < into.len() {
            let mut state = self.state.lock();
            match self.await_data(&mut state, nonblocking || done != 0) {
                Ok(true) => {}
                Ok(false) => break,
                Err(errno) => return partial(done, errno),
            }
            let (copied, drained) = state.take(into.slice(done, usize::MAX));
            done += copied;
            state.publish(PollEvents::empty());
            drop(state);
            self.writable.notify_all();
            if drained || done == into.len() {
                break;
            }
            if let Err(errno) = retries.fault(done, || into.slice(done, 1).fault_in()) {
                return partial(done, errno);
            }
        }
        Ok(done)
    }

    pub fn write(&self, from: Lease<'_>, nonblocking: bool) -> Result<usize> {
        self.write_as::<false>(from, nonblocking)
    }

    #[cold]
    pub fn write_packets(&self, from: Lease<'_>, nonblocking: bool) -> Result<usize> {
        for done in (0..from.len()).step_by(PIPE_BUF) {
            if let Err(errno) = self.write_as::<true>(from.slice(done, PIPE_BUF), nonblocking) {
                return partial(done, errno);
            }
        }
        Ok(from.len())
    }

    #[inline]
    fn write_as<const PACKET: bool>(&self, from: Lease<'_>, nonblocking: bool) -> Result<usize> {
        let atomic = from.len() <= PIPE_BUF;
        let needed = if atomic { from.len() } else { 1 };
        let (mut done, mut retries) = (0, Retries::default());
        while done < from.len() {
            let mut state = self.state.lock();
            let part = match self.await_room(&mut state, needed, nonblocking) {
                Ok(room) => from.slice(done, room),
                Err(errno) => return partial(done, errno),
            };
            let copied = match state.ring.stage(part) {
                Ok(copied) => copied,
                Err(errno) => return partial(done, errno),
            };
            let (short, missing) = (copied < part.len(), done + copied);
            if !(short && atomic) {
                if PACKET {
                    let start = state.ring.len;
                    state.packets.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
                    state.packets.push(start..start + copied);
                }
                state.ring.len += copied;
                done += copied;
                state.publish(PollEvents::READABLE);
            }
            drop(state);
            self.readable.notify_all();
            if short && let Err(errno) = retries.fault(done, || from.slice(missing, 1).fault_in()) {
                return partial(done, errno);
            }
        }
        Ok(done)
    }

    pub fn is_broken(&self) -> bool {
        self.state.lock().readers.open == 0
    }

    pub fn watch(&self, end: &End, list: ListId, on: bool) -> Result<PollEvents> {
        let mut state = self.state.lock();
        let ready = state.ready(end);
        state.watchers.set(list, on, end.clone(), ready)
    }

    pub fn waiting(&self) -> usize {
        self.state.lock().ring.len
    }

    /// Sets the capacity unless `size` is 0, and returns it.
    pub fn resize(&self, size: u32) -> Result<u32> {
        let mut state = self.state.lock();
        if size != 0 {
            let capacity = (size as usize).next_power_of_two().max(PIPE_BUF);
            if capacity > MAX_CAPACITY {
                return Err(if size > 1 << 31 { Errno::EINVAL } else { Errno::EPERM });
            }
            if capacity < state.ring.len {
                return Err(Errno::EBUSY);
            }
            state.capacity = capacity;
            self.announce(&mut state);
        }
        Ok(state.capacity as u32)
    }
}

impl Node for Pipe {
    fn pipe(&self) -> Option<&Pipe> {
        Some(self)
    }
}
