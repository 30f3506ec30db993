//! How long a call may wait, and how it gets past pages that are not present.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_interfaces::sockets::{INTERRUPTED_FOR_GOOD, MessageFlags};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::{Condvar, MutexGuard};
use tessera_runtime::{Errno, Instant, Wait, time};

/// One call's waits, which share a deadline.
pub struct Patience<'a> {
    /// In nanoseconds; 0 is for ever.
    timeout: &'a AtomicU64,
    deadline: Option<Instant>,
    /// Why there will be no more waiting.
    spent: Option<Errno>,
}

impl<'a> Patience<'a> {
    #[inline]
    pub fn new(timeout: &'a AtomicU64, flags: MessageFlags) -> Self {
        let spent = flags.contains(MessageFlags::DONTWAIT).then_some(Errno::EAGAIN);
        Self { timeout, deadline: None, spent }
    }

    /// Goes in a loop. A wait that ends early fails only the *next* time, so that what arrived
    /// together with a signal or the deadline is still seen.
    #[inline]
    pub fn wait<T>(&mut self, change: &Condvar, guard: &mut MutexGuard<'_, T>) -> Result<()> {
        if let Some(errno) = self.spent {
            return Err(errno);
        }
        let deadline = *self.deadline.get_or_insert_with(|| match self.timeout.load(Relaxed) {
            0 => Instant::NEVER,
            nanos => time::now().after(nanos),
        });
        self.spent =
            change.wait(guard, Wait::Interruptible, deadline).err().map(|errno| match errno {
                Errno::ETIMEDOUT => Errno::EAGAIN,
                Errno::EINTR if deadline != Instant::NEVER => INTERRUPTED_FOR_GOOD,
                other => other,
            });
        Ok(())
    }
}

/// Faults in the pages of a lease from offset `missing` up to `end`, so that one retry does for them
/// all. It fails only if the first is bad.
#[cold]
pub fn fault_in(
    missing: usize,
    end: usize,
    mut page_at: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    page_at(missing)?;
    let _ = (missing..end).step_by(PAGE_SIZE).skip(1).chain([end - 1]).try_for_each(page_at);
    Ok(())
}
