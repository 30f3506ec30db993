//! Pipes and FIFOs.

use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::readiness::{ListId, PollEvents, Watchers};
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::{Errno, Faults, Instant, Lease, LeaseMut, Wait};

use crate::context::{READ, WRITE};
use crate::copy::{Retries, partial, room_for};
use crate::filesystem::Node;

const PIPE_BUF: usize = 4096;
const DEFAULT_CAPACITY: usize = 64 << 10;
/// Linux's default `pipe-max-size`.
pub const MAX_CAPACITY: usize = 1 << 20;
const MIN_BUFFER: usize = 256;

/// A ring of bytes, which grows as it is needed.
#[derive(Default)]
struct Ring {
    /// Empty, or a power of two long.
    bytes: Vec<u8>,
    head: usize,
    len: usize,
}

impl Ring {
    #[cold]
    fn grow(&mut self, needed: usize) -> Result<()> {
        let size = needed.next_power_of_two().max(MIN_BUFFER);
        crate::budget::admit(size)?;
        let mut bytes = room_for(size)?;
        bytes.extend_from_slice(&self.bytes[self.head..]);
        bytes.extend_from_slice(&self.bytes[..self.head]);
        bytes.resize(size, 0);
        (self.bytes, self.head) = (bytes, 0);
        Ok(())
    }

    /// Copies `from` in after the contents, without counting it yet, and returns how much came.
    #[inline]
    fn stage(&mut self, from: Lease<'_>) -> Result<usize> {
        if self.len + from.len() > self.bytes.len() {
            self.grow(self.len + from.len())?;
        }
        let tail = (self.head + self.len) & (self.bytes.len() - 1);
        let first = self.bytes.len() - tail;
        let mut copied = from.read(&mut self.bytes[tail..], Faults::Refuse);
        if copied == first && copied < from.len() {
            copied += from.slice(first, usize::MAX).read(&mut self.bytes, Faults::Refuse);
        }
        Ok(copied)
    }

    /// Copies out as much as it can, and consumes just that. It must not be empty.
    #[inline]
    fn take(&mut self, mut into: LeaseMut<'_>) -> usize {
        let first = self.len.min(self.bytes.len() - self.head);
        let mut copied = into.write(&self.bytes[self.head..][..first], Faults::Refuse);
        if copied == first && first < self.len {
            let wrapped = &self.bytes[..self.len - first];
            copied += into.slice(first, usize::MAX).write(wrapped, Faults::Refuse);
        }
        self.len -= copied;
        self.head = if self.len == 0 { 0 } else { (self.head + copied) & (self.bytes.len() - 1) };
        copied
    }
}

/// Those who have one end open.
#[derive(Default)]
struct Side {
    open: u32,
    /// Only grows, so that a visit is noticed even if it is over.
    opened: u64,
}

struct State {
    ring: Ring,
    capacity: usize,
    readers: Side,
    writers: Side,
    watchers: Watchers<End>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            ring: Ring::default(),
            capacity: DEFAULT_CAPACITY,
            readers: Side::default(),
            writers: Side::default(),
            watchers: Watchers::default(),
        }
    }
}

impl State {
    fn ready(&self, end: &End) -> PollEvents {
        let mut events = PollEvents::empty();
        if end.access & READ != 0 {
            events.set(PollEvents::READABLE, self.ring.len != 0);
            let Side { open, opened } = self.writers;
            events.set(PollEvents::HUP, open == 0 && end.awaits_writer != Some(opened));
        }
        if end.access & WRITE != 0 {
            events.set(PollEvents::WRITABLE, self.capacity - self.ring.len >= PIPE_BUF);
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
            (state.ring, state.capacity) = (Ring::default(), DEFAULT_CAPACITY);
        }
        self.announce(&mut state);
    }

    pub fn read(&self, mut into: LeaseMut<'_>, nonblocking: bool) -> Result<usize> {
        let (mut done, mut retries) = (0, Retries::default());
        while done < into.len() {
            let mut state = self.state.lock();
            while state.ring.len == 0 {
                if done != 0 || state.writers.open == 0 {
                    return Ok(done);
                }
                if let Err(errno) = wait(&self.readable, &mut state, nonblocking)
                    && state.ring.len == 0
                    && state.writers.open != 0
                {
                    return Err(errno);
                }
            }
            done += state.ring.take(into.slice(done, usize::MAX));
            let drained = state.ring.len == 0;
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
        let atomic = from.len() <= PIPE_BUF;
        let needed = if atomic { from.len() } else { 1 };
        let (mut done, mut retries) = (0, Retries::default());
        while done < from.len() {
            let mut state = self.state.lock();
            while state.readers.open != 0 && state.capacity - state.ring.len < needed {
                if let Err(errno) = wait(&self.writable, &mut state, nonblocking) {
                    return partial(done, errno);
                }
            }
            if state.readers.open == 0 {
                return partial(done, Errno::EPIPE);
            }
            let part = from.slice(done, state.capacity - state.ring.len);
            let copied = match state.ring.stage(part) {
                Ok(copied) => copied,
                Err(errno) => return partial(done, errno),
            };
            let (short, missing) = (copied < part.len(), done + copied);
            if !(short && atomic) {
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
