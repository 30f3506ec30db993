//! A thread that serves one message at a time, across any number of returns to the normal world.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tessera_runtime::native::interrupts;
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Instant, Wait, thread};

/// A bit of the interrupt word.
pub const WORKER_HAS_NEWS: u64 = 2;

#[derive(Clone, Copy)]
pub enum News {
    Done(u32),
    /// A function of the normal world's, and its arguments.
    Request([u32; 3]),
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Idle,
    /// The address of a message.
    Given(u64),
    Working,
    HasNews(News),
    /// The normal world has its request.
    Asking,
    Answered([u32; 8]),
}

#[derive(Default)]
pub struct Worker {
    state: Mutex<State>,
    changed: Condvar,
    thread: AtomicU32,
}

impl Worker {
    /// Returns whether it was idle.
    pub fn begin(&self, address: u64) -> bool {
        let mut state = self.state.lock();
        let is_idle = matches!(*state, State::Idle);
        if is_idle {
            *state = State::Given(address);
            self.changed.notify_all();
        }
        is_idle
    }

    /// Returns whether it has a message. `call` is the answer, if it has made a request.
    pub fn resume(&self, call: [u32; 8]) -> bool {
        let mut state = self.state.lock();
        if matches!(*state, State::Asking) {
            *state = State::Answered(call);
            self.changed.notify_all();
        }
        !matches!(*state, State::Idle)
    }

    pub fn news(&self) -> Option<News> {
        let mut state = self.state.lock();
        let State::HasNews(news) = *state else { return None };
        *state = if matches!(news, News::Done(_)) { State::Idle } else { State::Asking };
        Some(news)
    }

    pub fn is_current(&self) -> bool {
        self.thread.load(Relaxed) == thread::current().0 + 1
    }

    fn tell(&self, news: News) {
        *self.state.lock() = State::HasNews(news);
        interrupts::raise(WORKER_HAS_NEWS);
    }

    fn take<T>(&self, wanted: impl Fn(State) -> Option<T>) -> T {
        let mut state = self.state.lock();
        loop {
            if let Some(value) = wanted(*state) {
                *state = State::Working;
                return value;
            }
            let _ = self.changed.wait(&mut state, Wait::Uninterruptible, Instant::NEVER);
        }
    }

    pub fn run(&self, serve: impl Fn(u64) -> u32) {
        self.thread.store(thread::current().0 + 1, Relaxed);
        loop {
            let address = self.take(|it| if let State::Given(at) = it { Some(at) } else { None });
            self.tell(News::Done(serve(address)));
        }
    }

    /// On its own thread. The normal world need never answer.
    pub fn ask(&self, request: [u32; 3]) -> [u32; 8] {
        self.tell(News::Request(request));
        self.take(|it| if let State::Answered(call) = it { Some(call) } else { None })
    }
}
