//! eventfd: a counter that can be waited for.

use alloc::boxed::Box;

use tessera_interfaces::Result;
use tessera_interfaces::files::{FileId, OpenFlags};
use tessera_interfaces::readiness::{ListId, PollEvents, Watchers};
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, Lease, LeaseMut};

use crate::Fs;
use crate::file::Backing;
use crate::pipe::wait;

const MAX: u64 = u64::MAX - 1;
const SIZE: usize = size_of::<u64>();

pub struct Counter {
    /// A read takes 1, and not everything.
    semaphore: bool,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    count: u64,
    watchers: Watchers,
}

impl State {
    fn ready(&self) -> PollEvents {
        let mut events = PollEvents::empty();
        events.set(PollEvents::IN, self.count != 0);
        events.set(PollEvents::OUT, self.count != MAX);
        events
    }
}

impl Counter {
    /// Waits until `next` has a new count, and returns the old one.
    #[inline]
    fn update(
        &self,
        nonblocking: bool,
        renewed: PollEvents,
        next: impl Fn(u64) -> Option<u64>,
    ) -> Result<u64> {
        let mut state = self.state.lock();
        let old = loop {
            if let Some(count) = next(state.count) {
                break core::mem::replace(&mut state.count, count);
            }
            wait(&self.changed, &mut state, nonblocking)?;
        };
        state.watchers.publish(renewed, |()| state.ready());
        drop(state);
        self.changed.notify_all();
        Ok(old)
    }

    /// As on Linux, a bad buffer loses what was taken.
    #[inline(never)]
    pub fn read(&self, mut into: LeaseMut<'_>, nonblocking: bool) -> Result<usize> {
        if into.len() < SIZE {
            return Err(Errno::EINVAL);
        }
        let share = |count: u64| if self.semaphore { 1 } else { count };
        let rest = |count| (count != 0).then(|| count - share(count));
        let old = self.update(nonblocking, PollEvents::OUT, rest)?;
        into.write_all(&share(old).to_ne_bytes()).map(|()| SIZE)
    }

    #[inline(never)]
    pub fn write(&self, from: Lease<'_>, nonblocking: bool) -> Result<usize> {
        let mut bytes = [0; SIZE];
        if from.len() != SIZE {
            return Err(Errno::EINVAL);
        }
        from.read_exact(&mut bytes)?;
        let added = u64::from_ne_bytes(bytes);
        if added > MAX {
            return Err(Errno::EINVAL);
        }
        let sum = |count| (added <= MAX - count).then(|| count + added);
        self.update(nonblocking, PollEvents::IN, sum).map(|_| SIZE)
    }

    pub fn watch(&self, list: ListId, on: bool) -> Result<PollEvents> {
        let mut state = self.state.lock();
        let ready = state.ready();
        state.watchers.set(list, on, (), ready)
    }
}

impl Fs {
    pub(crate) fn open_counter(
        &self,
        count: u32,
        semaphore: bool,
        flags: OpenFlags,
    ) -> Result<FileId> {
        let state = Mutex::new(State { count: count.into(), watchers: Watchers::default() });
        let counter = Box::new(Counter { semaphore, state, changed: Condvar::new() });
        self.open_labelled("[eventfd]", Backing::Counter(counter), flags)
    }
}
