//! Keeps many callers' requests in flight on a device's one queue.
//!
//! Callers do all the work. Each submits its own requests, and one of those who wait, the *listener*,
//! takes the interrupt and wakes any other whose request has finished. So a lone request wakes its
//! caller straight from the interrupt.

use heapless::Deque;
use tessera_interfaces::Result;
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::{Errno, Instant, Wait};

use super::pages::{PAGE, Pages};
use super::{Piece, Transfer};
use crate::io::Dma;
use crate::watchdog::Ticks;

/// A request has a *slot* from before it is submitted until its caller has seen the answer.
pub const SLOTS: usize = 64;
/// The most requests that one call has in flight.
const DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Read,
    Write,
    Flush,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub slot: usize,
    /// Its buffer. A flush has none.
    pub page: usize,
    pub len: u32,
}

impl Request {
    fn pages(len: u32) -> usize {
        (len as usize).div_ceil(PAGE)
    }
}

/// `R` is what the driver keeps of its queue.
pub struct Pipeline<R> {
    buffers: Dma,
    pub state: Mutex<State<R>>,
    finished: [Condvar; SLOTS],
    room: Condvar,
}

/// Each mask has a bit for each slot.
pub struct State<R> {
    pub ring: R,
    /// Submitted, and not yet answered. The driver clears these.
    pub unfinished: u64,
    /// New requests fail. The device may still be using buffers that are free.
    pub failed: bool,
    pages: Pages,
    free: u64,
    /// Those whose callers wait for the listener.
    sleeping: u64,
    has_listener: bool,
    wanting_room: u32,
}

pub type Guard<'a, R> = MutexGuard<'a, State<R>>;

/// The slots in a mask.
#[inline]
pub fn slots(mut mask: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let slot = (mask != 0).then_some(mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(slot)
    })
}

impl<R> State<R> {
    #[inline]
    fn reserve(&mut self, len: u32) -> Option<Request> {
        let slot = slots(self.free).next()?;
        let page = if len == 0 { 0 } else { self.pages.take(Request::pages(len))? };
        self.free &= self.free - 1;
        Some(Request { slot, page, len })
    }
}

impl<R> Pipeline<R> {
    /// There are from 1 to [`SLOTS`] `slots`, and `buffers` starts a page.
    pub fn new(ring: R, slots: usize, buffers: Dma) -> Self {
        Self {
            buffers,
            state: Mutex::new(State {
                ring,
                unfinished: 0,
                failed: false,
                pages: Pages::new(buffers.size() / PAGE),
                free: u64::MAX >> (SLOTS - slots),
                sleeping: 0,
                has_listener: false,
                wanting_room: 0,
            }),
            finished: [const { Condvar::new() }; SLOTS],
            room: Condvar::new(),
        }
    }

    /// Where the device sees a buffer page.
    #[inline]
    pub fn bus_address(&self, page: usize) -> u64 {
        self.buffers.bus_address(page * PAGE)
    }

    /// For a caller that holds nothing. Whoever holds the room waits for the device, so this ends.
    #[inline]
    fn await_room(&self, state: &mut Guard<R>, len: u32) -> Request {
        loop {
            if let Some(request) = state.reserve(len) {
                return request;
            }
            state.wanting_room += 1;
            let _ = self.room.wait(state, Wait::Uninterruptible, Instant::NEVER);
            state.wanting_room -= 1;
        }
    }

    #[inline]
    fn release(&self, state: &mut State<R>, request: Request) {
        state.free |= 1 << request.slot;
        if request.len != 0 {
            state.pages.give_back(request.page, Request::pages(request.len));
        }
        self.room.notify_all();
    }

    /// Lets go of the lock while the listener waits.
    #[inline]
    pub fn listening(state: &mut Guard<R>, wait: impl FnOnce()) {
        state.has_listener = true;
        MutexGuard::unlocked(state, wait);
        state.has_listener = false;
    }

    /// Wakes the callers of these slots, but for the listener.
    #[inline]
    pub fn wake(&self, state: &mut State<R>, mut mask: u64) {
        mask &= state.sleeping;
        state.sleeping &= !mask;
        slots(mask).for_each(|slot| self.finished[slot].notify_all());
    }

    /// Ends every request. The driver must rouse the listener.
    #[cold]
    pub fn fail(&self, state: &mut State<R>) {
        (state.failed, state.unfinished) = (true, 0);
        self.wake(state, u64::MAX);
    }
}

/// A disk whose requests go through a [`Pipeline`].
pub trait Queued {
    type Ring;

