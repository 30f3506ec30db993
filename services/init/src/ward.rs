//! One service in init's care: starting it, starting it again, and what has become of it.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use tessera_interfaces::Result;
use tessera_interfaces::supervisor::State;
use tessera_runtime::abi::bundle::ON_FAULT_RESTART;
use tessera_runtime::native::services;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Instant, Wait, log, thread, time};

use crate::pace::{End, Pace};

/// The first and the longest pause while calls unwind out of a service, in nanoseconds.
const UNWIND_POLLS: [u64; 2] = [250_000, 50_000_000];

pub struct Ward {
    domain: u32,
    starts: AtomicU32,
    is_starting: AtomicBool,
    was_killed: AtomicBool,
    /// Held throughout a restart.
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    pace: Pace,
    /// How long its last start took, and when that was over, if it succeeded.
    cost: u64,
    up_since: Option<Instant>,
}

fn sleep(nanos: u64) {
    let _ = thread::sleep_until(Wait::Uninterruptible, time::now().after(nanos));
}

impl Ward {
    pub fn new(domain: u32, starts: u32) -> Self {
        let (is_starting, was_killed, history) = Default::default();
        Self { domain, starts: starts.into(), is_starting, was_killed, history }
    }

    fn is_alive(&self) -> bool {
        services::status(self.domain).is_ok_and(|status| status.is_alive)
    }

    /// Its first start. A fault in that is like any other, and no error.
    pub fn start(&self) -> Result<()> {
        self.attempt(&mut self.history.lock()).or_else(|errno| match errno {
            Errno::EIO if !self.is_alive() => Ok(()),
            _ => Err(errno),
        })
    }

    /// Whether the core has turned a start down, so that none of the service's code ran.
    fn is_refusal(&self, outcome: Result<()>) -> bool {
        matches!(outcome, Err(Errno::EBUSY | Errno::ENOMEM)) && !self.is_alive()
    }

    fn attempt(&self, history: &mut History) -> Result<()> {
        self.is_starting.store(true, SeqCst);
        let (began, outcome) = (time::now(), services::start(self.domain));
        if !self.is_refusal(outcome) {
            let now = time::now();
            (history.cost, history.up_since) = (now.0 - began.0, outcome.ok().map(|()| now));
            self.starts.fetch_add(1, SeqCst);
        }
        self.is_starting.store(outcome.is_err(), SeqCst);
        outcome
    }

    /// Follows each end of a service whose policy is to restart. It may wait long, and holds up no other.
    pub fn restart(&self) {
        let history = &mut *self.history.lock();
        let end = match (self.was_killed.swap(false, SeqCst), history.up_since) {
            (true, _) => End::Killed,
            (false, Some(since)) => End::Faulted(time::now().0 - since.0),
            (false, None) => End::FailedToStart,
        };
        sleep(history.pace.pause(end, history.cost));
        let (mut poll, starts) = (UNWIND_POLLS[0], self.starts());
        loop {
            match self.attempt(history) {
                Ok(()) => return,
                Err(Errno::EBUSY) if self.starts() == starts => sleep(poll),
                Err(_) if self.starts() == starts => {
                    sleep(history.pace.pause(End::FailedToStart, history.cost));
                }
                // Half started, it is of no use. Its end brings the next restart, as a fault has if this fails.
                Err(errno) => {
                    if let Ok(status) = services::status(self.domain)
                        && status.is_alive
                    {
                        log!("{} did not start: {errno:?}", status.name.as_str());
                        let _ = services::kill(self.domain);
                    }
                    return;
                }
            }
            poll = UNWIND_POLLS[1].min(poll + poll / 4);
        }
    }

    pub fn starts(&self) -> u32 {
        self.starts.load(SeqCst)
    }

    pub fn state(&self) -> Result<State> {
        let status = services::status(self.domain)?;
        Ok(match (status.is_alive && !self.is_starting.load(SeqCst), status.on_fault) {
            (true, _) => State::Running,
            (false, ON_FAULT_RESTART) => State::Restarting,
            (false, _) => State::Stopped,
        })
    }

    pub fn kill(&self) -> Result<()> {
        // First, because the restart may begin before the call returns.
        let was_killed = self.was_killed.swap(true, SeqCst);
        services::kill(self.domain).map_err(|errno| {
            self.was_killed.fetch_and(was_killed, SeqCst);
            if errno == Errno::EBUSY { Errno::ESRCH } else { errno }
        })
    }
}
