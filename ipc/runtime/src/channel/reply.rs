//! Waiting for a reply, from a server that may be slow, dead or careless with the shared memory.

use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use tessera_abi::call::{Header, Op, Reply};
use tessera_abi::{Errno, Error, Instant, ThreadId, Wait};

use super::client::{Client, Miss};
use super::region::{ENTRIES, Entry, NOTIFY, WAKE};
use crate::native::simple;
use crate::park::{self, Until};
use crate::time;

/// The first and the longest of the sleeps, in nanoseconds. They double. A wake-up may have been scribbled out.
const SLEEPS: [u64; 2] = [10_000_000, 4_000_000_000];
/// A request that is not taken in so many sleeps, which last two and a half seconds, has been lost.
const PATIENCE: u32 = 8;

/// A claimed entry.
#[derive(Clone, Copy)]
pub struct Pending<'a> {
    pub client: &'a Client,
    pub(super) index: usize,
    pub(super) serial: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Queued,
    Taken,
    Answered,
    Damaged,
}

impl<'a> Pending<'a> {
    pub(super) fn entry(self) -> &'a Entry {
        &self.client.region.entries[self.index % ENTRIES]
    }

    fn stage_at(self, tag: u32) -> Stage {
        match tag.wrapping_sub(self.serial) as i32 {
            -1 => Stage::Queued,
            0 => Stage::Taken,
            1 => Stage::Answered,
            _ => Stage::Damaged,
        }
    }

    fn stage(self) -> Stage {
        self.stage_at(self.entry().tag.load(SeqCst))
    }

    pub fn is_queued(self) -> bool {
        self.stage() == Stage::Queued
    }

    pub fn is_over(self) -> bool {
        matches!(self.stage(), Stage::Answered | Stage::Damaged)
    }

    /// Asks the server to notify a thread when it replies.
    pub fn watch(self, thread: ThreadId) {
        self.entry().waiter.store(thread.0 << 2 | NOTIFY, SeqCst);
    }

    #[inline(always)]
    pub(super) fn read(entry: &Entry) -> Reply {
        Reply { head: entry.head.load(Relaxed), value: entry.value.load(Relaxed) }
    }

    /// After a failure, the entry is no longer the caller's.
    pub(super) fn post(self, header: Header, words: &[u64]) -> Result<(), Miss> {
        let (_, queue) = self.client.write(self.index, self.serial, header, words);
        queue.push(self.index).map_err(|_| {
            self.client.retire(self.index);
            Miss::Undelivered
        })
    }

    pub(super) fn finish(self) -> Result<Reply, Miss> {
        self.wait().inspect(|_| self.release())
    }

    pub(super) fn release(self) {
        self.client.release(self.index, self.serial);
    }

    /// After a failure, the entry is no longer the caller's.
    pub(super) fn wait(self) -> Result<Reply, Miss> {
        let reply = self.await_reply()?;
        // Closing kills the workers, which is no interruption of the caller's.
        if reply.status() == Errno::EINTR.0 && self.client.has_hung_up() {
            self.client.retire(self.index);
            return Err(Miss::Failed(Error::ServerDied.into()));
        }
        Ok(reply)
    }

    fn await_reply(self) -> Result<Reply, Miss> {
        let (region, entry) = (self.client.region, self.entry());
        if park::scheduler().is_none() {
            if region.bell.is_wanted.load(Relaxed) != 0 {
                region.ring_bell();
            }
            let is_answered = || entry.tag.load(Acquire) == self.serial.wrapping_add(1);
            if is_answered() || super::poll(is_answered) {
                return Ok(Self::read(entry));
            }
        } else if region.bell.has_vtasks.load(Relaxed) == 0 {
            region.bell.has_vtasks.store(1, Relaxed);
        }
        let outcome = self.sleep();
        entry.waiter.store(0, Relaxed);
        outcome.map(|()| Self::read(entry)).inspect_err(|_| self.client.retire(self.index))
    }

    fn sleep(self) -> Result<(), Miss> {
        let (region, entry) = (self.client.region, self.entry());
        let (mut nanos, mut sleeps, mut mode) = (SLEEPS[0], 0, Wait::Killable);
        loop {
            let scheduler = park::scheduler();
            let mut deadline = time::now().after(nanos);
            if let Some(scheduler) = scheduler {
                // Its vTasks decide who is to serve it. If none has by then, it asks the core like any other.
                (scheduler.park)(&Until::Reply(self), deadline);
                if self.stage() == Stage::Answered {
                    return Ok(());
                }
                deadline = Instant(0);
            } else {
                entry.waiter.store(WAKE, SeqCst);
            }
            let tag = entry.tag.load(SeqCst);
            // A server need not ever reply, but it cannot keep a thread from being killed.
            let is_late = sleeps >= PATIENCE && mode != Wait::Killable;
            match self.stage_at(tag) {
                Stage::Answered => return Ok(()),
                Stage::Queued if sleeps < PATIENCE => region.ring_bell(),
                // That worker is not polling.
                Stage::Taken if !is_late => region.bell.is_wanted.store(1, Relaxed),
                _ => return Err(Miss::Failed(Error::ServerDied.into())),
            }
            let words = [entry.tag.as_ptr() as u64, tag.into(), deadline.0, mode as u64];
            match simple(Op::Wait, words) {
                Err(Errno::EINTR) => (mode, nanos, sleeps) = (Wait::Uninterruptible, SLEEPS[0], 0),
                Err(Errno::EIO) => return self.outcome_at_close(),
                _ => (nanos, sleeps) = ((2 * nanos).min(SLEEPS[1]), sleeps.saturating_add(1)),
            }
        }
    }

    fn outcome_at_close(self) -> Result<(), Miss> {
        match self.stage() {
            Stage::Answered => Ok(()),
            // If this end has closed it, a worker may yet take the request.
            Stage::Queued if !self.client.has_hung_up() => Err(Miss::Undelivered),
            _ => Err(Miss::Failed(Error::ServerDied.into())),
        }
    }
}
