//! The halves of a splice. Neither loses data if the other side takes less than it was offered, or
//! fails. The buffers are the shim's own, so no copy here faults.

use tessera_interfaces::Result;
use tessera_interfaces::readiness::PollEvents;
use tessera_runtime::{Errno, Lease, LeaseMut};

use super::{PIPE_BUF, Pipe};

impl Pipe {
    /// Waits for room, and returns how much of `len` a [`push`](Self::push) may bring.
    pub fn make_room(&self, len: usize, nonblocking: bool) -> Result<usize> {
        let mut state = self.state.lock();
        let len = self.await_room(&mut state, len.min(PIPE_BUF), nonblocking)?.min(len);
        state.ring.reserve(len).map(|()| len)
    }

    /// Adds all of `from`, even if another writer has taken the room meanwhile.
    pub fn push(&self, from: Lease<'_>) -> Result<usize> {
        let mut state = self.state.lock();
        if from.is_empty() {
            return Ok(0);
        }
        let copied = state.ring.stage(from)?;
        state.ring.len += copied;
        state.publish(PollEvents::READABLE);
        drop(state);
        self.readable.notify_all();
        Ok(copied)
    }

    /// Copies out without consuming. If it copies any and is to `claim` it, other readers wait for
    /// the [`release`](Self::release).
    pub fn peek(&self, into: LeaseMut<'_>, claim: bool, nonblocking: bool) -> Result<usize> {
        let mut state = self.state.lock();
        if !self.await_data(&mut state, nonblocking)? {
            return Ok(0);
        }
        let copied = state.ring.peek(into);
        state.claimed = claim && copied != 0;
        Ok(copied)
    }

    pub fn release(&self, consumed: usize) -> Result<()> {
        let mut state = self.state.lock();
        if !core::mem::take(&mut state.claimed) || consumed > state.ring.len {
            return Err(Errno::EINVAL);
        }
        state.consume(consumed);
        state.publish(PollEvents::empty());
        drop(state);
        self.readable.notify_all();
        self.writable.notify_all();
        Ok(())
    }
}
