//! An event that one thread waits for and another brings about, once.

use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Instant, Wait};

use crate::Result;

#[derive(Default)]
pub struct Completion {
    outcome: Mutex<Option<Result<()>>>,
    done: Condvar,
}

impl Completion {
    pub fn complete(&self, outcome: Result<()>) {
        *self.outcome.lock() = Some(outcome);
        self.done.notify_all();
    }

    pub fn wait(&self, mode: Wait) -> Result<()> {
        let mut outcome = self.outcome.lock();
        loop {
            match *outcome {
                Some(outcome) => return outcome,
                None => self.done.wait(&mut outcome, mode, Instant::NEVER)?,
            }
        }
    }
}
