//! An inotify instance's events, from when they happen until they are read.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use linux_raw_sys::general::{IN_IGNORED, IN_Q_OVERFLOW};
use tessera_interfaces::Result;
use tessera_interfaces::readiness::{ListId, PollEvents, Watchers};
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, LeaseMut};
use zerocopy::IntoBytes;

use crate::copy::room_for;
use crate::inode::Name;
use crate::pipe::wait;

/// Linux's default `max_queued_events`.
pub const MAX_EVENTS: usize = 16384;
/// The size of `struct inotify_event`, and what names are padded to a multiple of.
const HEADER: usize = 16;
const OVERFLOW: Event = Event { watch: u32::MAX, mask: IN_Q_OVERFLOW, cookie: 0, name: None };

#[derive(PartialEq, Eq)]
pub struct Event {
    pub watch: u32,
    pub mask: u32,
    pub cookie: u32,
    pub name: Option<Name>,
}

impl Event {
    fn size(&self) -> usize {
        HEADER + self.name.as_ref().map_or(0, |name| (name.len() + 1).next_multiple_of(HEADER))
    }

    fn encode(&self, bytes: &mut Vec<u8>) {
        let end = bytes.len() + self.size();
        let header = [self.watch, self.mask, self.cookie, (self.size() - HEADER) as u32];
        bytes.extend_from_slice(header.as_bytes());
        bytes.extend_from_slice(self.name.as_deref().unwrap_or_default());
        bytes.resize(end, 0);
    }
}

#[derive(Default)]
struct State {
    /// It always has room to say that it has overflowed.
    events: VecDeque<Event>,
    overflowed: bool,
    /// Their size as they are read.
    bytes: usize,
    watchers: Watchers,
}

impl State {
    fn ready(&self) -> PollEvents {
        if self.events.is_empty() { PollEvents::empty() } else { PollEvents::READABLE }
    }
}

pub struct Queue {
    state: Mutex<State>,
    filled: Condvar,
}

impl Queue {
    pub fn new() -> Result<Self> {
        let state = State { events: room_for(4)?.into(), ..State::default() };
        Ok(Self { state: Mutex::new(state), filled: Condvar::new() })
    }

    pub fn add(&self, mut event: Event) {
        let mut state = self.state.lock();
        if state.events.back() == Some(&event) && event.mask != IN_IGNORED {
            return;
        }
        if state.events.len() >= MAX_EVENTS
            || crate::budget::admit(0).is_err()
            || state.events.try_reserve(2).is_err()
        {
            if core::mem::replace(&mut state.overflowed, true) {
                return;
            }
            event = OVERFLOW;
        }
        state.bytes += event.size();
        state.events.push_back(event);
        state.watchers.publish(PollEvents::READABLE, |()| PollEvents::READABLE);
        drop(state);
        self.filled.notify_all();
    }

    /// As on Linux, a bad buffer loses what was taken.
    #[inline(never)]
    pub fn read(&self, mut into: LeaseMut<'_>, nonblocking: bool) -> Result<usize> {
        let mut state = self.state.lock();
        while state.events.is_empty() {
            wait(&self.filled, &mut state, nonblocking)?;
        }
        let mut bytes = room_for(into.len().min(state.bytes))?;
        while let Some(event) =
            state.events.pop_front_if(|it| bytes.len() + it.size() <= into.len())
        {
            state.overflowed &= event != OVERFLOW;
            event.encode(&mut bytes);
        }
        state.bytes -= bytes.len();
        state.watchers.publish(PollEvents::empty(), |()| state.ready());
        drop(state);
        if bytes.is_empty() {
            return Err(Errno::EINVAL);
        }
        into.write_all(&bytes).map(|()| bytes.len())
    }

    pub fn waiting(&self) -> usize {
        self.state.lock().bytes
    }

    pub fn watch(&self, list: ListId, on: bool) -> Result<PollEvents> {
        let mut state = self.state.lock();
        let ready = state.ready();
        state.watchers.set(list, on, (), ready)
    }
}