    fn pipeline(&self) -> &Pipeline<Self::Ring>;
    fn ticks(&self) -> Ticks;
    fn submit(&self, state: &mut State<Self::Ring>, request: Request, action: Action, offset: u64);
    /// Shows the device what has been submitted.
    fn publish(&self, state: &mut State<Self::Ring>);
    /// Waits for the device once, takes its answers and wakes their callers. The listener has been
    /// waiting for `slot` since `start`.
    fn listen(&self, state: &mut Guard<Self::Ring>, slot: usize, start: Ticks);
    /// Of a finished request, which was to read this many bytes.
    fn succeeded(&self, state: &State<Self::Ring>, slot: usize, read: u32) -> bool;

    #[inline]
    fn finish(&self, state: &mut Guard<Self::Ring>, request: Request, read: u32) -> Result<()> {
        let (pipeline, slot, start) = (self.pipeline(), request.slot % SLOTS, self.ticks());
        self.publish(state);
        while state.unfinished & 1 << slot != 0 {
            if state.has_listener {
                state.sleeping |= 1 << slot;
                let _ = pipeline.finished[slot].wait(state, Wait::Uninterruptible, Instant::NEVER);
                state.sleeping &= !(1 << slot);
            } else {
                self.listen(state, slot, start);
            }
        }
        if state.sleeping != 0 && !state.has_listener {
            let successor = 1 << state.sleeping.trailing_zeros();
            pipeline.wake(state, successor);
        }
        if self.succeeded(state, slot, read) { Ok(()) } else { Err(Errno::EREMOTEIO) }
    }

    /// Does a transfer in requests of at most `largest` bytes.
    #[inline]
    fn carry(&self, transfer: &mut Transfer<'_>, largest: u32) -> Result<()> {
        let (pipeline, is_write) = (self.pipeline(), transfer.is_write());
        let action = if is_write { Action::Write } else { Action::Read };
        let mut pending = Deque::<(Request, Piece), DEPTH>::new();
        let (mut next, mut outcome) = (transfer.next_piece(largest), Ok(()));
        let mut state = pipeline.state.lock();
        // A short copy is made under the lock, which costs less than letting go of it.
        let copy = |state: &mut Guard<_>, transfer: &mut Transfer, request: Request, piece| {
            let mut copy = || transfer.copy(piece, pipeline.buffers, request.page * PAGE);
            if request.len as usize <= PAGE { copy() } else { MutexGuard::unlocked(state, copy) }
        };
        loop {
            while let Some(piece) = next.filter(|_| outcome.is_ok() && !pending.is_full()) {
                let request = match pending.is_empty() {
                    true => Some(pipeline.await_room(&mut state, piece.len)),
                    // A long transfer leaves room to those who have none.
                    false if state.wanting_room != 0 => None,
                    false => state.reserve(piece.len),
                };
                let Some(request) = request else { break };
                if is_write {
                    outcome = match state.failed {
                        true => Err(Errno::EREMOTEIO),
                        false => copy(&mut state, transfer, request, piece),
                    };
                }
                if outcome.is_err() || state.failed {
                    outcome = outcome.and(Err(Errno::EREMOTEIO));
                    pipeline.release(&mut state, request);
                    break;
                }
                state.unfinished |= 1 << request.slot;
                self.submit(&mut state, request, action, piece.offset);
                let _ = pending.push_back((request, piece));
                next = transfer.next_piece(largest);
                // The device can start on a large write while the next is copied.
                if is_write && piece.len == largest {
                    self.publish(&mut state);
                }
            }
            let Some((request, piece)) = pending.pop_front() else { return outcome };
            let read = if is_write { 0 } else { request.len };
            outcome = outcome.and(self.finish(&mut state, request, read));
            if !is_write && outcome.is_ok() {
                outcome = copy(&mut state, transfer, request, piece);
            }
            pipeline.release(&mut state, request);
        }
    }

    fn empty_cache(&self, has_cache: bool) -> Result<()> {
        let pipeline = self.pipeline();
        let mut state = pipeline.state.lock();
        if !has_cache {
            return if state.failed { Err(Errno::EREMOTEIO) } else { Ok(()) };
        }
        let (request, mut outcome) = (pipeline.await_room(&mut state, 0), Err(Errno::EREMOTEIO));
        if !state.failed {
            state.unfinished |= 1 << request.slot;
            self.submit(&mut state, request, Action::Flush, 0);
            outcome = self.finish(&mut state, request, 0);
        }
        pipeline.release(&mut state, request);
        outcome
    }
}
