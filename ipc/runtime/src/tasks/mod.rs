//! User threads, which a domain runs on *vTasks*: threads of the core's, at most one on each core. A vTask
//! with nothing to run goes to work for the server of a channel that has a backlog.
//!
//! A user thread runs until it ends, yields, sleeps, waits for a [`Mutex`] or a [`Condvar`], or calls over a
//! channel. Any other wait, as in an RPC, keeps its vTask waiting too.

mod pool;
mod user;
mod vtask;

use alloc::boxed::Box;
use alloc::sync::Arc;

use tessera_abi::call::DEFAULT_PRIORITY;
use tessera_abi::{Errno, Instant, Wait};

pub use self::pool::MAX_USER_THREADS;
use self::pool::POOL;
use crate::channel::Client;
use crate::sync::{Condvar, Mutex};

/// Starts a vTask on each core in the mask that exists and has none. The first [`spawn`] otherwise
/// starts one on every core, at the default priority.
pub fn start(priority: u8, cores: u32) -> Result<(), Errno> {
    vtask::start(priority, cores)
}

/// Starts a user thread. It fails with `EAGAIN` while there are [`MAX_USER_THREADS`].
pub fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Errno> {
    if POOL.cores() == 0 {
        start(DEFAULT_PRIORITY, u32::MAX)?;
    }
    let outcome = Arc::new((Mutex::new(None), Condvar::new()));
    let handle = JoinHandle(outcome.clone());
    POOL.spawn(Box::new(move || {
        let value = body();
        *outcome.0.lock() = Some(value);
        outcome.1.notify_all();
    }))?;
    Ok(handle)
}

/// Dropping it lets the thread run on.
pub struct JoinHandle<T>(Arc<(Mutex<Option<T>>, Condvar)>);

impl<T> JoinHandle<T> {
    /// Waits for the thread's result, from a thread of either kind.
    pub fn join(self) -> T {
        let mut outcome = self.0.0.lock();
        loop {
            if let Some(value) = outcome.take() {
                return value;
            }
            let _ = self.0.1.wait(&mut outcome, Wait::Uninterruptible, Instant::NEVER);
        }
    }
}

/// Where a domain's vTasks are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    pub at_home: u32,
    pub in_servers: u32,
    /// How often one has moved into a server or back.
    pub moves: u64,
}

pub fn split() -> Split {
    let lenders = || Client::all().map(|client| &client.lender);
    let in_servers = lenders().map(|lender| lender.residents()).sum();
    let at_home = POOL.cores().count_ones().saturating_sub(in_servers);
    Split { at_home, in_servers, moves: lenders().map(|lender| lender.moves()).sum() }
}
