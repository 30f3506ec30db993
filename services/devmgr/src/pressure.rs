//! Passing mem's want of memory on to containers, and their answers back.

use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, Instant, Wait, time};

/// How long mem waits, in nanoseconds. It leaves room to be woken within 100 ms.
const PATIENCE: u64 = 95_000_000;

#[derive(Default)]
pub struct Pressure {
    state: Mutex<State>,
    short: Condvar,
    answered: Condvar,
}

#[derive(Default)]
struct State {
    /// The containers that wait for pressure, and those that have been told and are yet to wait again.
    waiting: Vec<u32>,
    asked: Vec<u32>,
    /// How many chunks have been released so far.
    released: u64,
}

impl Pressure {
    /// As `Hardware::await_pressure`.
    pub fn wait(&self, domain: u32) -> Result<()> {
        let mut state = self.state.lock();
        state.asked.retain(|&asked| asked != domain);
        self.answered.notify_all();
        if !state.waiting.contains(&domain) {
            state.waiting.push(domain);
        }
        while state.waiting.contains(&domain) {
            self.short.wait(&mut state, Wait::Killable, Instant::NEVER)?;
        }
        Ok(())
    }

    pub fn note_release(&self) {
        self.state.lock().released += 1;
        self.answered.notify_all();
    }

    /// The container has ended.
    pub fn forget(&self, domain: u32) {
        let mut state = self.state.lock();
        state.waiting.retain(|&waiting| waiting != domain);
        state.asked.retain(|&asked| asked != domain);
        self.short.notify_all();
        self.answered.notify_all();
    }

    /// As `Relief::relieve`. A container that lets the time run out is not waited for until it waits again.
    pub fn relieve(&self) -> Result<()> {
        let (deadline, mut state) = (time::now().after(PATIENCE), self.state.lock());
        let State { waiting, asked, released } = &mut *state;
        asked.append(waiting);
        let before = *released;
        self.short.notify_all();
        while state.released == before && !state.asked.is_empty() {
            if time::now() >= deadline {
                state.asked.clear();
            } else if self.answered.wait(&mut state, Wait::Killable, deadline) == Err(Errno::EINTR)
            {
                return Err(Errno::EINTR);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    /// Runs a container until `act` is over, and has it `answer` the first request.
    fn with_container(answer: impl FnOnce(&Pressure) + Send, act: impl FnOnce(&Pressure)) {
        let pressure = &Pressure::default();
        thread::scope(|scope| {
            scope.spawn(move || pressure.wait(3).map(|()| answer(pressure)));
            while pressure.state.lock().waiting.is_empty() {
                thread::yield_now();
            }
            act(pressure);
        });
    }

    #[test]
    fn a_container_that_hangs_is_waited_for_once() {
        with_container(
            |_| {},
            |pressure| {
                let began = time::now();
                pressure.relieve().unwrap();
                assert!(time::now() >= began.after(PATIENCE));
                let state = pressure.state.lock();
                assert!(state.asked.is_empty() && state.waiting.is_empty());
            },
        );
    }

    #[test]
    fn a_container_that_ends_is_neither_waited_for_nor_left_waiting() {
        with_container(
            |_| {},
            |pressure| {
                pressure.forget(3);
                pressure.relieve().unwrap();
                assert!(pressure.state.lock().asked.is_empty());
            },
        );
    }
}
