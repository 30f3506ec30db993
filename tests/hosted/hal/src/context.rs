//! Switching threads.

use core::model;
use std::panic::{catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};

use tessera_abi::ThreadId;

use crate::cpu::INDEX;
use crate::kernel::tessera_secondary;
use crate::{Cpu, load_checked};

enum State {
    Running,
    New(extern "C" fn() -> !),
    /// It waits to be told which core it has.
    Saved(Sender<usize>),
}

pub struct Context {
    state: Mutex<State>,
    /// 0 for an idle thread.
    top: u64,
}

impl Context {
    pub fn running() -> Self {
        Self { state: Mutex::new(State::Running), top: 0 }
    }

    pub unsafe fn new(top: u64, entry: extern "C" fn() -> !) -> Self {
        Self { state: Mutex::new(State::New(entry)), top }
    }

    pub unsafe fn restart(&self, _: u64, entry: extern "C" fn() -> !) {
        *self.state.lock().unwrap() = State::New(entry);
    }

    pub fn hold<R>(&self, act: impl FnOnce() -> R) -> Option<R> {
        let is_running = matches!(*self.state.lock().unwrap(), State::Running);
        (!is_running).then(act)
    }

    pub unsafe fn switch(&self, next: &Self, _: bool) {
        let cpu = Cpu::current();
        if model::is_running() {
            return switch_in_model(cpu, next);
        }
        if next.top != 0 {
            cpu.stack.store(next.top, Relaxed);
        }
        let (resume, resumed) = channel();
        *self.state.lock().unwrap() = State::Saved(resume);
        let state = std::mem::replace(&mut *next.state.lock().unwrap(), State::Running);
        match state {
            State::Running => panic!("a thread is given a second core"),
            State::Saved(resume) => resume.send(cpu.index()).unwrap(),
            State::New(entry) => drop(std::thread::spawn(move || {
                INDEX.set(cpu.index());
                entry()
            })),
        }
        INDEX.set(resumed.recv().unwrap_or_else(|_| crate::halt()));
    }
}

/// There each core has one thread besides its idle one, whose loop has no state. So that loop starts
/// afresh on top of the thread that leaves, and is unwound when the thread is chosen again.
fn switch_in_model(cpu: &Cpu, next: &Context) {
    if next.top == 0 {
        let _ = catch_unwind(|| tessera_secondary());
    } else {
        assert_eq!(next.top, cpu.stack.load(Relaxed), "a model's threads keep to their cores");
        resume_unwind(Box::new(()));
    }
}

/// From the header of its stack, where a service would find it.
pub fn running_thread() -> ThreadId {
    ThreadId(load_checked(Cpu::current().stack.load(Relaxed)).expect("it has a kernel stack"))
}
