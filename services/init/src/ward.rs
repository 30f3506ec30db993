//! One service in init's care: starting it, starting it again, and what has become of it.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use tessera_interfaces::Result;
use tessera_interfaces::linux::Linux;
use tessera_interfaces::supervisor::State;
use tessera_runtime::abi::bundle::{ON_FAULT_RESTART, Policy};
use tessera_runtime::native::services;
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, Instant, Wait, log, thread, time};

use crate::keepsakes::Store;
use crate::pace::{End, Pace};

/// The first and the longest pause while calls unwind out of a service, in nanoseconds.
const UNWIND_POLLS: [u64; 2] = [250_000, 50_000_000];
/// The least that the watchdog gives a start, which may have far more to do than any call.
const START_ALLOWANCE: u64 = 10_000_000_000;
/// So many starts in a row may fail before its keepsakes, which may be the cause, are dropped, and its
/// clients stop waiting.
const FAILED_STARTS_ALLOWED: u32 = 2;

pub struct Ward {
    domain: u32,
    policy: Policy,
    was_killed: AtomicBool,
    /// Held throughout a restart.
    history: Mutex<History>,
    standing: Mutex<Standing>,
    standing_changed: Condvar,
    pub keepsakes: Mutex<Store>,
}

#[derive(Default)]
struct History {
    pace: Pace,
    /// How long its last start took, and when that was over, if it succeeded.
    cost: u64,
    up_since: Option<Instant>,
}

#[derive(Default)]
struct Standing {
    starts: u32,
    is_starting: bool,
    /// In a row.
    failed_starts: u32,
    is_given_up: bool,
}

fn sleep(nanos: u64) {
    let _ = thread::sleep_until(Wait::Uninterruptible, time::now().after(nanos));
}

impl Ward {
    pub fn new(domain: u32, policy: Policy, starts: u32) -> Self {
        let (was_killed, history, standing_changed, keepsakes) = Default::default();
        let standing = Mutex::new(Standing { starts, ..Standing::default() });
        Self { domain, policy, was_killed, history, standing, standing_changed, keepsakes }
    }

    fn is_alive(&self) -> bool {
        services::status(self.domain).is_ok_and(|status| status.is_alive)
    }

    fn report(&self, what: core::fmt::Arguments) {
        services::status(self.domain).iter().for_each(|it| log!("{} {what}", it.name.as_str()));
    }

    fn amend(&self, change: impl FnOnce(&mut Standing)) {
        change(&mut self.standing.lock());
        self.standing_changed.notify_all();
    }

    /// Its first start. A fault in that is like any other, and no error.
    pub fn start(&self) -> Result<()> {
        self.attempt(&mut self.history.lock(), || ()).or_else(|errno| match errno {
            Errno::EIO if !self.is_alive() => Ok(()),
            _ => Err(errno),
        })
    }

    /// Whether the core has turned a start down, so that none of the service's code ran.
    fn is_refusal(&self, outcome: Result<()>) -> bool {
        matches!(outcome, Err(Errno::EBUSY | Errno::ENOMEM)) && !self.is_alive()
    }

    /// After a success, `welcome` runs before anyone is told.
    fn attempt(&self, history: &mut History, welcome: impl FnOnce()) -> Result<()> {
        let watchdog = self.policy.watchdog;
        self.standing.lock().is_starting = true;
        services::watch(
            self.domain,
            if watchdog == 0 { 0 } else { watchdog.max(START_ALLOWANCE) },
        )?;
        let (began, outcome) = (time::now(), services::start(self.domain));
        if self.is_refusal(outcome) {
            return outcome;
        }
        let now = time::now();
        (history.cost, history.up_since) = (now.0 - began.0, outcome.ok().map(|()| now));
        if outcome.is_ok() {
            services::watch(self.domain, watchdog)?;
            welcome();
        }
        self.amend(|standing| {
            (standing.starts, standing.is_starting) = (standing.starts + 1, outcome.is_err());
            standing.failed_starts = outcome.map_or(standing.failed_starts + 1, |()| 0);
        });
        outcome
    }

    /// Follows each end of a service whose policy is to restart. It may wait long, and holds up no other.
    pub fn restart(&self, shim: &dyn Linux) {
        let history = &mut *self.history.lock();
        let mut end = match (self.was_killed.swap(false, SeqCst), history.up_since) {
            (true, _) => End::Killed,
            (false, Some(since)) => End::Faulted(time::now().0 - since.0),
            (false, None) => End::FailedToStart,
        };
        while let Some(pause) = history.pace.pause(&self.policy, end, history.cost) {
            if self.standing.lock().failed_starts >= FAILED_STARTS_ALLOWED {
                *self.keepsakes.lock() = Store::default();
            }
            let may_resume = self.keepsakes.lock().is_read;
            let tell = if may_resume { Linux::service_paused } else { Linux::service_ended };
            let _ = tell(shim, self.domain);
            // Without back-off, one that can never start must still not take a whole core.
            sleep(if matches!(end, End::FailedToStart) {
                pause.max(UNWIND_POLLS[0])
            } else {
                pause
            });
            if self.start_again(history, shim) {
                return;
            }
            self.amend(|standing| standing.failed_starts += 1);
            end = End::FailedToStart;
        }
        self.report(format_args!("keeps failing, and stays stopped"));
        *self.keepsakes.lock() = Store::default();
        let _ = shim.service_ended(self.domain);
        self.amend(|standing| standing.is_given_up = true);
    }

    /// Returns whether the core could load it.
    fn start_again(&self, history: &mut History, shim: &dyn Linux) -> bool {
        let (mut poll, starts) = (UNWIND_POLLS[0], self.starts());
        loop {
            match self.attempt(history, || _ = shim.service_resumed(self.domain)) {
                Ok(()) => return true,
                Err(Errno::EBUSY) if self.starts() == starts => sleep(poll),
                Err(_) if self.starts() == starts => return false,
                // Half started, it is of no use. Its end brings the next restart, as a fault has if this fails.
                Err(errno) => {
                    if self.is_alive() {
                        self.report(format_args!("did not start: {errno:?}"));
                        let _ = services::kill(self.domain);
                    }
                    return true;
                }
            }
            poll = UNWIND_POLLS[1].min(poll + poll / 4);
        }
    }

    pub fn starts(&self) -> u32 {
        self.standing.lock().starts
    }

    pub fn state(&self) -> Result<State> {
        self.state_in(&self.standing.lock())
    }

    fn state_in(&self, standing: &Standing) -> Result<State> {
        let status = services::status(self.domain)?;
        Ok(match (status.is_alive && !standing.is_starting, status.on_fault) {
            (true, _) => State::Running,
            (false, ON_FAULT_RESTART) if !standing.is_given_up => State::Restarting,
            (false, _) => State::Stopped,
        })
    }

    /// Returns how often it has started.
    pub fn await_return(&self, mode: Wait) -> Result<u32> {
        let mut standing = self.standing.lock();
        loop {
            match self.state_in(&standing)? {
                State::Running => return Ok(standing.starts),
                // Before its first start, the caller may be the thread that is to make that.
                State::Restarting
                    if standing.starts > 0 && standing.failed_starts < FAILED_STARTS_ALLOWED =>
                {
                    self.standing_changed.wait(&mut standing, mode, Instant::NEVER)?;
                }
                _ => return Err(Errno::EIO),
            }
        }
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
